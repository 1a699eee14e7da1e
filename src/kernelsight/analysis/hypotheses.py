"""Guesses at a vehicle's path: how they start, move and take boxes.

A hypothesis is a Kalman filter with the boxes that it took in the last `WINDOW` frames. Noise and speed
are in box sizes, so that one set of constants serves near and far vehicles on any camera.
"""

import math
from typing import Any

import numpy as np
from numba import njit

WINDOW = 9

_MOTION = ["x", "y", "vx", "vy", "size", "growth", "aspect"]
_COVARIANCE = ["place_var", "place_cov", "speed_var", "size_var", "size_cov", "growth_var"]
_RECORD = ["prior", "idle", "confidence_sum", "x0", "y0", "size0", "aspect0", "overlap", "travel"]
HYPOTHESIS = np.dtype(
    [(name, "i8") for name in ("track", "hits", "misses")]
    + [(name, "f8") for name in _MOTION + _COVARIANCE + _RECORD]
    # For each frame of the window: the box or -1, the log odds of that link, and sizes a second.
    + [("box", "i4", WINDOW), ("gain", "f4", WINDOW), ("pace_x", "f4", WINDOW), ("pace_y", "f4", WINDOW)],
    align=True,
)
# Columns of boxes on the ground. Size is the root of the area, aspect the log of width over size.
X, Y, SIZE, ASPECT, AXIS, CONFIDENCE = range(6)
# Rows of x, y, vx, vy, growth and size: the last vehicle that drove through each hashed cell.
FLOW_SHAPE = (8192, 6)

_JITTER = 0.06  # of a box's centre, in sizes
_SIZE_JITTER = 0.07
_ACCELERATION = 0.35  # sizes a second, gained in a second
_STEERING = 0.2  # the same, as a share of the speed
_ANY_SPEED = 4.0  # sizes a second
_LINK_REWARD = 8.0  # log odds against one vehicle leaving and another appearing
_PATIENCE = 3.0  # seconds without a box
_MAX_BRANCHES = 12


@njit(cache=True, nogil=True)
def advance(paths: np.ndarray, step: float) -> np.ndarray:
    """Move on by `step` seconds, and return which paths still look for boxes."""
    alive = np.zeros(len(paths), np.bool_)
    for at, path in enumerate(paths):
        path.idle += step
        alive[at] = _is_alive(path)
        if not alive[at]:
            continue
        # In perspective, steady motion on the ground is linear in x / size and 1 / size.
        zoom = 1 / (1 - min(max(path.growth * step, -0.3), 0.3))
        speed = math.hypot(path.vx, path.vy) / path.size
        path.x += path.vx * step * zoom
        path.y += path.vy * step * zoom
        path.vx *= zoom**2
        path.vy *= zoom**2
        path.size *= zoom
        path.growth *= zoom if path.misses == 0 else math.exp(-step)
        push = (_ACCELERATION**2 + (_STEERING * speed) ** 2) * step
        path.place_var += step * (2 * path.place_cov + step * (path.speed_var + push / 3))
        path.place_cov += step * (path.speed_var + push / 2)
        path.speed_var += push
        push = (0.02 + 0.06 * min(speed, 4.0) + 0.6 * abs(path.growth)) ** 2 * step
        path.size_var += step * (2 * path.size_cov + step * path.growth_var + 0.003)
        path.size_cov += step * path.growth_var
        path.growth_var += push
    return alive


@njit(cache=True, nogil=True)
def _is_alive(path: Any) -> bool:
    return path.misses <= 2 or (path.hits >= 3 and path.idle <= _PATIENCE)


