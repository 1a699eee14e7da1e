"""Boxes as the MKL classifiers see them: the paper's 17 histograms, the cheap stage's view, and motion."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelsight.features.channels import CHANNELS, GRID, MOTION
from kernelsight.features.descriptors import Descriptors
from kernelsight.features.resample import cut_boxes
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
# From these areas, a crop is cut from the picture halved once, twice and three times.
_LEVEL_AREAS = CROP_PX**2 * 4 ** np.array([0.6, 1.6, 2.6])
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


def cut_crops(scene: Scene, boxes: np.ndarray, grey: bool = False) -> np.ndarray:
    """Each box with a margin: (n, CROP_PX, CROP_PX), and 3 colours unless `grey`."""
    depth, sides = 1 if grey else 3, xyxy.sides(boxes) * _MARGIN
    crops = np.empty((len(boxes), CROP_PX, CROP_PX * depth), np.uint8)
    levels = np.digitize(sides[:, 0] * sides[:, 1], _LEVEL_AREAS)
    boxes = xyxy.around(xyxy.centres(boxes), sides) / 2 ** levels[:, None]
    for level in set(levels.tolist()):
        image = np.ascontiguousarray(scene.halved(level, grey))
        cut_boxes(image.reshape(len(image), -1), depth, boxes, np.flatnonzero(levels == level), crops)
    return crops if grey else crops.reshape(-1, CROP_PX, CROP_PX, 3)


def scan_view(proposer: Proposer, windows: np.ndarray) -> np.ndarray:
    """The refiner's last hidden layer, as a histogram."""
    hidden = proposer.rounded.last_layers(windows)[0]
    return np.minimum(hidden * _SCAN_FULL / (hidden.sum(1, keepdims=True) + 1) + 0.5, 255).astype(np.uint8)


def motion_view(windows: np.ndarray) -> np.ndarray:
    """Where there are changes and new edges. With the complements, stillness counts as a likeness too."""
    motion = windows.reshape(len(windows), GRID * GRID, CHANNELS)[:, :, MOTION][:, :, ::2]
    shares = np.minimum(motion, 1).transpose(0, 2, 1).reshape(len(windows), 2 * GRID * GRID)
    present = (shares * (2 * _MOTION_FULL) + 0.5).astype(np.uint8)
    return np.hstack([present, 2 * _MOTION_FULL - present])


def standing(rows: np.ndarray) -> np.ndarray:
    """The same samples, which end with their `motion_view`, as if they had stood there for ever."""
    still = rows.copy()
    still[:, -4 * GRID * GRID :] = np.repeat([0, 2 * _MOTION_FULL], 2 * GRID * GRID)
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
