"""Arithmetic on `xyxy` boxes."""

import numpy as np
from numba import njit

from kernelsight.detections import box_iou

_SHIFT_GAIN, _GROWTH_GAIN = 4.0, 3.0
_NESTING_COST = 2.0


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2:] - boxes[:, :2]


def extent(boxes: np.ndarray) -> np.ndarray:
    """The side of a square of the same area."""
    return np.sqrt(sides(boxes).prod(1))


def around(middles: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.hstack([middles - sizes / 2, middles + sizes / 2])


def corrections(boxes: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Four numbers of like size that lead from each box to its goal."""
    shift = (centres(goals) - centres(boxes)) / sides(boxes)
    return np.hstack([_SHIFT_GAIN * shift, _GROWTH_GAIN * np.log(sides(goals) / sides(boxes))])


def corrected(boxes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    steps = np.clip(steps, -3, 3)
    middles = centres(boxes) + steps[:, :2] / _SHIFT_GAIN * sides(boxes)
    return around(middles, sides(boxes) * np.exp(steps[:, 2:] / _GROWTH_GAIN))


def jittered(boxes: np.ndarray, spread: float | np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Moved and resized by about `spread` of their size."""
    noise = random.normal(size=(len(boxes), 4))
    noise[:, 2:] = 0.8 * noise[:, 2:] + random.normal(size=(len(boxes), 1))
    return corrected(boxes, noise * spread * (_SHIFT_GAIN, _SHIFT_GAIN, _GROWTH_GAIN, _GROWTH_GAIN))


def clipped(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Cut to an image, but at least two pixels a side."""
    size = np.array(shape[1::-1])
    low = np.clip(boxes[:, :2], 0, size - 2)
    return np.hstack([low, np.clip(boxes[:, 2:], low + 2, size)])


def best_overlap(boxes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each box, the one of `others` with the highest IoU, and that IoU."""
    if not len(others):
        return np.zeros(len(boxes), int), np.zeros(len(boxes))
    overlaps = box_iou(boxes[:, None], others[None])
    return overlaps.argmax(1), overlaps.max(1)


def shares_inside(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(len(boxes), len(others)): the share of each box that lies in each other."""
    shared = np.minimum(boxes[:, None, 2:], others[None, :, 2:]) - np.maximum(
        boxes[:, None, :2], others[None, :, :2]
    )
    return np.maximum(shared, 0).prod(-1) / sides(boxes).prod(1)[:, None]


def is_inside(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return ((boxes[:, :2] > 2) & (boxes[:, 2:] < np.array(shape[1::-1]) - 2)).all(1)


def discount_nested(boxes: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Lower the log odds of a box that is a part of a likelier one, or holds it."""
    inside = shares_inside(boxes, boxes)
    nested = np.clip((np.maximum(inside, inside.T) - 0.6) / 0.3, 0, 1) * (odds[None] > odds[:, None])
    return odds - _NESTING_COST * (nested * (odds > -1)).max(1, initial=0)


def suppress(
    boxes: np.ndarray, scores: np.ndarray, overlap: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `most` boxes, best first, with no better one at that IoU: their indices, and for each the
    mean of the boxes that it suppressed, weighted by their `scores`, which are above 0."""
    return _suppress(
        np.ascontiguousarray(boxes), scores.astype(float), np.argsort(-scores, kind="stable"), overlap, most
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _suppress(
    boxes: np.ndarray, scores: np.ndarray, order: np.ndarray, overlap: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    kept, sums, count = np.empty(most, np.int64), np.zeros((most, 5)), 0
    for i in order:
        area, owner, weight = (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1]), count, scores[i]
        for k in range(count):
            j = kept[k]
            width = min(boxes[i, 2], boxes[j, 2]) - max(boxes[i, 0], boxes[j, 0])
            shared = max(width, 0.0) * max(min(boxes[i, 3], boxes[j, 3]) - max(boxes[i, 1], boxes[j, 1]), 0.0)
            iou = shared / (area + (boxes[j, 2] - boxes[j, 0]) * (boxes[j, 3] - boxes[j, 1]) - shared)
            if iou > overlap:
                owner, weight = k, weight * iou**3
                break
        if owner == count < most:
            kept[count], count = i, count + 1
        if owner < count:
            for side in range(4):
                sums[owner, side] += weight * boxes[i, side]
            sums[owner, 4] += weight
    return kept[:count], sums[:count, :4] / sums[:count, 4:]
