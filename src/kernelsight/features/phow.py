"""Pyramid histograms of visual words (Bosch, Zisserman and Munoz, 2007) from dense SIFT."""

import cv2
import numpy as np
from numba import njit

from kernelsight.features.crops import POINTS, SIZE, Batch, cell_weights
from kernelsight.features.orientations import FAST, pool_votes, to_polar
from kernelsight.features.sift import gather_windows
from kernelsight.features.vocabulary import WordPyramid, normalize_contrast

_WINDOWS = np.arange(POINTS)[:, None] + np.arange(4)
# The squared length of a descriptor whose 16 cells have a gradient of four grey levels.
_FLOOR = 16 * 4.0
# Video keeps colour at half resolution.
_HALF = SIZE // 2
_HALF_WEIGHTS = cell_weights(_HALF)
# Keeps the saturation of dark pixels, which is mostly noise, low.
_DARK = np.float32(64)

f32 = np.float32


class PHOW(WordPyramid):
    """Dense SIFT words in 1, 2x2 and 4x4 cells: uint8 crops to float32 (n, 21 * n_words).

    `slices` gives each level's columns, which sum to 1 and run by cell row, cell column and word.

    Parameters
    ----------
    color : bool
        Describe hue, saturation and value together, instead of grey.
    n_words : int
        The size of the vocabulary that `fit` learns.
    random_state : int, RandomState or None
        Seeds the sampling and k-means.
    """

    def __init__(
        self, color: bool = False, n_words: int = 300, random_state: int | np.random.RandomState | None = None
    ) -> None:
        self.color = color
        self.n_words = n_words
        self.random_state = random_state

    def local_descriptors(self, batch: Batch) -> np.ndarray:
        # Square roots take the place of SIFT's clipping in keeping one strong edge from dominating.
        cells = np.sqrt(_hsv_cells(batch.rgb) if self.color else batch.cells)
        local = gather_windows(cells, _WINDOWS, _WINDOWS)
        normalize_contrast(local, _FLOOR)
        return local


def _hsv_cells(rgb: np.ndarray) -> np.ndarray:
    """Gradients of hue, saturation and value in 4 directions each: (n, CELLS, CELLS, 12)."""
    half = cv2.resize(rgb.reshape(-1, SIZE, 3), (_HALF, len(rgb) * _HALF), interpolation=cv2.INTER_AREA)
    planes = np.stack(cv2.split(cv2.cvtColor(half, cv2.COLOR_RGB2HSV_FULL)))
    dx, dy = _hsv_differences(planes.reshape(3, len(rgb), -1))
    to_polar(dx.reshape(-1), dy.reshape(-1))
    cells = pool_votes(dx, dy, _HALF_WEIGHTS, _HALF_WEIGHTS, 4)
    return np.concatenate(np.split(cells, 3), axis=3)


@njit(cache=True, nogil=True, fastmath=FAST, error_model="numpy")
def _hsv_differences(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Central differences (3 * n, side, side) of HSV planes (3, n, pixels), zero across a border."""
    n, n_pixels = planes.shape[1:]
    out = np.zeros((2, 3, n, n_pixels), np.float32)
    chroma, saturation = np.empty(n_pixels, np.float32), np.empty(n_pixels, np.float32)
    for i in range(n):
        hue, value = planes[0, i], planes[2, i]
        for p in range(n_pixels):
            chroma[p] = f32(planes[1, i, p]) * f32(value[p]) * f32(1 / 255)
            saturation[p] = f32(255) * chroma[p] / (f32(value[p]) + _DARK)
        for axis in range(2):
            step = np.uint64(_HALF if axis else 1)
            for p in range(np.uint64(n_pixels - 2 * np.int64(step))):
                middle, q = p + step, p + step + step
                # Hue is an angle, and means little near grey: measure the short arc at the lesser chroma.
                arc = f32(np.int8(hue[q] - hue[p])) * f32(2 * np.pi / 256)
                out[axis, 0, i, middle] = arc * min(chroma[p], chroma[q])
                out[axis, 1, i, middle] = saturation[q] - saturation[p]
                out[axis, 2, i, middle] = f32(value[q]) - f32(value[p])
    dx, dy = out[0].reshape(3 * n, _HALF, _HALF), out[1].reshape(3 * n, _HALF, _HALF)
    for i in range(3 * n):
        for y in range(_HALF):
            dx[i, y, 0] = dx[i, y, _HALF - 1] = 0
    return dx, dy
