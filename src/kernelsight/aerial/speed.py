"""How a vehicle moves, from the two frames nearest in time."""

from typing import Any

import numpy as np
from numba import njit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import ANGLE, LENGTH, WIDTH, sample_grids
from kernelsight.features.median import NO_DATA
from kernelsight.lanes import LANES, load, multiply_add, root, spread, store, total

_STANDING_SPEED = 0.055
_STANDING_FIT = 0.8

# Grid steps to a vehicle's length and width, and how many steps the searches reach.
_STEPS = np.array([20.0, 8.0])
_NEAR, _ASIDE, _FAR = 6, 2, 50
_ACROSS, _ALONG = 20, 32
_BODY = np.zeros((_ACROSS, _ALONG), bool)
_BODY[6:-6, 5:-5] = True
_AROUND = np.zeros_like(_BODY)
_AROUND[_ASIDE:-_ASIDE] = True
_AROUND[4:-4, 3:-3] = False
_CORE = np.ones((6, 22), bool)
_PITCH, _FAR_PITCH = _ALONG + 2 * _NEAR, _CORE.shape[1] + 2 * _FAR
# Each point of a mask as a flat offset in its own grid, and in the longer strip.
_BODY_TAPS, _AROUND_TAPS, _CORE_TAPS = (
    (np.argwhere(mask) @ [[mask.shape[1], pitch], [1, 1]]).astype(np.uint64)
    for mask, pitch in ((_BODY, _PITCH), (_AROUND, _PITCH), (_CORE, _FAR_PITCH))
)
_SPEEDS = np.concatenate([np.arange(-_FAR, -2), np.arange(3, _FAR + 1)])
REACH_LENGTHS = _NEAR / _STEPS[0]


def is_moving(creeps: np.ndarray) -> np.ndarray:
    return speeds(creeps) > _STANDING_SPEED


def speeds(creeps: np.ndarray) -> np.ndarray:
    """In car lengths per key frame interval, or `REACH_LENGTHS` for a vehicle that has gone further."""
    speed, _, fit, *_ = creeps.T
    return np.where(fit < _STANDING_FIT, REACH_LENGTHS, speed)


