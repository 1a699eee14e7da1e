"""Pyramid histograms of oriented gradients (Bosch, Zisserman and Munoz, 2007)."""

from typing import Self

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from kernelsight.features.crops import SIZE, Batch, PyramidDescriptor, batches, check_crops, level_slices
from kernelsight.features.orientations import FAST, pool_votes, tent_weights
from kernelsight.state import State

_LEVELS = 4
_SIDE = 2 ** (_LEVELS - 1)
_DIRECTIONS = 16
# A gradient of this many grey levels is spread over every cell's bins, so faint noise stays nearly uniform.
_FLOOR = 4.0
_WEIGHTS = tent_weights(SIZE, (np.arange(_SIDE) + 0.5) * SIZE / _SIDE, SIZE / _SIDE)


class PHOG(PyramidDescriptor):
    """Gradient orientations in 1, 2x2, 4x4 and 8x8 cells: uint8 crops to float32 (n, n_values).

    `slices` gives each level's columns, which sum to 1 and run by cell row, cell column and bin.
    Nothing is learned, so `transform` needs no `fit`.

    Parameters
    ----------
    degrees : {180, 360}
        The range of orientations, in bins of 22.5 degrees. With 180, an edge's polarity is ignored.
    """

    def __init__(self, degrees: int = 180) -> None:
        self.degrees = degrees

    @property
    def slices(self) -> list[slice]:
        return level_slices(self._n_bins(), _LEVELS)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the parameters and the crops."""
        self.transform(check_crops(X)[:0])
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        crops = check_crops(X)
        out = np.empty((len(crops), self.slices[-1].stop), np.float32)
        for rows, batch in batches(crops):
            out[rows] = self.pyramid(finest_cells(batch))
        return out

    def pyramid(self, cells: np.ndarray) -> np.ndarray:
        """The descriptors that `finest_cells` add up to."""
        return _pyramid(cells, self._n_bins(), self.slices[-1].stop)

    def get_state(self) -> State:
        return self.get_params()

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state)

    def _n_bins(self) -> int:
        if self.degrees not in (180, 360):
            raise ValueError(f"degrees must be 180 or 360, got {self.degrees!r}.")
        return _DIRECTIONS * int(self.degrees) // 360

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def finest_cells(batch: Batch) -> np.ndarray:
    """Histograms over 360 degrees that sum to 1 for each crop: (n, 8, 8, 16)."""
    cells = pool_votes(*batch.gradients, _WEIGHTS, _WEIGHTS, _DIRECTIONS)
    cells += _FLOOR / _DIRECTIONS
    cells /= cells.sum(axis=(1, 2, 3), keepdims=True)
    return cells


@njit(cache=True, nogil=True, fastmath=FAST)
def _pyramid(cells: np.ndarray, n_bins: int, n_values: int) -> np.ndarray:
    out = np.zeros((len(cells), n_values), np.float32)
    for i in range(len(cells)):
        for y in range(_SIDE):
            for x in range(_SIDE):
                first_cell = 0
                for level in range(_LEVELS):
                    shift = _LEVELS - 1 - level
                    start = (first_cell + (y >> shift << level) + (x >> shift)) * n_bins
                    for b in range(_DIRECTIONS):
                        out[i, np.uint64(start + (b & (n_bins - 1)))] += cells[i, y, x, b]
                    first_cell += 1 << 2 * level
    return out
