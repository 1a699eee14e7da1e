"""What the classifiers see of a pose."""

import cv2
import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import LENGTH, cut_patches, sample_grids
from kernelsight.aerial.speed import travel
from kernelsight.features.hog import HOG

_HOG = HOG()


def sketch(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Sixteen samples each of the frame, the motion and the background's edges."""
    steps = np.full((len(poses), 2), scene.vehicle_length / 4)
    image, *maps = (
        _rows(sample_grids(each, poses, steps, 4, 4)) for each in (scene.image, scene.motion, scene.edges)
    )
    image, spread, scalars = _standardized(scene, poses, image)
    return np.hstack([image, *(np.sqrt(each / spread) for each in maps), scalars[:, -1:]])


def glimpse(scene: Scene, poses: np.ndarray, coarse: bool = False) -> np.ndarray:
    """Half-size patches of the frame and of its difference from the background, with the pose's size."""
    if coarse:
        return salience(scene, poses)
    image = _rows(cut_patches(scene.image, poses, 2))
    change = image - _rows(cut_patches(scene.background, poses, 2))
    motion = _rows(cut_patches(scene.motion, poses, 4))
    image, spread, scalars = _standardized(scene, poses, image)
    return np.hstack([image, change / spread, motion / spread, scalars])


def close_look(scene: Scene, poses: np.ndarray) -> np.ndarray:
    return np.hstack([_HOG.transform(cut_patches(scene.image, poses)), glimpse(scene, poses)])


def patches_in_context(
    scene: Scene, poses: np.ndarray, creeps: np.ndarray, coarse: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The paper's patches, and for each what the neighbouring frames say about it."""
    patches = cut_patches(scene.image, poses)
    spread = _rows(patches).std(1, keepdims=True) + 0.05 * scene.contrast
    sizes = np.log(poses[:, LENGTH:] / scene.vehicle_length)
    scalars = np.column_stack([sizes, np.log(spread / scene.contrast), creeps, travel(scene, poses)])
    if coarse:
        return patches, np.hstack([salience(scene, poses), scalars], dtype=np.float32)
    background = cut_patches(scene.background, poses)
    change, motion = _pool(np.abs(patches - background)), _rows(cut_patches(scene.motion, poses, 4))
    texture = _pool(np.abs(np.diff(background, axis=2, append=background[:, :, -1:])))
    maps = np.sqrt(np.hstack([change, motion, texture]) / spread)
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
    patches = cut_patches(scene.image, poses)
    image, _, scalars = _standardized(scene, poses, _pool(patches, 2))
    return np.hstack([_HOG.transform(patches), image, scalars])


def patches_alone(scene: Scene, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `patches_in_context`, from the frame alone: HOG cannot tell light from dark, or size."""
    patches = cut_patches(scene.image, poses)
    image, _, scalars = _standardized(scene, poses, _pool(patches, 2))
    return patches, np.hstack([image, scalars])


def _standardized(scene: Scene, poses: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Rows of pixels at unit spread, that spread, and the logs of the pose's size and of the spread."""
    rows = rows - rows.mean(1, keepdims=True)
    spread = np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1])[:, None] + 0.05 * scene.contrast
    sizes = np.log(poses[:, LENGTH:] / scene.vehicle_length)
    return rows / spread, spread, np.hstack([sizes, np.log(spread / scene.contrast)]).astype(np.float32)


def _pool(patches: np.ndarray, side: int = 4) -> np.ndarray:
    """Means over squares of `side` pixels."""
    count, rows, columns = patches.shape
    size = (columns // side, count * rows // side)
    return cv2.resize(patches.reshape(-1, columns), size, interpolation=cv2.INTER_AREA).reshape(count, -1)


def _rows(patches: np.ndarray) -> np.ndarray:
    return patches.reshape(len(patches), patches.shape[1] * patches.shape[2])
