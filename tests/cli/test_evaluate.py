import json

import cv2
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from kernelsight import write_run
from kernelsight.cli.evaluate import evaluate
from kernelsight.detections import Detections, FrameResult
from kernelsight.errors import InputError


def run(*arguments):
    app = typer.Typer()
    app.command()(evaluate)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def figures(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def make_pair(folder, scene="aerial", **options):
    """A hit, a false alarm at the edge, and a parked vehicle that is missed."""
    found = Detections([[50, 50, 80, 80], [0, 0, 30, 30]], moving=1)
    results = [FrameResult(0, None, found, size=(200, 200))]
    write_run(folder / "out", results, scene=scene, inputs=[], model={}, options=options)
    (folder / "truth.csv").write_text(
        "frame,x,y,w,h,label,moving\n0,50,50,30,30,Jeep,1\n0,99,99,30,30,van,0\n"
    )
    return folder / "out", folder / "truth.csv"


def test_takes_the_rules_and_the_size_from_the_run(tmp_path):
    pair = make_pair(tmp_path)
    text = run(*pair).stdout
    assert "Rules: aerial" in text and "1 of 1 found, 0 false alarms" in text
    assert figures(*pair, *pair)["truths"] == 2
    assert figures(*pair, "--parked")["recall"] == 0.5
    assert figures(*pair, "--rules", "plain")["f1"] == 0.5


def test_a_run_that_looked_for_parked_vehicles_is_scored_on_them(tmp_path):
    assert figures(*make_pair(tmp_path, parked=True))["truths"] == 2


def test_without_a_run_the_size_comes_from_the_clip(tmp_path):
    pair = make_pair(tmp_path)
    (pair[0] / "run.json").unlink()
    assert figures(*pair)["rules"] == "plain"
    assert "false alarms at the edge count" in run(*pair, "--rules", "aerial").stderr
    cv2.imwrite(str(tmp_path / "0.png"), np.zeros((200, 200), np.uint8))
    assert figures(*pair, "--rules", "aerial")["f1"] == 1


def test_a_short_traffic_clip_is_never_silently_unscored(tmp_path):
    pair = make_pair(tmp_path, "traffic")
    result = run(*pair)
    assert "every frame from 0" in result.stdout and "not applied" in result.stderr
    with pytest.raises(InputError, match="--first-frame"):
        run(*pair, "--rules", "traffic")
    assert figures(*pair, "--rules", "traffic", "--first-frame", 0, "--label", "car")["truths"] == 1


def test_misplaced_files_are_explained(tmp_path):
    out, truth = make_pair(tmp_path)
    with pytest.raises(InputError, match="pairs"):
        run(out)
    with pytest.raises(InputError, match="detections come first"):
        run(truth, out / "detections.csv")
