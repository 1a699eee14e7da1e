import json

import av
import numpy as np
import pytest
import supervision as sv
from pycocotools.coco import COCO

from kernelsight import Detections, FrameResult, export_run, read_frames, write_run
from kernelsight.analysis.counting import count
from kernelsight.frame import Frame
from kernelsight.io.clips import find_clips
from kernelsight.report.video import write_annotated_video

NAMES = ["no", '=1+1: [é🚗], "x"']
SIZE = (160, 120)
IMAGES = [np.full((120, 160, 3), 60, np.uint8)] * 6


def boxes_of(index):
    if index == 2:
        return Detections(class_names=NAMES)
    xyxy = [[10 + 20 * index, 50, 30 + 20 * index, 66], [150, 100, 170, 115], [5, 5, 15, 15]]
    columns = {"confidence": [0.9, 0.7, 0.2], "class_id": [0, 1, 0], "tracker_id": [1, 2, -1]}
    return Detections(xyxy, frame=index, class_names=NAMES, **columns)


def write(out, footage, problem_at=None):
    results = [
        FrameResult(index, index / 4, Detections(), problem="cut")
        if index == problem_at
        else FrameResult(index, index / 4, boxes_of(index), np.eye(3), SIZE)
        for index in range(6)
    ]
    write_run(out, results, inputs=[footage], model={}, options={"fps": 4}, min_score=0.01)
    return out


@pytest.fixture
def run(tmp_path, write_clip):
    return write(tmp_path / "out", write_clip(IMAGES).name)


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_supervision_loads_the_data_sets(command, run, format):
    assert command("export", run, "--format", format)[0] == 0
    folder = run / format
    if format == "coco":
        dataset = sv.DetectionDataset.from_coco(str(folder / "images"), str(folder / "annotations.json"))
    else:
        dataset = sv.DetectionDataset.from_yolo(*(str(folder / n) for n in ("images", "labels", "data.yaml")))
    assert dataset.classes == NAMES and len(dataset) == 6
    for index, (_, image, found) in enumerate(sorted(dataset, key=lambda item: item[0])):
        expected = boxes_of(index)[:2]
        assert image.shape == (120, 160, 3) and found.class_id.tolist() == expected.class_id.tolist()
        np.testing.assert_allclose(found.xyxy, expected.xyxy.clip(0, SIZE * 2), atol=0.01)


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_stills_of_several_sizes_keep_their_boxes(tmp_path, write_clip, format):
    sizes = [(160, 120), (400, 300), (400, 300), (160, 120)]
    clip = write_clip([np.zeros(size[::-1], np.uint8) for size in sizes])
    boxes = [[width - 40, height - 30, width - 10, height - 10] for width, height in sizes]
    results = [FrameResult(at, None, Detections(boxes[at]), size=size) for at, size in enumerate(sizes)]
    write_run(tmp_path / "out", results, inputs=[clip], model={}, options={})
    (exported,) = find_clips(export_run(tmp_path / "out", format))
    np.testing.assert_allclose(exported.truth.xyxy, boxes, atol=0.01)


def test_pycocotools_loads_labels_without_footage_or_left_out_frames(tmp_path):
    run = write(tmp_path / "out", "gone.mp4", problem_at=3)
    coco = COCO(export_run(run, "coco", images=False, min_score=0) / "annotations.json")
    assert coco.getImgIds() == [1, 2, 3, 5, 6]
    found = coco.loadRes(coco.dataset["annotations"])
    assert [box["score"] for box in found.imgToAnns[1]] == [0.9, 0.7, 0.2]


def test_mot_has_the_tracked_boxes_with_frames_from_one(run):
    rows = np.loadtxt(export_run(run, "mot", min_score=0), delimiter=",")
    assert rows[0].tolist() == [1, 1, 10, 50, 20, 16, 0.9, -1, -1, -1]
    assert rows[:, :2].tolist() == [[frame, track] for frame in (1, 2, 4, 5, 6) for track in (1, 2)]


def test_the_video_has_trails_and_lines_at_the_rate_of_the_footage(run):
    count(run, "gate:80,10,80,110")
    frames = list(read_frames(export_run(run, "video")))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 4)
    last = frames[-1].read()
    assert last[100, 80, 0] > 180 and last[57:60, 60, 0].max() > 130 and last[90, 40, 0] < 80


def test_the_video_keeps_uneven_times(tmp_path):
    times = [0, 0.04, 0.5, 0.54]
    frames = [Frame.from_array(IMAGES[0], index, time) for index, time in enumerate(times)]
    write_annotated_video(tmp_path / "a.mp4", frames, Detections(), 25)
    with av.open(str(tmp_path / "a.mp4")) as container:
        assert [picture.time for picture in container.decode()] == pytest.approx(times)


def test_lines_stay_on_the_ground_under_a_moving_camera(tmp_path):
    frames = [Frame.from_array(IMAGES[0], index) for index in range(2)]
    drawn = {"lines": {"a": [80, 10, 80, 110]}, "transforms": np.array([np.eye(3)] * 2)}
    drawn["transforms"][1, 0, 2] = 30
    write_annotated_video(tmp_path / "a.mp4", frames, Detections(), 1, **drawn)
    columns = [frame.read()[90, :, 0].argmax() for frame in read_frames(tmp_path / "a.mp4")]
    assert columns == pytest.approx([80, 50], abs=1)


def test_moved_footage_can_be_named(command, run, tmp_path, write_clip):
    moved = (tmp_path / "clip").rename(tmp_path / "moved")
    code, text = command("export", run, "--format", "yolo")
    assert code == 2 and "--input" in text and not (run / "yolo").exists()
    other = write_clip([IMAGES[0][:50]], name="other")
    assert "160 x 120" in command("export", run, "--format", "yolo", "--input", other)[1]
    assert command("export", run, "--format", "yolo", "--input", moved)[0] == 0


def test_nothing_is_overwritten_unasked(command, run):
    for format in ("mot", "coco", "yolo", "video"):
        export_run(run, format)
        code, text = command("export", run, "--format", format)
        assert code == 2 and "--overwrite" in text
    (run / "yolo/images/mine.jpg").touch()
    export_run(run, "yolo", frame_step=5, overwrite=True)
    names = sorted(path.name for path in (run / "yolo/images").iterdir())
    assert names == ["frame_000000.jpg", "frame_000005.jpg", "mine.jpg"]
    assert command("export", run, "--format", "mot", "-o", run / "detections.csv", "--overwrite")[0] == 2


def test_detect_writes_a_video_and_its_footage_is_found_from_elsewhere(
    command, write_clip, tmp_path, monkeypatch
):
    monkeypatch.chdir(write_clip(IMAGES))
    arguments = ("detect", "traffic", ".", "-o", tmp_path / "out", "--no-adapt", "--fps", 2, "--video")
    assert command(*arguments)[0] == 0
    assert [frame.time for frame in read_frames(tmp_path / "out/annotated.mp4")][-1] == 2.5
    monkeypatch.chdir(tmp_path)
    assert len(json.loads((export_run("out", "coco") / "annotations.json").read_text())["images"]) == 6
