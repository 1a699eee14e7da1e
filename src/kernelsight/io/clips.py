"""Labelled clips to train on: footage or stills, with boxes in any format that is read."""

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kernelsight.detections import Detections
from kernelsight.errors import InputError, InputWarning
from kernelsight.io.footage import footage_size
from kernelsight.io.frames import Recording, read_frames
from kernelsight.io.labels.find import Readers, require_labels
from kernelsight.io.labels.label_set import IGNORE, LabelSet
from kernelsight.io.labels.pairing import sized, within
from kernelsight.io.labels.stills import exists, playing_order

_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|test)(?![a-z])", re.IGNORECASE)
_UNTELLING = ("labels", "images", "img1", "gt", "annotations", "jpegimages")


@dataclass(frozen=True)
class Clip:
    """`ignored` are the places that are to be taken neither for vehicles nor for ground.

    `stills` says that the labels name images one by one, which need not show the same ground.
    """

    name: str
    frames: Recording
    truth: Detections
    ignored: Detections = field(default_factory=Detections)
    stills: bool = False


def find_clips(*paths: str | Path) -> list[Clip]:
    """Open each path as a labelled clip or data set, or as a folder of them in natural order."""
    sets = [read() for path in map(Path, paths) for read in _to_train_on(path).values()]
    # A clip that is named twice would end up on both sides of a validation split.
    return [_open_clip(labels) for labels in {labels.path.resolve(): labels for labels in sets}.values()]


def _to_train_on(path: Path) -> Readers:
    readers = require_labels(path)
    held_out = [name for name in readers if _HELD_OUT.search(name) and not _TRAIN.search(name)]
    if not held_out or not any(map(_TRAIN.search, readers)):
        return readers
    splits = dict.fromkeys(match[0] for name in held_out if (match := _HELD_OUT.search(name)))
    warnings.warn(
        f"Left out of training, to evaluate on: the {' and '.join(splits)} data of {path}. "
        "To train on a split, name its folder or file too.",
        InputWarning,
        stacklevel=3,
    )
    return {name: read for name, read in readers.items() if name not in held_out}


def _open_clip(labels: LabelSet) -> Clip:
    frames, boxes = _of_footage(labels) if labels.images is None else _of_stills(labels)
    folder = frames.files[0].absolute().parent
    name = next((part for part in folder.parts[::-1] if part.lower() not in _UNTELLING), folder.name)
    ignored = np.array([name.casefold() == IGNORE for name in boxes.class_names])[boxes.class_id]
    return Clip(name, frames, boxes[~ignored], boxes[ignored], stills=labels.footage is None)


def _of_footage(labels: LabelSet) -> tuple[Recording, Detections]:
    frames = read_frames(labels.footage or labels.path.parent)
    if frames.frame_count is not None:
        labels.require(
            labels.boxes.frame < frames.frame_count,
            f"the clip has only {frames.frame_count} frames. Number the frames from 0 in playing order "
            "(from 1 in MOT), or add the missing ones",
        )
    return frames, within(labels, {None: footage_size(frames)}).boxes


def _of_stills(labels: LabelSet) -> tuple[Recording, Detections]:
    images = labels.images or []
    present = np.array([exists(image) for image in images], bool)
    if not present.any():
        where = labels.place(0) if len(labels.boxes) else labels.path
        first = f"the image {images[labels.boxes.frame[0]]} is" if len(labels.boxes) else "the images are"
        raise InputError(f"{where}: {first} missing, and no other is found. Training needs the images.")
    labels = labels.without_images(~present)
    sizes = sized(labels, np.isin(np.arange(len(images)), labels.boxes.frame))
    labels = labels.without_images(~np.isin(np.arange(len(images)), list(sizes)), "cannot be read")
    boxes = within(labels, sizes).boxes
    order = [at for at in playing_order(images) if present[at]]
    frames = np.zeros(len(images), int)
    frames[order] = np.arange(len(order))
    boxes = boxes.replace(frame=frames[boxes.frame])
    return read_frames(*(images[at] for at in order)), boxes[np.argsort(boxes.frame, kind="stable")]
