"""Putting a neighbouring frame in an image's place, and in its light.

`places` tell where the corners of square cells of the image lie in the neighbour: (rows + 1, columns + 1, 2),
with pixel edges at whole numbers. Images are at least `SHORTS` wide, and have their no-data marked.
"""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numba import njit

from kernelsight.features.median import NO_DATA, exposure
from kernelsight.features.registration import translation
from kernelsight.homography import project
from kernelsight.lanes import LANES, load, load_squares, multiply_add, prefetch, store
from kernelsight.shorts import SHORTS, as_shorts, choose, halves, high_product, load_shorts

_CELL = 64
_RAMP = np.arange(LANES, dtype=np.float32)
_BITS = 7  # of a place within a pixel
_ONE = 1 << _BITS
_FINE_BITS = 16  # further ones, for steps from row to row
_LEVEL_BITS = 3  # of a grey level
_LEVEL = 1 << _LEVEL_BITS
_MOST_GAIN = 7.9
_STEEPEST = 7.0  # pixels of the neighbour to one of the image, or a run's places would not fit in shorts


@lru_cache(maxsize=16)
def cell_corners(shape: tuple[int, ...], cell: int) -> np.ndarray:
    """Shared among callers, who must not change it."""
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
    local = cv2.medianBlur(cv2.medianBlur(residual, 3)[::2, ::2], 5)
    offsets = np.rint((local + np.float32(offset - 127.5)) * _LEVEL).astype(np.int16)
    _brighten(layer, image, min(gain, _MOST_GAIN), cv2.resize(offsets, (image.shape[1], len(offsets))))


@njit(inline="always")
def blend(a: Any, b: Any, c: Any, d: Any, right: Any, down: Any) -> Any:
    """Between the lanes of `load_squares`."""
    upper = multiply_add(right, b - a, a)
    return multiply_add(down, multiply_add(right, d - c, c) - upper, upper)


