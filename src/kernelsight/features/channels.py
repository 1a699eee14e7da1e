"""A pyramid of coarse feature maps, from which any box can be described in well under a microsecond.

Each cell of 4x4 pixels has 16 channels: six edge directions, edge strength, local contrast, brightness,
highlights, two of colour, and four that compare the image with its background and are 0 where nothing moves.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

CELL_PX = 4
GRID = 8
CHANNELS = 16
MOTION = slice(12, 16)
WINDOW_VALUES = GRID * GRID * CHANNELS
# A box spans the middle six cells of its window, so this is the smallest that the pyramid resolves.
BOX_PX = 6 * CELL_PX

_PAD = 3
_SUMS = 13
_COS, _SIN = (part(np.radians(np.arange(0, 180, 30))).astype(np.float32) for part in (np.cos, np.sin))


@dataclass(frozen=True)
class Pyramid:
    """Levels half an octave apart, padded with empty cells and laid end to end in `cells`.

    `layout` has each level's first cell, rows and columns; `steps` its cell's width and height in pixels.
    """

    cells: np.ndarray
    layout: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, grey: np.ndarray, background: np.ndarray | None = None) -> "Pyramid":
        """`image` is RGB; `grey` and `background` are uint8 of the same size."""
        size = np.array(grey.shape[::-1])
        count = max(1, 1 + int(2 * np.log2(size.min() / BOX_PX)))
        shapes = np.maximum(np.rint(size / CELL_PX / 2 ** (np.arange(count)[:, None] / 2)), 1).astype(int)
        padded = shapes[:, ::-1] + 2 * _PAD
        ends = padded.prod(1).cumsum()
        cells = np.zeros((ends[-1], CHANNELS), np.float32)
        layout = np.column_stack([ends - padded.prod(1), padded])
        colour = cv2.resize(image, shapes[0].tolist(), interpolation=cv2.INTER_AREA)
        cast = np.array(cv2.mean(colour)[:3], np.float32)
        # Darker footage has weaker edges, so the floor under the contrast follows the light.
        floor = np.float32(2.0 + 0.025 * cast.mean())
        planes = [(grey, colour) if background is None else (grey, colour, background)]
        for level, (start, rows, columns) in enumerate(layout.tolist()):
            source, shape = planes[max(level - 1, 0) if level > 1 else 0], shapes[level]
            planes.append(
                tuple(
                    cv2.resize(plane, (shape * (CELL_PX if plane.ndim == 2 else 1)).tolist())
                    for plane in source
                )  # type: ignore[arg-type]
            )
            own, colours, *behind = planes[-1]
            sums = np.empty((_SUMS, shape[1], shape[0]), np.float32)
            _sum_cells(own, behind[0] if behind else own, bool(behind), sums)
            contrast, light = cv2.blur(sums[6], (5, 5)), cv2.blur(sums[7], (9, 9))
            target = cells[start : start + rows * columns].reshape(rows, columns, CHANNELS)
            _normalise(sums, contrast, light, colours, cast, floor, target)
        return cls(cells, layout, size / shapes)

    def windows(self, xyxy: np.ndarray) -> np.ndarray:
        """(n, WINDOW_VALUES): an 8x8 grid over each box and a margin, from the level that suits its size."""
        out = np.empty((len(xyxy), WINDOW_VALUES), np.float32)
        _sample(self.cells.ravel(), self.layout, self.steps, np.ascontiguousarray(xyxy), out)
        return out

    def change(self) -> np.ndarray:
        """For each of the finest cells, how much it differs from the background: from 0 to about 1."""
        _, rows, columns = self.layout[0]
        finest = self.cells[: rows * columns].reshape(rows, columns, CHANNELS)[_PAD:-_PAD, _PAD:-_PAD]
        return np.maximum(finest[:, :, 12] / 1.5, finest[:, :, 14] / 2)

    def scan(self, template: np.ndarray, count: int) -> np.ndarray:
        """Slide a linear template over every cell of every level: the square boxes of the highest peaks."""
        peaks = _scan(self.cells.ravel(), self.layout, np.ascontiguousarray(template))
        if len(peaks) > count:
            peaks = peaks[np.sort(np.argpartition(-peaks[:, 0], count)[:count])]
        steps = self.steps[peaks[:, 1].astype(int)]
        corner = (peaks[:, 2:] + 1 - _PAD) * steps
        return np.hstack([corner, corner + (GRID - 2) * steps])


def mirrored(windows: np.ndarray) -> np.ndarray:
    cells = windows.reshape(len(windows), GRID, GRID, CHANNELS)
    return cells[:, :, ::-1][..., [0, 5, 4, 3, 2, 1, *range(6, CHANNELS)]].reshape(windows.shape)


def without_motion(windows: np.ndarray) -> np.ndarray:
    """The same windows as if all in them had stood there for ever."""
    still = windows.copy()
    still.reshape(len(windows), GRID * GRID, CHANNELS)[:, :, MOTION] = 0
    return still


# No fastmath in loops that store: their vector and scalar forms would round differently, and which one
# runs depends on where the arrays happen to lie.
@njit(cache=True, nogil=True, error_model="numpy")
def _sum_cells(image: np.ndarray, background: np.ndarray, compare: bool, sums: np.ndarray) -> None:
    height, width = image.shape
    rows = np.zeros((_SUMS, width), np.float32)
    across, down, strength = np.zeros((3, width), np.float32)
    zero = np.float32(0)
    for y in range(height):
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        _gradients(image[above], image[y], image[below], across, down, strength)
        for k in range(6):
            cos, sin, row = _COS[k], _SIN[k], rows[k]
            for x in range(width):
                row[x] += max(abs(across[x] * cos + down[x] * sin) - np.float32(0.866) * strength[x], zero)
        own = image[y]
        for x in range(width):
            rows[6, x] += strength[x]
        for x in range(width):
            rows[7, x] += np.float32(own[x])
        for x in range(width):
            rows[8, x] += max(np.float32(own[x]) - np.float32(200), zero)
        if compare:
            _compare(own, background[above], background[y], background[below], across, down, strength, rows)
        if y % CELL_PX == CELL_PX - 1:
            for k in range(_SUMS):
                row, cell = rows[k], sums[k, y // CELL_PX]
                for x in range(len(cell)):
                    cell[x] = (row[4 * x] + row[4 * x + 1] + row[4 * x + 2] + row[4 * x + 3]) * np.float32(
                        1 / 16
                    )
                for x in range(width):
                    row[x] = 0


@njit(cache=True, nogil=True, error_model="numpy")
def _gradients(
    above: np.ndarray,
    row: np.ndarray,
    below: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
    strength: np.ndarray,
) -> None:
    for x in range(len(row) - 2):
        across[x + 1] = np.float32(row[x + 2]) - np.float32(row[x])
    for x in range(len(row)):
        down[x] = np.float32(below[x]) - np.float32(above[x])
    for x in range(len(row)):
        strength[x] = np.sqrt(across[x] * across[x] + down[x] * down[x])


@njit(cache=True, nogil=True, error_model="numpy")
def _compare(
    own: np.ndarray,
    above: np.ndarray,
    behind: np.ndarray,
    below: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
    strength: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Add up changed brightness, its sign, edges that are new, and edges that are gone."""
    changed, signed, new, gone = rows[9], rows[10], rows[11], rows[12]
    for x in range(len(own)):
        difference = np.float32(own[x]) - np.float32(behind[x])
        share = difference * difference / (difference * difference + np.float32(200))
        changed[x] += share
        signed[x] += share if difference > 0 else -share
    for x in range(len(own) - 2):
        old_across = np.float32(behind[x + 2]) - np.float32(behind[x])
        old_down = np.float32(below[x + 1]) - np.float32(above[x + 1])
        # Edges that only grew or faded, as under glare and shadow, are no sign of a vehicle.
        kept = (across[x + 1] * old_across + down[x + 1] * old_down) / (strength[x + 1] + np.float32(1))
        kept = max(np.float32(1.5) * kept, np.float32(0)) + np.float32(2)
        new[x + 1] += max(strength[x + 1] - kept, np.float32(0))
        gone[x + 1] += max(np.sqrt(old_across * old_across + old_down * old_down) - kept, np.float32(0))


