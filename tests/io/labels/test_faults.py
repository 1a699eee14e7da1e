import time
import tracemalloc

import pytest

from kernelsight import InputError, InputWarning
from kernelsight.io.clips import find_clips
from kernelsight.io.labels.find import read_labels

COCO = "annotations/instances_default.json"
# The file, the text of one box in it, and how a message names that box.
BOX = {
    "csv": ("truth.csv", "50,40,24,60", r"truth.csv, row 4"),
    "csv-stills": ("truth.csv", "50,40,24,60", r"truth.csv, row 4"),
    "mot": ("gt/gt.txt", "50,40,24,60", r"gt.txt, row 3"),
    "coco-cvat": (COCO, "50, 40, 24, 60", r"default.json, annotations\[2\]"),
    "yolo-box": ("labels/é10.txt", "0.387500 0.583333 0.150000 0.500000", r"é10.txt, row 1"),
    "voc": ("Annotations/é10.xml", "51</xmin><ymin>41</ymin><xmax>74", r"é10.xml, object 1"),
}


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def with_box(make, layout, x, w):
    run, data = make(layout)
    file, old, place = BOX[layout]
    new = {
        "yolo-box": f"{(x + w / 2) / 160} 0.5 {w / 160} 0.5",
        "voc": f"{x + 1}</xmin><ymin>41</ymin><xmax>{x + (w or 1)}",
    }
    edit(data / file, old, new.get(layout, f"{x},40,{w},60"))
    return run, data, place


@pytest.mark.parametrize("layout", BOX)
@pytest.mark.parametrize(("x", "w", "fault"), [(900, 24, "outside"), (-30, 24, "outside"), (50, 0, "empty")])
def test_a_useless_box_is_named_and_left_out(make, command, layout, x, w, fault):
    run, data, place = with_box(make, layout, x, w)
    with pytest.warns(InputWarning, match=f"{place}: the box .*{fault}"):
        assert len(find_clips(data)[0].truth) == 3
    with pytest.raises(InputWarning, match=f"{place}: the box .*{fault}"):
        command("evaluate", run, data)


@pytest.mark.parametrize("layout", BOX)
def test_a_box_of_negative_size_is_refused(make, layout):
    _, data, place = with_box(make, layout, 50, -9)
    with pytest.raises(InputError, match=place):
        find_clips(data)


@pytest.mark.parametrize("layout", ["csv-stills", "coco-cvat", "yolo-box", "voc"])
def test_a_missing_image_is_named(make, command, layout):
    run, data = make(layout)
    next(data.rglob("é10.png")).unlink()
    message = f"{BOX[layout][2]}: the image .*é10.* is missing"
    with pytest.warns(InputWarning, match=message):
        (clip,) = find_clips(data)
    assert clip.truth.frame.tolist() == [0, 0, 2]
    # The run had four frames, so its numbers no longer say which image is meant.
    assert "cannot be matched" in command("evaluate", run, data)[1]
    with pytest.raises(InputWarning, match=message):
        command("evaluate", data, data)


@pytest.mark.parametrize(
    ("layout", "file", "old", "new", "message"),
    [
        ("yolo-box", "labels/é2.txt", "\n1 ", "\n2 ", "é2.txt, row 2: class 2 has no name in .*classes.txt"),
        ("yolo-box", "labels/é2.txt", "0.950000", "0,95", "é2.txt, row 2: .* is no YOLO row"),
        ("yolo-box", "labels/é2.txt", "0.950000", "nan", "é2.txt, row 2: the box is beyond"),
        ("yolo-box", "labels/é10.txt", "0.150000", "24", "é10.txt, row 1: the box seems to be in pixels"),
        ("coco-cvat", COCO, "[50, 40, 24, 60]", "[50, 40]", r"annotations\[2\].bbox"),
        ("coco-cvat", COCO, '"image_id": 63', '"image_id": 1', r"annotations\[2\]: no image has the id 1"),
        ("coco-cvat", COCO, '"id": 3,', '"id": 4,', r"annotations\[0\]: no category has the id 3"),
        ("coco-cvat", COCO, '"id": 63', '"id": 70', r"images\[3\]: the id 70 is used twice"),
        ("voc", "Annotations/é2.xml", ">171<", ">left<", "é2.xml, object 2: bndbox/xmin is 'left'"),
        ("voc", "Annotations/é2.xml", "</annotation>", "", "é2.xml is not well-formed"),
        ("mot", "gt/gt.txt", "2,50,", "0,50,", "gt.txt, row 3: frame is '0'"),
        ("csv", "truth.csv", "3,100,", "4,100,", "truth.csv, row 5: the clip has only 4 frames"),
    ],
)
def test_errors_name_the_file_and_the_row(make, layout, file, old, new, message):
    data = make(layout)[1]
    edit(data / file, old, new)
    with pytest.raises(InputError, match=message):
        find_clips(data)


