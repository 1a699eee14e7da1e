"""Oriented boxes, as rows of x, y, angle (radians clockwise from +x), length and width."""

import numpy as np
from numba import njit

X, Y, ANGLE, LENGTH, WIDTH = range(5)
CAR_ASPECT = 0.48
PATCH_SHAPE = (32, 24)

# The part of a patch that its vehicle fills. The rest shows the road and the shadow.
_ROWS_PER_LENGTH = 20.0
_COLUMNS_PER_WIDTH = 11.0
_SIZE_LIMITS = np.array([[0.55, 0.6 * CAR_ASPECT], [4.5, 2.5 * CAR_ASPECT]])


def car_poses(centres: np.ndarray, angles: np.ndarray, length: float) -> np.ndarray:
    return np.column_stack([centres, angles, np.tile([length, CAR_ASPECT * length], (len(angles), 1))])


def bounding_boxes(poses: np.ndarray) -> np.ndarray:
    """Axis-aligned `xyxy` boxes."""
    cos, sin = np.abs(np.cos(poses[:, ANGLE])), np.abs(np.sin(poses[:, ANGLE]))
    length, width = poses[:, LENGTH], poses[:, WIDTH]
    half = np.column_stack([length * cos + width * sin, length * sin + width * cos]) / 2
    return np.hstack([poses[:, :2] - half, poses[:, :2] + half])


