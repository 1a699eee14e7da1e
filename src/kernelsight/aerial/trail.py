"""Following a speck through the two nearest frames, in which a vehicle recurs at a steady velocity."""

import cv2
import numpy as np
from numba import njit

from kernelsight.aerial.poses import ANGLE, X, Y

_HALF = 3  # a speck and its rim fit in 7x7 px
_SIDE = 2 * _HALF + 1
_MAX_SLACK_PX = 2
_SLOWEST, _FASTEST = 0.3, 8.0  # car lengths per key frame interval
_WORTH_FOLLOWING = 0.3
_UNSEEN = np.float32(0.4)  # the likeness on ground out of view: no evidence either way


def trail_likeness(
    change: np.ndarray,
    others: np.ndarray,
    seen: np.ndarray,
    lags: np.ndarray,
    poses: np.ndarray,
    length: float,
) -> np.ndarray:
    """How well each pose's part of `change` recurs in both `others` along a straight line, from 0 to 1.

    All are differences from the background, nearest in time first, and count only where `seen`.
    """
    reach = round(_FASTEST * length)
    margin = reach + _HALF + _MAX_SLACK_PX
    around = ((0, 0), (margin, margin), (margin, margin))
    others = np.pad(others, around)
    energies = np.array([cv2.boxFilter(each * each, -1, (_SIDE, _SIDE), normalize=False) for each in others])
    energies = np.maximum(energies, 0)
    energies[~np.pad(seen, around)] = -1
    places = np.rint(poses[:, [X, Y]]).clip(0, np.array(change.shape[::-1]) - 1).astype(np.int64) + margin
    return _follow(
        np.pad(change, margin), others, energies, lags, places, poses[:, ANGLE].copy(), length, reach
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _follow(
    change: np.ndarray,
    others: np.ndarray,
    energies: np.ndarray,
    lags: np.ndarray,
    places: np.ndarray,
    angles: np.ndarray,
    length: float,
    reach: int,
) -> np.ndarray:
    """Each match in the nearest frame gives a velocity, which the other frame must bear out."""
    best = np.zeros(len(places))
    slack = min(1 + int(abs(lags[1] * (lags[1] - lags[0])) / 2), _MAX_SLACK_PX)  # room to brake or turn
    for n in range(len(places)):
        x, y = places[n, 0], places[n, 1]
        own = change[y - _HALF : y + _HALF + 1, x - _HALF : x + _HALF + 1].copy()
        fits = _likeness(own, others[0], energies[0], x, y, reach)
        for row in range(1, 2 * reach):
            for column in range(1, 2 * reach):
                fit = fits[row, column]
                if fit < _WORTH_FOLLOWING or (fit == _UNSEEN and (row % 3 or column % 3)):
                    continue
                if fit < max(
                    fits[row - 1, column], fits[row + 1, column], fits[row, column - 1], fits[row, column + 1]
                ):
                    continue
                right, down = (column - reach) / lags[0], (row - reach) / lags[0]
                speed = np.hypot(right, down)
                if speed < _SLOWEST * length:
                    continue
                # Chance offers more matches far away and off the axis, so those count for less.
                askew = 1 - abs(right * np.cos(angles[n]) + down * np.sin(angles[n])) / speed
                doubt = 0.1 * np.log(max(speed / length, 1.5)) + 0.15 * askew
                there_x, there_y = round(x + right * lags[1]), round(y + down * lags[1])
                second = _best_near(own, others[1], energies[1], there_x, there_y, slack)
                best[n] = max(best[n], (fit + second) / 2 - doubt)
    return best


@njit(cache=True, nogil=True, error_model="numpy")
def _best_near(own: np.ndarray, image: np.ndarray, energy: np.ndarray, x: int, y: int, slack: int) -> float:
    if min(x, y, image.shape[1] - 1 - x, image.shape[0] - 1 - y) < _HALF + slack or energy[y, x] < 0:
        return float(_UNSEEN)
    own_energy, best = _energy(own), 0.0
    for row in range(y - slack, y + slack + 1):
        for column in range(x - slack, x + slack + 1):
            if energy[row, column] > own_energy / 12:
                product = np.float32(0)
                for i in range(_SIDE):
                    for j in range(_SIDE):
                        product += own[i, j] * image[row + i - _HALF, column + j - _HALF]
                best = max(best, 2 * product / (own_energy + energy[row, column]))
    return best


@njit(cache=True, nogil=True, error_model="numpy")
def _likeness(
    own: np.ndarray, image: np.ndarray, energy: np.ndarray, x: int, y: int, reach: int
) -> np.ndarray:
    """At every shift within reach. Unlike a correlation, it is 1 only for a match of equal strength."""
    side, own_energy = 2 * reach + 1, _energy(own)
    fits = np.zeros((side, side), np.float32)
    for row in range(side):
        line, energies = fits[row], energy[y - reach + row, x - reach :]
        for i in range(_SIDE):
            source = image[y - reach + row + i - _HALF, x - reach - _HALF :]
            for column in range(side):
                product = np.float32(0)
                for j in range(_SIDE):
                    product += own[i, j] * source[column + j]
                line[column] += product
        for column in range(side):
            fit = np.float32(2) * line[column] / (own_energy + energies[column])
            line[column] = fit if energies[column] >= 0 else _UNSEEN
    return fits


@njit(cache=True, nogil=True)
def _energy(own: np.ndarray) -> np.float32:
    total = np.float32(1)
    for i in range(_SIDE):
        for j in range(_SIDE):
            total += own[i, j] * own[i, j]
    return total
