"""How fast a vehicle moves along its own axis, from the two frames nearest in time."""

import numpy as np

from kernelsight.aerial.background import NO_DATA, Scene
from kernelsight.aerial.poses import LENGTH, WIDTH, sample_grids

_STEPS_PER_CAR = 20
_REACH = 6
_ROWS, _COLUMNS = 22, 6
_STANDING_SPEED = 0.055
_STANDING_FIT = 0.8


def is_moving(scene: Scene, poses: np.ndarray) -> np.ndarray:
    speed, fit = creep(scene, poses)
    return (speed > _STANDING_SPEED) | (fit < _STANDING_FIT)


def creep(scene: Scene, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slide each vehicle along its axis in the adjacent frames, up to 0.3 car lengths either way.

    Returns the best-fitting speed, in car lengths per key frame interval, and the correlation there.
    A vehicle that has left this short reach has a low correlation.
    """
    step = scene.vehicle_length / _STEPS_PER_CAR
    steps = np.column_stack([poses[:, LENGTH] / _STEPS_PER_CAR, poses[:, WIDTH] / _COLUMNS])
    own = _standardise(sample_grids(scene.image, poses, steps, _ROWS, _COLUMNS))
    speeds, fits, seen = [], [], []
    for image, lag in zip(scene.adjacent, scene.lags, strict=True):
        strip = sample_grids(image, poses, steps, _ROWS + 2 * _REACH, _COLUMNS)
        slid = np.lib.stride_tricks.sliding_window_view(strip, (_ROWS, _COLUMNS), axis=(1, 2))[:, :, 0]
        correlation = np.einsum("nij,nsij->ns", own, _standardise(slid))
        best = correlation[:, 1:-1].argmax(1) + 1
        before, at, after = (correlation[np.arange(len(poses)), best + k] for k in (-1, 0, 1))
        shift = (
            best - _REACH + np.clip((after - before) / np.maximum(2 * (2 * at - before - after), 1e-6), -1, 1)
        )
        speeds.append(shift * steps[:, 0] / step / _STEPS_PER_CAR / lag)
        fits.append(at)
        seen.append(strip[:, _REACH:-_REACH].min((1, 2)) > NO_DATA)
    weights = np.array(seen) + 1e-6
    return np.abs(np.average(speeds, 0, weights)), np.average(fits, 0, weights)


def _standardise(grids: np.ndarray) -> np.ndarray:
    centred = grids - grids.mean((-2, -1), keepdims=True)
    return centred / np.sqrt(np.einsum("...ij,...ij->...", centred, centred) + 1)[..., None, None]
