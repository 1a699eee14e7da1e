import json
import shutil

import numpy as np
import pytest

from kernelsight import InputError, InputWarning, export_run, read_frames
from kernelsight.io.clips import find_clips
from kernelsight.io.labels.find import read_labels
from kernelsight.traffic.photos import holds_crops

WHOLE = [
    *("csv-stills", "yolo-box", "yolo-segment", "yolo-oriented", "yolo-beside", "yolo-cvat", "yolo-listed"),
    *("coco-cvat", "coco-2017", "voc", "mot"),
]
SPLIT = ["yolo-ultralytics", "yolo-moved", "yolo-roboflow", "coco-roboflow", "voc-roboflow"]


def figures(result):
    return {name: value for name, value in result.items() if name != "notes"}


def verdicts(result):
    return result["truths"], result["hits"], result["false_alarms"]


@pytest.mark.parametrize("layout", WHOLE + SPLIT)
def test_every_layout_scores_as_its_csv_twin(make, score, layout):
    twin, pair = make("csv"), make(layout)
    assert verdicts(score(*pair)) == (4, 3, 1)
    for options in [], ["--label", "bus"]:
        assert figures(score(*pair, *options)) == figures(score(*twin, *options))


@pytest.mark.parametrize("layout", WHOLE)
def test_every_layout_trains_as_its_csv_twin(make, layout):
    data = make(layout)[1]
    (twin,), (clip,) = find_clips(make("csv")[1]), find_clips(data)
    assert clip.frames.frame_count == 4 and not holds_crops(data)
    assert [frame.header().size for frame in clip.frames] == [frame.header().size for frame in twin.frames]
    for column in "xyxy", "frame", "label":
        np.testing.assert_array_equal(getattr(clip.truth, column), getattr(twin.truth, column))


@pytest.mark.parametrize("layout", SPLIT)
def test_training_keeps_to_the_train_split(make, layout):
    data = make(layout)[1]
    with pytest.warns(InputWarning, match="Left out of training, to evaluate on: the val"):
        (clip,) = find_clips(data)
    assert (clip.name, len(clip.truth), holds_crops(data)) == ("train", 3, False)


@pytest.mark.parametrize(
    ("layout", "part", "expected"),
    [
        ("yolo-ultralytics", "data.yaml", (4, 3, 1)),
        ("yolo-ultralytics", "labels/valid", (1, 0, 1)),
        ("yolo-ultralytics", "images/train", (3, 3, 0)),
        ("yolo-roboflow", "valid", (1, 0, 1)),
        ("yolo-box", "labels/é2.txt", (2, 2, 0)),
        ("coco-roboflow", "train/_annotations.coco.json", (3, 3, 0)),
        ("voc", "JPEGImages", (4, 3, 1)),
        ("voc", "Annotations/é10.xml", (1, 1, 0)),
        ("mot", "gt/gt.txt", (4, 3, 1)),
    ],
)
def test_a_part_of_a_set_can_be_named(make, score, layout, part, expected):
    run, data = make(layout)
    assert verdicts(score(run, data / part)) == expected
    assert "car" in read_labels(data)[0].boxes.class_names


@pytest.mark.parametrize("layout", ["yolo-box", "coco-cvat", "voc"])
def test_without_the_runs_footage_images_count_in_order_of_name(make, score, layout):
    run, data = make(layout)
    expected = figures(score(run, data))
    (run / "run.json").unlink()
    result = score(run, data)
    assert figures(result) == expected and "in order of name" in result["notes"][0]


def test_labels_match_a_copy_of_their_images_by_name(make, score):
    run, data = make("csv")[0], make("yolo-box")[1]
    shutil.rmtree(data / "images")
    assert verdicts(score(run, data)) == (4, 3, 1)


def test_other_images_are_not_matched(make, command):
    code, text = command("evaluate", make("mot")[0], make("voc")[1])
    assert code == 2 and "cannot be matched" in text


def test_other_detectors_output_is_scored(make, score, tmp_path):
    data = make("coco-cvat")[1]
    results = [{"image_id": 70, "category_id": 6, "bbox": [170, 60, 40, 30], "score": 0.9}]
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert verdicts(score(tmp_path / "results.json", data, "--label", "bus")) == (2, 1, 0)
    (tmp_path / "predict/labels").mkdir(parents=True)
    (tmp_path / "predict/labels/é2.txt").write_text("1 0.95 0.75 0.2 0.3 0.8\n0 0.15 0.35 0.2 0.3 0.4 7\n")
    for truth in data, make("csv")[1]:
        assert verdicts(score(tmp_path / "predict", truth)) == (4, 1, 0)
    assert verdicts(score(tmp_path / "predict", make("yolo-box")[1], "--label", "bus")) == (2, 1, 0)
    (tmp_path / "tracker.txt").write_text("1 5 10 20 40 30 0.9 -1 -1 -1\n".replace(" ", ", "))
    assert verdicts(score(tmp_path / "tracker.txt", make("mot")[1])) == (4, 1, 0)


