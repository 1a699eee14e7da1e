"""What the classifiers see of a pose."""

import cv2
import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import LENGTH, cut_patches
from kernelsight.aerial.speed import creep, travel
from kernelsight.features.hog import HOG

_HOG = HOG()


def glimpse(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Half-size patches of the frame and of its difference from the background, with the pose's size."""
    image = _rows(cut_patches(scene.image, poses, 2))
    change = image - _rows(cut_patches(scene.background, poses, 2))
    motion = _rows(cut_patches(scene.motion, poses, 4))
    level = image.mean(1, keepdims=True)
    image -= level
    spread = np.sqrt(np.einsum("ij,ij->i", image, image) / image.shape[1])[:, None] + 0.05 * scene.contrast
    sizes = np.log(poses[:, LENGTH:] / scene.vehicle_length)
    scalars = np.hstack([sizes, np.log(spread / scene.contrast)]).astype(np.float32)
    return np.hstack([image / spread, change / spread, motion / spread, scalars])


def close_look(scene: Scene, poses: np.ndarray) -> np.ndarray:
    return np.hstack([_HOG.transform(cut_patches(scene.image, poses)), glimpse(scene, poses)])


def patches_in_context(scene: Scene, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paper's patches, and for each what the neighbouring frames say about it."""
    patches, background = cut_patches(scene.image, poses), cut_patches(scene.background, poses)
    spread = _rows(patches).std(1, keepdims=True) + 0.05 * scene.contrast
    change = _pool(np.abs(patches - background)) / spread
    motion = _rows(cut_patches(scene.motion, poses, 4)) / spread
    texture = _pool(np.abs(np.diff(background, axis=2, append=background[:, :, -1:]))) / spread
    sizes = np.log(poses[:, LENGTH:] / scene.vehicle_length)
    scalars = np.column_stack(
        [sizes, np.log(spread / scene.contrast), creep(scene, poses), travel(scene, poses)]
    )
    return patches, np.hstack([np.sqrt(change), np.sqrt(motion), np.sqrt(texture), scalars], dtype=np.float32)


def _pool(patches: np.ndarray) -> np.ndarray:
    """Means over 4x4 pixels."""
    count, rows, columns = patches.shape
    pooled = cv2.resize(patches.reshape(-1, columns), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return pooled.reshape(count, rows * columns // 16)


def _rows(patches: np.ndarray) -> np.ndarray:
    return patches.reshape(len(patches), patches.shape[1] * patches.shape[2])
