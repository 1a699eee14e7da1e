"""Runs that stop at an awkward moment."""

import shutil
from threading import Event

import cv2
import numpy as np
import pytest

from kernelsight import AerialDetector, InputError, Run, TrafficDetector, detect_into, export_run, read_frames
from kernelsight.io.run_writer import RunWriter
from kernelsight.jobs import camera, player
from kernelsight.simulation.junction import Junction


@pytest.fixture(scope="module")
def images():
    return [frame.read() for frame in Junction(frames=16, size=(320, 240))]


@pytest.fixture
def clip(write_clip, images):
    return write_clip(images)


@pytest.fixture
def detect(generic, clip, tmp_path, monkeypatch):
    monkeypatch.setattr(player, "FIRST_CHECKPOINT_SECONDS", 1000)

    def run(model=generic, out="out", footage=clip, stop_at=np.inf, **options):
        stop, detector = Event(), TrafficDetector(model, min_height=24)
        options = {"stop": stop, "watch": lambda result: result.index >= stop_at and stop.set()} | options
        return detect_into(tmp_path / out, detector, read_frames(footage, fps=5), **options)

    return run


def crash(*_, **__):
    raise KeyboardInterrupt


def test_a_kill_after_the_last_frame_leaves_nothing_out(detect, contents, tmp_path, monkeypatch):
    options = {"video": True, "min_score": 0.7}
    detect(out="whole", save_model=tmp_path / "whole.model", **options)
    for step in "write_report", "export_run":
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(camera, step, crash)
            detect(save_model=tmp_path / "model", **options)
    assert detect(save_model=tmp_path / "model", **options).resumed_at == 16
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    assert (tmp_path / "model").read_bytes() == (tmp_path / "whole.model").read_bytes()


@pytest.mark.parametrize("count", [1, 6])
def test_so_does_one_of_an_aerial_run(write_clip, flight_images, contents, tmp_path, monkeypatch, count):
    footage = read_frames(write_clip(flight_images[:count]))
    detect_into(tmp_path / "whole", AerialDetector(vehicle_length=24), footage)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunWriter, "finish", crash)
        detect_into(tmp_path / "out", AerialDetector(vehicle_length=24), footage)
    assert detect_into(tmp_path / "out", AerialDetector(vehicle_length=24), footage).resumed_at == count
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_stop_does_not_wait_for_the_video(detect, tmp_path):
    assert not detect(video=True, stop_at=15).finished
    assert not (tmp_path / "out/annotated.mp4").exists()
    assert detect(video=True).finished and (tmp_path / "out/annotated.mp4").exists()


def test_going_on_replaces_only_its_own_files(detect, tmp_path):
    own, other, video = tmp_path / "own", tmp_path / "other", tmp_path / "out/annotated.mp4"
    detect(save_model=own, stop_at=1)
    for path, options in (other, {"save_model": other}), (video, {"video": True}):
        path.write_text("precious")
        with pytest.raises(InputError, match="already exists"):
            detect(**options)
        assert path.read_text() == "precious"
    assert detect(save_model=own).finished


def test_a_model_saved_over_itself_is_still_the_same_job(detect, contents, tmp_path):
    model, other, copy = tmp_path / "model", tmp_path / "other", tmp_path / "copy/model"
    detect(out="first", save_model=model)
    copy.parent.mkdir()
    shutil.copy(model, copy)
    detect(copy, out="whole", save_model=other)
    assert not detect(model, save_model=model, overwrite=True, stop_at=1).finished
    with pytest.raises(InputError, match="other options"):
        detect(other)
    assert detect(model, save_model=model, overwrite=True).resumed_at
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    assert model.read_bytes() == other.read_bytes()


def test_before_a_checkpoint_only_the_same_job_starts_over(detect, clip, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        detect(watch=crash)
    with pytest.raises(InputError, match="other options"):
        detect(min_score=0.1)
    assert detect(footage=clip.rename(tmp_path / "moved")).finished


def test_an_unfinished_run_whose_first_frame_was_lost_can_be_used(detect, clip, tmp_path):
    (clip / "0.png").write_bytes(b"cut")
    with pytest.raises(KeyboardInterrupt):
        detect(watch=lambda result: result.index == 2 and crash())
    assert Run.open(tmp_path / "out").size == (320, 240)
    assert (tmp_path / "out/pictures.zip").exists()
    with pytest.warns(match="unfinished"):
        labels = export_run(tmp_path / "out", "yolo", images=False) / "labels"
    assert len(list(labels.glob("*.txt"))) == 2


def test_deep_damaged_and_taught_footage_goes_on_exactly(generic, images, contents, tmp_path):
    paths = [tmp_path / f"{index}.TIF" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        cv2.imwrite(str(path), image[..., 0].astype(np.uint16) * 3 + 7000)
    paths[8].write_bytes(b"cut")
    teacher = tmp_path / "teacher.csv"
    teacher.write_text("frame,x,y,w,h,label\n1,100,100,50,40,van\n13,120,100,50,40,van\n")

    def detect(out, **options):
        detector = TrafficDetector(generic, teacher=teacher, min_height=24)
        return detect_into(tmp_path / out, detector, read_frames(*paths), **options)

    stop = Event()
    assert not detect("out", stop=stop, watch=lambda _: stop.set()).finished
    assert detect("out").summary.left_out == detect("whole").summary.left_out == 1
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_tiled_frames_go_on_exactly(write_clip, videos, contents, tmp_path, monkeypatch):
    monkeypatch.setattr("kernelsight.aerial.detector.TILE_SIDE", 200)
    monkeypatch.setattr(player, "FIRST_CHECKPOINT_SECONDS", 0)
    footage = read_frames(write_clip([frame.read() for frame in read_frames(videos["aerial"])][:20]))

    def detect(out, **options):
        return detect_into(tmp_path / out, AerialDetector(vehicle_length=24), footage, **options)

    with pytest.raises(KeyboardInterrupt):
        detect("out", watch=lambda result: result.index == 6 and crash())
    assert detect("out").resumed_at and detect("whole").summary.boxes
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
