"""COCO data sets, and COCO results lists."""

import re
from pathlib import Path

import msgspec
import numpy as np

from kernelsight.detections import UNKNOWN
from kernelsight.errors import InputError
from kernelsight.io.labels.label_set import IGNORE, LabelSet, check_count, labelled
from kernelsight.io.labels.stills import locate
from kernelsight.io.text import read_text

MAX_COCO_BYTES = 2**30


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    bbox: tuple[float, float, float, float]
    category_id: int | str = "vehicle"
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    score: float | None = None
    track_id: int | None = None


class _DataSet(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def read_coco(path: Path) -> LabelSet:
    """Masks and other fields are skipped without being held in memory."""
    text = read_text(path, MAX_COCO_BYTES)
    check_count(path, text.count("{"))
    try:
        data = msgspec.json.decode(text, type=_DataSet | list[_Annotation], strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{path} is not COCO with boxes: {cause}. Correct it, or export again.") from error
    is_results = isinstance(data, list)
    if isinstance(data, list):
        named = dict.fromkeys(str(row.image_id) for row in data)
        data = _DataSet([_Image(name, f"{name}.jpg") for name in named], data)
    rows = data.annotations

    def place(row: int) -> str:
        return f"{path}, {'' if is_results else 'annotations'}[{row}]"

    frame_of: dict[str, int] = {}
    for frame, image in enumerate(data.images):
        if frame_of.setdefault(str(image.id), frame) != frame:
            raise InputError(f"{path}, images[{frame}]: the id {image.id} is used twice. Give each its own.")
    names = {str(category.id): category.name.strip() for category in data.categories}
    for number, row in enumerate(rows):
        if str(row.image_id) not in frame_of:
            raise InputError(f"{place(number)}: no image has the id {row.image_id}. Add it to `images`.")
        if names and str(row.category_id) not in names:
            raise InputError(f"{place(number)}: no category has the id {row.category_id}. Add it.")
        if abs(row.track_id or 0) >= 2**53:
            raise InputError(f"{place(number)}: the track_id is too large. Number the tracks from 1.")

    xywh = np.array([row.bbox for row in rows]).reshape(-1, 4)
    boxes = labelled(
        np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]),
        [
            IGNORE if r.iscrowd or r.ignore else names.get(str(r.category_id), str(r.category_id))
            for r in rows
        ],
        frame=[frame_of[str(row.image_id)] for row in rows],
        confidence=[1.0 if row.score is None else row.score for row in rows],
        tracker_id=[UNKNOWN if row.track_id is None else row.track_id for row in rows],
    )
    files = [image.file_name for image in data.images]
    images = [Path(file) for file in files] if is_results else locate(files, _image_folders(path))
    return LabelSet(
        path,
        boxes,
        place,
        images,
        sizes={at: (i.width, i.height) for at, i in enumerate(data.images) if i.width and i.height},
        lists_all=not is_results,
        image_names={} if is_results else dict(zip(frame_of, images, strict=True)),
        class_names=names,
        by_id=is_results,
    ).checked()


def _image_folders(path: Path) -> list[Path]:
    """Those of COCO itself, CVAT, Roboflow, FiftyOne and Label Studio."""
    split = re.sub("^instances_", "", path.stem)
    homes = [path.parent, path.absolute().parent.parent]
    return [home / below for home in homes for below in (f"images/{split}", split, "images", "", "data")]