@njit(cache=True, nogil=True)
def branch(paths: np.ndarray, boxes: np.ndarray, order: np.ndarray, strip: float) -> np.ndarray:
    """Each path's children, in the paths' order: one that missed, and one for each plausible box.

    `order` sorts the boxes by their horizontal strip of height `strip`, and then by x.
    """
    strips, xs = np.empty(len(order)), np.empty(len(order))
    for at, row in enumerate(order):
        strips[at], xs[at] = np.floor(boxes[row, Y] / strip), boxes[row, X]
    rows = np.empty((len(paths), _MAX_BRANCHES), np.int64)
    gains = np.zeros((len(paths), _MAX_BRANCHES))
    count = len(paths)
    for parent, path in enumerate(paths):
        if not _is_alive(path):
            continue
        reach = path.size * min(0.8 + 3 * math.sqrt(path.place_var), 12.0)
        at = _seek(strips, xs, np.floor((path.y - reach) / strip), path.x - reach)
        while at < len(order) and strips[at] * strip <= path.y + reach:
            if abs(xs[at] - path.x) > reach:
                at = max(at + 1, _seek(strips, xs, strips[at] + (xs[at] > path.x), path.x - reach))
                continue
            if abs(boxes[order[at], Y] - path.y) <= reach:
                gain = _link_gain(path, boxes, order[at])
                worst = 0
                for slot in range(_MAX_BRANCHES):
                    if gains[parent, slot] < gains[parent, worst]:
                        worst = slot
                if gain > gains[parent, worst]:
                    count += gains[parent, worst] == 0
                    gains[parent, worst], rows[parent, worst] = gain, order[at]
            at += 1
    children = np.empty(count, paths.dtype)
    count = 0
    for parent in range(len(paths)):
        for slot in range(-1, _MAX_BRANCHES):
            if slot >= 0 and gains[parent, slot] == 0:
                break
            children[count] = paths[parent]
            child = children[count]
            for age in range(WINDOW - 1):
                child.box[age], child.gain[age] = child.box[age + 1], child.gain[age + 1]
                child.pace_x[age], child.pace_y[age] = child.pace_x[age + 1], child.pace_y[age + 1]
            child.box[-1], child.gain[-1] = -1, 0
            child.misses += 1
            if slot >= 0:
                _take(child, boxes, rows[parent, slot], gains[parent, slot])
            count += _is_alive(child) or child.misses < WINDOW
    return children[:count]


@njit(cache=True, nogil=True)
def _seek(strips: np.ndarray, xs: np.ndarray, strip: float, x: float) -> int:
    low, high = 0, len(xs)
    while low < high:
        middle = (low + high) // 2
        if strips[middle] < strip or (strips[middle] == strip and xs[middle] < x):
            low = middle + 1
        else:
            high = middle
    return low


@njit(cache=True, nogil=True)
def _log_density(squared: float, variance: float) -> float:
    """Student's t in the plane: boxes jump when a vehicle is cut by the frame or by another."""
    return -math.log(2 * math.pi * variance) - 4 * math.log1p(squared / (6 * variance))


@njit(cache=True, nogil=True)
def _link_gain(path: Any, boxes: np.ndarray, row: int) -> float:
    dx, dy = (boxes[row, X] - path.x) / path.size, (boxes[row, Y] - path.y) / path.size
    variance = path.place_var + _JITTER**2
    reshaped = math.log(boxes[row, SIZE] / path.size) ** 2 + (boxes[row, ASPECT] - path.aspect) ** 2
    gain = _LINK_REWARD + path.prior + 2 * math.log(boxes[row, CONFIDENCE])
    gain += _log_density(dx**2 + dy**2, variance) + _log_density(reshaped, path.size_var + _SIZE_JITTER**2)
    # Weak boxes are everywhere, so they count only where a vehicle is firmly expected.
    gain -= max(1 - 2 * boxes[row, CONFIDENCE], 0.0) * 6 * (dx**2 + dy**2 + variance)
    if path.misses:
        gain -= 1.5 + math.log(path.misses)
    axis = boxes[row, AXIS]
    if path.hits == 1 and not math.isnan(axis):  # vehicles do not drive sideways
        across = dy * math.cos(axis) - dx * math.sin(axis)
        spread = 0.02 + 0.03 * (dx**2 + dy**2)
        gain += math.log(0.1 + math.sqrt(max(variance / spread, 1.0)) * math.exp(-(across**2) / spread / 2))
    return gain


@njit(cache=True, nogil=True)
def _take(path: Any, boxes: np.ndarray, row: int, gain: float) -> None:
    dx, dy, size = boxes[row, X] - path.x, boxes[row, Y] - path.y, boxes[row, SIZE]
    wide, expected_wide = math.exp(boxes[row, ASPECT]), math.exp(path.aspect)
    shared = _shared(dx, size * wide, path.size * expected_wide)
    shared *= _shared(dy, size / wide, path.size / expected_wide)
    path.overlap = shared / (size**2 + path.size**2 - shared)

    total = path.place_var + _JITTER**2
    pull, speed_pull = path.place_var / total, path.place_cov / total
    path.x, path.y = path.x + pull * dx, path.y + pull * dy
    path.vx, path.vy = path.vx + speed_pull * dx, path.vy + speed_pull * dy
    path.speed_var -= speed_pull * path.place_cov
    path.place_var, path.place_cov = path.place_var * (1 - pull), path.place_cov * (1 - pull)

    grown, total = math.log(size / path.size), path.size_var + _SIZE_JITTER**2
    pull, growth_pull = path.size_var / total, path.size_cov / total
    path.size *= math.exp(pull * grown)
    path.aspect += pull * (boxes[row, ASPECT] - path.aspect)
    path.growth += growth_pull * grown
    path.growth_var -= growth_pull * path.size_cov
    path.size_var, path.size_cov = path.size_var * (1 - pull), path.size_cov * (1 - pull)

    # Only what opposite edges have moved together counts: a box that swells has not travelled.
    wide, first_wide = math.exp(path.aspect), math.exp(path.aspect0)
    along_x = abs(path.x - path.x0) - abs(path.size * wide - path.size0 * first_wide) / 2
    along_y = abs(path.y - path.y0) - abs(path.size / wide - path.size0 / first_wide) / 2
    path.travel = math.hypot(max(along_x, 0.0), max(along_y, 0.0)) * 2 / (path.size + path.size0)
    path.hits, path.misses, path.idle, path.prior = path.hits + 1, 0, 0.0, 0.0
    path.confidence_sum += boxes[row, CONFIDENCE]
    path.box[-1], path.gain[-1] = row, gain
    # A filter's velocity trails the truth, so it also stands for the frames just before.
    for age in range(0 if path.hits == 2 else WINDOW - 3, WINDOW):
        path.pace_x[age], path.pace_y[age] = path.vx / path.size, path.vy / path.size


