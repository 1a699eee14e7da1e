"""Boxes in other tools' formats: MOTChallenge tracks, and COCO and YOLO data sets.

`sizes` has the width and height of every frame of the run.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

from kernelsight import __version__
from kernelsight.detections import UNKNOWN, Detections
from kernelsight.frame import Frame
from kernelsight.io.atomic import explaining_write_errors, replacing
from kernelsight.io.footage import readable
from kernelsight.io.jpeg import to_jpeg

_FRAME_FILE = re.compile(r"frame_\d{6,}\.(jpg|txt)")
_JPEG_QUALITY = 95
_MOT_ROW, _ROWS_AT_ONCE = b"%d,%d,%.2f,%.2f,%.2f,%.2f,%.6f,-1,-1,-1\n", 4096


def write_mot(path: Path, boxes: Detections) -> None:
    """The tracked boxes, with frames from 1."""
    boxes = boxes[boxes.tracker_id != UNKNOWN]
    rows = np.column_stack([boxes.frame + 1, boxes.tracker_id, _xywh(boxes), boxes.confidence])
    order = np.lexsort((boxes.tracker_id, boxes.frame))
    with replacing(path) as draft, draft.open("wb") as file:
        for block in np.array_split(order, len(order) // _ROWS_AT_ONCE + 1):  # twice as quick as np.savetxt
            file.write(_MOT_ROW * len(block) % tuple(rows[block].ravel().tolist()))


def write_coco(folder: Path, boxes: Detections, frames: Sequence[int], sizes: np.ndarray) -> None:
    boxes = _inside(boxes, frames, sizes)
    columns = (boxes.frame, boxes.class_id, _xywh(boxes).round(2), boxes.confidence, boxes.tracker_id)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    dataset = {
        "info": {"description": f"Model-labelled by kernelsight {__version__}"},
        "licenses": [],
        "categories": [{"id": number, "name": name} for number, name in enumerate(boxes.class_names, 1)],
        "images": [
            {"id": frame + 1, "file_name": f"{_stem(frame)}.jpg", "width": width, "height": height}
            for frame, (width, height) in zip(frames, sizes[frames].tolist(), strict=True)
        ],
        "annotations": [
            {"id": number, "image_id": frame + 1, "category_id": class_id + 1, "bbox": box}
            | {"area": round(box[2] * box[3], 2), "iscrowd": 0, "score": score}
            | ({} if track == UNKNOWN else {"track_id": track})
            for number, (frame, class_id, box, score, track) in enumerate(rows, 1)
        ],
    }
    (folder / "annotations.json").write_text(json.dumps(dataset) + "\n")


def write_yolo(folder: Path, boxes: Detections, frames: Sequence[int], sizes: np.ndarray) -> None:
    boxes = _inside(boxes, frames, sizes)
    size = sizes[boxes.frame]
    rows = np.column_stack([boxes.class_id, boxes.centre / size, boxes.size / size])
    (folder / "labels").mkdir()
    for frame in frames:
        own = slice(*np.searchsorted(boxes.frame, [frame, frame + 1]))
        np.savetxt(folder / "labels" / f"{_stem(frame)}.txt", rows[own], "%d %.6f %.6f %.6f %.6f")
    data = {"train": "images", "val": "images", "names": dict(enumerate(map(str, boxes.class_names)))}
    (folder / "data.yaml").write_text(yaml.safe_dump(data, sort_keys=False))


def write_images(folder: Path, frames: Iterable[Frame]) -> list[int]:
    """Returns the indices of the frames that could be read."""
    (folder / "images").mkdir()
    written = []
    for frame, pixels in readable(frames):
        (folder / "images" / f"{_stem(frame.index)}.jpg").write_bytes(to_jpeg(pixels, _JPEG_QUALITY))
        written.append(frame.index)
    return written


@contextmanager
def replacing_dataset(folder: Path) -> Iterator[Path]:
    """Give a folder to fill. If the block ends well, its files replace those of an earlier export.

    Any other file in `folder` stays.
    """
    with explaining_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", suffix=".part", dir=folder) as draft:
            yield Path(draft)
            for path in sorted(Path(draft).rglob("*")):
                target = folder / path.relative_to(draft)
                if path.is_file():
                    path.replace(target)
                    continue
                target.mkdir(exist_ok=True)
                for old in list(target.iterdir()):
                    if _FRAME_FILE.fullmatch(old.name):
                        old.unlink()


def _stem(frame: int) -> str:
    return f"frame_{frame:06d}"


def _xywh(boxes: Detections) -> np.ndarray:
    return np.hstack([boxes.xyxy[:, :2], boxes.size])


def _inside(boxes: Detections, frames: Sequence[int], sizes: np.ndarray) -> Detections:
    """In frame order and cut to the picture, since trainers refuse boxes that stick out."""
    boxes = boxes.replace(xyxy=boxes.xyxy.clip(0, np.tile(sizes[boxes.frame], 2)))
    boxes = boxes[np.isin(boxes.frame, frames) & (boxes.size > 0).all(1)]
    return boxes[np.argsort(boxes.frame, kind="stable")]