@pytest.mark.parametrize(
    ("layout", "file", "old", "new"),
    [
        ("csv", "truth.csv", "label\n", "label\n2,50,20,90,70,Ignore\n"),
        ("mot", "gt/gt.txt", "1,10,10,", "3,9,50,20,90,70,0,1,1\n1,10,10,"),
        (
            "coco-cvat",
            "annotations/instances_default.json",
            '"annotations": [',
            '"annotations": [{"image_id": 56, "category_id": 3, "bbox": [50, 20, 90, 70], "iscrowd": 1},',
        ),
        (
            "voc-roboflow",
            "valid/é11.xml",
            "</size>",
            "</size><object><name>car</name><difficult>1</difficult><bndbox><xmin>61</xmin><ymin>31</ymin>"
            "<xmax>90</xmax><ymax>60</ymax></bndbox></object>",
        ),
    ],
)
def test_crowds_and_difficult_boxes_count_neither_way(make, score, layout, file, old, new):
    run, data = make(layout)
    (data / file).write_text((data / file).read_text().replace(old, new, 1))
    assert verdicts(score(run, data)) == (4, 3, 0)
    (clip,) = find_clips(data / "valid" if layout == "voc-roboflow" else data)
    assert len(clip.ignored) == 1 and "ignore" not in np.char.lower(clip.truth.label)


def test_a_gap_in_mot_images_moves_no_box(make):
    data = make("mot")[1]
    (data / "img1/000002.png").unlink()
    with pytest.warns(InputWarning, match=r"gt.txt, row 3: the image .*000002.png is missing"):
        (clip,) = find_clips(data)
    assert clip.frames.files[clip.truth.frame[-1]].name == "000004.png"


@pytest.mark.parametrize("options", [{}, {"frame_step": 2}, {"frame_step": 2, "images": False}])
@pytest.mark.parametrize("kind", ["coco", "yolo", "mot"])
@pytest.mark.parametrize("first", [0, 1])
def test_our_exports_round_trip(write_clip, tmp_path, score, kind, options, first):
    from kernelsight import write_run
    from kernelsight.detections import Detections, FrameResult

    clip = write_clip([np.zeros((100, 200), np.uint8)] * 5)
    for frame in range(5):  # named as the export names them, or one off
        (clip / f"{frame}.png").rename(clip / f"frame_{frame + first:06d}.png")
    results = [
        FrameResult(at, None, Detections([[30 * at, 9, 30 * at + 25, 40]], tracker_id=1), size=(200, 100))
        for at in range(5)
    ]
    write_run(tmp_path / "out", results, scene="aerial", inputs=[clip], model={}, options={})
    exported = export_run(tmp_path / "out", kind, **({} if kind == "mot" else options))
    count = 3 if options and kind != "mot" else 5
    result = score(tmp_path / "out", exported)
    assert verdicts(result) == (count, count, 0) and result["iou"] == 1
    if kind != "mot" and options.get("images", True):
        (again,) = find_clips(exported)
        assert len(again.truth) == again.frames.frame_count == count
    elif kind != "mot":
        with pytest.raises(InputError, match="Training needs the images"):
            find_clips(exported)


def test_a_published_yolo_set_reads_as_in_supervision(shared, tmp_path):
    import supervision

    data = shared / "data/aerial/drone-stills"
    (tmp_path / "data.yaml").write_text(f"names: {(data / 'classes.txt').read_text().split()}")
    theirs = supervision.DetectionDataset.from_yolo(
        str(data / "images"), str(data / "labels"), str(tmp_path / "data.yaml")
    )
    (clip,) = find_clips(data)
    assert clip.frames.files == read_frames(data / "images").files
    for frame, file in enumerate(clip.frames.files):
        own, other = clip.truth[clip.truth.frame == frame], theirs.annotations[str(file)]
        np.testing.assert_allclose(own.xyxy, other.xyxy, atol=0.01)
        assert own.label.tolist() == [theirs.classes[kind] for kind in other.class_id]


@pytest.mark.parametrize("layout", ["csv-stills", "coco-cvat"])
def test_accents_in_file_names_may_be_stored_either_way(make, score, layout):
    run, data = make(layout)
    for image in list(data.rglob("*.png")):
        image.rename(image.with_name(image.name.replace("\xe9", "e\u0301")))
    assert verdicts(score(run, data)) == (4, 3, 1) and len(find_clips(data)[0].truth) == 4
