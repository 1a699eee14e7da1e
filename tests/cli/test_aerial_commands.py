import json
import subprocess
import sys

import av
import pandas as pd
import pytest

from kernelsight.aerial.model import BUNDLED
from kernelsight.io.model_file import read_model_file, write_model_file
from kernelsight.jobs.demo import JUNCTION_FRAMES


def test_detect_then_evaluate(command, write_clip, flight, flight_images, tmp_path):
    clip, out = write_clip(flight_images, flight.truth), tmp_path / "out"
    code, text = command("detect", "aerial", clip, "-o", out)
    assert code == 0 and "px long" in text
    assert "Sample frames" in (out / "report.html").read_text("utf-8")
    table = pd.read_csv(out / "detections.csv")
    assert ",".join(table.columns) == "frame,time,x,y,w,h,label,score,track_id,moving,angle"
    assert table.time.isna().all() and table.score.min() >= 0.5
    assert json.loads((out / "run.json").read_text())["options"]["vehicle_length"] == pytest.approx(24, 0.15)
    assert json.loads(command("evaluate", out, clip, "--json")[1])["f1"] > 0.85

    assert "--overwrite" in command("detect", "aerial", clip, "-o", out)[1]
    assert command("detect", "aerial", clip, "-o", out, "--overwrite", "--min-score", 0.01)[0] == 0
    more = pd.read_csv(out / "detections.csv")
    pd.testing.assert_frame_equal(more[more.score >= 0.5].reset_index(drop=True), table, check_dtype=False)


def test_an_unreadable_frame_is_named_and_the_rest_is_kept(command, write_clip, flight_images, tmp_path):
    clip = write_clip(flight_images)
    (clip / "4.png").write_bytes((clip / "4.png").read_bytes()[:500])
    code, text = command("detect", "aerial", clip, "-o", tmp_path / "out")
    assert code == 1 and "4.png" in text
    assert set(pd.read_csv(tmp_path / "out/detections.csv").frame) == set(range(12)) - {4}


@pytest.mark.parametrize("options", [[], ["--vehicle-length", 24]])
def test_two_frames_are_too_few(command, write_clip, flight_images, tmp_path, options):
    code, text = command("detect", "aerial", write_clip(flight_images[:2]), "-o", tmp_path / "out", *options)
    assert code != 0 and "too few frames" in text and "0.png" in text


@pytest.mark.parametrize(("count", "options"), [(1, []), (5, ["--parked"])])
def test_standing_vehicles(command, write_clip, flight_images, tmp_path, count, options):
    out = tmp_path / "out"
    assert command("detect", "aerial", write_clip(flight_images[:count]), "-o", out, *options)[0] == 0
    assert json.loads((out / "run.json").read_text())["options"]["parked"] is True
    moving = pd.read_csv(out / "detections.csv").moving
    assert len(moving) > 5 and (moving.isna().all() if count == 1 else set(moving) == {0, 1})


def test_bad_paths_get_a_message(command, write_clip, flight_images, tmp_path):
    out, cut = tmp_path / "out", tmp_path / "cut.safetensors"
    cut.write_bytes(BUNDLED.read_bytes()[:100_000])
    assert "does not exist" in command("detect", "aerial", tmp_path / "missing", "-o", out)[1]
    assert "no frames" in command("detect", "aerial", write_clip([], name="empty"), "-o", out)[1]
    assert "is cut" in command("detect", "aerial", write_clip(flight_images), "-o", out, "--model", cut)[1]
    assert "already exists" in command("train", "aerial", tmp_path / "clip", "-o", cut)[1]
    assert not out.exists()


def test_a_model_with_too_few_haar_features_is_refused(command, write_clip, flight_images, tmp_path):
    state = read_model_file(BUNDLED, "aerial")
    haar = state["moving"]["finder"]["confirmer"]["haar"]
    haar["features"] = haar["features"][:-3]
    write_model_file(tmp_path / "short", "aerial", state)
    arguments = write_clip(flight_images), "-o", tmp_path / "out", "--model", tmp_path / "short"
    code, text = command("detect", "aerial", *arguments)
    assert code == 2 and "model is damaged" in text


def test_demo(command, tmp_path):
    code, text = command("demo", "-o", tmp_path)
    assert code == 0 and "simulated" in text
    for name, least_f1, frames in ("flight", 0.85, 24), ("junction", 0.6, JUNCTION_FRAMES):
        score = json.loads((tmp_path / name / "score.json").read_text())
        assert score["simulated"] and score["f1"] > least_f1
        with av.open(tmp_path / f"{name}.mp4") as video:
            assert sum(1 for _ in video.decode(video=0)) == frames
        assert "Sample frames" in (tmp_path / name / "report.html").read_text("utf-8")
    assert pd.read_csv(tmp_path / "junction" / "counts.csv").groupby("line")["count"].sum().min() > 10


@pytest.mark.parametrize("name", ["flight.mp4", "flight/detections.csv"])
def test_the_demo_replaces_no_file_of_the_users(command, tmp_path, name):
    (tmp_path / "flight").mkdir()
    (tmp_path / name).write_text("mine")
    code, text = command("demo", "-o", tmp_path)
    assert code == 2 and "another folder" in text and (tmp_path / name).read_text() == "mine"


def test_help_loads_nothing_heavy():
    check = "import sys, kernelsight.cli.app; print({'numpy', 'numba', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_ctrl_c_while_the_commands_load_ends_quietly():
    script = """
import sys
def interrupt(event, details):
    if event == "import" and details[0] == "typer":
        raise KeyboardInterrupt
sys.addaudithook(interrupt)
import kernelsight.__main__
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "")