def rescale(poses: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    """Apply a 3x3 matrix that only scales and shifts."""
    scale = np.array([scaling[0, 0], scaling[1, 1], 1, scaling[0, 0], scaling[0, 0]])
    return poses * scale + [scaling[0, 2], scaling[1, 2], 0, 0, 0]


def offsets(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Where points lie along and across poses, in their lengths and widths. Broadcasts."""
    right, down = points[..., X] - poses[..., X], points[..., Y] - poses[..., Y]
    cos, sin = np.cos(poses[..., ANGLE]), np.sin(poses[..., ANGLE])
    along, across = right * cos + down * sin, down * cos - right * sin
    return np.stack([along / poses[..., LENGTH], across / poses[..., WIDTH]], axis=-1)


def corrections(poses: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Six numbers of like size that lead from each pose to its goal. A half turn changes nothing."""
    turn = 2 * (goals[:, ANGLE] - poses[:, ANGLE])
    growth = np.log(goals[:, LENGTH:] / poses[:, LENGTH:])
    return np.column_stack([offsets(poses, goals) * (4, 2), np.sin(turn), np.cos(turn) - 1, 3 * growth])


def corrected(poses: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The inverse of `corrections`."""
    along, across = (steps[:, :2] / (4, 2) * poses[:, LENGTH:]).T
    cos, sin = np.cos(poses[:, ANGLE]), np.sin(poses[:, ANGLE])
    return np.column_stack(
        [
            poses[:, X] + along * cos - across * sin,
            poses[:, Y] + along * sin + across * cos,
            poses[:, ANGLE] + np.arctan2(steps[:, 2], steps[:, 3] + 1) / 2,
            poses[:, LENGTH:] * np.exp(steps[:, 4:] / 3),
        ]
    )


def stepped(poses: np.ndarray, steps: np.ndarray, vehicle_length: float) -> np.ndarray:
    """`corrected`, within the sizes that road vehicles have."""
    poses = corrected(poses, steps)
    poses[:, LENGTH:] = np.clip(poses[:, LENGTH:], *_SIZE_LIMITS * vehicle_length)
    return poses


def patch_steps(poses: np.ndarray, shrink: int) -> np.ndarray:
    """The pixels between the rows, and between the columns, of each pose's patch."""
    return poses[:, LENGTH:] * shrink / (_ROWS_PER_LENGTH, _COLUMNS_PER_WIDTH)


def cut_patches(image: np.ndarray, poses: np.ndarray, shrink: int = 1) -> np.ndarray:
    """Float32 patches of `PATCH_SHAPE` divided by `shrink`, each with its vehicle upright."""
    steps = patch_steps(poses, shrink)
    return sample_grids(image, poses, steps, PATCH_SHAPE[0] // shrink, PATCH_SHAPE[1] // shrink)


@njit(cache=True, nogil=True, fastmath=True)
def sample_grids(
    image: np.ndarray, poses: np.ndarray, steps: np.ndarray, rows: int, columns: int
) -> np.ndarray:
    """Bilinear samples on a grid about each pose, with `steps` pixels between rows and between columns."""
    patches = np.empty((len(poses), rows, columns), np.float32)
    height, width = image.shape
    pixels, stride, one = image.ravel(), np.uint32(width), np.uint32(1)
    last_x, last_y, zero = np.float32(width - 1.01), np.float32(height - 1.01), np.float32(0)
    for n in range(len(poses)):
        cos, sin = np.cos(poses[n, ANGLE]), np.sin(poses[n, ANGLE])
        step_x, step_y = np.float32(-sin * steps[n, 1]), np.float32(cos * steps[n, 1])
        for row in range(rows):
            along = (row - (rows - 1) / 2) * steps[n, 0]
            start_x = np.float32(poses[n, X] + along * cos - (columns - 1) / 2 * step_x)
            start_y = np.float32(poses[n, Y] + along * sin - (columns - 1) / 2 * step_y)
            for column in range(columns):
                x = min(max(start_x + np.float32(column) * step_x, zero), last_x)
                y = min(max(start_y + np.float32(column) * step_y, zero), last_y)
                left, top = np.uint32(x), np.uint32(y)
                right, down, at = x - np.float32(left), y - np.float32(top), top * stride + left
                a, b = np.float32(pixels[at]), np.float32(pixels[at + one])
                c, d = np.float32(pixels[at + stride]), np.float32(pixels[at + stride + one])
                upper, lower = a + right * (b - a), c + right * (d - c)
                patches[n, row, column] = upper + down * (lower - upper)
    return patches


def distinct(poses: np.ndarray, scores: np.ndarray, reach: float) -> np.ndarray:
    """Indices, best first, of the poses with no better one within `reach` of a length and a width."""
    return _suppress(poses, np.argsort(-scores, kind="stable"), np.argsort(poses[:, X], kind="stable"), reach)


@njit(cache=True, nogil=True)
def _suppress(poses: np.ndarray, by_score: np.ndarray, by_x: np.ndarray, reach: float) -> np.ndarray:
    alive = np.ones(len(poses), np.bool_)
    kept, count = np.empty(len(poses), np.int64), 0
    place, longest = np.empty(len(poses), np.int64), 0.0
    for rank, i in enumerate(by_x):
        place[i], longest = rank, max(longest, poses[i, LENGTH] + poses[i, WIDTH])
    for i in by_score:
        if not alive[i]:
            continue
        kept[count], count = i, count + 1
        for direction in (-1, 1):
            rank = place[i] + direction
            while 0 <= rank < len(poses) and abs(poses[by_x[rank], X] - poses[i, X]) <= reach * longest:
                j = by_x[rank]
                if alive[j] and (_covers(poses[i], poses[j], reach) or _covers(poses[j], poses[i], reach)):
                    alive[j] = False
                rank += direction
    return kept[:count]


@njit(cache=True, nogil=True)
def _covers(pose: np.ndarray, other: np.ndarray, reach: float) -> bool:
    right, down = other[X] - pose[X], other[Y] - pose[Y]
    if abs(down) > reach * (pose[LENGTH] + pose[WIDTH]):
        return False
    cos, sin = np.cos(pose[ANGLE]), np.sin(pose[ANGLE])
    along, across = right * cos + down * sin, down * cos - right * sin
    return abs(along) < reach * pose[LENGTH] and abs(across) < reach * pose[WIDTH]
