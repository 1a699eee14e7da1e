import numpy as np
import pytest

from kernelsight import Detections, FrameResult, Run, write_run
from kernelsight.cli.main import main

LINE = ["--line", "A1: south:0,200,640,200"]


@pytest.fixture
def out(tmp_path):
    boxes = (Detections([[90, 100 + 20 * i, 110, 120 + 20 * i]], tracker_id=1) for i in range(10))
    results = (FrameResult(i, i / 5, each, np.eye(3), (640, 480)) for i, each in enumerate(boxes))
    write_run(tmp_path, results, scene="traffic", inputs=["clip"], model={}, options={})
    return tmp_path


def run(out, *options):
    with pytest.raises(SystemExit) as stop:
        main(["count", str(out), *options])
    return stop.value.code


def test_prints_totals_and_writes_the_report(out, capsys):
    corners = ["0,0:0,0", "100,0:10,0", "100,100:10,10", "0,100:0,10"]
    points = [f"--ground-point={corner}" for corner in corners]
    assert run(out, *LINE, "--line", "away:900,0,900,50", "--start-time", "7:52", *points) == 0
    printed = capsys.readouterr()
    assert printed.out.splitlines()[2].split() == ["A1:", "south", "down", "1", "1", "36.0"]
    assert "outside the frame" in printed.err
    assert Run.open(out).counts().iloc[1].tolist() == [
        "07:45:00",
        "08:00:00",
        "A1: south",
        "down",
        "vehicle",
        1,
    ]
    assert "A1: south" in (out / "report.html").read_text()


def test_a_bad_ground_point_is_explained(out, capsys):
    assert run(out, *LINE, "--ground-point", "1,2,3") == 2
    assert "X,Y:GX,GY" in capsys.readouterr().err