def test_labels_for_larger_images_are_refused(make):
    data = make("csv")[1]
    (data / "truth.csv").write_text("frame,x,y,w,h\n0,1,1,9,9\n0,500,1,9,9\n1,1,500,9,9\n")
    with pytest.raises(InputError, match="row 3: the box lies outside its image of 200 x 100, as do most"):
        find_clips(data)


def test_a_declared_size_that_is_wrong_is_named(make):
    data = make("coco-cvat")[1]
    edit(data / COCO, '"width": 160', '"width": 1600000000000')
    with pytest.warns(InputWarning, match=r"é10.png is 160 x 120, but .* says 1.6e\+12 x 120"):
        assert len(find_clips(data)[0].truth) == 4


LAUGHS = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 10}">' for n in range(9))
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
PAST_LIMITS = {
    "entities.xml": (
        lambda: f'<!DOCTYPE a [<!ENTITY a0 "ha">{LAUGHS}]><annotation>&a9;</annotation>',
        "entities",
    ),
    "deep.xml": (lambda: "<annotation>" + "<a>" * 600_000, "limit of 500,000 tags"),
    "aliases.yaml": (lambda: f"a0: &a0 [ha]\n{ALIASES}names: *a9", "row 2 has an alias"),
    "deep.yaml": (lambda: "names: " + "[" * 100_000, "nested over 20"),
    "deep.json": (lambda: '{"info": ' + "[" * 10**6, "nested too deeply"),
    "many.json": (lambda: "[" + "{" * (10**7 + 1), "limit of 10,000,000 rows"),
    "tall.csv": (lambda: "frame,x,y,w,h" + "\n" * (10**7 + 1), "limit of 10,000,000 rows"),
    "own.csv": (
        lambda: "frame,time,x,y,w,h,label,score,track_id,moving,angle" + "\n" * (10**7 + 1),
        "limit of 10,000,000 rows",
    ),
    "wide.csv": (lambda: "frame,x,y,w,h" + "," * 10**6, "limit of 1,000 columns"),
    "sparse.csv": (lambda: "frame,x,y,w,h" + "," * 900 + "\n" * 10**6, "limit of 120,000,000 cells"),
    "gt.txt": (lambda: "1,1,1,1,1,1" + "\n" * (10**7 + 1), "limit of 10,000,000 rows"),
    "yolo.txt": (lambda: "0 0.5 0.5 0.1 0.1" + "\n" * (10**7 + 1), "limit of 10,000,000 rows"),
}


def refuse_cheaply(path, message):
    tracemalloc.start()
    start = time.process_time()
    try:
        with pytest.raises(InputError, match=message):
            read_labels(path)
        assert tracemalloc.get_traced_memory()[1] < 100e6 and time.process_time() - start < 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_a_small_file_that_would_take_much_is_refused_at_once(tmp_path, name):
    text, message = PAST_LIMITS[name]
    (tmp_path / name).write_text(text())
    refuse_cheaply(tmp_path / name, message)
    (tmp_path / name).unlink()


@pytest.mark.parametrize("name", ["a.csv", "gt.txt", "a.txt", "a.json", "a.xml", "a.yaml"])
def test_a_huge_file_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2**33)
    refuse_cheaply(tmp_path / name, "over the limit of .*iB")
    (tmp_path / name).unlink()


@pytest.mark.parametrize(
    ("layout", "file"),
    [("yolo-roboflow", "data.yaml"), ("yolo-box", "classes.txt"), ("coco-cvat", COCO), ("mot", "gt/gt.txt")],
)
def test_text_that_is_not_utf_8_is_refused_with_the_cause(make, layout, file):
    _, data = make(layout)
    (data / file).write_text((data / file).read_text(), "utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        read_labels(data)