def creep(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Find each vehicle within 0.3 of its length in the adjacent frames.

    Columns: its speed along and across its axis, in car lengths per key frame interval; its correlation
    there, which is low if it has left this short reach; and the correlation of its surroundings at that
    shift and at none. Surroundings that shift with it are a roof under parallax.
    """
    steps = poses[:, LENGTH:] / _STEPS
    own = _strips(scene.image, poses, steps, _ACROSS, _ALONG)
    strips = tuple(_strips(image, poses, steps, _ACROSS, _PITCH) for image in scene.adjacent)
    creeps = np.empty((len(poses), 5))
    _creep(own, strips, steps / scene.vehicle_length, scene.lags.astype(float), creeps)
    return creeps


def travel(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Follow each vehicle's difference from the background along its axis, at one speed in both frames.

    Columns: the best mean correlation, the better of its two parts, and the log of the distance.
    """
    steps = np.column_stack([poses[:, LENGTH] / _STEPS[0], poses[:, WIDTH] / 5])
    own = _strips(scene.image, poses, steps, *_CORE.shape)
    ground, *strips = (
        _strips(each, poses, steps, len(_CORE), _FAR_PITCH) for each in (scene.background, *scene.adjacent)
    )
    shifts = np.rint(np.outer(scene.lags / np.abs(scene.lags).max(), _SPEEDS)).astype(np.int64) + _FAR
    travels = np.empty((len(poses), 3))
    _travel(own, ground, tuple(strips), shifts, travels)
    return travels


def _strips(image: np.ndarray, poses: np.ndarray, steps: np.ndarray, across: int, along: int) -> np.ndarray:
    """Grids whose rows run along the vehicles, so that the lanes hold shifts along them."""
    turned = poses.copy()
    turned[:, ANGLE] -= np.pi / 2
    return sample_grids(image, turned, steps[:, ::-1], across, along)


@njit(cache=True, nogil=True, error_model="numpy")
def _creep(own: np.ndarray, strips: tuple, steps: np.ndarray, lags: np.ndarray, out: np.ndarray) -> None:
    body, around, strip, fits = _room(), _room(), _room(), np.empty((2 * _ASIDE + 2, LANES), np.float32)
    for n in range(len(own)):
        (body_level, body_energy), (level, energy) = (
            _take(own[n], _BODY_TAPS, body),
            _take(own[n], _AROUND_TAPS, around),
        )
        along = across = fit = shifted = unshifted = weights = 0.0
        for k in range(2):
            _lower(strips[k][n], body_level, strip)
            line, place = 0, 1
            for row in range(2 * _ASIDE + 1):
                store(fits, row * LANES, _fit(body, body_energy, strip, _BODY_TAPS, (row - _ASIDE) * _PITCH))
                for column in range(1, 2 * _NEAR):
                    if fits[row, column] > fits[line, place]:
                        line, place = row, column
            before, best, after = fits[line, place - 1], fits[line, place], fits[line, place + 1]
            between = min(max((after - before) / max(4 * best - 2 * (before + after), 1e-6), -1), 1)
            _lower(strips[k][n], level, strip)
            store(fits, 0, _fit(around, energy, strip, _AROUND_TAPS, (line - _ASIDE) * _PITCH))
            if line != _ASIDE:
                store(fits, LANES, _fit(around, energy, strip, _AROUND_TAPS, np.int64(0)))
            weight = 1 + 1e-6
            for i in range(len(_BODY_TAPS)):
                if strip[_BODY_TAPS[i, 1] + np.uint64(_NEAR)] == NO_DATA - level:
                    weight = 1e-6
            along += weight * (place - _NEAR + between) * steps[n, 0] / lags[k]
            across += weight * (line - _ASIDE) * steps[n, 1] / lags[k]
            shifted, unshifted = (
                shifted + weight * fits[0, place],
                unshifted + weight * fits[int(line != _ASIDE), _NEAR],
            )
            fit, weights = fit + weight * best, weights + weight
        for column, value in enumerate((abs(along), abs(across), fit, shifted, unshifted)):
            out[n, column] = value / weights


@njit(cache=True, nogil=True, error_model="numpy")
def _travel(own: np.ndarray, ground: np.ndarray, strips: tuple, shifts: np.ndarray, out: np.ndarray) -> None:
    """It overwrites `own`."""
    core, strip, fits = _room(), _room(), np.empty((2, 2 * _FAR + LANES), np.float32)
    for n in range(len(own)):
        for row in range(own.shape[1]):
            for x in range(own.shape[2]):
                own[n, row, x] -= ground[n, row, _FAR + x]
        level, energy = _take(own[n], _CORE_TAPS, core)
        for k in range(2):
            _lower(strips[k][n], level, strip)
            for i in range(0, ground[n].size, LANES):
                store(strip, i, load(strip, i) - load(ground, n * ground[n].size + i))
            for start in range(0, 2 * _FAR + 1, LANES):
                store(fits, k * fits.shape[1] + start, _fit(core, energy, strip, _CORE_TAPS, start))
        best, speed = -np.inf, 0
        for s in range(len(_SPEEDS)):
            first, second = fits[0, shifts[0, s]], fits[1, shifts[1, s]]
            if first + second > best:
                best, speed, out[n, 1] = first + second, _SPEEDS[s], max(first, second)
        out[n, 0], out[n, 2] = best / 2, np.log(abs(speed))


@njit(cache=True, nogil=True)
def _room() -> np.ndarray:
    return np.zeros(_ACROSS * _PITCH + 2 * LANES, np.float32)


@njit(cache=True, nogil=True, error_model="numpy")
def _take(grid: np.ndarray, taps: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Fill `values` with the grid at the taps, less their mean. Gives that mean, and their energy."""
    flat, count, sums, squares = grid.reshape(-1), len(taps), spread(0), spread(0)
    for i in range(count):
        values[i] = flat[taps[i, 0]]
    store(values, count, spread(0))
    for i in range(0, count, LANES):
        sums += load(values, i)
    level = total(sums) / np.float32(count)
    store(values, count, spread(level))
    for i in range(0, count, LANES):
        value = load(values, i) - level
        store(values, i, value)
        squares = multiply_add(value, value, squares)
    return level, total(squares) + np.float32(1)


@njit(cache=True, nogil=True, forceinline=True)
def _lower(grid: np.ndarray, level: float, strip: np.ndarray) -> None:
    """Small values round less when squared. The last load reaches into the spare lanes of `sample_grids`."""
    for i in range(0, grid.size, LANES):
        store(strip, i, load(grid, i) - level)


@njit(cache=True, nogil=True, error_model="numpy")
def _fit(values: np.ndarray, energy: float, strip: np.ndarray, taps: np.ndarray, start: int) -> Any:
    """The correlation of the values with the strip, at `LANES` shifts from a flat offset."""
    product, sums, squares = spread(0), spread(0), spread(0)
    # Every mask has an even count, and pairs halve the wait for each sum.
    for pair in range(len(taps) // 2):
        a, b = (
            load(strip, start + np.int64(taps[2 * pair, 1])),
            load(strip, start + np.int64(taps[2 * pair + 1, 1])),
        )
        product += multiply_add(a, values[2 * pair], b * values[2 * pair + 1])
        sums, squares = sums + (a + b), squares + multiply_add(a, a, b * b)
    return product / root(energy * (max(squares - sums * sums / len(taps), 0) + 1))
