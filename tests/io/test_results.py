import json

import numpy as np
import pytest

from kernelsight.detections import Detections, FrameResult
from kernelsight.errors import InputError
from kernelsight.io.boxes import read_boxes
from kernelsight.io.results import read_run
from kernelsight.io.run import Run
from kernelsight.io.run_writer import RunSummary, RunWriter, write_run


def result(index=0, time=None, count=1, **columns):
    return FrameResult(index, time, Detections([[1, 2, 11, 7]] * count, **columns), np.eye(3), (64, 48))


def write(out, results, **arguments):
    return write_run(out, results, **{"inputs": ["clip"], "model": {"name": "m"}, "options": {}} | arguments)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_writes_the_three_files(tmp_path):
    options = {}

    def results():
        yield result(0, 0.5, 2, confidence=[0.9, 0.2], tracker_id=4, moving=1, angle=30)
        options["vehicle_length"] = np.float32(36)
        yield FrameResult(1, None, Detections(), problem="1.png is cut, sadly")
        yield result(2)

    summary = write(tmp_path, results(), options=options)
    assert summary == RunSummary(3, left_out=1, boxes=2, size=(64, 48), problems=["1.png is cut, sadly"])
    assert (tmp_path / "detections.csv").read_text().splitlines() == [
        "frame,time,x,y,w,h,label,score,track_id,moving,angle",
        "0,0.500,1.00,2.00,10.00,5.00,vehicle,0.900000,4,1,30.0",
        "2,,1.00,2.00,10.00,5.00,vehicle,1.000000,,,",
    ]
    assert (tmp_path / "frames.csv").read_text().splitlines()[:3] == [
        "frame,time,h11,h12,h13,h21,h22,h23,h31,h32,h33,problem",
        "0,0.500,1,0,0,0,1,0,0,0,1,",
        '1,,,,,,,,,,,"1.png is cut, sadly"',
    ]
    run = read_run(tmp_path)
    assert (run["finished"], run["size"], run["inputs"], run["scene"]) == (True, [64, 48], ["clip"], "aerial")
    assert run["options"] == {"vehicle_length": 36, "min_score": 0.5}


def test_a_broken_run_keeps_its_rows_and_may_be_run_again(tmp_path):
    def results():
        yield result()
        assert len(read_boxes(tmp_path / "detections.csv")) == 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, results())
    assert not read_run(tmp_path)["finished"]
    assert write(tmp_path, [result()]).boxes == 1


def test_rounding_never_crosses_the_working_point(tmp_path):
    write(tmp_path, [result(count=2, confidence=[0.5 - 1e-12, 0.5])], min_score=0.01)
    assert read_boxes(tmp_path / "detections.csv").confidence.tolist() == [0.499999, 0.5]


def test_labels_stay_text_and_come_back(tmp_path):
    names = ["=1+1", "@car", "-", "'=x", "'tis", 'a,"b"', "007"]
    write(tmp_path, [result(count=7, class_id=range(7), class_names=names)])
    assert ",'=1+1," in (tmp_path / "detections.csv").read_text()
    assert read_boxes(tmp_path / "detections.csv").label.tolist() == names


@pytest.mark.parametrize("foreign", [None, "detections.csv", "frames.csv", "run.json"])
def test_nothing_is_overwritten_unasked(tmp_path, foreign):
    if foreign:
        (tmp_path / foreign).write_text('{"finished": false}')
    else:
        write(tmp_path, [result()])
    before = contents(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        write(tmp_path, [result(count=2)])
    assert contents(tmp_path) == before
    write(tmp_path, [result(count=2)], overwrite=True)
    assert len(read_boxes(tmp_path / "detections.csv")) == 2


def test_an_early_input_error_leaves_the_earlier_run(tmp_path):
    def results():
        raise InputError("too few frames")
        yield

    write(tmp_path, [result()])
    before = contents(tmp_path)
    with pytest.raises(InputError, match="too few frames"):
        write(tmp_path, results(), overwrite=True)
    assert contents(tmp_path) == before


def test_a_newer_run_is_refused(tmp_path):
    write(tmp_path, [result()])
    (tmp_path / "run.json").write_text(json.dumps(read_run(tmp_path) | {"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        read_run(tmp_path)


def test_a_run_in_progress_or_cut_short_is_safe_from_other_runs(tmp_path):
    def write(results, footage, **options):
        write_run(tmp_path, results, inputs=[footage], model={}, options={}, **options)

    first = FrameResult(0, None, Detections([0, 0, 5, 5]), size=(9, 9))

    def interrupted():
        yield first
        with pytest.raises(InputError, match="Another run"):
            write([first], "a.mp4", overwrite=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(interrupted(), "a.mp4")
    with pytest.raises(InputError, match="unfinished run of other footage"):
        write([first], "b.mp4")
    write([first], "a.mp4")
    assert read_run(tmp_path)["finished"]


def test_overwriting_removes_exports_but_not_footage_or_a_stranger(tmp_path):
    tracks, video = tmp_path / "mot.txt", tmp_path / "annotated.mp4"
    tracks.touch()
    video.touch()
    write(tmp_path, [result()], overwrite=True)
    assert tracks.exists() and video.exists()
    write(tmp_path, [result()], overwrite=True, inputs=[video])
    assert not tracks.exists() and video.exists()
    write(tmp_path, [result()], overwrite=True)
    assert not video.exists()


def test_a_run_that_goes_on_is_read_as_of_one_frame(tmp_path):
    with (
        RunWriter(tmp_path, {"inputs": [], "options": {}}, 0.5) as writer,
        pytest.MonkeyPatch.context() as patch,
    ):

        def read_while_it_goes_on(path):
            boxes = read_boxes(path)
            writer.write(result(1))
            return boxes

        writer.write(result(0))
        patch.setattr("kernelsight.io.run.read_boxes", read_while_it_goes_on)
        run = Run.open(tmp_path)
        assert len(run.detections) == len(run.times) == 1
