"""The labels that a file or folder holds, whatever their format."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from natsort import natsorted, ns

from kernelsight.errors import InputError
from kernelsight.io.boxes import TRUTH_FILE, read_label_table
from kernelsight.io.labels import yolo
from kernelsight.io.labels.coco import read_coco
from kernelsight.io.labels.label_set import LabelSet
from kernelsight.io.labels.mot import read_mot
from kernelsight.io.labels.stills import images_in, locate
from kernelsight.io.labels.voc import read_voc
from kernelsight.io.labels.yolo_settings import NAME_LISTS, Settings, read_settings, yaml_in
from kernelsight.io.table import MAX_TABLE_BYTES
from kernelsight.io.text import read_head, read_lines

# By the name of its split, such as "train/labels", what reads each set. A split that is not needed is
# never read.
Readers = dict[str, Callable[[], LabelSet]]

_DEPTH = 3
_PROBED_FILES = 20
_COCO_KEY = re.compile(r'\s*\{.*"(images|annotations|categories)"\s*:\s*\[', re.DOTALL)
_COCO_WITHOUT_VEHICLES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_MOT_ROW = re.compile(r'\s*(#.*\s*)*"?\d+(\.\d*)?(e\+\d+)?"?\s*[,;|]')
_MOT_HEADER = re.compile(r"\W*frame\w*\W+\w*id\W+bb_left", re.IGNORECASE)
_HEADER = re.compile(r"\b(frame|image)\b.*\bw\b|\bw\b.*\b(frame|image)\b", re.IGNORECASE)


def read_labels(path: Path, as_truth: bool = True) -> list[LabelSet]:
    """A set for each clip or split."""
    return [read() for read in require_labels(path, as_truth).values()]


def require_labels(path: Path, as_truth: bool = True) -> Readers:
    if readers := find_labels(path, as_truth):
        return readers
    raise InputError(
        f"{path} {'holds no labels in UTF-8' if path.exists() else 'does not exist'}. Give a folder with "
        f"frames or a video and {TRUTH_FILE}, a COCO, YOLO, Pascal VOC or MOT data set, or a folder of those."
    )


def find_labels(path: Path, as_truth: bool = True) -> Readers:
    """Where a folder has labels in several formats, the first of CSV, MOT, COCO, YOLO and VOC counts."""
    if not path.is_dir():
        return _in_file(path, as_truth) if path.exists() else {}
    if (path / TRUTH_FILE).is_file():
        return _in_file(path / TRUTH_FILE, as_truth)
    if (settings := yaml_in(path)) and (splits := _splits(read_settings(settings))):
        return splits
    folders = natsorted(_walk(path), key=lambda each: each[0].parts, alg=ns.IGNORECASE)
    for kind in (_clips, _coco_files, _yolo_folder, _voc_folder):
        found = {
            str(place.relative_to(path)): read for each in folders for place, read in kind(*each, as_truth)
        }
        if found:
            return found
    return _beside_images(path, as_truth)


def _in_file(path: Path, as_truth: bool) -> Readers:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return _splits(read_settings(path)) or find_labels(path.parent, as_truth)
    if any(path.match(pattern) for pattern in (*NAME_LISTS, "obj.data", "seqinfo.ini")):
        return find_labels(path.parent, as_truth)
    if suffix == ".json":
        return {"": partial(read_coco, path)}
    if suffix == ".xml":
        return {"": partial(read_voc, path, [path])}
    head = read_head(path)
    is_mot = _MOT_ROW.match(head) or path.name.lower() in ("gt.txt", "det.txt", "mot.txt")
    if _MOT_HEADER.match(head) or (is_mot and not _HEADER.search(head)):
        return {"": partial(read_mot, path, as_truth)}
    if suffix == ".txt" and not _HEADER.search(head):
        return {"": partial(yolo.read_yolo_file, path)}
    return {"": partial(_read_table, path)}


def _read_table(path: Path) -> LabelSet:
    """Images in the folders that a table of stills names are empty if they have no row."""
    labels = read_label_table(path)
    if labels.images is None:
        return labels
    named = locate([str(image) for image in labels.images], [path.parent, path.parent / "images"])
    beside = {image for folder in {image.parent for image in named} for image in images_in(folder)}
    return replace(labels, images=named + sorted(beside - set(named)), lists_all=bool(beside))


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    for name, below, files in os.walk(top, followlinks=True):
        folder = Path(name)
        is_last = len(folder.relative_to(top).parts) >= _DEPTH or TRUTH_FILE in files
        below[:] = [] if is_last else [each for each in below if not each.startswith((".", "__MACOSX"))]
        yield folder, sorted(file for file in files if not file.startswith("."))


_Found = Iterator[tuple[Path, Callable[[], LabelSet]]]


def _clips(folder: Path, files: list[str], as_truth: bool) -> _Found:
    if TRUTH_FILE in files:
        yield folder, partial(_read_table, folder / TRUTH_FILE)
    elif (name := "gt.txt" if as_truth else "det.txt") in files:
        yield folder, partial(read_mot, folder / name, as_truth)


def _coco_files(folder: Path, files: list[str], _: bool) -> _Found:
    for file in _with_suffix(folder, files, ".json")[:_PROBED_FILES]:
        if not file.name.startswith(_COCO_WITHOUT_VEHICLES) and _COCO_KEY.match(read_head(file)):
            yield file, partial(read_coco, file)


def _yolo_folder(folder: Path, files: list[str], _: bool) -> _Found:
    texts = _with_suffix(folder, files, ".txt")
    filled = (file for file in texts if file.exists() and file.stat().st_size)
    if any(yolo.has_yolo_rows(file) for _, file in zip(range(_PROBED_FILES), filled, strict=False)) or (
        texts
        and "labels" in folder.absolute().parts[-2:]
        and images_in(yolo.twin(folder, "labels", "images"))
    ):
        yield folder, partial(yolo.read_yolo_folder, folder)


def _voc_folder(folder: Path, files: list[str], _: bool) -> _Found:
    xml = [file for file in _with_suffix(folder, files, ".xml") if not file.name.endswith(".aux.xml")]
    if any("<annotation" in read_head(file) for file in xml[:_PROBED_FILES]):
        yield folder, partial(read_voc, folder, xml)


def _with_suffix(folder: Path, files: list[str], suffix: str) -> list[Path]:
    return [folder / file for file in files if file.lower().endswith(suffix)]


def _splits(settings: Settings) -> Readers:
    readers: Readers = {}
    for place, split in settings.splits.items():
        name = f"{split}/{len(readers)}"
        if place.is_file():
            readers[name] = partial(_read_listed, place, settings)
            continue
        for folder, _ in sorted(_walk(place)):
            if images_in(folder):
                labels = yolo.twin(folder, "images", "labels")
                labels = labels if labels.is_dir() else folder
                readers[f"{split}/{len(readers)}"] = partial(yolo.read_yolo_folder, labels, settings)
    return readers


def _read_listed(listing: Path, settings: Settings) -> LabelSet:
    """CVAT starts each line with data/, a folder that its export lacks."""
    names = read_lines(listing, MAX_TABLE_BYTES)
    if not (listing.parent / "data").is_dir():
        names = [name.removeprefix("data/") for name in names]
    return yolo.read_yolo_images(listing, locate(names, [listing.parent]), settings)


def _beside_images(folder: Path, as_truth: bool) -> Readers:
    """The labels of a folder of images, which most layouts keep in another."""
    folder = folder.absolute()
    others = [yolo.twin(folder, "images", "labels")]
    others += {"JPEGImages": [folder.parent / "Annotations"], "img1": [folder.parent / "gt"]}.get(
        folder.name, []
    )
    other = next((other for other in others if other != folder and other.is_dir()), None)
    return find_labels(other, as_truth) if other and images_in(folder) else {}
