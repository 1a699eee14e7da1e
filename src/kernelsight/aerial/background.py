"""A frame against the median of its registered neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from kernelsight.features.median import Relighting, masked, medians
from kernelsight.features.registration import outline, project, warp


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
    """

    image: np.ndarray
    background: np.ndarray
    motion: np.ndarray
    adjacent: np.ndarray
    lags: np.ndarray
    contrast: float
    vehicle_length: float


def build_scene(
    image: np.ndarray,
    neighbours: Sequence[np.ndarray],
    homographies: Sequence[np.ndarray],
    lags: Sequence[float],
    vehicle_length: float,
) -> Scene:
    """`homographies` map each neighbour onto `image`. Neighbours come nearest in time first."""
    step = max(4, round(0.45 * vehicle_length))
    stack = np.stack([_align(*pair, image, step) for pair in zip(neighbours, homographies, strict=True)])
    background, motion = medians(image, stack)
    adjacent, contrast = stack[:2].copy(), _contrast(image)
    return Scene(image, background, motion, adjacent, np.array(lags[:2]), contrast, vehicle_length)


def still_scene(image: np.ndarray, vehicle_length: float) -> Scene:
    """A picture with no neighbours, in which nothing is seen to move."""
    adjacent = np.empty((0, *image.shape), np.uint8)
    return Scene(image, image, np.zeros_like(image), adjacent, np.empty(0), _contrast(image), vehicle_length)


def _contrast(image: np.ndarray) -> float:
    return max(cv2.meanStdDev(image)[1].item(), 2.0)


def _align(neighbour: np.ndarray, homography: np.ndarray, image: np.ndarray, step: int) -> np.ndarray:
    """The neighbour in the image's place and brightness, with `NO_DATA` outside its view."""
    aligned = warp(neighbour, homography)
    shared = np.zeros_like(image)
    cv2.fillConvexPoly(shared, np.rint(project(homography, outline(image.shape))).astype(np.int32), 255)
    return masked(Relighting.between(aligned, image, shared, step).apply(aligned), shared)
