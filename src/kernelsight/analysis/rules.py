"""Which boxes count in an evaluation, and what a hit is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal
from unicodedata import normalize

import numpy as np

from kernelsight.analysis.matching import MIN_IOU, lie_within
from kernelsight.detections import Detections
from kernelsight.errors import InputError
from kernelsight.io.labels.label_set import IGNORE

# A width and height, or one for each frame.
Size = tuple[int, int] | Mapping[int, tuple[int, int]]


@dataclass(frozen=True)
class Rules:
    """By default every box of every frame counts, as one class. Labels are compared without case.

    Under any rules, a true box labelled `ignore` is a region in which nothing is a false alarm.

    Attributes
    ----------
    match : a hit has its "centre" inside a true box, or an "iou" with it of 0.5 or more.
    standing : whether standing vehicles count. If not, they count neither way.
    edge_margin : false alarms centred within this many pixels of the frame's edge are dropped.
    min_side : true boxes with a shorter side count neither way, nor do false alarms too small to hit
        a box of this size.
    first_frame, last_frame, frame_step : the frames that are scored, both ends included.
    label : the one label to score, or None for all as one class.
    aliases : pairs of a label and the `label` that takes it in.
    ignored_labels : labels that count neither way, unless `label` names them.
    """

    match: Literal["centre", "iou"] = "iou"
    standing: bool = True
    edge_margin: float = 0
    min_side: float = 0
    first_frame: int = 0
    last_frame: int | None = None
    frame_step: int = 1
    label: str | None = None
    aliases: tuple[tuple[str, str], ...] = ()
    ignored_labels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.match not in ("centre", "iou"):
            raise InputError(f"match is {self.match!r}. Use 'centre' or 'iou'.")
        if self.frame_step < 1:
            raise InputError(f"frame_step is {self.frame_step}. Use 1 or more.")

    def in_range(self, boxes: Detections) -> np.ndarray:
        since = boxes.frame - self.first_frame
        last = np.inf if self.last_frame is None else self.last_frame
        return (since >= 0) & (since % self.frame_step == 0) & (boxes.frame <= last)

    def is_ignored(self, boxes: Detections) -> np.ndarray:
        return _has_label(boxes, self.ignored_labels)

    def is_wanted(self, boxes: Detections) -> np.ndarray:
        if self.label is None:
            return ~_has_label(boxes, (*self.ignored_labels, IGNORE))
        aliases = [alias for alias, label in self.aliases if label.casefold() == self.label.casefold()]
        return _has_label(boxes, (self.label, *aliases))

    def counts(self, truth: Detections) -> np.ndarray:
        """Which true boxes must be found."""
        large = _sides(truth).min(axis=1) >= self.min_side
        return self.is_wanted(truth) & large & (self.standing | (truth.moving != 0))

    def excuses(self, found: Detections, truth: Detections, size: Size | None) -> np.ndarray:
        """Which detections are no false alarm, should they hit nothing."""
        excused = _sides(found).prod(axis=1) < MIN_IOU * self.min_side**2
        if self.edge_margin:
            if size is None:
                raise InputError("An edge margin needs the frame size. Pass size=(width, height).")
            far = _sizes_of(found, size) - found.centre
            excused |= np.minimum(found.centre, far).min(axis=1).round(9) < self.edge_margin
        return excused | lie_within(found, truth[_has_label(truth, (IGNORE,))], self.match)

    def describe(self) -> list[str]:
        """The rules in words, one to a line."""
        end = "on" if self.last_frame is None else f"to {self.last_frame}"
        frames = "every frame" if self.frame_step == 1 else f"one frame in {self.frame_step}"
        hit = "its centre inside" if self.match == "centre" else f"an IoU of {MIN_IOU} or more with"
        lines = [
            f"{frames} from {self.first_frame} {end}",
            f"a hit has {hit} a true box",
            "all labels are one class" if self.label is None else f"only the label {self.label!r}",
            "standing vehicles count" + ("" if self.standing else " neither way"),
        ]
        if self.edge_margin:
            lines.append(f"false alarms within {self.edge_margin:g} px of the edge are dropped")
        if self.min_side:
            lines.append(f"true boxes under {self.min_side:g} px a side count neither way")
        if ignored := [name for name in self.ignored_labels if name != self.label]:
            lines.append(f"these count neither way: {', '.join(ignored)}")
        return lines


def _has_label(boxes: Detections, labels: tuple[str, ...]) -> np.ndarray:
    wanted = set(map(_folded, labels))
    return np.array([_folded(name) in wanted for name in boxes.class_names], bool)[boxes.class_id]


def _folded(label: str) -> str:
    return normalize("NFKC", label).casefold()


def _sizes_of(boxes: Detections, size: Size) -> np.ndarray:
    if not isinstance(size, Mapping):
        return np.array(size)
    return np.array([size.get(frame, (np.inf, np.inf)) for frame in boxes.frame.tolist()]).reshape(-1, 2)


def _sides(boxes: Detections) -> np.ndarray:
    # (x + 24) - x can fall just short of 24.
    return boxes.size.round(9)


PLAIN = Rules()
AERIAL = Rules(match="centre", standing=False, edge_margin=16)
TRAFFIC = Rules(
    min_side=24,
    first_frame=100,
    frame_step=10,
    aliases=(("van", "car"), ("truck", "car"), ("vehicle", "car")),
    ignored_labels=("motorbike", "motorcycle", "undefined"),
)
PRESETS = {"plain": PLAIN, "aerial": AERIAL, "traffic": TRAFFIC}
