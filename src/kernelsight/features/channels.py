"""A pyramid of coarse feature maps, from which any box can be described in a tenth of a microsecond."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numba import njit

from kernelsight.features.cells import CELL_PX, CHANNELS, PAD, fill_levels
from kernelsight.lanes import aligned_zeros, load, multiply_add, spread, store, total

GRID = 8
MOTION = slice(12, 16)
WINDOW_VALUES = GRID * GRID * CHANNELS
# A box spans the middle six cells of its window, so this is the smallest that the pyramid resolves.
BOX_PX = 6 * CELL_PX

_NO_BACKGROUND = np.empty((0, 0), np.uint8)
_SCANNED_TOGETHER = 8
_MIRRORED_CHANNELS = [0, 5, 4, 3, 2, 1, *range(6, CHANNELS)]
_MIRROR = (
    np.arange(WINDOW_VALUES, dtype=np.uint16)
    .reshape(GRID, GRID, CHANNELS)[:, ::-1, _MIRRORED_CHANNELS]
    .ravel()
)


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
        layout, steps = _levels(grey.shape)
        start, rows, columns = layout[-1].tolist()
        cells = aligned_zeros((start + rows * columns + _SCANNED_TOGETHER, CHANNELS))
        colours = image
        for cell_px in 2, 1:  # OpenCV halves several times faster than it quarters
            size = (cell_px * (layout[0, :0:-1] - 2 * PAD)).tolist()
            colours = cv2.resize(colours, size, interpolation=cv2.INTER_AREA)
        behind = _NO_BACKGROUND if background is None else np.ascontiguousarray(background)
        fill_levels(np.ascontiguousarray(grey), behind, colours, layout, cells)
        return cls(cells, layout, steps)

    def windows(self, xyxy: np.ndarray) -> np.ndarray:
        """(n, WINDOW_VALUES): an 8x8 grid over each box and a margin, from the level that suits its size."""
        return sample_windows(self.cells, self.layout, self.steps, np.ascontiguousarray(xyxy))

    def change(self) -> np.ndarray:
        """For each of the finest cells, how much it differs from the background: from 0 to about 1."""
        _, rows, columns = self.layout[0]
        finest = self.cells[: rows * columns].reshape(rows, columns, CHANNELS)[PAD:-PAD, PAD:-PAD]
        return np.maximum(finest[:, :, 12] / 1.5, finest[:, :, 14] / 2)

    def scan(
        self, templates: np.ndarray, count: int, least: float = -np.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """Slide the first of some linear templates over every cell of every level.

        Returns the square boxes of its `count` highest peaks, and each template's response there. Of the
        lower half, those under `least` are left out.
        """
        aligned = aligned_zeros(templates.shape)
        aligned[:] = templates
        peaks = _scan(self.cells, self.layout, aligned)
        count = min(max(int((peaks[:, 0] > least).sum()), count // 2), count)
        if len(peaks) > count:
            peaks = peaks[np.sort(np.argpartition(-peaks[:, 0], count)[:count])]
        return _at_peaks(self.cells, self.layout, self.steps, aligned, peaks)


@njit(cache=True)
def mirrored(windows: np.ndarray) -> np.ndarray:
    out = np.empty_like(windows)
    for n in range(len(windows)):
        for k in range(WINDOW_VALUES):
            out[n, k] = windows[n, _MIRROR[k]]
    return out


def without_motion(windows: np.ndarray) -> np.ndarray:
    """The same windows as if all in them had stood there for ever."""
    still = windows.copy()
    still.reshape(len(windows), GRID * GRID, CHANNELS)[:, :, MOTION] = 0
    return still


@lru_cache(8)
def _levels(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    size = np.array(shape[::-1])
    count = max(1, 1 + int(2 * np.log2(size.min() / BOX_PX)))
    shapes = np.maximum(np.rint(size / CELL_PX / 2 ** (np.arange(count)[:, None] / 2)), 1).astype(int)
    padded = shapes[:, ::-1] + 2 * PAD
    layout = np.column_stack([padded.prod(1).cumsum() - padded.prod(1), padded])
    return np.ascontiguousarray(layout), size / shapes


@njit(cache=True, nogil=True, error_model="numpy")
def sample_windows(cells: np.ndarray, layout: np.ndarray, steps: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    out = np.empty((len(boxes), WINDOW_VALUES), np.float32)
    lefts, shares = np.empty(GRID, np.int64), np.empty(GRID, np.float32)
    for n in range(len(boxes)):
        left, top, right, bottom = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        area = (right - left) * (bottom - top) / BOX_PX**2
        level = min(max(round(np.log2(area + 1e-9)), 0), len(layout) - 1)
        start, rows, columns = layout[level, 0], layout[level, 1], layout[level, 2]
        step_x, step_y = (right - left) / (GRID - 2), (bottom - top) / (GRID - 2)
        for j in range(GRID):
            x = min(max(0.0, (left + (j - 0.5) * step_x) / steps[level, 0] + PAD - 0.5), columns - 1.001)
            lefts[j], shares[j] = int(x), x - int(x)
        for i in range(GRID):
            y = min(max(0.0, (top + (i - 0.5) * step_y) / steps[level, 1] + PAD - 0.5), rows - 1.001)
            share = spread(y - int(y))
            for j in range(GRID):
                upper = (start + int(y) * columns + lefts[j]) * CHANNELS
                lower = upper + columns * CHANNELS
                near, far = load(cells, upper), load(cells, upper + CHANNELS)
                near = multiply_add(load(cells, lower) - near, share, near)
                far = multiply_add(load(cells, lower + CHANNELS) - far, share, far)
                store(
                    out,
                    n * WINDOW_VALUES + (i * GRID + j) * CHANNELS,
                    multiply_add(far - near, shares[j], near),
                )
    return out


@njit(cache=True, nogil=True)
def _scan(cells: np.ndarray, layout: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Rows of score, level, column and row, for the windows that beat their four neighbours."""
    peaks, count = np.empty((len(cells) // 2 + len(layout), 4)), 0
    for level in range(len(layout)):
        start, columns = layout[level, 0], layout[level, 2]
        rows, across = max(layout[level, 1] - GRID + 1, 0), max(columns - GRID + 1, 0)
        scores = np.full((rows + 2, across + 1 + _SCANNED_TOGETHER), -np.float32(1e30))
        for y in range(rows):
            for x in range(0, across, _SCANNED_TOGETHER):
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = spread(0)
                for i in range(GRID):
                    for j in range(GRID):
                        weights = load(template, (i * GRID + j) * CHANNELS)
                        at = (start + (y + i) * columns + x + j) * CHANNELS
                        s0 = multiply_add(load(cells, at), weights, s0)
                        s1 = multiply_add(load(cells, at + CHANNELS), weights, s1)
                        s2 = multiply_add(load(cells, at + 2 * CHANNELS), weights, s2)
                        s3 = multiply_add(load(cells, at + 3 * CHANNELS), weights, s3)
                        s4 = multiply_add(load(cells, at + 4 * CHANNELS), weights, s4)
                        s5 = multiply_add(load(cells, at + 5 * CHANNELS), weights, s5)
                        s6 = multiply_add(load(cells, at + 6 * CHANNELS), weights, s6)
                        s7 = multiply_add(load(cells, at + 7 * CHANNELS), weights, s7)
                for k, summed in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                    scores[y + 1, x + 1 + k] = total(summed)
            scores[y + 1, across + 1] = -1e30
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


@njit(cache=True, nogil=True)
def _at_peaks(
    cells: np.ndarray, layout: np.ndarray, steps: np.ndarray, templates: np.ndarray, peaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    squares, responses = np.empty((len(peaks), 4)), np.empty((len(peaks), len(templates)), np.float32)
    for n in range(len(peaks)):
        level, x, y = int(peaks[n, 1]), int(peaks[n, 2]), int(peaks[n, 3])
        for side, cell in enumerate((x + 1, y + 1, x + GRID - 1, y + GRID - 1)):
            squares[n, side] = (cell - PAD) * steps[level, side % 2]
        for k in range(len(templates)):
            summed = spread(0)
            for i in range(GRID):
                row, first = spread(0), layout[level, 0] + (y + i) * layout[level, 2] + x
                for j in range(GRID):
                    weights = load(templates, k * WINDOW_VALUES + (i * GRID + j) * CHANNELS)
                    row = multiply_add(load(cells, (first + j) * CHANNELS), weights, row)
                summed += row
            responses[n, k] = total(summed)
    return squares, responses
