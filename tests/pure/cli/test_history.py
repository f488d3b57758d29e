"""The export of the history, and the times that --since takes."""

import csv
import io

import pytest

from node_drainer.model.record import Record
from node_drainer_cli import reports
from node_drainer_cli.tasks import history


@pytest.mark.parametrize(
    "hostile", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", ' =HYPERLINK("x","y")', "a\n=1", "a;=1"]
)
def test_the_clusters_text_stays_text_in_a_spreadsheet(capsys, hostile):
    record = Record("i-1", hostile, "termination", 0, 60, 0, message=hostile, finished=5)
    history.write_csv({"results": [reports.entry(record, 0)], "rollouts": []})
    [row] = csv.DictReader(io.StringIO(capsys.readouterr().out))
    cells = [part for cell in row.values() for part in cell.split(";")]
    assert [cell for cell in cells if cell.lstrip()[:1] in tuple("=+-@") or not cell.isprintable()] == []
    assert hostile.split()[-1].removeprefix("a;") in row["message"]


@pytest.mark.parametrize("written", ["1970-01-02", "1970-01-02T00:00Z", "1970-01-02 01:00+01:00", "9d", "216H"])
def test_since_as_people_type_it(monkeypatch, written):
    monkeypatch.setattr(history.time, "time", lambda: 10 * history.DAY)
    assert history.moment(written) == history.DAY
