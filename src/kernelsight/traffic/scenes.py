"""Pictures as the detector sees them, and labelled ones to train it on."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from kernelsight.errors import InputError
from kernelsight.features.channels import BOX_PX, CELL_PX, GRID, Pyramid
from kernelsight.frame import Frame
from kernelsight.traffic.boxes import best_overlap

MAX_WORKING_PIXELS = 16_000_000
UNTIMED_FPS = 5


@dataclass(frozen=True)
class Scene:
    """An RGB picture at the working scale, and its background in grey where that is known."""

    image: np.ndarray
    background: np.ndarray | None = None
    _halves: dict[tuple[int, bool], np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def grey(self) -> np.ndarray:
        return cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY)

    @cached_property
    def pyramid(self) -> Pyramid:
        return Pyramid.of(self.image, self.grey, self.background)

    def against(self, background: np.ndarray | None) -> "Scene":
        scene = Scene(self.image, background)
        vars(scene)["grey"] = self.grey
        return scene

    def halved(self, times: int, grey: bool) -> np.ndarray:
        if not times:
            return self.grey if grey else self.image
        if (times, grey) not in self._halves:
            larger = self.halved(times - 1, grey)
            self._halves[times, grey] = cv2.resize(larger, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return self._halves[times, grey]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.shape[:2]


@dataclass(frozen=True)
class LabelledScene:
    """`doubtful` boxes mark vehicles that are mostly hidden, and places where labels may be missing."""

    scene: Scene
    boxes: np.ndarray
    labels: list[str]
    doubtful: np.ndarray

    def is_judged(self, boxes: np.ndarray) -> np.ndarray:
        """False for the boxes that are on something doubtful rather than on a labelled vehicle."""
        doubt = best_overlap(boxes, self.doubtful)[1]
        return (doubt < 0.3) | (doubt < best_overlap(boxes, self.boxes)[1])


def to_working_size(image: np.ndarray, min_height: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Resize so that the smallest vehicle, by default a twentieth of the height, is `BOX_PX` tall.

    Returns the picture, and its scale across and down.
    """
    size = np.array(image.shape[1::-1])
    goal = np.maximum(np.rint(size * BOX_PX / (min_height or size[1] / 20) / CELL_PX), GRID) * CELL_PX
    if goal.prod() > MAX_WORKING_PIXELS:
        raise InputError(
            f"Searching a {size[0]}x{size[1]} frame for vehicles that small takes {goal.prod() / 1e6:.0f} "
            f"megapixels, over the limit of {MAX_WORKING_PIXELS / 1e6:.0f}. Raise --min-height."
        )
    while (np.array(image.shape[1::-1]) >= 2 * goal).all():
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, goal.astype(int).tolist()), goal / size


def clock(frame: Frame) -> float:
    return frame.index / UNTIMED_FPS if frame.time is None else frame.time
