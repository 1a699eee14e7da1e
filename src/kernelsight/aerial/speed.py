"""How a vehicle moves, from the two frames nearest in time."""

import numpy as np
from numba import njit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import ANGLE, LENGTH, WIDTH, sample_grids
from kernelsight.features.median import NO_DATA
from kernelsight.lanes import LANES, load, multiply_add, root, spread, store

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
    steps, each, pitch = poses[:, LENGTH:] / _STEPS, np.arange(len(poses)), _ALONG + 2 * _NEAR
    own = _strips(scene.image, poses, steps, _ACROSS, _ALONG)
    lines = np.tile(np.arange(-_ASIDE, _ASIDE + 1) * pitch, (len(poses), 1))
    measures, seen = [], []
    for image, lag in zip(scene.adjacent, scene.lags, strict=True):
        strip = _strips(image, poses, steps, _ACROSS, pitch)
        fits = _correlations(own, _BODY, strip, lines)
        inner = fits[:, :, 1 : 2 * _NEAR].reshape(len(poses), (2 * _ASIDE + 1) * (2 * _NEAR - 1))
        line, place = np.divmod(inner.argmax(1), 2 * _NEAR - 1)
        before, at, after = (fits[each, line, place + k] for k in range(3))
        between = np.clip((after - before) / np.maximum(4 * at - 2 * (before + after), 1e-6), -1, 1)
        shift = np.column_stack([place + 1 - _NEAR + between, line - _ASIDE])
        around = _correlations(own, _AROUND, strip, lines[each, line, None] * (1, 0))
        velocity = shift * steps / (lag * scene.vehicle_length)
        measures.append(np.column_stack([velocity, at, around[each, 0, place + 1], around[:, 1, _NEAR]]))
        seen.append(strip[:, 6:-6, 2 * _NEAR - 1 : 1 - 2 * _NEAR].min((1, 2)) > NO_DATA)
    weights = np.array(seen)[:, :, None] + 1e-6
    mean = (measures * weights).sum(0) / weights.sum(0)
    return np.column_stack([np.abs(mean[:, :2]), mean[:, 2:]])


def travel(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """Follow each vehicle's difference from the background along its axis, at one speed in both frames.

    Columns: the best mean correlation, the better of its two parts, and the log of the distance.
    """
    across, along = _CORE.shape
    steps = np.column_stack([poses[:, LENGTH] / _STEPS[0], poses[:, WIDTH] / 5])
    ground = _strips(scene.background, poses, steps, across, along + 2 * _FAR)
    own = _strips(scene.image, poses, steps, across, along) - ground[:, :, _FAR:-_FAR]
    speeds = np.concatenate([np.arange(-_FAR, -2), np.arange(3, _FAR + 1)])
    starts = np.tile(np.arange(0, 2 * _FAR + 1, LANES), (len(poses), 1))
    fits = []
    for image, lag in zip(scene.adjacent, scene.lags / np.abs(scene.lags).max(), strict=True):
        strip = _strips(image, poses, steps, across, along + 2 * _FAR) - ground
        at_all = _correlations(own, _CORE, strip, starts).reshape(len(poses), -1)
        fits.append(at_all[:, np.rint(speeds * lag).astype(int) + _FAR])
    best = (fits[0] + fits[1]).argmax(1)
    pair = np.array(fits)[:, np.arange(len(poses)), best]
    return np.column_stack([pair.mean(0), pair.max(0), np.log(np.abs(speeds[best]))])


def _strips(image: np.ndarray, poses: np.ndarray, steps: np.ndarray, across: int, along: int) -> np.ndarray:
    """Grids whose rows run along the vehicles, so that the lanes hold shifts along them."""
    turned = poses.copy()
    turned[:, ANGLE] -= np.pi / 2
    return sample_grids(image, turned, steps[:, ::-1], across, along)


def _correlations(own: np.ndarray, mask: np.ndarray, strips: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Of the masked part of each grid with its longer strip, at `LANES` shifts from each flat offset."""
    rows, columns = np.nonzero(mask)
    fits = np.empty((*starts.shape, LANES), np.float32)
    taps = (np.uint64(rows * each.shape[2] + columns) for each in (own, strips))
    flat = (each.reshape(len(each), each.shape[1] * each.shape[2]) for each in (own, strips))
    _correlate(*flat, *taps, starts, fits)
    return fits


@njit(cache=True, nogil=True, fastmath={"reassoc"}, error_model="numpy")
def _correlate(
    own: np.ndarray,
    strips: np.ndarray,
    own_taps: np.ndarray,
    taps: np.ndarray,
    starts: np.ndarray,
    fits: np.ndarray,
) -> None:
    count = len(taps)
    values, strip = np.empty(count, np.float32), np.zeros(strips.shape[1] + LANES, np.float32)
    for n in range(len(own)):
        level, energy = np.float32(0), np.float32(1)
        for i in range(count):
            values[i] = own[n, own_taps[i]]
        for i in range(count):
            level += values[i]
        level /= np.float32(count)
        for i in range(count):
            values[i] -= level
            energy += values[i] * values[i]
        for i in range(strips.shape[1]):
            strip[i] = strips[n, i] - level
        for s in range(starts.shape[1]):
            product, sums, squares, start = spread(0), spread(0), spread(0), starts[n, s]
            # Every mask has an even count, and pairs halve the wait for each sum.
            for pair in range(count // 2):
                a, b = (
                    load(strip, start + np.int64(taps[2 * pair])),
                    load(strip, start + np.int64(taps[2 * pair + 1])),
                )
                product += multiply_add(a, values[2 * pair], b * values[2 * pair + 1])
                sums, squares = sums + (a + b), squares + multiply_add(a, a, b * b)
            spreads = root(energy * (max(squares - sums * sums / count, 0) + 1))
            store(fits, (n * starts.shape[1] + s) * LANES, product / spreads)
