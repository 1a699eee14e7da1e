import json
from itertools import islice

import numpy as np
import pandas as pd
import pytest

from kernelsight.aerial.model import BUNDLED as AERIAL_MODEL
from kernelsight.simulation.junction import Junction
from kernelsight.traffic.model import BUNDLED

JUNCTION = Junction(frames=100, size=(480, 360), light="night")


def pictures(frames):
    return [np.ascontiguousarray(frame.read()[:, :, ::-1]) for frame in frames]


@pytest.fixture(scope="module")
def images():
    return pictures(islice(JUNCTION, 20))


@pytest.fixture
def detect(command, tmp_path):
    def run(clip, *options, out="out"):
        return command("detect", "traffic", clip, "-o", tmp_path / out, "--min-height", 24, *options)

    return run


def test_min_score_only_adds_rows(detect, write_clip, images, tmp_path):
    clip = write_clip(images[:20])
    assert detect(clip, "--fps", 5)[0] == detect(clip, "--fps", 5, "--min-score", 0.01, out="more")[0] == 0
    table, more = (pd.read_csv(tmp_path / out / "detections.csv") for out in ("out", "more"))
    assert len(more) > len(table) > 0 and table.time.max() == 3.8
    pd.testing.assert_frame_equal(more[more.score >= 0.5].reset_index(drop=True), table, check_dtype=False)
    assert json.loads((tmp_path / "out/run.json").read_text())["scene"] == "traffic"


def test_a_saved_model_helps_on_the_next_recording(command, detect, write_clip, tmp_path):
    def figures(clip, out, *options):
        assert detect(clip, "--min-score", 0.01, *options, out=out)[0] == 0
        every_frame = ["--first-frame", 0, "--frame-step", 1]
        found = json.loads(
            command("evaluate", tmp_path / out, clip, *every_frame, "--json")[1].splitlines()[0]
        )
        return np.array([found["f1"], found["ap"]])

    def gains(seed):
        night, saved = (
            Junction(seed=seed, frames=100, size=(480, 360), light="night"),
            tmp_path / f"{seed}.st",
        )
        images, truth = pictures(night), night.truth[night.truth.frame >= 88]
        assert (
            detect(write_clip(images[:80], name=f"first{seed}"), "--save-model", saved, out=f"{seed}")[0] == 0
        )
        later = write_clip(images[88:], truth.replace(frame=truth.frame - 88), f"later{seed}")
        return figures(later, f"warm{seed}", "--model", saved) - figures(later, f"cold{seed}")

    # On twelve frames of one clip, the gain swings by more than the bound.
    f1, ap = np.mean([gains(seed) for seed in range(3)], axis=0)
    assert f1 > 0.03 and ap > 0


def test_an_unreadable_frame_is_named_and_the_rest_is_kept(detect, write_clip, images, tmp_path):
    clip = write_clip(images[:4])
    (clip / "2.png").write_bytes((clip / "2.png").read_bytes()[:500])
    code, text = detect(clip)
    assert code == 1 and "2.png" in text
    assert set(pd.read_csv(tmp_path / "out/detections.csv").frame) == {0, 1, 3}


def test_bad_input_gets_a_message_and_leaves_nothing(command, detect, write_clip, images, tmp_path):
    clip, taken = write_clip(images[:1]), tmp_path / "taken"
    taken.write_text("mine")
    assert "kind 'aerial'" in detect(clip, "--model", AERIAL_MODEL)[1]
    assert "already exists" in detect(clip, "--save-model", taken)[1]
    assert "will hold the results" in detect(clip, "--save-model", tmp_path / "out")[1]
    code, text = command("train", "traffic", tmp_path, "-o", tmp_path / "out")
    assert code == 2 and "`background` folder" in text
    assert taken.read_text() == "mine" and not (tmp_path / "out").exists()


def test_no_adapt_never_replaces_what_was_learned(detect, write_clip, images, tmp_path):
    clip, saved, learned = write_clip(images[:1]), tmp_path / "camera.safetensors", BUNDLED.read_bytes()
    saved.write_bytes(learned)
    code, text = detect(clip, "--no-adapt", "--model", saved, "--save-model", saved, "--overwrite")
    assert code == 2 and "--no-adapt" in text and saved.read_bytes() == learned


def test_footage_without_a_readable_frame_is_an_error_and_saves_no_model(detect, tmp_path):
    (tmp_path / "cut.png").write_text("no picture")
    code, text = detect(tmp_path / "cut.png", "--save-model", tmp_path / "camera.safetensors")
    assert code == 2 and "No frame could be searched" in text and "cut.png" in text
    assert not (tmp_path / "camera.safetensors").exists()
