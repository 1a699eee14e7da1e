"""The 16 channels of each cell of 4x4 pixels, at every level of a pyramid.

Six edge directions, edge strength, local contrast, brightness, highlights, two of colour, and four that
compare the image with its background and are 0 where nothing moves.
"""

from typing import Any

import numpy as np
from numba import njit

from kernelsight.features.resample import resample
from kernelsight.lanes import LANES, load, load_every_fourth, multiply_add, root, spread, store, with_sign

CELL_PX = 4
CHANNELS = 16
PAD = 3

_SUMS = 13
_STRENGTH, _LIGHT, _HIGHLIGHT, _CHANGED, _SIGNED, _NEW, _GONE = range(6, _SUMS)
# Each one's channel, sum and gain.
_EDGE_CHANNELS = (*((k, k, 10) for k in range(6)), (6, _STRENGTH, 1), (14, _NEW, 2), (15, _GONE, 1))
_COS_30 = 0.8660254
_RUN_PX = LANES * CELL_PX
_BLUR_REACH = 4


# One call for the whole pyramid, so that it needs the interpreter lock only once.
@njit(cache=True, nogil=True, error_model="numpy")
def fill_levels(
    grey: np.ndarray, background: np.ndarray, colours: np.ndarray, layout: np.ndarray, cells: np.ndarray
) -> None:
    """`colours` has one RGB value for each of the finest cells. `background` may be empty."""
    red = green = blue = 0
    flat = colours.reshape(-1)
    for at in range(0, len(flat), 3):
        red, green, blue = red + flat[at], green + flat[at + 1], blue + flat[at + 2]
    share = 3 / len(flat)
    cast = (np.float32(red * share), np.float32(green * share), np.float32(blue * share))
    # Darker footage has weaker edges, so the floor under the contrast follows the light.
    floor = np.float32(2.0 + 0.025 * (red + green + blue) / len(flat))
    tints, one = colours.reshape(len(colours), -1), np.int64(1)  # a literal would be compiled apart
    # Each level is made from the one an octave above it, since smaller steps would blur more.
    finer = (grey, background, tints)
    for level in range(len(layout)):
        (grey, background, tints), finer = finer, (grey, background, tints)
        start, rows, columns = layout[level, 0], layout[level, 1] - 2 * PAD, layout[level, 2] - 2 * PAD
        grey, tints = (
            _resized(grey, CELL_PX * rows, CELL_PX * columns, one),
            _resized(tints, rows, columns, 3 * one),
        )
        if background.size:
            background = _resized(background, CELL_PX * rows, CELL_PX * columns, one)
        sums = _sum_cells(grey, background)
        contrast, light = _blurred(sums[_STRENGTH], columns, 2), _blurred(sums[_LIGHT], columns, _BLUR_REACH)
        _normalise(sums, contrast, light, tints, cast, floor, cells[start:])


@njit(cache=True, nogil=True, error_model="numpy")
def _resized(image: np.ndarray, height: int, width: int, depth: int) -> np.ndarray:
    """Bilinear. A row holds `depth` values for each pixel."""
    old_height, length = image.shape
    if old_height == height and length == width * depth:
        return image
    out = np.empty((height, width * depth), np.uint8)
    resample(image, depth, 0.0, 0.0, length / depth, float(old_height), out)
    return out


