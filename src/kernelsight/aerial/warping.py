"""Putting a neighbouring frame in an image's place, and in its light.

`places` tell where the corners of square cells of the image lie in the neighbour: (rows + 1, columns + 1, 2),
with pixel edges at whole numbers. Images are at least `LANES` wide, and have their no-data marked.
"""

from typing import Any

import cv2
import numpy as np
from numba import njit

from kernelsight.features.median import exposure
from kernelsight.features.registration import translation
from kernelsight.homography import project
from kernelsight.lanes import LANES, floor, load, load_squares, multiply_add, store

_CELL = 64
_SLACK_PX = 0.125  # how far a value may be extrapolated from four pixels
_RAMP = np.arange(LANES, dtype=np.float32)
_MIDDLE = (LANES - 1) / 2
_BITS = 20
_ONE = 1 << _BITS


def cell_corners(shape: tuple[int, ...], cell: int) -> np.ndarray:
    rows, columns = (np.arange(0.0, side + cell, cell) for side in shape)
    return np.stack(np.meshgrid(columns, rows), -1)


def warp_by_homography(other: np.ndarray, homography: np.ndarray, out: np.ndarray) -> None:
    """`homography` leads from `other` to `out`, with pixel centres at whole numbers."""
    back = translation((0.5, 0.5)) @ np.linalg.inv(homography) @ translation((-0.5, -0.5))
    corners = cell_corners(out.shape, _CELL)
    warp_by_cells(other, project(back, corners.reshape(-1, 2)).reshape(corners.shape).copy(), _CELL, out)


def relight(layer: np.ndarray, image: np.ndarray, step: int) -> None:
    """Give a warped layer the image's exposure, and its changes of light that are over four steps wide."""
    source, goal = (each[step // 2 :: step, step // 2 :: step].copy() for each in (layer, image))
    gain, offset, residual = exposure(source, goal, np.minimum(source, goal))
    local = cv2.medianBlur(cv2.medianBlur(residual, 3)[::2, ::2], 5) + np.float32(offset - 128)
    _brighten(layer, image, gain, cv2.resize(local, (image.shape[1] // LANES + 2, len(image))))


@njit(inline="always")
def blend(a: Any, b: Any, c: Any, d: Any, right: Any, down: Any) -> Any:
    """Between the lanes of `load_squares`."""
    upper = multiply_add(right, b - a, a)
    return multiply_add(down, multiply_add(right, d - c, c) - upper, upper)


@njit(cache=True, nogil=True, error_model="numpy")
def warp_by_cells(other: np.ndarray, places: np.ndarray, cell: int, out: np.ndarray) -> None:
    """A pixel has no data unless the four that it comes from have."""
    height, width = other.shape
    columns, ramp = out.shape[1], load(_RAMP, 0)
    last_left, last_top = np.uint64(max(width - LANES, 0)), np.uint64(height - 1)
    for row in range(len(out)):
        band, lower = row // cell, (row % cell + 0.5) / cell
        x1 = places[band, 0, 0] + lower * (places[band + 1, 0, 0] - places[band, 0, 0])
        y1 = places[band, 0, 1] + lower * (places[band + 1, 0, 1] - places[band, 0, 1])
        for k in range(1, places.shape[1]):
            x0, x1 = x1, places[band, k, 0] + lower * (places[band + 1, k, 0] - places[band, k, 0])
            y0, y1 = y1, places[band, k, 1] + lower * (places[band + 1, k, 1] - places[band, k, 1])
            dx, dy, first = (x1 - x0) * (1 / cell), (y1 - y0) * (1 / cell), (k - 1) * cell
            # Where the view barely turns or zooms, a run of pixels mostly comes from a run.
            # That is decided in fixed point, by the run's middle.
            slant_x, slant_y = (ramp - _MIDDLE) * (dx - 1), (ramp - _MIDDLE) * dy
            room_x = int(_ONE * (0.5 + _SLACK_PX - abs(dx - 1) * _MIDDLE))
            room_y = int(_ONE * (0.5 + _SLACK_PX - abs(dy) * _MIDDLE))
            start_x = int(_ONE * (x0 + (_MIDDLE + 0.5) * (dx - 1)))
            start_y = int(_ONE * (y0 - 0.5 + (_MIDDLE + 0.5) * dy))
            step_x, step_y = int(_ONE * dx), int(_ONE * dy)
            for start in range(first, min(first + cell, columns), LANES):
                column = min(start, columns - LANES)
                x, y = start_x + (column - first) * step_x, start_y + (column - first) * step_y
                left, top, x, y = x >> _BITS, y >> _BITS, x & (_ONE - 1), y & (_ONE - 1)
                right = multiply_add(np.int32(x), 1 / _ONE, slant_x)
                down = multiply_add(np.int32(y), 1 / _ONE, slant_y)
                is_run = (abs(x - _ONE // 2) < room_x) & (abs(y - _ONE // 2) < room_y)
                if is_run & (np.uint64(left) < last_left) & (np.uint64(top) < last_top):
                    at = top * width + left
                    a, b = load(other, at), load(other, at + 1)
                    c, d = load(other, at + width), load(other, at + width + 1)
                    least = a
                else:
                    lefts, tops = floor(right) + ramp + left, floor(down) + top
                    columns_inside, rows_inside = min(max(lefts, 0), width - 2), min(max(tops, 0), height - 2)
                    a, b, c, d = load_squares(other, columns_inside, rows_inside)
                    least = a * max(1 - abs(lefts - columns_inside) - abs(tops - rows_inside), 0)
                    right, down = right - floor(right), down - floor(down)
                ceiling = min(min(min(least, b), min(c, d)) * 255, 255)
                store(out, row * columns + column, min(max(blend(a, b, c, d, right, down) + 0.5, 1), ceiling))


@njit(cache=True, nogil=True)
def _brighten(layer: np.ndarray, image: np.ndarray, gain: float, offsets: np.ndarray) -> None:
    """`offsets` are `LANES` apart along each row. What the image lacks, the layer loses."""
    height, width = layer.shape
    ramp = load(_RAMP, 0) / LANES
    for row in range(height):
        # The last run overlaps the one before it, so it is read first.
        last = load(layer, (row + 1) * width - LANES)
        for k in range((width + LANES - 1) // LANES):
            at = row * width + min(k * LANES, width - LANES)
            values = load(layer, at) if (k + 1) * LANES < width else last
            offset = multiply_add(
                ramp, offsets[row, k + 1] - offsets[row, k], offsets[row, k] + np.float32(0.5)
            )
            ceiling = min(min(values, load(image, at)) * 255, 255)
            store(layer, at, min(max(multiply_add(values, gain, offset), 1), ceiling))
