"""A frame against the median of its registered neighbours."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numba import njit

from kernelsight.aerial.poses import LENGTH, sample_grids
from kernelsight.aerial.warping import relight, warp_by_homography
from kernelsight.features.median import NO_DATA, medians
from kernelsight.features.no_data import filled, gaps

_SAMPLE_STEP = 8
_scratch = threading.local()


@dataclass(frozen=True)
class Scene:
    """One frame, ready to search. All images are uint8, of one shape.

    Attributes
    ----------
    background : median of the frame and its neighbours; the frame itself where too few share the ground.
    motion : median absolute difference from the neighbours; 0 where too few share the ground. Unlike
        the difference from the background, it also shows a vehicle that creeps less than its length.
    adjacent : the two neighbours nearest in time, registered, with `NO_DATA` outside their view.
    lags : their distances in time, in key frame intervals, negative for the past.
    contrast : standard deviation of the frame, the unit for all thresholds.
    vehicle_length : of an ordinary car, in this scene's pixels.
    holes : 255 where the frame has no data, or None if there is no such place. `image` is flat there.
    """

    image: np.ndarray
    background: np.ndarray
    motion: np.ndarray
    adjacent: np.ndarray
    lags: np.ndarray
    contrast: float
    vehicle_length: float
    holes: np.ndarray | None = None

    def on_data(self, poses: np.ndarray) -> np.ndarray:
        """Whether each is clear of the holes, whose edge would pass for a side of it."""
        if self.holes is None:
            return np.ones(len(poses), bool)
        return sample_grids(self.holes, poses, 0.6 * poses[:, LENGTH:], 3, 3).max((1, 2)) == 0

    def sample(self, image: np.ndarray, shrink: int = 1) -> np.ndarray:
        """Some values of a map, from ground that an adjacent frame shares: elsewhere there is no noise."""
        values = image[:: _SAMPLE_STEP // shrink, :: _SAMPLE_STEP // shrink]
        return values[: len(self._shared), : self._shared.shape[1]].ravel()[self._shared.ravel()]

    def at_length(self, vehicle_length: float) -> "Scene":
        """The same pixels with cars of another size. What is known of them is not worked out again."""
        scene = replace(self, vehicle_length=vehicle_length)
        vars(scene).update(edges=self.edges, light=self.light, _shared=self._shared)
        return scene

    @cached_property
    def light(self) -> float:
        """The mean of the background."""
        return float(self.sample(self.background).mean())

    @cached_property
    def edges(self) -> np.ndarray:
        """Of the background. Parallax and registration error shift them, which is no sign of a vehicle."""
        return _local_range(self.background)

    @cached_property
    def noise(self) -> float:
        """The usual motion where nothing moves."""
        return float(np.minimum(self.sample(self.motion), 12).mean())

    @cached_property
    def _shared(self) -> np.ndarray:
        shared = (self.adjacent[:, :-1:_SAMPLE_STEP, :-1:_SAMPLE_STEP].copy() != NO_DATA).any(0)
        return shared if shared.any() else ~shared


def scratch_stack(count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Room for layers, until this thread asks again. Fresh memory would take as long to map as to fill."""
    size = count * math.prod(shape)
    if len(getattr(_scratch, "pixels", ())) <= size:
        _scratch.pixels = np.empty(size + 1, np.uint8)
    return _scratch.pixels[:size].reshape(count, *shape)


def build_scene(
    image: np.ndarray,
    neighbours: Sequence[np.ndarray],
    homographies: Sequence[np.ndarray],
    lags: Sequence[float],
    vehicle_length: float,
) -> Scene:
    """`homographies` map each neighbour onto `image`. Neighbours come nearest in time first."""
    stack = scratch_stack(len(neighbours), image.shape)
    for layer, neighbour, homography in zip(stack, neighbours, homographies, strict=True):
        warp_by_homography(neighbour, homography, layer)
    return registered_scene(image, stack, lags, vehicle_length)


def registered_scene(
    image: np.ndarray, stack: np.ndarray, lags: Sequence[float], vehicle_length: float
) -> Scene:
    """`stack` holds the neighbours in the image's place, and is overwritten. All have no-data marked."""
    if not len(stack):
        return still_scene(image, vehicle_length)
    step, holes = max(4, round(0.45 * vehicle_length)), gaps(image)
    for layer in stack:
        relight(layer, image, step)
    image, contrast = filled(image, holes), _contrast(image, holes)
    background, motion = medians(image, stack)
    adjacent = stack[:2].copy()
    return Scene(image, background, motion, adjacent, np.array(lags[:2]), contrast, vehicle_length, holes)


def still_scene(image: np.ndarray, vehicle_length: float) -> Scene:
    """A picture with no neighbours, in which nothing is seen to move."""
    adjacent, holes = np.empty((0, *image.shape), np.uint8), gaps(image)
    image, contrast = filled(image, holes), _contrast(image, holes)
    return Scene(image, image, np.zeros_like(image), adjacent, np.empty(0), contrast, vehicle_length, holes)


def _contrast(image: np.ndarray, holes: np.ndarray | None) -> float:
    return max(cv2.meanStdDev(image, mask=None if holes is None else ~holes)[1].item(), 2.0)


@njit(cache=True, nogil=True)
def _local_range(image: np.ndarray) -> np.ndarray:
    """OpenCV's morphological gradient over 3x3 pixels, in one pass."""
    out, (height, width) = np.empty_like(image), image.shape
    low, high = np.empty(width + 2, np.uint8), np.empty(width + 2, np.uint8)
    for y in range(height):
        above, here, below, line = image[max(y - 1, 0)], image[y], image[min(y + 1, height - 1)], out[y]
        for x in range(width):
            low[x + 1], high[x + 1] = min(above[x], here[x], below[x]), max(above[x], here[x], below[x])
        low[0], high[0], low[-1], high[-1] = low[1], high[1], low[-2], high[-2]
        for x in range(width):
            line[x] = max(high[x], high[x + 1], high[x + 2]) - min(low[x], low[x + 1], low[x + 2])
    return out
