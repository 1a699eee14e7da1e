"""Telling vehicles of a few pixels from parallax and noise, by cues that hold for any camera."""

from collections.abc import Callable

import cv2
import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import sample_grids
from kernelsight.aerial.trail import trail_likeness
from kernelsight.features.median import NO_DATA

_EDGE_NOISE = 0.1

# A logistic regression on shrunk, noisy and locally warped flights, both real and simulated.
# The offset leans towards recall.
_OFFSET, _FIRST, _SHIFTED, _UNREST, _SECOND, _TRAIL = -0.7, 1.18, -3.54, -0.5, 0.46, 2.04
# The log odds below which a speck is not worth each further, dearer step.
_WORTH_A_LOOK, _WORTH_AN_OPINION, _WORTH_A_TRAIL = -1.7, -2.5, -3.0


def confirm_specks(
    scene: Scene, poses: np.ndarray, odds: np.ndarray, second_opinion: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The plausible poses, with a classifier's log odds revised by their surroundings in space and time.

    `second_opinion` gives another's log odds for poses. It speaks for creeping cars, which leave no trail.
    """
    poses, odds = _above(_WORTH_A_LOOK, poses, odds)
    ground = scene.background.astype(np.float32)
    change = _smooth(scene.image - ground)
    surroundings = _SHIFTED * _shifted_share(ground, change, poses) + _UNREST * _unrest(change, poses)
    poses, odds = _above(_WORTH_AN_OPINION, poses, _OFFSET + _FIRST * odds + surroundings)
    if not len(poses):
        return poses, odds
    poses, odds = _above(_WORTH_A_TRAIL, poses, odds + _SECOND * second_opinion(poses))
    return poses, odds + _TRAIL * _trail(scene, ground, change, poses)


def _above(floor: float, poses: np.ndarray, odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return poses[odds > floor], odds[odds > floor]


def _shifted_share(ground: np.ndarray, change: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """The share of the change around each pose that a slight shift or blur of the ground explains."""
    ground = _smooth(ground)
    slopes = (cv2.Sobel(ground, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    causes = np.stack([_around(each, poses, 11) for each in (*slopes, cv2.Laplacian(ground, -1))], axis=1)
    seen = _around(change, poses, 11)[:, :, None]
    # The ridge keeps the noise on bare ground from explaining anything.
    amounts = np.linalg.solve(causes @ causes.swapaxes(1, 2) + 60 * np.eye(3), causes @ seen)
    return 1 - ((seen - causes.swapaxes(1, 2) @ amounts) ** 2).sum((1, 2)) / ((seen**2).sum((1, 2)) + 1)


def _unrest(change: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """The log of the typical change around each pose over its own: a road is calm, a leaning roof is not."""
    typical = np.median(np.abs(_around(change, poses, 21)), axis=1)
    return np.log((typical**2 + 0.1) / ((_around(change, poses, 5) ** 2).mean(1) + 0.1))


def _trail(scene: Scene, ground: np.ndarray, change: np.ndarray, poses: np.ndarray) -> np.ndarray:
    # Edges flicker in every frame, and would match anything.
    flicker = _smooth(scene.edges.astype(np.float32)) * (
        _EDGE_NOISE / max(float(np.abs(scene.sample(change)).mean()), 0.1)
    )
    trust, seen = 1 / np.sqrt(1 + flicker**2), scene.adjacent != NO_DATA
    others = np.array([_smooth(each) * trust for each in (scene.adjacent - ground) * seen])
    return trail_likeness(change * trust, others, seen, scene.lags, poses, scene.vehicle_length)


def _around(image: np.ndarray, poses: np.ndarray, side: int) -> np.ndarray:
    return sample_grids(image, poses, np.ones((len(poses), 2)), side, side).reshape(len(poses), side * side)


def _smooth(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), 0.7)
