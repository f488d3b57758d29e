"""The bundle, imported with only what it ships."""

import json
from pathlib import Path

SCRIPT = """
import json, sys
sys.path.insert(0, sys.argv[1])
from node_drainer import handler, hook_keeper, installer
from node_drainer.commands import events
from node_drainer.commands import dispatch
from node_drainer.aws.clients import Aws
for service in ("autoscaling", "dynamodb", "ec2", "eks", "events", "lambda", "sts"):
    Aws()[service]
events.parse({"command": "check"})
print(json.dumps([getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]))
"""


def test_it_ships_no_package_that_is_never_imported_and_is_compiled(box, plain):
    code = plain.function.code
    loaded = {Path(each).parent for each in json.loads(box.run(box.tools / "bin/python", "-SBc", SCRIPT, code))}
    sources = list(code.rglob("*.py"))
    # These two are imported on rare paths of their libraries.
    lazy = {"dateutil/zoneinfo", "pydantic/deprecated"}
    assert {str(each.parent.relative_to(code)) for each in sources if each.parent not in loaded} <= lazy
    assert len(list(code.rglob("*.cpython-313.pyc"))) == len(sources)