@njit(cache=True, nogil=True)
def _shared(offset: float, first: float, second: float) -> float:
    return max(min((first + second) / 2 - abs(offset), first, second), 0.0)


@njit(cache=True, nogil=True)
def start(
    paths: np.ndarray, boxes: np.ndarray, rows: np.ndarray, first_track: int, flow: np.ndarray
) -> np.ndarray:
    """Add three guesses for each of the rows: it stands, it has any velocity, or it goes with the flow."""
    grown = np.empty(len(paths) + 3 * len(rows), paths.dtype)
    for count in range(len(paths)):
        grown[count] = paths[count]
    count = len(paths)
    for number, row in enumerate(rows):
        x, y, size = boxes[row, X], boxes[row, Y], boxes[row, SIZE]
        usual = _nearest_flow(flow, x, y, size)
        for guess in range(2 + (usual >= 0)):
            path = grown[count]
            count += 1
            path.track, path.hits, path.misses = first_track + number, 1, 0
            path.x, path.y, path.size, path.aspect = x, y, size, boxes[row, ASPECT]
            path.x0, path.y0, path.size0, path.aspect0 = x, y, size, path.aspect
            path.place_var, path.size_var = _JITTER**2, _SIZE_JITTER**2
            path.vx = path.vy = path.growth = path.place_cov = path.size_cov = 0.0
            path.idle = path.overlap = path.travel = 0.0
            path.confidence_sum = boxes[row, CONFIDENCE]
            for age in range(WINDOW):
                path.box[age], path.gain[age], path.pace_x[age], path.pace_y[age] = -1, 0, np.nan, np.nan
            path.box[-1] = row
            if guess == 0:
                path.prior, path.speed_var, path.growth_var = -1.5, 0.3**2, 0.05**2
            elif guess == 1:
                path.prior, path.speed_var, path.growth_var = -1.0 - (usual >= 0), _ANY_SPEED**2, 0.15**2
            else:
                path.vx, path.vy, path.growth = flow[usual, 2], flow[usual, 3], flow[usual, 4]
                path.prior, path.growth_var = -0.5, 0.1**2
                path.speed_var = 0.3**2 + (0.3 * math.hypot(path.vx, path.vy) / size) ** 2
    return grown[:count]


@njit(cache=True, nogil=True)
def learn_flow(flow: np.ndarray, paths: np.ndarray, chosen: np.ndarray) -> None:
    for at, path in enumerate(paths):
        if chosen[at] and path.hits >= 4 and path.misses == 0 and path.travel > 0.5:
            level = math.floor(math.log2(path.size))
            cell = _cell(path.x, path.y, level)
            for column, value in enumerate((path.x, path.y, path.vx, path.vy, path.growth, path.size)):
                flow[cell, column] = value


@njit(cache=True, nogil=True)
def _cell(x: float, y: float, level: int) -> int:
    side = 2.0**level
    return (
        math.floor(x / side) * 73856093 + math.floor(y / side) * 19349663 + level * 83492791
    ) % FLOW_SHAPE[0]


@njit(cache=True, nogil=True)
def _nearest_flow(flow: np.ndarray, x: float, y: float, size: float) -> int:
    nearest, least = -1, (2 * size) ** 2
    finest = math.floor(math.log2(size) - 0.5)
    for level in range(finest, finest + 2):
        side = 2.0**level
        for near in range(9):
            cell = _cell(x + (near % 3 - 1) * side, y + (near // 3 - 1) * side, level)
            distance = (flow[cell, 0] - x) ** 2 + (flow[cell, 1] - y) ** 2 + (flow[cell, 5] - size) ** 2
            if flow[cell, 5] > 0 and distance < least:
                nearest, least = cell, distance
    return nearest
