"""Between rows of patches and lanes of patches."""

import numpy as np
from numba import njit

from kernelsight.lanes import LANES, transpose_square


@njit(cache=True, nogil=True)
def transpose(source: np.ndarray, target: np.ndarray) -> None:
    """Copy as much of a float32 or uint8 matrix as fits, transposed, into a float32 one."""
    rows, columns = min(len(source), target.shape[1]), min(source.shape[1], len(target))
    if min(rows, columns) < LANES:
        for row in range(rows):
            for column in range(columns):
                target[column, row] = source[row, column]
        return
    for top in range(0, rows, LANES):
        for left in range(0, columns, LANES):
            row, column = min(top, rows - LANES), min(left, columns - LANES)
            transpose_square(source, row * source.shape[1] + column, target, column * target.shape[1] + row)
