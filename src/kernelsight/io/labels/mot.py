"""MOTChallenge: rows of frame, id, x, y, w, h and a flag or score, with frames from 1."""

import configparser
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelsight.detections import UNKNOWN
from kernelsight.errors import InputError
from kernelsight.io.boxes import is_whole, read_corners, row_namer
from kernelsight.io.labels.label_set import IGNORE, LabelSet, labelled
from kernelsight.io.labels.stills import images_in
from kernelsight.io.table import Table
from kernelsight.io.text import MAX_SETTINGS_BYTES, read_lines, read_text

_COLUMNS = ("frame", "id", "x", "y", "w", "h", "confidence", "class", "visibility", "z")


def read_mot(path: Path, as_truth: bool) -> LabelSet:
    """In true boxes the seventh column is a flag, and 0 marks a row to ignore. Elsewhere it is a score."""
    table = Table(path, _COLUMNS, _COLUMNS, headless=True)
    frame, track = table.numbers("frame"), table.numbers("id", UNKNOWN)
    table.require("frame", is_whole(frame) & (frame >= 1), "MOT numbers the frames 1, 2, 3 and so on")
    table.require("id", is_whole(track), "Give a whole number, or -1")
    score = table.numbers("confidence", 1.0)
    labels = np.where((score == 0) & as_truth, IGNORE, _labels(table, path.with_name("labels.txt")))
    score = np.where((score == -1) | as_truth, 1.0, score)
    table.require("confidence", (score >= 0) & (score <= 1), "Give a score from 0 to 1")
    boxes = labelled(
        read_corners(table), labels.tolist(), frame=frame - 1, confidence=score, tracker_id=track
    )

    home = path.absolute().parent
    home = home.parent if home.name in ("gt", "det") else home
    folder, size, length = _read_sequence(home / "seqinfo.ini")
    footage = home / folder if (home / folder).is_dir() else home
    found = LabelSet(
        path, boxes, row_namer(table), sizes={None: size} if min(size) > 0 else {}, footage=footage
    )
    return _across_gaps(found, images_in(footage), max(length, int(frame.max(initial=0)))).checked()


def _labels(table: Table, names_file: Path) -> np.ndarray:
    """Rows of ten columns have a position in the world where those of nine have a class."""
    classes = table.numbers("class", UNKNOWN)
    classes = np.where(np.isnan(table.numbers("z", np.nan)), classes, UNKNOWN)
    table.require("class", is_whole(classes), "Give a whole number")
    if names_file.is_file():
        names = ["vehicle", *read_lines(names_file)]
        table.require("class", (classes < len(names)) & (classes != 0), f"Name it in {names_file}, from 1")
        return np.array(names, object)[classes.clip(0).astype(int)]
    return classes.astype(int).astype(str) if len(np.unique(classes)) > 1 else np.array("vehicle")


def _read_sequence(path: Path) -> tuple[str, tuple[int, int], int]:
    """The frames' folder, size and number; 0 where unknown."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=";#")
    try:
        if path.is_file():
            parser.read_string(read_text(path, MAX_SETTINGS_BYTES), path.name)
        info = parser[next(iter(parser.sections()), parser.default_section)]
        width, height, length = (
            int(info.get(key, "").strip("\"'") or 0) for key in ("imWidth", "imHeight", "seqLength")
        )
    except (configparser.Error, ValueError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"{path} cannot be read: {cause}. Correct it, or remove it.") from error
    return info.get("imDir", "img1").strip("\"'"), (width, height), length


def _across_gaps(labels: LabelSet, images: list[Path], length: int) -> LabelSet:
    """Where numbered images are missing, the later ones must keep their own boxes."""
    if not 0 < len(images) < length or not all(image.stem.isdecimal() for image in images):
        return labels
    first = images[0]
    by_frame = {int(image.stem) - min(int(first.stem), 1): image for image in images}
    frames = np.union1d(list(by_frame), labels.boxes.frame)
    named = [
        by_frame.get(frame) or first.with_stem(f"{frame + min(int(first.stem), 1):0{len(first.stem)}d}")
        for frame in frames.tolist()
    ]
    boxes = labels.boxes.replace(frame=np.searchsorted(frames, labels.boxes.frame))
    return replace(labels, boxes=boxes, images=named, lists_all=True)
