"""One small set of stills, written in each layout, and a run on it."""

import json

import cv2
import numpy as np
import pytest

from kernelsight import write_run
from kernelsight.detections import Detections, FrameResult

# In playing order, which is not that of plain sorting. The third image is empty.
SIZES = {"é2": (200, 100), "é10": (160, 120), "é11": (200, 100), "é100": (200, 100)}
NAMES = ["car", "bus"]
BOXES = [  # frame, x, y, w, h, class
    (0, 10, 20, 40, 30, 0),
    (0, 170, 60, 40, 30, 1),
    (1, 50, 40, 24, 60, 0),
    (3, 100, 10, 50, 40, 1),
]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def images(folder, frames=range(4), stems=tuple(SIZES)):
    folder.mkdir(parents=True, exist_ok=True)
    for frame in frames:
        width, height = list(SIZES.values())[frame]
        cv2.imencode(".png", np.zeros((height, width), np.uint8))[1].tofile(folder / f"{stems[frame]}.png")
    return folder


def yolo(folder, frames=range(4), shape="box", empty_files=True):
    for frame in frames:
        stem, size = list(SIZES.items())[frame]
        rows = []
        for _, x, y, w, h, kind in (box for box in BOXES if box[0] == frame):
            points = {
                "box": [(x + w / 2, y + h / 2), (w, h)],
                "segment": [(x, y), (x + w, y + 3), (x + 5, y + h)],
                "oriented": [(x + 4, y), (x + w, y + 4), (x + w - 4, y + h), (x, y + h - 4)],
            }[shape]
            rows.append(f"{kind} " + " ".join(f"{value:.6f}" for value in (np.array(points) / size).flat))
        if rows or empty_files:
            write(folder / f"{stem}.txt", "\n".join(rows))


def coco(path, frames=range(4), prefix=""):
    data = {
        "images": [
            {"id": 70 - 7 * frame, "file_name": f"{prefix}{stem}.png", "width": size[0], "height": size[1]}
            for frame, (stem, size) in list(enumerate(SIZES.items()))[::-1]
            if frame in frames
        ],
        "categories": [{"id": 6, "name": "bus"}, {"id": 3, "name": "car"}],
        "annotations": [
            {"image_id": 70 - 7 * frame, "category_id": 3 + 3 * kind, "bbox": box, "iscrowd": 0}
            for frame, *box, kind in BOXES
            if frame in frames
        ],
    }
    return write(path, json.dumps(data))


def voc(folder, frames=range(4)):
    for frame in frames:
        stem, (width, height) = list(SIZES.items())[frame]
        objects = "".join(
            f"<object><name>{NAMES[kind]}</name><difficult>0</difficult><bndbox><xmin>{x + 1}</xmin>"
            f"<ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
            for at, x, y, w, h, kind in BOXES
            if at == frame
        )
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        write(folder / f"{stem}.xml", f"<annotation><filename>old.png</filename>{size}{objects}</annotation>")


