"""Boxes as the MKL classifiers see them: the paper's 17 histograms, the cheap stage's view, and motion."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from kernelsight.features.channels import CHANNELS, GRID, MOTION
from kernelsight.features.descriptors import Descriptors
from kernelsight.learning.kernels import Kernel
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.photos import BACKGROUND
from kernelsight.traffic.proposer import HIDDEN, Proposer
from kernelsight.traffic.scenes import Scene

CROP_PX = 48
APPEARANCE = slice(0, Descriptors.slices[-1].stop)
SCAN_COLUMNS = slice(APPEARANCE.stop, APPEARANCE.stop + HIDDEN[-1])
MOTION_COLUMNS = slice(SCAN_COLUMNS.stop, SCAN_COLUMNS.stop + 4 * GRID * GRID)
GENERIC = slice(0, SCAN_COLUMNS.stop)
KERNEL_NAMES = [*Descriptors.names, "Scan", "Motion"]

_MARGIN = 1.15
_MOTION_FULL = 60
_SCAN_FULL = 2000
# Any two crops share most of their PHOG and almost none of their words. At equal diagonals, MKL would
# take the word kernels, which can memorise any labels.
_GLOBAL_EMPHASIS = [5.0] * 8 + [1.0] * 9 + [1.0]
_LOCAL_EMPHASIS = [2.5] * 8 + [1.0] * 9 + [1.5, 5.0]
_TOTALS = [*Descriptors.totals.tolist(), _SCAN_FULL, 4 * GRID * GRID * _MOTION_FULL]
GLOBAL_KERNELS, LOCAL_KERNELS = (
    [
        Kernel("intersection", columns, scale=emphasis / total)
        for columns, total, emphasis in zip(
            (*Descriptors.slices, SCAN_COLUMNS, MOTION_COLUMNS), _TOTALS, emphases, strict=False
        )
    ]
    for emphases in (_GLOBAL_EMPHASIS, _LOCAL_EMPHASIS)
)


def cut_crops(scene: Scene, boxes: np.ndarray) -> np.ndarray:
    """(n, CROP_PX, CROP_PX, 3): each box with a margin."""
    crops = np.empty((len(boxes), CROP_PX, CROP_PX, 3), np.uint8)
    steps = xyxy.sides(boxes) * _MARGIN / CROP_PX
    levels = np.clip(np.log2(steps.prod(1)) / 2 + 0.4, 0, 3).astype(int)
    corners = xyxy.centres(boxes) - steps * (CROP_PX - 1) / 2
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for crop, level, (x, y), (across, down) in zip(
        crops, levels, corners / 2 ** levels[:, None] - 0.5, steps / 2 ** levels[:, None], strict=True
    ):
        placing = np.array([[across, 0, x], [0, down, y]])
        cv2.warpAffine(scene.halved(level), placing, (CROP_PX, CROP_PX), crop, flags, cv2.BORDER_REPLICATE)
    return crops


def scan_view(proposer: Proposer, windows: np.ndarray) -> np.ndarray:
    """The refiner's last hidden layer, as a histogram."""
    hidden = proposer.refiner.activations(windows)[-2]
    return np.minimum(hidden * _SCAN_FULL / (hidden.sum(1, keepdims=True) + 1) + 0.5, 255).astype(np.uint8)


def describe(
    descriptors: Descriptors,
    proposer: Proposer,
    scene: Scene,
    boxes: np.ndarray,
    needed: np.ndarray | None = None,
) -> np.ndarray:
    """uint8 rows for `KERNELS`. Only the appearance kernels in the mask `needed` are sure to be filled."""
    rows = np.empty((len(boxes), MOTION_COLUMNS.stop), np.uint8)
    if len(boxes):
        rows[:, APPEARANCE] = descriptors.transform(cut_crops(scene, boxes), needed)
        windows = scene.pyramid.windows(boxes)
        rows[:, SCAN_COLUMNS] = scan_view(proposer, windows)
        motion = windows.reshape(len(boxes), GRID * GRID, CHANNELS)[:, :, MOTION]
        changed, new_edges = np.minimum(motion[:, :, 0], 1), np.minimum(motion[:, :, 2], 1)
        # With its complements, stillness in the margin counts as a likeness too.
        parts = np.hstack([changed, new_edges, 1 - changed, 1 - new_edges])
        rows[:, MOTION_COLUMNS] = np.clip(parts, 0, 1) * (2 * _MOTION_FULL) + 0.5
    return rows


def standing(rows: np.ndarray) -> np.ndarray:
    """The same samples as if they had stood there for ever."""
    still = rows.copy()
    still[:, MOTION_COLUMNS] = np.repeat([0, 2 * _MOTION_FULL], 2 * GRID * GRID)
    return still


def read_decisions(classifier: Any, rows: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """How far each sample is from the background class, and its decisions for the named classes."""
    if not len(rows):
        return np.empty(0), np.empty((0, len(names)))
    decisions = classifier.decision_function(rows)
    columns = (-decisions, decisions) if decisions.ndim == 1 else decisions.T
    by_class = dict(zip(classifier.classes_.tolist(), columns, strict=True))
    return -by_class[BACKGROUND], np.column_stack(
        [by_class.get(name, np.full(len(rows), -2.0)) for name in names]
    )
