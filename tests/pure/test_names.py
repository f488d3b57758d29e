"""A class name means one thing in the whole project, so that a search finds one definition."""

import re
from collections import defaultdict

from manual import ROOT


def test_no_two_classes_share_a_name():
    defined_in = defaultdict(list)
    for folder in ("lambda", "cli", "infra", "sandbox", "dev", "tests"):
        for path in (ROOT / folder).rglob("*.py"):
            for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text()):
                defined_in[name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in defined_in.items() if len(paths) > 1} == {}
