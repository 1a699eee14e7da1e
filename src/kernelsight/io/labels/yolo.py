"""YOLO: a text file for each image, with boxes, outlines or oriented boxes as shares of its sides."""

import re
from array import array
from collections.abc import Sequence
from pathlib import Path

from kernelsight.detections import UNKNOWN
from kernelsight.errors import InputError
from kernelsight.io.labels.label_set import LabelSet, check_count, labelled
from kernelsight.io.labels.stills import images_in
from kernelsight.io.labels.yolo_settings import Settings, settings_near
from kernelsight.io.text import read_head, read_text

MAX_YOLO_BYTES = 2**26

_ROW = re.compile(r"\s*(#.*\s*)*\d+(\.0*)?([ \t]+[-+]?[\d.][-+\d.e]*){4}", re.IGNORECASE)
_MOST_SHARE = 2  # boxes overhang a little; more than this is pixels


def has_yolo_rows(file: Path) -> bool:
    return bool(_ROW.match(read_head(file)))


def twin(folder: Path, name: str, other: str) -> Path:
    """The path with its last folder called `name` renamed, which leads from images to labels and back."""
    parts = list(folder.absolute().parts)
    places = [at for at, part in enumerate(parts) if part.lower() == name]
    if not places:
        return folder
    parts[places[-1]] = other
    return Path(*parts)


def read_yolo_folder(folder: Path, settings: Settings | None = None) -> LabelSet:
    """A folder of label files. An image without one is empty."""
    files = {file.stem: file for file in sorted(folder.glob("[!.]*.[tT][xX][tT]"))}
    home, images = _images_for(folder, set(files))
    pairs = [(image, files.get(image.stem)) for image in images]
    stems = {image.stem for image in images}
    # Other text files, such as classes.txt, are no labels.
    orphans = [
        (home / f"{stem}.jpg", file)
        for stem, file in files.items()
        if stem not in stems and (not read_head(file).strip() or has_yolo_rows(file))
    ]
    return _read(folder, pairs + orphans, settings or settings_near(folder), bool(images))


def read_yolo_file(file: Path) -> LabelSet:
    home, images = _images_for(file.parent, {file.stem})
    image = next((image for image in images if image.stem == file.stem), home / f"{file.stem}.jpg")
    return _read(file, [(image, file)], settings_near(file.parent), True)


def read_yolo_images(path: Path, images: Sequence[Path], settings: Settings) -> LabelSet:
    """The images that a split lists."""
    pairs = []
    for image in images:
        files = [
            home / f"{image.stem}.txt" for home in (twin(image.parent, "images", "labels"), image.parent)
        ]
        pairs.append((image, next(filter(Path.is_file, files), None)))
    return _read(path, pairs, settings, True)


def _images_for(folder: Path, stems: set[str]) -> tuple[Path, list[Path]]:
    homes = [twin(folder, "labels", "images"), folder]
    homes += [folder.absolute().parent / name for name in ("images", "JPEGImages")]
    held = [(home, images_in(home)) for home in dict.fromkeys(homes)]
    return max(held, key=lambda each: sum(image.stem in stems for image in each[1]))


def _read(
    path: Path, pairs: Sequence[tuple[Path, Path | None]], settings: Settings, lists_all: bool
) -> LabelSet:
    corners, scores, labels = array("d"), array("d"), []
    tracks, frames, rows = array("q"), array("q"), array("q")
    for frame, (_, file) in enumerate(pairs):
        text = read_text(file, MAX_YOLO_BYTES) if file else ""
        check_count(path, len(rows) + text.count("\n"))
        for row, line in enumerate(text.split("\n"), 1):
            if not (cells := line.partition("#")[0].split()):
                continue
            try:
                label, box, score, track = _parse(cells[:5] if settings.has_keypoints else cells, settings)
            except InputError as error:
                raise InputError(f"{file}, row {row}: {error}") from None
            corners.extend(box)
            scores.append(score)
            tracks.append(track)
            frames.append(frame)
            rows.append(row)
            labels.append(label)
    return LabelSet(
        path,
        labelled(corners, labels, frame=frames, confidence=scores, tracker_id=tracks),
        lambda box: f"{pairs[frames[box]][1]}, row {rows[box]}",
        [image for image, _ in pairs],
        in_shares=True,
        lists_all=lists_all,
        class_names=settings.names,
    ).checked()


def _parse(cells: list[str], settings: Settings) -> tuple[str, list[float], float, int]:
    """A row's label, corners, score and track. A detector adds the last two after the shape."""
    try:
        kind, *values = map(float, cells)
    except ValueError:
        values = []
    if len(values) < 4 or not kind.is_integer() or kind < 0:
        raise InputError(
            f"{' '.join(cells)[:60]!r} is no YOLO row. Write a class number and the box's centre and size, "
            "with spaces and decimal points, such as: 0 0.5 0.5 0.2 0.1"
        )
    label = str(int(kind))
    if settings.names and label not in settings.names:
        raise InputError(f"class {label[:20]} has no name in {settings.path}. Add it; classes count from 0.")
    is_tracked = len(values) in (5, 6) and re.fullmatch(r"[1-9]\d{0,14}", cells[-1])
    track = int(values.pop()) if is_tracked and (values[-1] > 1 or len(values) == 5) else UNKNOWN
    score = values.pop() if len(values) % 2 else 1.0
    if len(values) == 4:
        x, y, w, h = values
        box = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
    else:
        box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    if max(box[2] - box[0], box[3] - box[1]) > _MOST_SHARE:
        raise InputError("the box seems to be in pixels. Divide it by the image's width and height.")
    return settings.names.get(label, label), box, score, track
