"""The Hessian of the SVM's optimum in the kernel weights."""

from functools import partial

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import strtri

from kernelsight.learning.threads import parts, share

_TILE = 256


def hessian(block: np.ndarray, products: np.ndarray) -> np.ndarray:
    """`G A G'`, where G is `products` and A inverts `block` under `sum(beta) = 0`. Overwrites `block`."""
    sides = np.vstack([products, np.ones(len(block))], dtype=block.dtype)
    solved = solve_triangular(_ridged_root(block), sides.T, lower=True, check_finite=False)
    G, ones = solved[:, :-1].astype(np.float64), solved[:, -1].astype(np.float64)
    G = G - np.outer(ones, ones @ G / (ones @ ones))
    return G.T @ G


def indefinite(name: str) -> ValueError:
    return ValueError(
        f"{name} is not positive semi-definite: the solver met negative curvature. "
        "Pass similarities (inner products), not distances."
    )


def _ridged_root(block: np.ndarray) -> np.ndarray:
    """A lower Cholesky factor. Duplicates and kernels of low rank make the block singular."""
    size, single = max(block.diagonal().mean(), 1e-300), block.dtype == np.float32
    for ridge in (1e-4, 1e-2, 1) if single else (1e-10, 1e-7, 1e-4):
        block.flat[:: len(block) + 1] += ridge * size
        try:
            return _tiled_root(block) if single else cholesky(block.T, lower=True, check_finite=False)
        except np.linalg.LinAlgError:
            continue
    raise indefinite("The sum of the kernels")


def _tiled_root(block: np.ndarray) -> np.ndarray:
    """Cholesky on the training threads: LAPACK's own would round differently for each number of them."""
    root = np.zeros(block.shape, block.dtype)
    tiles = parts(len(block), _TILE)
    for index, tile in enumerate(tiles):
        done = root[tile, : tile.start]
        root[tile, tile] = cholesky(block[tile, tile] - done @ done.T, lower=True, check_finite=False)
        if below := tiles[index + 1 :]:
            inverse, _ = strtri(root[tile, tile], lower=1)
            share(partial(_eliminate, block, root, tile, inverse), below, len(below) * tile.stop * 1000)
    return root


def _eliminate(block: np.ndarray, root: np.ndarray, tile: slice, inverse: np.ndarray, rows: slice) -> None:
    root[rows, tile] = (block[rows, tile] - root[rows, : tile.start] @ root[tile, : tile.start].T) @ inverse.T
