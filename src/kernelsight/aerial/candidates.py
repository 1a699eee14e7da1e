"""Rough poses wherever something moved."""

import math

import cv2
import numpy as np
from numba import njit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import car_poses, sample_grids
from kernelsight.lanes import LANES, load, root, spread, total

# Low on purpose: a dark car in shadow barely differs from the road, and later stages reject the rest.
_MIN_MOTION_IN_CONTRASTS = 0.06
_MIN_MOTION_IN_NOISES = 1.6
_EDGE_ALLOWANCE = 0.15
_HALVED_FROM_PX = 11
_LARGE_PX = 2_000_000

_SIDE = 13
_DISC = np.pad(np.exp(-(np.mgrid[-5:6, -5:6] ** 2).sum(0) / 24), ((0, 0), (0, LANES - 11))).astype(np.float32)


def find_candidates(scene: Scene, budget: int | None = None) -> np.ndarray:
    """Car-sized poses at the peaks of the motion: for each, one along and one across the edges beneath it.

    With a `budget`, only that many of the highest peaks.
    """
    centres, length = _peaks(scene, budget), scene.vehicle_length
    upright = car_poses(centres, np.full(len(centres), np.pi / 2), length)
    grids = sample_grids(scene.image, upright, np.full((len(centres), 2), length / _SIDE), _SIDE, _SIDE)
    # Those edges are a car's sides, or else its windscreens.
    angles = _edge_directions(grids)[:, None] + (0, np.pi / 2)
    return car_poses(centres.repeat(2, axis=0), angles.ravel(), length)


def _peaks(scene: Scene, budget: int | None) -> np.ndarray:
    length = scene.vehicle_length
    excess = cv2.addWeighted(scene.motion, 1.0, scene.edges, -_EDGE_ALLOWANCE, 0)
    # The few highest peaks of a large frame also stand out at half size.
    step = 2 if length >= _HALVED_FROM_PX or (budget and excess.size > _LARGE_PX) else 1
    height, width = (side // step for side in excess.shape)
    upper, lower = (excess[top : height * step : step, : width * step] for top in (0, step - 1))
    evidence = cv2.resize(cv2.addWeighted(upper, 0.5, lower, 0.5, 0, dtype=cv2.CV_32F), (width, height))
    blur = np.sqrt(max(0.12 * length, 0.8) ** 2 - (step**2 - 1) / 12) / step
    cv2.GaussianBlur(evidence, (2 * math.ceil(2.5 * blur) + 1,) * 2, blur, evidence)
    noise = float(np.median(scene.sample(evidence, step)))
    threshold = max(_MIN_MOTION_IN_CONTRASTS * scene.contrast, _MIN_MOTION_IN_NOISES * noise, 1.0)
    side = 2 * max(1, round(0.15 * length) // step) + 1
    places = np.flatnonzero(
        (evidence >= cv2.dilate(evidence, np.ones((side, side), np.uint8))) & (evidence > threshold / 2)
    )
    heights, (rows, columns) = evidence.take(places), np.divmod(places, width)
    # In shadow every difference is smaller.
    light = (scene.background[rows * step, columns * step] + 1.0) / (
        scene.sample(scene.background).mean() + 1
    )
    kept = np.flatnonzero(heights > threshold * np.minimum(light, 1))
    if budget is not None:
        kept = kept[np.argsort(-heights[kept])[:budget]]
    return np.column_stack([columns, rows])[kept] * step + (step - 1) / 2


@njit(cache=True, nogil=True)
def _edge_directions(grids: np.ndarray) -> np.ndarray:
    """The angle along which most edges run. The last loads reach into the spare lanes of `sample_grids`."""
    angles = np.empty(len(grids))
    for n in range(len(grids)):
        sin, cos = spread(0), spread(0)
        for row in range(1, _SIDE - 1):
            at = (n * _SIDE + row) * _SIDE + 1
            down = load(grids, at + _SIDE) - load(grids, at - _SIDE)
            left = load(grids, at + 1) - load(grids, at - 1)
            weight = load(_DISC, (row - 1) * LANES) / root(down * down + left * left + 1)
            sin, cos = sin + weight * down * left, cos + weight * (down * down - left * left)
        angles[n] = np.arctan2(2 * total(sin), total(cos)) / 2
    return angles
