"""Rounds in which the refiner moves boxes onto vehicles, and the better boxes suppress the worse.

All rounds are one compiled call, so that the scout seldom takes the interpreter lock from the learner.
"""

from typing import Any

import numpy as np
from numba import njit

from kernelsight.features.channels import BOX_PX, mirrored, sample_windows
from kernelsight.learning.rounded_perceptron import forward
from kernelsight.traffic.boxes import clip, correct, extent, suppress
from kernelsight.traffic.layout import oddness

# The refiner's outputs: the log odds that a box is near a vehicle, and that it fits it; then a correction.
NEAR, FITS, CORRECTION = 0, 1, slice(2, 6)
MIRRORED_OUTPUTS = np.array([1, 1, -1, 1, 1, 1], np.float32)
SMALLEST_PX = 0.75 * BOX_PX

# The output that ranks the boxes, the IoU that suppresses one, and how many stay in 640x480 pixels.
_ROUNDS = ((NEAR, 0.7, 200), (FITS, 0.7, 90), (FITS, 0.5, 0))
_NEGLIGIBLE = 0.01


@njit(cache=True, nogil=True, error_model="numpy")
def refine(
    pyramid: Any, refiner: Any, boxes: np.ndarray, sizes: np.ndarray, shape: tuple[int, int], most: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """The boxes before each round and after the last, and the scores of those.

    The last round averages in each window's mirror image, which cancels some error.
    """
    tried, scores, area = [boxes], np.empty(0), shape[0] * shape[1] / (640 * 480)
    for output, overlap, count in _ROUNDS:
        windows = sample_windows(*pyramid, boxes)
        outputs = forward(windows, refiner)[1]
        if not count:
            flipped = forward(mirrored(windows), refiner)[1]
            for n in range(len(boxes)):
                for k in range(len(MIRRORED_OUTPUTS)):
                    outputs[n, k] = (outputs[n, k] + flipped[n, k] * MIRRORED_OUTPUTS[k]) / 2
        boxes = clip(correct(boxes.copy(), outputs[:, CORRECTION]), shape[1], shape[0])
        odd, extents, ranks = oddness(sizes, boxes), extent(boxes), np.empty(len(boxes))
        for n in range(len(boxes)):
            score = np.exp(-2 * odd[n]) / (1 + np.exp(-outputs[n, output]))
            ranks[n] = score if score > _NEGLIGIBLE and extents[n] > SMALLEST_PX else 0
        kept, boxes = suppress(boxes, ranks, overlap, max(round((count or most) * area), most))
        scores = np.empty(len(kept))
        for n in range(len(kept)):
            scores[n] = ranks[kept[n]]
        tried.append(boxes)
    return tried, scores
