"""Histograms of oriented gradients (Dalal and Triggs, 2005) on batches of patches."""

import numpy as np
from numpy.typing import ArrayLike

from kernelsight.features.hog_values import NORMS, hog_values
from kernelsight.features.patches import PatchDescriptor, check_counts, check_patches


class HOG(PatchDescriptor):
    """HOG descriptors of grey patches: (n, height, width) to float32 (n, n_values).

    The defaults are those of Liang et al., and give 576 values for 32 rows by 24 columns.

    Parameters
    ----------
    block_size, block_stride, cell_size : int
        In pixels. Blocks and cells are square, and a block is a whole number of cells.
    n_bins : int
        Orientation bins over 180 degrees.
    norm : {"l2-hys", "l2", "l1-sqrt", "l1"}
        How each block is normalised.

    Notes
    -----
    Votes and their order follow OpenCV's `HOGDescriptor`: a pixel's magnitude is shared between the
    nearest bins and cells under a Gaussian window, and values run by block column, block row, cell
    column, cell row and bin. "l1-sqrt" is `sqrt(v / (|v|_1 + eps))`, which the paper misprints.
    """

    def __init__(
        self,
        block_size: int = 12,
        block_stride: int = 4,
        cell_size: int = 6,
        n_bins: int = 6,
        norm: str = "l2-hys",
    ) -> None:
        self.block_size = block_size
        self.block_stride = block_stride
        self.cell_size = cell_size
        self.n_bins = n_bins
        self.norm = norm

    def transform(self, X: ArrayLike) -> np.ndarray:
        patches = check_patches(X)
        self._check_parameters(*patches.shape[1:])
        return hog_values(patches, self.block_size, self.block_stride, self.cell_size, self.n_bins, self.norm)

    def _check_parameters(self, height: int, width: int) -> None:
        block, cell = self.block_size, self.cell_size
        check_counts(block_size=block, block_stride=self.block_stride, cell_size=cell, n_bins=self.n_bins)
        if self.n_bins < 2:
            raise ValueError("n_bins must be at least 2.")
        if self.norm not in NORMS:
            raise ValueError(f"norm must be one of {NORMS}, got {self.norm!r}.")
        if block % cell:
            raise ValueError(f"block_size ({block}) must be a multiple of cell_size ({cell}).")
        if min(height, width) < max(block, 2):
            raise ValueError(
                f"Patches of {height} rows by {width} columns are too small for a block of {block} pixels. "
                "Enlarge them or lower block_size."
            )
