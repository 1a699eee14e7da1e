"""Arithmetic on `xyxy` boxes.

What runs on every frame is compiled, and keeps the interpreter lock where a handover would take longer.
"""

from typing import Any

import numpy as np
from numba import njit

from kernelsight.lanes import LANES, load, store, total

# Four numbers, or four sets of lanes.
_Box = tuple[Any, Any, Any, Any]

_SHIFT_GAIN, _GROWTH_GAIN = 4.0, 3.0
_NESTING_COST = 2.0


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2:] - boxes[:, :2]


@njit(cache=True)
def extent(boxes: np.ndarray) -> np.ndarray:
    """The side of a square of the same area."""
    extents = np.empty(len(boxes))
    for n in range(len(boxes)):
        extents[n] = np.sqrt((boxes[n, 2] - boxes[n, 0]) * (boxes[n, 3] - boxes[n, 1]))
    return extents


def around(middles: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.hstack([middles - sizes / 2, middles + sizes / 2])


def corrections(boxes: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Four numbers of like size that lead from each box to its goal."""
    shift = (centres(goals) - centres(boxes)) / sides(boxes)
    return np.hstack([_SHIFT_GAIN * shift, _GROWTH_GAIN * np.log(sides(goals) / sides(boxes))])


def corrected(boxes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return correct(np.array(boxes, float, order="C"), np.asarray(steps, np.float32))


@njit(cache=True)
def correct(boxes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """In place."""
    for n in range(len(boxes)):
        for low in range(2):
            side = boxes[n, low + 2] - boxes[n, low]
            middle = boxes[n, low] + side * (0.5 + min(max(steps[n, low], -3), 3) / _SHIFT_GAIN)
            side *= np.exp(min(max(steps[n, low + 2], -3), 3) / _GROWTH_GAIN)
            boxes[n, low], boxes[n, low + 2] = middle - side / 2, middle + side / 2
    return boxes


def jittered(boxes: np.ndarray, spread: float | np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Moved and resized by about `spread` of their size."""
    noise = random.normal(size=(len(boxes), 4))
    noise[:, 2:] = 0.8 * noise[:, 2:] + random.normal(size=(len(boxes), 1))
    return corrected(boxes, noise * spread * (_SHIFT_GAIN, _SHIFT_GAIN, _GROWTH_GAIN, _GROWTH_GAIN))


def clipped(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Cut to an image, but at least two pixels a side."""
    return clip(np.array(boxes, float, order="C"), shape[1], shape[0])


@njit(cache=True)
def clip(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """In place."""
    for n in range(len(boxes)):
        for low, size in enumerate((width, height)):
            boxes[n, low] = min(max(boxes[n, low], 0), size - 2)
            boxes[n, low + 2] = min(max(boxes[n, low + 2], boxes[n, low] + 2), size)
    return boxes


def best_overlap(boxes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each box, the one of `others` with the highest IoU, and that IoU."""
    return _best_overlap(np.ascontiguousarray(boxes, float), np.ascontiguousarray(others, float))


@njit(cache=True)
def _best_overlap(boxes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nearest, best = np.zeros(len(boxes), np.int64), np.zeros(len(boxes))
    for i in range(len(boxes)):
        for j in range(len(others)):
            iou = _iou(_box(boxes, i), _box(others, j))
            if iou > best[i]:
                nearest[i], best[i] = j, iou
    return nearest, best


@njit(cache=True, forceinline=True)
def _box(boxes: np.ndarray, row: int) -> _Box:
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@njit(cache=True, forceinline=True)
def _shared(first: _Box, second: _Box) -> Any:
    width = min(first[2], second[2]) - max(first[0], second[0])
    return max(width, 0.0) * max(min(first[3], second[3]) - max(first[1], second[1]), 0.0)


@njit(cache=True, forceinline=True, error_model="numpy")
def _iou(first: _Box, second: _Box) -> Any:
    shared = _shared(first, second)
    return shared / max(_shared(first, first) + _shared(second, second) - shared, 1e-30)


def shares_inside(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(len(boxes), len(others)): the share of each box that lies in each other."""
    return _shares_inside(np.ascontiguousarray(boxes, float), np.ascontiguousarray(others, float))


@njit(cache=True, error_model="numpy")
def _shares_inside(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    shares = np.empty((len(boxes), len(others)))
    for i in range(len(boxes)):
        box = _box(boxes, i)
        for j in range(len(others)):
            shares[i, j] = _shared(box, _box(others, j)) / _shared(box, box)
    return shares


def is_inside(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return ((boxes[:, :2] > 2) & (boxes[:, 2:] < np.array(shape[1::-1]) - 2)).all(1)


def discount_nested(boxes: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Lower the log odds of a box that is a part of a likelier one, or holds it."""
    return _discount_nested(shares_inside(boxes, boxes), np.ascontiguousarray(odds, float))


@njit(cache=True)
def _discount_nested(inside: np.ndarray, odds: np.ndarray) -> np.ndarray:
    lowered = np.empty(len(odds))
    for i in range(len(odds)):
        nested = 0.6
        for j in range(len(odds)):
            if odds[j] > max(odds[i], -1):
                nested = max(nested, inside[i, j], inside[j, i])
        lowered[i] = odds[i] - _NESTING_COST * min((nested - 0.6) / 0.3, 1)
    return lowered


@njit(cache=True, nogil=True, error_model="numpy")
def suppress(
    boxes: np.ndarray, scores: np.ndarray, overlap: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `most` boxes, best first, with no better one at that IoU: their indices, and for each the
    mean of the boxes that it suppressed, weighted by their `scores`. A box that scores 0 is left out."""
    kept, sums, count = np.empty(most, np.int64), np.zeros((most, 5)), 0
    stride = most + LANES
    held, ious = np.zeros((4, stride), np.float32), np.empty(LANES, np.float32)
    for i in np.argsort(scores, kind="mergesort")[::-1]:
        if scores[i] <= 0:
            break
        owner, weight, box = count, scores[i], _box(boxes, i)
        for k in range(0, count, LANES):
            some = (
                load(held, k),
                load(held, stride + k),
                load(held, 2 * stride + k),
                load(held, 3 * stride + k),
            )
            iou = _iou(box, some)
            if total(max(iou - overlap, 0)) > 0:
                store(ious, 0, iou)
                lane = 0
                while not ious[lane] > np.float32(overlap):
                    lane += 1
                owner, weight = k + lane, weight * _iou(box, _box(boxes, kept[k + lane])) ** 3
                break
        if owner == count < most:
            held[0, count], held[1, count], held[2, count], held[3, count] = box
            kept[count], count = i, count + 1
        if owner < count:
            for side in range(4):
                sums[owner, side] += weight * boxes[i, side]
            sums[owner, 4] += weight
    means = np.empty((count, 4))
    for k in range(count):
        for side in range(4):
            means[k, side] = sums[k, side] / sums[k, 4]
    return kept[:count], means
