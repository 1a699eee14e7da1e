"""How a vehicle moves, from the two frames nearest in time."""

import numpy as np
from numba import njit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import LENGTH, WIDTH, sample_grids
from kernelsight.features.median import NO_DATA

_STANDING_SPEED = 0.055
_STANDING_FIT = 0.8

# Grid steps to a vehicle's length and width, and how many steps the searches reach.
_STEPS = np.array([20.0, 8.0])
_NEAR, _ASIDE, _FAR = 6, 2, 50
_ROWS, _COLUMNS = 32, 20
_BODY = np.zeros((_ROWS, _COLUMNS), np.float32)
_BODY[5:-5, 6:-6] = 1
_AROUND = np.zeros_like(_BODY)
_AROUND[:, _ASIDE:-_ASIDE] = 1
_AROUND[3:-3, 4:-4] = 0
_CORE = np.ones((22, 6), np.float32)
REACH_LENGTHS = _NEAR / _STEPS[0]


def is_moving(scene: Scene, poses: np.ndarray) -> np.ndarray:
    return speeds(scene, poses) > _STANDING_SPEED


def speeds(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """In car lengths per key frame interval, or `REACH_LENGTHS` for a vehicle that has gone further."""
    speed, _, fit, *_ = creep(scene, poses).T
    return np.where(fit < _STANDING_FIT, REACH_LENGTHS, speed)


def creep(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Find each vehicle within 0.3 of its length in the adjacent frames.

    Columns: its speed along and across its axis, in car lengths per key frame interval; its correlation
    there, which is low if it has left this short reach; and the correlation of its surroundings at that
    shift and at none. Surroundings that shift with it are a roof under parallax.
    """
    steps = poses[:, LENGTH:] / _STEPS
    own = sample_grids(scene.image, poses, steps, _ROWS, _COLUMNS)
    down, right = np.mgrid[-_NEAR : _NEAR + 1, -_ASIDE : _ASIDE + 1].reshape(2, -1)
    shifts, each = (down + _NEAR + 1) * _COLUMNS + right, np.arange(len(poses))
    measures, seen = [], []
    for image, lag in zip(scene.adjacent, scene.lags, strict=True):
        strip = sample_grids(image, poses, steps, _ROWS + 2 * _NEAR + 2, _COLUMNS)
        fits = _correlations(own, _BODY, strip, np.tile(shifts, (len(poses), 1)))
        best = np.where(np.abs(down) < _NEAR, fits, -1).argmax(1)
        before, at, after = (fits[each, best + k * (2 * _ASIDE + 1)] for k in (-1, 0, 1))
        along = down[best] + np.clip(
            (after - before) / np.maximum(4 * at - 2 * (before + after), 1e-6), -1, 1
        )
        velocity = np.column_stack([along, right[best]]) * steps / (lag * scene.vehicle_length)
        tried = np.column_stack([shifts[best], np.full(len(poses), shifts[len(shifts) // 2])])
        measures.append(np.column_stack([velocity, at, _correlations(own, _AROUND, strip, tried)]))
        seen.append(strip[:, 2 * _NEAR : -2 * _NEAR, 6:-6].min((1, 2)) > NO_DATA)
    weights = np.array(seen)[:, :, None] + 1e-6
    mean = (measures * weights).sum(0) / weights.sum(0)
    return np.column_stack([np.abs(mean[:, :2]), mean[:, 2:]])


def travel(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Follow each vehicle's difference from the background along its axis, at one speed in both frames.

    Columns: the best mean correlation, the better of its two parts, and the log of the distance.
    """
    rows, columns = _CORE.shape
    steps = np.column_stack([poses[:, LENGTH] / _STEPS[0], poses[:, WIDTH] / 5])
    ground = sample_grids(scene.background, poses, steps, rows + 2 * _FAR, columns)
    own = sample_grids(scene.image, poses, steps, rows, columns) - ground[:, _FAR:-_FAR]
    speeds = np.concatenate([np.arange(-_FAR, -2), np.arange(3, _FAR + 1)])
    fits = []
    for image, lag in zip(scene.adjacent, scene.lags / np.abs(scene.lags).max(), strict=True):
        strip = sample_grids(image, poses, steps, rows + 2 * _FAR, columns) - ground
        shifts = (np.rint(speeds * lag).astype(np.int64) + _FAR) * columns
        fits.append(_correlations(own, _CORE, strip, np.tile(shifts, (len(poses), 1))))
    best = (fits[0] + fits[1]).argmax(1)
    pair = np.array(fits)[:, np.arange(len(poses)), best]
    return np.column_stack([pair.mean(0), pair.max(0), np.log(np.abs(speeds[best]))])


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _correlations(own: np.ndarray, mask: np.ndarray, strips: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Of the masked part of each grid with its taller strip, at offsets into the flattened strip."""
    inside = np.flatnonzero(mask)
    first, last = inside[0], inside[-1] + 1
    weights, count = mask.ravel()[first:last], np.float32(len(inside))
    fits = np.empty(shifts.shape, np.float32)
    for n in range(len(own)):
        values = own[n].ravel()[first:last]
        level = np.float32((values * weights).sum() / count)
        centred = (values - level) * weights
        energy, strip = (centred * centred).sum() + 1, strips[n].ravel() - level
        for s in range(shifts.shape[1]):
            other = strip[first + shifts[n, s] : last + shifts[n, s]]
            product = total = squares = np.float32(0)
            for i in range(len(other)):
                product += centred[i] * other[i]
                total += weights[i] * other[i]
                squares += weights[i] * other[i] * other[i]
            fits[n, s] = product / np.sqrt(energy * (np.maximum(squares - total * total / count, 0) + 1))
    return fits
