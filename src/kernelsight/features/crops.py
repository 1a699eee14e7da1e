"""What the pyramid descriptors share: their input, its gradients and the layout of their output."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import cv2
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from kernelsight.features.orientations import gradients, pool_votes, tent_weights

SIZE = 48
CELL = 4
# Cells lie CELL pixels apart, and a sample point is the middle of 4 by 4 of them.
CELLS = SIZE // CELL - 1
POINTS = CELLS - 3
# Few enough that a batch's arrays stay in cache.
FEW = 16


class Batch:
    """A few RGB or grey crops of SIZE by SIZE pixels, with what several descriptors need of them."""

    def __init__(self, crops: np.ndarray) -> None:
        self._crops = crops

    @property
    def rgb(self) -> np.ndarray:
        return self._crops if self._crops.ndim == 4 else np.repeat(self._crops[..., None], 3, axis=3)

    @cached_property
    def gradients(self) -> tuple[np.ndarray, np.ndarray]:
        if self._crops.ndim == 3:
            return gradients(self._crops)
        grey = cv2.cvtColor(self.rgb.reshape(-1, SIZE, 3), cv2.COLOR_RGB2GRAY)
        return gradients(grey.reshape(-1, SIZE, SIZE))

    @cached_property
    def cells(self) -> np.ndarray:
        """Mean gradient in 8 directions: (n, CELLS, CELLS, 8)."""
        return pool_votes(*self.gradients, _CELL_WEIGHTS, _CELL_WEIGHTS, 8)


def cell_weights(length: int) -> np.ndarray:
    """The weights that pool a crop's side, at a resolution of `length` pixels, into CELLS cells."""
    spacing = length / (CELLS + 1)
    return tent_weights(length, spacing * np.arange(1, CELLS + 1), spacing)


_CELL_WEIGHTS = cell_weights(SIZE)


class PyramidDescriptor(TransformerMixin, BaseEstimator):
    """A transformer of crops to one histogram for each level of a spatial pyramid."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def check_crops(X: ArrayLike) -> np.ndarray:
    """Return uint8 crops of shape (n, height, width) or (n, height, width, 3)."""
    crops = np.asarray(X)
    if crops.ndim < 3 or crops.shape[3:] not in ((), (3,)) or min(crops.shape[1:3]) < 4:
        raise ValueError(
            f"Expected crops of shape (n, height, width) or (n, height, width, 3), at least 4 pixels a side, "
            f"got {crops.shape}. Pass a single crop as crop[None], and drop any alpha channel."
        )
    if crops.dtype != np.uint8:
        raise ValueError(f"Crops must be uint8, got {crops.dtype}. Scale them to 0..255 and convert them.")
    return crops


def batches(crops: np.ndarray, size: int = FEW) -> Iterator[tuple[slice, Batch]]:
    """Checked crops a few at a time, resized, with the rows that they came from."""
    for first in range(0, len(crops), size):
        rows = slice(first, first + size)
        some = crops[rows]
        if some.shape[1:3] != (SIZE, SIZE):
            method = cv2.INTER_AREA if max(some.shape[1:3]) > SIZE else cv2.INTER_LINEAR
            some = np.stack([cv2.resize(crop, (SIZE, SIZE), interpolation=method) for crop in some])
        yield rows, Batch(np.ascontiguousarray(some))


def consecutive_slices(widths: Sequence[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


def level_slices(n_values: int, n_levels: int) -> list[slice]:
    """The columns of each level, when level l has 2**l by 2**l cells of `n_values` each."""
    return consecutive_slices([n_values * 4**level for level in range(n_levels)])
