"""What the classifiers see of a pose."""

import cv2
import numpy as np
from numba import njit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import LENGTH, PATCH_SHAPE, cut_patches, fill_grids, patch_steps, sample_grids
from kernelsight.aerial.speed import travel
from kernelsight.features.hog_values import hog_values
from kernelsight.lanes import LANES, load, multiply_add, spread, store, total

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
    steps = poses[:, LENGTH:] / (7, 4)
    own, *others = (_rows(sample_grids(each, poses, steps, 8, 4)) for each in (scene.image, *scene.adjacent))
    changes = [_deviation(other - own) / abs(lag) for other, lag in zip(others, scene.lags, strict=True)]
    return np.max(changes, axis=0) / (_deviation(own) + _LEAST_SPREAD * scene.contrast)


def patches_in_context(
    scene: Scene, poses: np.ndarray, creeps: np.ndarray, coarse: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The paper's patches, and for each what the neighbouring frames say about it."""
    patches = cut_patches(scene.image, poses)
    unit = _deviation(_rows(patches))[:, None] + _LEAST_SPREAD * scene.contrast
    sizes = np.log(poses[:, LENGTH:] / scene.vehicle_length)
    scalars = np.column_stack([sizes, np.log(unit / scene.contrast), creeps, travel(scene, poses)])
    if coarse:
        return patches, np.hstack([salience(scene, poses), scalars], dtype=np.float32)
    background = cut_patches(scene.background, poses)
    change, motion = _pool(np.abs(patches - background)), _rows(cut_patches(scene.motion, poses, 4))
    texture = _pool(np.abs(np.diff(background, axis=2, append=background[:, :, -1:])))
    maps = np.sqrt(np.hstack([change, motion, texture]) / unit)
    return patches, np.hstack([maps, scalars], dtype=np.float32)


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
    rows[:, :_HALF_PATCH] = _pool(patches, 2)
    _standardize(rows, 0, _HALF_PATCH, 0, 0, scene.contrast)
    return patches, rows


def _with_glimpse(scene: Scene, poses: np.ndarray, start: int) -> np.ndarray:
    """Rows that are still empty up to `start`."""
    rows = _ending_in_sizes(scene, poses, start + 2 * _HALF_PATCH + _QUARTER_PATCH)
    for k, (image, shrink) in enumerate(((scene.image, 2), (scene.background, 2), (scene.motion, 4))):
        shape = PATCH_SHAPE[0] // shrink, PATCH_SHAPE[1] // shrink
        fill_grids(image, poses, patch_steps(poses, shrink), shape, rows, start + k * _HALF_PATCH)
    _standardize(rows, start, _HALF_PATCH, _HALF_PATCH, _QUARTER_PATCH, scene.contrast)
    return rows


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
        first, sums, squares = n * rows.shape[1] + start, spread(0), spread(0)
        for at in range(first, first + pixels, LANES):
            sums += load(rows, at)
        mean = total(sums) / pixels
        for at in range(first, first + pixels, LANES):
            squares = multiply_add(load(rows, at) - mean, load(rows, at) - mean, squares)
        unit = np.sqrt(total(squares) / pixels) + _LEAST_SPREAD * contrast
        for at in range(first, first + grounds, LANES):
            store(rows, at + pixels, load(rows, at) - load(rows, at + pixels))
        for at in range(first, first + pixels + grounds + maps, LANES):
            store(rows, at, (load(rows, at) - (mean if at < first + pixels else 0)) * (1 / unit))
        rows[n, -1] = np.log(unit / contrast)


def _deviation(rows: np.ndarray) -> np.ndarray:
    """Several times faster than `std`."""
    rows = rows - np.einsum("ij->i", rows)[:, None] / rows.shape[1]
    return np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1])


def _pool(patches: np.ndarray, side: int = 4) -> np.ndarray:
    """Means over squares of `side` pixels."""
    count, rows, columns = patches.shape
    size = (columns // side, count * rows // side)
    return cv2.resize(patches.reshape(-1, columns), size, interpolation=cv2.INTER_AREA).reshape(count, -1)


def _rows(patches: np.ndarray) -> np.ndarray:
    return patches.reshape(len(patches), patches.shape[1] * patches.shape[2])