@njit(cache=True, nogil=True, error_model="numpy")
def _normalise(
    sums: np.ndarray,
    contrast: np.ndarray,
    light: np.ndarray,
    colours: np.ndarray,
    cast: np.ndarray,
    floor: float,
    out: np.ndarray,
) -> None:
    rows, columns = contrast.shape
    line, unit = np.empty((CHANNELS, columns), np.float32), np.empty(columns, np.float32)
    one = np.float32(1)
    for y in range(rows):
        for x in range(columns):
            unit[x] = one / (contrast[y, x] + floor)
        for channel, source, gain in ((0, 0, 10), (1, 1, 10), (2, 2, 10), (3, 3, 10), (4, 4, 10), (5, 5, 10),
                                      (6, 6, 1), (14, 11, 2), (15, 12, 1)):  # fmt: skip
            for x in range(columns):
                value = sums[source, y, x] * unit[x] * np.float32(gain)
                line[channel, x] = np.float32(2) * value / (one + value)
        for x in range(columns):
            line[7, x] = one - np.float32(2) * floor * unit[x]
            step = (sums[7, y, x] - light[y, x]) * unit[x]
            line[8, x] = np.float32(1.5) * step / (one + abs(step))
        for x in range(columns):
            line[9, x] = sums[8, y, x] * np.float32(1 / 55)
            line[12, x], line[13, x] = np.float32(1.5) * sums[9, y, x], sums[10, y, x]
        for x in range(columns):
            red, green = np.float32(colours[y, x, 0]) - cast[0], np.float32(colours[y, x, 1]) - cast[1]
            blue = np.float32(colours[y, x, 2]) - cast[2]
            warm, leafy = red - blue, green - np.float32(0.5) * (red + blue)
            line[10, x], line[11, x] = (
                warm / (np.float32(40) + abs(warm)),
                leafy / (np.float32(20) + abs(leafy)),
            )
        for x in range(columns):
            for channel in range(CHANNELS):
                out[y + _PAD, x + _PAD, channel] = line[channel, x]


