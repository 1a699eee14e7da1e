"""The geometry of the extended Haar pool (Lienhart and Maydt, 2002).

A feature is a row `(shape, x, y, dx, dy)`: a grid of parts, each `dx` by `dy`, with its top corner at
`(x, y)`. A tilted grid is turned 45 degrees clockwise about that corner.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    """A grid of parts, with one or two marked rectangles as (column, row, columns, rows) in parts."""

    tilted: bool
    columns: int
    rows: int
    marked: tuple[int, int, int, int]
    also_marked: tuple[int, int, int, int] = (0, 0, 0, 0)


_EDGES_AND_LINES = (
    (2, 1, (1, 0, 1, 1)),
    (1, 2, (0, 1, 1, 1)),
    (3, 1, (1, 0, 1, 1)),
    (1, 3, (0, 1, 1, 1)),
    (4, 1, (1, 0, 2, 1)),
    (1, 4, (0, 1, 1, 2)),
)
# Saved models index this table, so it may only grow at its end.
SHAPES = (
    *(Shape(False, *grid) for grid in _EDGES_AND_LINES),
    Shape(False, 3, 3, (1, 1, 1, 1)),
    Shape(False, 2, 2, (0, 0, 1, 1), (1, 1, 1, 1)),
    *(Shape(True, *grid) for grid in _EDGES_AND_LINES),
)
_TILTED = np.array([shape.tilted for shape in SHAPES])
_GRIDS = np.array([[(0, 0, s.columns, s.rows), s.marked, s.also_marked] for s in SHAPES])


@lru_cache(maxsize=4)
def enumerate_pool(height: int, width: int, half: bool) -> np.ndarray:
    """Every feature that fits a patch or, if `half`, those of them that lie mostly on its left."""
    x, y, dx, dy = np.ogrid[:width, :height, 1 : width + 1, 1 : height + 1]
    groups = []
    for index, shape in enumerate(SHAPES):
        w, h = shape.columns * dx, shape.rows * dy
        chosen = _fits(shape.tilted, x, y, w, h, height, width)
        if half:
            chosen &= 2 * x + (0 if shape.tilted else w) <= width
        places = np.argwhere(chosen) + np.array([0, 0, 1, 1])
        groups.append(np.insert(places, 0, index, axis=1).astype(np.int16))
    pool = np.vstack(groups)
    pool.flags.writeable = False
    return pool


def all_fit(features: np.ndarray, height: int, width: int) -> bool:
    """Whether every row is a feature that lies inside the patch."""
    if (features < (0, 0, 0, 1, 1)).any() or (features > (len(SHAPES) - 1, *[height + width] * 4)).any():
        return False
    shape, x, y, dx, dy = features.astype(np.intp).T
    w, h = _GRIDS[shape, 0, 2] * dx, _GRIDS[shape, 0, 3] * dy
    return bool(_fits(_TILTED[shape], x, y, w, h, height, width).all())


def _fits(
    tilted: bool | np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    h: np.ndarray,
    height: int,
    width: int,
) -> np.ndarray:
    return (x + w <= width) & (y + h + tilted * w <= height) & (x >= tilted * h)


def lookups(features: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Turn features into reads of the upright and tilted integral images, stacked and flattened.

    Returns
    -------
    corners : (n_features, 3, 4)
        For the whole grid and its marked rectangles, the places whose values `a - b - c + d` give the sum.
    weights : (n_features, 2)
        The factors of the whole sum and the marked sum that give the marked mean less that of the rest.
    """
    shape, x, y, dx, dy = features.astype(np.intp).T
    tilted, pitch = _TILTED[shape], width + 1
    origin = (tilted * (height + 1) + y) * pitch + x
    step_across, step_down = (dx * (1 + tilted * pitch))[:, None], (dy * (pitch - tilted))[:, None]
    column, row, columns, rows = np.moveaxis(_GRIDS[shape], 2, 0)
    top = origin[:, None] + column * step_across + row * step_down
    across, down = columns * step_across, rows * step_down
    corners = np.stack([top, top + across, top + down, top + across + down], axis=2)
    areas = columns * rows * (dx * dy * (1 + tilted))[:, None]
    marked = areas[:, 1] + areas[:, 2]
    rest = areas[:, 0] - marked
    return corners.astype(np.uint32), np.column_stack([-1 / rest, 1 / marked + 1 / rest]).astype(np.float32)
