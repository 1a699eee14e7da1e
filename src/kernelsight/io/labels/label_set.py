"""What every label format is read into, and the checks that they share."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from kernelsight.detections import Detections
from kernelsight.errors import InputError, InputWarning

# The label of crowds, difficult boxes and ignored rows.
IGNORE = "ignore"
MAX_BOXES = 10_000_000

_MAX_PIXEL = 1e9
_NAMED_PLACES = 5


@dataclass(frozen=True)
class LabelSet:
    """The boxes of one clip, or of one folder of stills.

    Attributes
    ----------
    path : the file or folder that they were read from.
    place : names the file and row of a box, given its position in `boxes`.
    images : for stills, the files that `boxes.frame` indexes, which need not exist. None for a clip.
    sizes : the width and height that the labels declare, by frame; under None for all frames.
    in_shares : whether coordinates are shares of the image's sides, and not yet pixels.
    lists_all : whether `images` has those without a vehicle too, so that any other is unlabelled.
    image_names, class_names : what the ids stand for that a detector's output would give.
    by_id : whether `images` are only named after such ids.
    footage : where a clip's frames would be.
    """

    path: Path
    boxes: Detections
    place: Callable[[int], str]
    images: Sequence[Path] | None = None
    sizes: Mapping[Any, tuple[float, float]] = field(default_factory=dict)
    in_shares: bool = False
    lists_all: bool = False
    image_names: Mapping[str, Path] = field(default_factory=dict)
    class_names: Mapping[str, str] = field(default_factory=dict)
    by_id: bool = False
    footage: Path | None = None

    def require(self, valid: np.ndarray, problem: str) -> None:
        """`valid` has a value or a row for each box."""
        if not valid.all():
            raise InputError(f"{self.place(int(np.argwhere(~valid)[0, 0]))}: {problem}.")

    def keeping(self, kept: np.ndarray) -> "LabelSet":
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        return replace(self, boxes=self.boxes[rows], place=lambda box: self.place(int(rows[box])))

    def without(self, faulty: np.ndarray, fault: Callable[[int], str], fix: str) -> "LabelSet":
        """Leave boxes out, with a warning that names them."""
        rows = np.flatnonzero(faulty)
        warn_of((f"{self.place(box)}: {fault(box)}" for box in rows.tolist()), len(rows), fix)
        return self.keeping(~faulty)

    def checked(self) -> "LabelSet":
        """Refuse what no box can be, and leave out the empty ones, which a stray click makes."""
        boxes = self.boxes
        self.require(np.abs(boxes.xyxy) < _MAX_PIXEL, "the box is beyond any image. Correct it")
        self.require((size := boxes.size) >= 0, "the box has a negative size. Check its corners' order")
        self.require((boxes.confidence >= 0) & (boxes.confidence <= 1), "the score is not from 0 to 1")
        return self.without(np.minimum(*size.T) == 0, lambda _: "the box is empty", "Give it a size")

    def in_pixels(self, sizes: np.ndarray) -> "LabelSet":
        """`sizes` has the width and height of each box's image, or NaN."""
        if not self.in_shares:
            return self
        self.require(
            np.isfinite(sizes).all(1),
            "YOLO boxes are shares of an image that cannot be read. Put the images in images/, "
            "beside labels/",
        )
        # Rounding keeps a box of exactly 24 px from falling just short of that.
        xyxy = (self.boxes.xyxy * np.tile(sizes, 2)).round(2)
        return replace(self, boxes=self.boxes.replace(xyxy=xyxy), in_shares=False)

    def inside(self, sizes: np.ndarray) -> "LabelSet":
        """In pixels, without the boxes that lie wholly outside their image. To overhang is normal."""
        labels = self.in_pixels(sizes)
        xyxy = labels.boxes.xyxy
        outside = np.logical_or.reduce((xyxy[:, :2] >= sizes) | (xyxy[:, 2:] <= 0), axis=1)

        def fault(box: int) -> str:
            size = "" if np.isnan(sizes[box]).any() else " of {:g} x {:g}".format(*sizes[box])
            return f"the box lies outside its image{size}"

        if outside.sum() > max(len(outside) / 2, 1):
            labels.require(
                ~outside,
                f"{fault(int(outside.argmax()))}, as do most. Check that the labels were made for "
                "these images, at this size",
            )
        return labels.without(outside, fault, "Correct it")

    def without_images(self, missing: np.ndarray, fault: str = "is missing") -> "LabelSet":
        """Leave out the boxes of the images marked as `missing`, and name the first of each."""
        images, lost = self.images or [], missing[self.boxes.frame]
        frames, first = np.unique(self.boxes.frame[lost], return_index=True)
        places = zip(np.flatnonzero(lost)[first].tolist(), frames.tolist(), strict=True)
        faults = (f"{self.place(box)}: the image {images[frame]} {fault}" for box, frame in places)
        warn_of(faults, len(frames), "Restore it")
        return self.keeping(~lost)


def warn_of(faults: Iterable[str], count: int, fix: str) -> None:
    if count:
        lines = [fault for _, fault in zip(range(_NAMED_PLACES), faults, strict=False)]
        more = [f"and {count - len(lines)} more like these"] if count > len(lines) else []
        message = "\n  ".join([*lines, *more])
        warnings.warn(f"{message}. Left out. {fix}, or remove the label.", InputWarning, stacklevel=3)


def labelled(xyxy: Any, labels: Sequence[str], **columns: Any) -> Detections:
    """Boxes from lists, with each one's label as text."""
    spelled = {name: normalize("NFC", name) or "vehicle" for name in dict.fromkeys(labels)}
    numbers = {name: number for number, name in enumerate(dict.fromkeys(spelled.values()))}
    columns |= {"xyxy": xyxy, "class_id": [numbers[spelled[name]] for name in labels]}
    return Detections(class_names=list(numbers) or ["vehicle"], **columns)


def check_count(path: Path, count: int) -> None:
    if count > MAX_BOXES:
        raise InputError(f"{path} is over the limit of {MAX_BOXES:,} rows of labels. Split it.")