@njit(cache=True, nogil=True, error_model="numpy")
def warp_by_cells(other: np.ndarray, places: np.ndarray, cell: int, out: np.ndarray) -> None:
    """Bilinear, in fixed point. A pixel has no data unless the four that it comes from have."""
    (height, width), columns = other.shape, out.shape[1]
    runs = (columns + SHORTS - 1) // SHORTS
    starts, slants = np.empty((runs, 2, 3), np.int64), np.empty((runs, 2, SHORTS), np.int16)
    last_left, last_top = np.uint64(max(width - SHORTS - 1, 0)), np.uint64(max(height - 2, 0))
    for row in range(len(out)):
        lower = row % SHORTS
        if lower == 0:
            _plan_blocks(places, cell, row, columns, starts, slants)
        for run in range(runs):
            x = (starts[run, 0, 0] + lower * starts[run, 0, 1]) >> _FINE_BITS
            y = (starts[run, 1, 0] + lower * starts[run, 1, 1]) >> _FINE_BITS
            left, top, x, y = x >> _BITS, y >> _BITS, x & (_ONE - 1), y & (_ONE - 1)
            right, down = (
                load_shorts(slants, 2 * run * SHORTS) + x,
                load_shorts(slants, (2 * run + 1) * SHORTS) + y,
            )
            # Where the view barely turns or zooms, a run of pixels comes from three rows and three shifts.
            is_run = max(x + starts[run, 0, 2], y + starts[run, 1, 2]) < 2 * _ONE
            if is_run & (np.uint64(left) < last_left) & (np.uint64(top) < last_top):
                at, beside, below = top * width + left, right - (_ONE - 1), down - (_ONE - 1)
                prefetch(other, at + 5 * width)
                p0, q0 = _pair(other, at, beside)
                p1, q1 = _pair(other, at + width, beside)
                p2, q2 = _pair(other, at + 2 * width, beside)
                a, b, c, d = (
                    choose(below, p1, p0),
                    choose(below, q1, q0),
                    choose(below, p2, p1),
                    choose(below, q2, q1),
                )
            else:
                (r0, r1), (d0, d1) = halves(right >> _BITS), halves(down >> _BITS)
                ramp = load(_RAMP, 0) + left
                a0, b0, c0, d0 = squares_within(other, r0 + ramp, d0 + top)
                a1, b1, c1, d1 = squares_within(other, r1 + ramp + LANES, d1 + top)
                a, b, c, d = as_shorts(a0, a1), as_shorts(b0, b1), as_shorts(c0, c1), as_shorts(d0, d1)
            right, down = right & (_ONE - 1), (down & (_ONE - 1)) << (15 - _BITS)
            upper, under = (a << _BITS) + (b - a) * right, (c << _BITS) + (d - c) * right
            value = ((upper >> 1) + high_product(under - upper, down) + _ONE // 4) >> (_BITS - 1)
            at = row * columns + min(run * SHORTS, columns - SHORTS)
            store(out, at, choose(min(min(a, b), min(c, d)), value, NO_DATA))


@njit(cache=True, nogil=True, error_model="numpy")
def _plan_blocks(
    places: np.ndarray, cell: int, row: int, columns: int, starts: np.ndarray, slants: np.ndarray
) -> None:
    """An affine map for each square of `SHORTS` pixels from this row down, for x and for y.

    `starts` has the least place in its first row, the step to the next row, and the largest of its `slants`:
    how much further each pixel lies. The x of each pixel is counted less its column in the square.
    """
    band, down, ramp, middle = row // cell, (row % cell + SHORTS / 2) / cell, load(_RAMP, 0), (SHORTS - 1) / 2
    for run in range(len(starts)):
        centre = min(run * SHORTS, columns - SHORTS) + SHORTS // 2
        k, right = centre // cell, centre % cell / cell
        for axis in range(2):
            a, b = places[band, k, axis], places[band, k + 1, axis]
            c, d = places[band + 1, k, axis], places[band + 1, k + 1, axis]
            upper, under = a + right * (b - a), c + right * (d - c)
            slant = min(max((b - a + down * (d - c - b + a)) / cell - (1 - axis), -_STEEPEST), _STEEPEST)
            step = (under - upper) / cell
            least = upper + down * (under - upper) - 0.5 - middle * (step + abs(slant) + 1 - axis)
            starts[run, axis, 0] = (least * _ONE + 0.5) * (1 << _FINE_BITS)
            starts[run, axis, 1] = step * (_ONE << _FINE_BITS)
            starts[run, axis, 2] = 2 * middle * abs(slant) * _ONE + 1
            further = ((ramp - middle) * slant + middle * abs(slant)) * _ONE + 0.5
            store(slants, (2 * run + axis) * SHORTS, as_shorts(further, further + slant * (LANES * _ONE)))


@njit(cache=True, nogil=True, forceinline=True)
def _pair(image: np.ndarray, at: int, beside: Any) -> Any:
    """Pixels and their right neighbours, one further on where `beside` is positive."""
    middle = load_shorts(image, at + 1)
    return choose(beside, middle, load_shorts(image, at)), choose(beside, load_shorts(image, at + 2), middle)


@njit(cache=True, nogil=True, forceinline=True)
def squares_within(image: np.ndarray, lefts: Any, tops: Any) -> Any:
    """Like `load_squares`, but one that is not all in the image has no data at its upper left."""
    columns, rows = min(max(lefts, 0), image.shape[1] - 2), min(max(tops, 0), len(image) - 2)
    a, b, c, d = load_squares(image, columns, rows)
    return a * max(1 - abs(lefts - columns) - abs(tops - rows), 0), b, c, d


@njit(cache=True, nogil=True)
def _brighten(layer: np.ndarray, image: np.ndarray, gain: float, offsets: np.ndarray) -> None:
    """`offsets` have fewer rows than the layer. What the image lacks, the layer loses."""
    (height, width), factor = layer.shape, int(gain * _LEVEL * (1 << 9) + 0.5)
    for row in range(height):
        place = min(max((row + 0.5) * len(offsets) / height - 0.5, 0), len(offsets) - 1)
        upper, under = int(place) * width, min(int(place) + 1, len(offsets) - 1) * width
        down = int(place % 1 * (1 << 15))
        # The last run overlaps the one before it, so it is read first.
        last = load_shorts(layer, (row + 1) * width - SHORTS)
        for start in range(0, width, SHORTS):
            column = min(start, width - SHORTS)
            at, above = row * width + column, load_shorts(offsets, upper + column)
            values = load_shorts(layer, at) if start + SHORTS < width else last
            offset = above + high_product((load_shorts(offsets, under + column) - above) << 1, down)
            lit = (high_product(values << 7, factor) + offset + 1) >> _LEVEL_BITS
            store(layer, at, choose(min(values, load_shorts(image, at)), min(max(lit, 1), 255), NO_DATA))