@njit(cache=True, nogil=True, error_model="numpy")
def _sample(
    cells: np.ndarray, layout: np.ndarray, steps: np.ndarray, boxes: np.ndarray, out: np.ndarray
) -> None:
    blend = np.empty(layout[0, 2] * CHANNELS, np.float32)
    for n in range(len(boxes)):
        left, top, right, bottom = boxes[n]
        level = min(
            max(round(np.log2((right - left) * (bottom - top) / BOX_PX**2 + 1e-9)), 0), len(layout) - 1
        )
        start, rows, columns = layout[level]
        step_x, step_y = (right - left) / (GRID - 2), (bottom - top) / (GRID - 2)
        first_x, stride_x = (left - step_x / 2) / steps[level, 0] + _PAD - 0.5, step_x / steps[level, 0]
        low = int(min(max(first_x, 0.0), columns - 1.001))
        span = (int(min(max(first_x + (GRID - 1) * stride_x, 0.0), columns - 1.001)) + 2 - low) * CHANNELS
        for i in range(GRID):
            y = min(max((top + (i - 0.5) * step_y) / steps[level, 1] + _PAD - 0.5, 0.0), rows - 1.001)
            at, share = (start + int(y) * columns + low) * CHANNELS, np.float32(y - int(y))
            upper, lower = cells[at : at + span], cells[at + columns * CHANNELS :]
            for k in range(span):
                blend[k] = upper[k] + share * (lower[k] - upper[k])
            for j in range(GRID):
                x = min(max(first_x + j * stride_x, 0.0), columns - 1.001)
                source, share = np.uint64((int(x) - low) * CHANNELS), np.float32(x - int(x))
                target = np.uint64((i * GRID + j) * CHANNELS)
                for c in range(CHANNELS):
                    near, far = blend[source + np.uint64(c)], blend[source + np.uint64(c + CHANNELS)]
                    out[n, target + np.uint64(c)] = near + share * (far - near)


@njit(cache=True, nogil=True, fastmath=True)
def _scan(cells: np.ndarray, layout: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Rows of score, level, column and row, for the windows that beat their four neighbours."""
    peaks, count = np.empty((len(cells) // CHANNELS // 2 + 1, 4)), 0
    run = np.uint64(GRID * CHANNELS)
    for level in range(len(layout)):
        start, rows, columns = layout[level]
        rows, across, stride = (
            max(rows - GRID + 1, 0),
            max(columns - GRID + 1, 0),
            np.uint64(columns * CHANNELS),
        )
        scores = np.full((rows + 2, across + 2), -np.float32(1e30))
        for y in range(rows):
            for x in range(across):
                at, total = np.uint64((start + y * columns + x) * CHANNELS), np.float32(0)
                for k in range(run):
                    for i in range(GRID):
                        total += cells[at + np.uint64(i) * stride + k] * template[np.uint64(i) * run + k]
                scores[y + 1, x + 1] = total
        for y in range(rows):
            for x in range(across):
                top = scores[y + 1, x + 1]
                before, after = (
                    max(scores[y, x + 1], scores[y + 1, x]),
                    max(scores[y + 2, x + 1], scores[y + 1, x + 2]),
                )
                if top > before and top >= after:
                    peaks[count, 0], peaks[count, 1], peaks[count, 2], peaks[count, 3] = top, level, x, y
                    count += 1
    return peaks[:count]
