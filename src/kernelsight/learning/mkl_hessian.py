"""The Hessian of the SVM's optimum in the kernel weights."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import strtri

from kernelsight.learning.kernel_checks import indefinite
from kernelsight.learning.threads import parts, share

_TILE = 256
# Shares of the mean diagonal, tried in turn, for double and single precision.
_RIDGES, _SINGLE_RIDGES = (1e-10, 1e-7, 1e-4), (1e-4, 1e-2, 1)


def hessian(read_block: Callable[[], np.ndarray], products: np.ndarray) -> np.ndarray:
    """`G A G'`, where G is `products` and A inverts the block under `sum(beta) = 0`. Overwrites the block."""
    root = _ridged_root(read_block)
    if root is None:
        return np.zeros((len(products), len(products)))
    sides = np.vstack([products, np.ones(len(root))], dtype=root.dtype)
    solved = solve_triangular(root, sides.T, lower=True, check_finite=False)
    G, ones = solved[:, :-1].astype(np.float64), solved[:, -1].astype(np.float64)
    G = G - np.outer(ones, ones @ G / (ones @ ones))
    return G.T @ G


def _ridged_root(read_block: Callable[[], np.ndarray]) -> np.ndarray | None:
    """A Cholesky factor in the lower triangle. Duplicates and kernels of low rank make the block singular."""
    for attempt in range(len(_RIDGES)):
        block = read_block()
        if not block.diagonal().any():  # as for a linear kernel on samples of zeros
            return None
        single = block.dtype == np.float32
        ridge = (_SINGLE_RIDGES if single else _RIDGES)[attempt]
        block.flat[:: len(block) + 1] += ridge * max(block.diagonal().mean(), 1e-300)
        with suppress(np.linalg.LinAlgError):
            if single:
                return _tiled_root(block)
            return cholesky(block.T, lower=True, overwrite_a=True, check_finite=False)
    raise indefinite("The sum of the kernels")


def _tiled_root(block: np.ndarray) -> np.ndarray:
    """Cholesky in place, on the training threads: LAPACK's own would change the rounding."""
    tiles = parts(len(block), _TILE)
    inverses = [_factorise(block, tiles[0])]

    def eliminate(index: int, rows: slice) -> None:
        tile, done = tiles[index], slice(tiles[index].start)
        block[rows, tile] = (block[rows, tile] - block[rows, done] @ block[tile, done].T) @ inverses[index].T
        if rows.start == tile.stop:
            # The next diagonal tile needs only these rows, so no thread has to wait for it.
            inverses.append(_factorise(block, rows))

    for index, tile in enumerate(tiles):
        below = tiles[index + 1 :]
        share(partial(eliminate, index), below, len(below) * tile.stop * 1000)
    return block


def _factorise(block: np.ndarray, tile: slice) -> np.ndarray:
    """Turn a diagonal tile into the root's, and return the inverse of that."""
    done = block[tile, : tile.start]
    block[tile, tile] = cholesky(block[tile, tile] - done @ done.T, lower=True, check_finite=False)
    return strtri(block[tile, tile], lower=1)[0]
