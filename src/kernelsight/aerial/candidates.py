"""Rough poses wherever something moved."""

import math

import cv2
import numpy as np
from numba import njit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import car_poses, sample_grids
from kernelsight.lanes import LANES, load, root, spread, store, total, with_sign

# Low on purpose: a dark car in shadow barely differs from the road, and later stages reject the rest.
_MIN_MOTION_IN_CONTRASTS = 0.06
_MIN_MOTION_IN_NOISES = 1.6
_EDGE_ALLOWANCE = 19  # in 128ths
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
    # The few highest peaks of a large frame also stand out at half size.
    step = 2 if length >= _HALVED_FROM_PX or (budget and scene.image.size > _LARGE_PX) else 1
    evidence = np.empty([side // step for side in scene.image.shape], np.float32)
    _excess(scene.motion, scene.edges, step, evidence)
    blur = np.sqrt(max(0.12 * length, 0.8) ** 2 - (step**2 - 1) / 12) / step
    cv2.GaussianBlur(evidence, (2 * math.ceil(2.5 * blur) + 1,) * 2, blur, evidence)
    values = np.sort(scene.sample(evidence, step))  # several times faster than np.median
    noise = float(values[(len(values) - 1) // 2 : len(values) // 2 + 1].mean())
    threshold = max(_MIN_MOTION_IN_CONTRASTS * scene.contrast, _MIN_MOTION_IN_NOISES * noise, 1.0)
    places = _summits(evidence, max(1, round(0.15 * length) // step), threshold / 2)
    heights, (rows, columns) = evidence.take(places), np.divmod(places, evidence.shape[1])
    # In shadow every difference is smaller.
    light = (scene.background[rows * step, columns * step] + 1.0) / (scene.light + 1)
    kept = np.flatnonzero(heights > threshold * np.minimum(light, 1))
    if budget is not None:
        kept = kept[np.argsort(-heights[kept])[:budget]]
    return np.column_stack([columns, rows])[kept] * step + (step - 1) / 2


@njit(cache=True, nogil=True)
def _excess(motion: np.ndarray, edges: np.ndarray, step: int, out: np.ndarray) -> None:
    """The motion that edges do not explain, as means over squares with a side of `step`, 1 or 2."""
    line = np.empty(motion.shape[1], np.int16)
    for y in range(len(out)):
        first, last, means = y * step, y * step + step - 1, out[y]
        upper, lower, upper_edges, lower_edges = motion[first], motion[last], edges[first], edges[last]
        for x in range(len(line)):
            line[x] = _unexplained(upper[x], upper_edges[x]) + _unexplained(lower[x], lower_edges[x])
        if step == 1:
            for x in range(len(means)):
                means[x] = np.float32(line[x]) * np.float32(0.5)
        else:
            for x in range(len(means)):
                means[x] = np.float32(np.int16(line[2 * x] + line[2 * x + 1])) * np.float32(0.25)


@njit(inline="always")
def _unexplained(motion: int, edge: int) -> np.int16:
    return max(np.int16(motion - (np.int16(edge * _EDGE_ALLOWANCE + 64) >> 7)), np.int16(0))


@njit(cache=True, nogil=True)
def _summits(values: np.ndarray, reach: int, least: float) -> np.ndarray:
    """The flat places of the values from `least` up that have no higher one within `reach`."""
    (height, width), found = values.shape, [0][:0]
    highest, own = np.zeros(width + 2 * reach + LANES, np.float32), np.zeros(width + LANES, np.float32)
    marks, inner = np.zeros((width + LANES) // 8 * 8 + 8, np.uint8), highest[reach:]
    words = marks.view(np.uint64)
    for y in range(height):
        line = values[y]
        for x in range(width):
            own[x] = inner[x] = line[x]
        for row in range(max(y - reach, 0), min(y + reach + 1, height)):
            line = values[row]
            for x in range(width if row != y else 0):
                inner[x] = line[x] if line[x] > inner[x] else inner[x]
        for x in range(0, width, LANES):
            around = spread(least)
            for k in range(2 * reach + 1):
                around = max(around, load(highest, x + k))
            store(marks, x, max(with_sign(1, load(own, x) - around), 0))
        for word in range(len(words)):
            for x in range(8 * word, 8 * word + 8 if words[word] else 0):
                if marks[x]:
                    found.append(y * width + x)
    return np.array(found)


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
