"""What the classifiers see of a pose."""

import cv2
import numpy as np
from numba import njit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import LENGTH, PATCH_SHAPE, cut_patches, fill_grids, patch_steps
from kernelsight.aerial.speed import travel
from kernelsight.features.hog_values import hog_values
from kernelsight.lanes import LANES, load, multiply_add, root, spread, store, total

_HOG_VALUES = 576
_HALF_PATCH, _QUARTER_PATCH = (PATCH_SHAPE[0] * PATCH_SHAPE[1] // shrink**2 for shrink in (2, 4))
_LEAST_SPREAD = 0.05  # in contrasts


def hog(patches: np.ndarray) -> np.ndarray:
    """With the settings of Liang et al."""
    return hog_values(patches, block=12, stride=4, cell=6, n_bins=6, norm="l2-hys")


def sketch(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Sixteen samples each of the frame, the motion and the background's edges."""
    steps, rows = np.full((len(poses), 2), scene.vehicle_length / 4), np.empty((len(poses), 49), np.float32)
    for k, image in enumerate((scene.image, scene.motion, scene.edges)):
        fill_grids(image, poses, steps, (4, 4), rows, 16 * k)
    _standardize(rows, 0, 16, 0, 32, scene.contrast)
    np.sqrt(rows[:, 16:48], out=rows[:, 16:48])
    return rows


def glimpse(scene: Scene, poses: np.ndarray, coarse: bool = False) -> np.ndarray:
    """Half-size patches of the frame and of its difference from the background, with the pose's size."""
    return salience(scene, poses) if coarse else _with_glimpse(scene, poses, 0)


def close_look(scene: Scene, poses: np.ndarray) -> np.ndarray:
    rows = _with_glimpse(scene, poses, _HOG_VALUES)
    rows[:, :_HOG_VALUES] = hog(cut_patches(scene.image, poses))
    return rows


def unrest(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """How much each differs from the less alike adjacent frame, in its own spreads a key frame interval."""
    steps, rows = poses[:, LENGTH:] / (7, 4), np.empty((len(poses), 3, 32), np.float32)
    for k, image in enumerate((scene.image, *scene.adjacent)):
        fill_grids(image, poses, steps, (8, 4), rows.reshape(-1, 3 * 32), 32 * k)
    return _unrest(rows, np.abs(scene.lags, dtype=float), _LEAST_SPREAD * scene.contrast)


def patches_in_context(
    scene: Scene, poses: np.ndarray, creeps: np.ndarray, coarse: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The paper's patches, and for each what the neighbouring frames say about it."""
    patches, maps = cut_patches(scene.image, poses), 3 * _QUARTER_PATCH
    rows = _ending_in_sizes(scene, poses, maps)
    fill_grids(scene.motion, poses, patch_steps(poses, 4), _shape(4), rows, _QUARTER_PATCH)
    _in_context(patches, cut_patches(scene.background, poses), rows, scene.contrast)
    seen = [salience(scene, poses), rows[:, maps:]] if coarse else [rows]
    return patches, np.hstack([*seen, creeps, travel(scene, poses)], dtype=np.float32)


def salience(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Coarse maps in units of the scene's noise, which is all that sets a faint speck apart: the motion,
    the difference from the background and from the more alike adjacent frame, and the ground's slope."""
    image, ground, motion, *adjacent = (
        cut_patches(each, poses, 4) for each in (scene.image, scene.background, scene.motion, *scene.adjacent)
    )
    noise = np.float32(scene.noise + 0.3)
    slope = np.hypot(*np.gradient(ground, axis=(1, 2)))
    maps = [motion, np.abs(image - ground), np.abs(np.array(adjacent) - image).min(0), slope]
    return np.log1p(np.hstack([_rows(each) for each in maps]) / noise)


def looks(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Like `close_look`, from the frame alone."""
    patches, context = patches_alone(scene, poses)
    return np.hstack([hog(patches), context])


def patches_alone(scene: Scene, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `patches_in_context`, from the frame alone: HOG cannot tell light from dark, or size."""
    patches, rows = cut_patches(scene.image, poses), _ending_in_sizes(scene, poses, _HALF_PATCH)
    rows[:, :_HALF_PATCH] = _halved(patches)
    _standardize(rows, 0, _HALF_PATCH, 0, 0, scene.contrast)
    return patches, rows


def _with_glimpse(scene: Scene, poses: np.ndarray, start: int) -> np.ndarray:
    """Rows that are still empty up to `start`."""
    rows = _ending_in_sizes(scene, poses, start + 2 * _HALF_PATCH + _QUARTER_PATCH)
    for k, (image, shrink) in enumerate(((scene.image, 2), (scene.background, 2), (scene.motion, 4))):
        fill_grids(image, poses, patch_steps(poses, shrink), _shape(shrink), rows, start + k * _HALF_PATCH)
    _standardize(rows, start, _HALF_PATCH, _HALF_PATCH, _QUARTER_PATCH, scene.contrast)
    return rows


def _shape(shrink: int) -> tuple[int, int]:
    return PATCH_SHAPE[0] // shrink, PATCH_SHAPE[1] // shrink


def _ending_in_sizes(scene: Scene, poses: np.ndarray, width: int) -> np.ndarray:
    """Rows with `width` empty values, the logs of the pose's size, and room for that of the spread."""
    rows = np.empty((len(poses), width + 3), np.float32)
    rows[:, width:-1] = np.log(poses[:, LENGTH:] / scene.vehicle_length)
    return rows


@njit(cache=True, nogil=True, error_model="numpy")
def _standardize(rows: np.ndarray, start: int, pixels: int, grounds: int, maps: int, contrast: float) -> None:
    """From `start`, a row has so many pixels, values of their background, and other values, in whole lanes.

    The pixels lose their mean, and the background becomes their difference from it. All are divided by the
    pixels' spread, whose log goes last.
    """
    for n in range(len(rows)):
        first = n * rows.shape[1] + start
        mean, deviation = _moments(rows, first, pixels)
        unit = deviation + _LEAST_SPREAD * contrast
        for at in range(first, first + grounds, LANES):
            store(rows, at + pixels, load(rows, at) - load(rows, at + pixels))
        for at in range(first, first + pixels + grounds + maps, LANES):
            store(rows, at, (load(rows, at) - (mean if at < first + pixels else 0)) * (1 / unit))
        rows[n, -1] = np.log(unit / contrast)


@njit(cache=True, nogil=True)
def _unrest(rows: np.ndarray, lags: np.ndarray, least: float) -> np.ndarray:
    out, size = np.zeros(len(rows)), rows.shape[2]
    for n in range(len(rows)):
        own = 3 * n * size
        for k in range(2):
            other = own + (k + 1) * size
            for i in range(0, size, LANES):
                store(rows, other + i, load(rows, other + i) - load(rows, own + i))
            out[n] = max(out[n], _moments(rows, other, size)[1] / lags[k])
        out[n] /= _moments(rows, own, size)[1] + least
    return out


@njit(cache=True, nogil=True, error_model="numpy")
def _in_context(patches: np.ndarray, grounds: np.ndarray, rows: np.ndarray, contrast: float) -> None:
    """Fill in the maps on either side of the motion, divide all three by the patch's spread, and take roots.

    They are the means over 4x4 pixels of the patch's difference from its ground, and of that ground's steps.
    """
    (height, width), size = PATCH_SHAPE, PATCH_SHAPE[0] * PATCH_SHAPE[1]
    sums = np.empty((2, width + LANES), np.float32)
    for n in range(len(patches)):
        for band in range(height // 4):
            for x in range(0, width, LANES):
                change = texture = spread(0)
                for at in range(n * size + 4 * band * width + x, n * size + 4 * (band + 1) * width, width):
                    ground = load(grounds, at)
                    change, texture = (
                        change + abs(load(patches, at) - ground),
                        texture + abs(load(grounds, at + 1) - ground),
                    )
                store(sums, x, change)
                store(sums, sums.shape[1] + x, texture)
            sums[1, width - 1] = 0
            for k in range(2):
                for x in range(0, width, 4):
                    mean = (sums[k, x] + sums[k, x + 1] + sums[k, x + 2] + sums[k, x + 3]) * np.float32(
                        1 / 16
                    )
                    rows[n, 2 * k * _QUARTER_PATCH + (band * width + x) // 4] = mean
        unit = _moments(patches, n * size, size)[1] + _LEAST_SPREAD * contrast
        for at in range(n * rows.shape[1], n * rows.shape[1] + 3 * _QUARTER_PATCH, LANES):
            store(rows, at, root(load(rows, at) / unit))
        rows[n, -1] = np.log(unit / contrast)


@njit(cache=True, nogil=True, forceinline=True)
def _moments(values: np.ndarray, first: int, count: int) -> tuple[float, float]:
    """The mean and the standard deviation of whole lanes."""
    sums, squares = spread(0), spread(0)
    for at in range(first, first + count, LANES):
        sums += load(values, at)
    mean = total(sums) / count
    for at in range(first, first + count, LANES):
        squares = multiply_add(load(values, at) - mean, load(values, at) - mean, squares)
    return mean, np.sqrt(total(squares) / count)


def _halved(patches: np.ndarray) -> np.ndarray:
    count, rows, columns = patches.shape
    size = (columns // 2, count * rows // 2)
    return cv2.resize(patches.reshape(-1, columns), size, interpolation=cv2.INTER_AREA).reshape(count, -1)


def _rows(patches: np.ndarray) -> np.ndarray:
    return patches.reshape(len(patches), patches.shape[1] * patches.shape[2])