def write_layout(name, root):
    """Returns the folders of images, in playing order."""
    halves = {"train": (0, 1), "valid": (2, 3)}
    match name:
        case "csv" | "csv-stills":
            keys = range(4) if name == "csv" else [f"pictures\\{stem}.png" for stem in SIZES]
            rows = "".join(f"{keys[at]},{x},{y},{w},{h},{NAMES[kind]}\n" for at, x, y, w, h, kind in BOXES)
            write(root / "truth.csv", f"{'frame' if name == 'csv' else 'image'},x,y,w,h,label\n{rows}")
            return [images(root if name == "csv" else root / "pictures")]
        case "yolo-box" | "yolo-segment" | "yolo-oriented":
            yolo(root / "labels", shape=name[5:], empty_files=False)
            write(root / "classes.txt", "car\r\nbus\r\n")
            return [images(root / "images")]
        case "yolo-beside":
            yolo(root)
            write(root / "classes.txt", "car\nbus")
            write(root / "README.txt", "4 pictures")
            return [images(root)]
        case "yolo-ultralytics" | "yolo-moved":
            path = "." if name == "yolo-ultralytics" else "/no/such/folder"
            splits = "train: images/train\nval: [images/valid]\ntest:" if path == "." else "train: gone"
            write(root / "data.yaml", f"path: {path}\n{splits}\nnames:\n  0: car\n  1: bus\n")
            for split, frames in halves.items():
                yolo(root / "labels" / split, frames)
            return [images(root / "images" / split, frames) for split, frames in halves.items()]
        case "yolo-roboflow":
            write(root / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: ['car', 'bus']")
            for split, frames in halves.items():
                yolo(root / split / "labels", frames)
            return [images(root / split / "images", frames) for split, frames in halves.items()]
        case "yolo-cvat":
            write(root / "obj.names", "car\nbus\n")
            write(root / "train.txt", "".join(f"data/obj_train_data/{stem}.png\n" for stem in SIZES))
            yolo(root / "obj_train_data")
            return [images(root / "obj_train_data")]
        case "yolo-listed":
            write(root / "data.yaml", "names: [car, bus]\npath: .\ntrain: train.txt\n")
            write(root / "train.txt", "".join(f"data/images/train/{stem}.png\n" for stem in SIZES))
            yolo(root / "labels/train")
            return [images(root / "images/train")]
        case "coco-cvat":
            coco(root / "annotations/instances_default.json")
            return [images(root / "images/default")]
        case "coco-2017":
            write(root / "annotations/captions_train2017.json", '{"images": [], "annotations": [{}]}')
            coco(root / "annotations/instances_train2017.json", prefix="C:\\old\\")
            return [images(root / "train2017")]
        case "coco-roboflow":
            for split, frames in halves.items():
                coco(root / split / "_annotations.coco.json", frames)
            return [images(root / split, frames) for split, frames in halves.items()]
        case "voc":
            voc(root / "Annotations", (0, 1, 3))
            write(root / "ImageSets/Main/default.txt", "\n".join(SIZES))
            return [images(root / "JPEGImages")]
        case "voc-roboflow":
            for split, frames in halves.items():
                voc(root / split, frames)
            return [images(root / split, frames) for split, frames in halves.items()]
        case "mot":
            rows = [f"{at + 1},{x},{x},{y},{w},{h},1,{kind + 1},0.5\n" for at, x, y, w, h, kind in BOXES]
            write(root / "gt/gt.txt", "".join(rows))
            write(root / "gt/labels.txt", "car\nbus\n")
            write(root / "seqinfo.ini", "[Sequence]\nimDir=img1\nseqLength=4\nimWidth=200\nimHeight=100\n")
            return [images(root / "img1", stems=[f"{number:06d}" for number in range(1, 5)])]


@pytest.fixture
def make(tmp_path):
    """Writes a layout, and a run that finds all but its last box, with a false alarm in the empty image."""

    def make(name):
        folders = write_layout(name, tmp_path / name)
        rows = np.array([*BOXES[:3], (2, 60, 30, 30, 30, 0)])
        corners = np.hstack([rows[:, 1:3] + 1, rows[:, 1:3] + rows[:, 3:5]])
        found = Detections(
            corners, frame=rows[:, 0], confidence=[0.9, 0.6, 0.8, 0.7], class_id=rows[:, 5], class_names=NAMES
        )
        results = [FrameResult(at, None, found[found.frame == at], size=(200, 100)) for at in range(4)]
        write_run(tmp_path / f"{name}-run", results, scene="aerial", inputs=folders, model={}, options={})
        return tmp_path / f"{name}-run", tmp_path / name

    return make


@pytest.fixture
def score(command):
    def score(*arguments):
        code, text = command("evaluate", *arguments, "--rules", "plain", "--json")
        assert not code, text
        return json.loads(text.splitlines()[0])

    return score