@njit(cache=True, nogil=True, error_model="numpy")
def _sum_cells(image: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The means over each cell, with rows padded to whole lanes. Each lane is one cell."""
    rows, runs = len(image) // CELL_PX, -(-image.shape[1] // _RUN_PX)
    sums = np.zeros((_SUMS, rows, runs * LANES), np.float32)
    stride, plane = (runs + 1) * _RUN_PX, sums[0].size
    own, old = np.zeros((CELL_PX + 2, stride), np.uint8), np.zeros((CELL_PX + 2, stride), np.uint8)
    for row in range(rows):
        _copy_strip(image, row, own)
        if background.size:
            _copy_strip(background, row, old)
        for run in range(runs):
            first, target = stride + 1 + run * _RUN_PX, (row * runs + run) * LANES
            e0 = e1 = e2 = e3 = e4 = e5 = edges = light = highlight = spread(0)
            for pixel in range(CELL_PX**2):
                value, across, down, strength = _gradient(
                    own, first + pixel // 4 * stride + pixel % 4, stride
                )
                least, a, b = strength * 0.866, across * _COS_30, down * 0.5
                c, d = across * 0.5, down * _COS_30
                e0, e3 = e0 + max(abs(across) - least, 0), e3 + max(abs(down) - least, 0)
                e1, e5 = e1 + max(abs(b + a) - least, 0), e5 + max(abs(b - a) - least, 0)
                e2, e4 = e2 + max(abs(d + c) - least, 0), e4 + max(abs(d - c) - least, 0)
                edges, light, highlight = edges + strength, light + value, highlight + max(value - 200, 0)
            for k, summed in enumerate((e0, e1, e2, e3, e4, e5, edges, light, highlight)):
                store(sums, k * plane + target, summed * (1 / CELL_PX**2))
            if not background.size:
                continue
            changed = signed = new = gone = spread(0)
            for pixel in range(CELL_PX**2):
                at = first + pixel // 4 * stride + pixel % 4
                value, across, down, strength = _gradient(own, at, stride)
                behind, old_across, old_down, old_strength = _gradient(old, at, stride)
                square = (value - behind) * (value - behind)
                share = square / (square + 200)
                changed, signed = changed + share, signed + with_sign(share, value - behind)
                # Edges that only grew or faded, as under glare and shadow, are no sign of a vehicle.
                kept = max(multiply_add(across, old_across, down * old_down) / (strength + 1), 0) * 1.5 + 2
                new, gone = new + max(strength - kept, 0), gone + max(old_strength - kept, 0)
            for k, summed in enumerate((changed, signed, new, gone)):
                store(sums, (_CHANGED + k) * plane + target, summed * (1 / CELL_PX**2))
    return sums


@njit(cache=True, nogil=True, forceinline=True)
def _gradient(strip: np.ndarray, at: int, stride: int) -> Any:
    across = load_every_fourth(strip, at + 1) - load_every_fourth(strip, at - 1)
    down = load_every_fourth(strip, at + stride) - load_every_fourth(strip, at - stride)
    return load_every_fourth(strip, at), across, down, root(multiply_add(across, across, down * down))


@njit(cache=True, nogil=True)
def _copy_strip(image: np.ndarray, row: int, strip: np.ndarray) -> None:
    """The pixels of a row of cells, with one more on each side. Across the border, nothing changes."""
    for k in range(CELL_PX + 2):
        source, target = image[min(max(row * CELL_PX + k - 1, 0), len(image) - 1)], strip[k, 1:]
        for x in range(len(source)):
            target[x] = source[x]
        strip[k, 0], target[len(source)] = source[1], source[-2]


@njit(cache=True, nogil=True, error_model="numpy")
def _blurred(plane: np.ndarray, columns: int, reach: int) -> np.ndarray:
    """Box means of the first `columns`, mirrored at the borders."""
    rows, stride = plane.shape
    out, line = np.empty_like(plane), np.zeros(stride + 2 * _BLUR_REACH, np.float32)
    for y in range(rows):
        for x in range(0, stride, LANES):
            summed = spread(0)
            for k in range(y - reach, y + reach + 1):
                summed += load(plane, _mirrored(k, rows) * stride + x)
            store(line, reach + x, summed)
        for k in range(1, reach + 1):
            line[reach - k] = line[reach + _mirrored(-k, columns)]
            line[reach + columns - 1 + k] = line[reach + _mirrored(columns - 1 + k, columns)]
        for x in range(0, stride, LANES):
            summed = spread(0)
            for k in range(2 * reach + 1):
                summed += load(line, x + k)
            store(out, y * stride + x, summed / (2 * reach + 1) ** 2)
    return out


@njit(cache=True, nogil=True, forceinline=True)
def _mirrored(place: int, length: int) -> int:
    return max(min(abs(place), 2 * (length - 1) - abs(place)), 0)


@njit(cache=True, nogil=True, error_model="numpy")
def _normalise(
    sums: np.ndarray,
    contrast: np.ndarray,
    light: np.ndarray,
    tints: np.ndarray,
    cast: tuple[float, float, float],
    floor: float,
    out: np.ndarray,
) -> None:
    (rows, stride), columns, plane = contrast.shape, tints.shape[1] // 3, contrast.size
    block, colour = np.empty((CHANNELS, LANES), np.float32), np.zeros((3, stride), np.float32)
    for y in range(rows):
        for x in range(columns):
            for c in range(3):
                colour[c, x] = tints[y, 3 * x + c]
        for x in range(0, columns, LANES):
            at = y * stride + x
            unit = 1 / (load(contrast, at) + floor)
            for channel, source, gain in _EDGE_CHANNELS:
                value = load(sums, source * plane + at) * unit * gain
                store(block, channel * LANES, 2 * value / (1 + value))
            step = (load(sums, _LIGHT * plane + at) - load(light, at)) * unit
            red, green = load(colour, x) - cast[0], load(colour, stride + x) - cast[1]
            blue = load(colour, 2 * stride + x) - cast[2]
            warm, leafy = red - blue, green - 0.5 * (red + blue)
            store(block, 7 * LANES, 1 - 2 * floor * unit)
            store(block, 8 * LANES, 1.5 * step / (1 + abs(step)))
            store(block, 9 * LANES, load(sums, _HIGHLIGHT * plane + at) * (1 / 55))
            store(block, 10 * LANES, warm / (40 + abs(warm)))
            store(block, 11 * LANES, leafy / (20 + abs(leafy)))
            store(block, 12 * LANES, 1.5 * load(sums, _CHANGED * plane + at))
            store(block, 13 * LANES, load(sums, _SIGNED * plane + at))
            first = (y + PAD) * (columns + 2 * PAD) + PAD + x
            for lane in range(min(LANES, columns - x)):
                for channel in range(CHANNELS):
                    out[np.uint64(first + lane), channel] = block[channel, lane]
