"""Points under homographies."""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike


def project(homography: ArrayLike, points: ArrayLike) -> np.ndarray:
    """Map (n, 2) points by one homography, or by one for each."""
    return project_with_scale(homography, points)[0]


def project_with_scale(homography: ArrayLike, points: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mapped points, and how much lengths grow around each."""
    return map_points(
        np.array(homography, float, order="C").reshape(-1, 3, 3), np.array(points, float, order="C")
    )


@njit(cache=True, error_model="numpy")
def map_points(homographies: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`project_with_scale` for compiled code. It overwrites the points."""
    scales = np.empty(len(points))
    for n in range(len(points)):
        h, x, y = homographies[min(n, len(homographies) - 1)], points[n, 0], points[n, 1]
        depth = h[2, 0] * x + h[2, 1] * y + h[2, 2]
        u, v = (h[0, 0] * x + h[0, 1] * y + h[0, 2]) / depth, (h[1, 0] * x + h[1, 1] * y + h[1, 2]) / depth
        area = (h[0, 0] - u * h[2, 0]) * (h[1, 1] - v * h[2, 1]) - (h[0, 1] - u * h[2, 1]) * (
            h[1, 0] - v * h[2, 0]
        )
        points[n, 0], points[n, 1], scales[n] = u, v, np.sqrt(abs(area)) / abs(depth)
    return points, scales
