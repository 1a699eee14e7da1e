"""The camera on its pole. In metres: x across the main road, y along it, z up, from the junction's centre."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

EYE = np.array([-9.5, -30, 11])
SUN = np.array([-0.45, -0.3, 0.84])  # towards it
ZOOM = 2  # polygons are drawn this much too large, which is quicker than smoothing their edges
SUBPIXEL_BITS = 4
_YAW, _PITCH = np.radians([18, 23])
_FOCAL = 1.67  # frame heights, so that no shape of frame shows the horizon


class Pinhole:
    def __init__(self, size: tuple[int, int]) -> None:
        self.size, self.focal = size, _FOCAL * size[1]
        right = np.array([np.cos(_YAW), -np.sin(_YAW), 0])
        ahead = np.array([np.sin(_YAW) * np.cos(_PITCH), np.cos(_YAW) * np.cos(_PITCH), -np.sin(_PITCH)])
        lens = np.array([[self.focal, 0, size[0] / 2], [0, self.focal, size[1] / 2], [0, 0, 1]])
        self._matrix = lens @ [right, np.cross(ahead, right), ahead]

    def project(self, points: ArrayLike) -> np.ndarray:
        """(..., 3) metres to (..., 2) pixels. Pixel 0 spans 0 to 1."""
        seen = (np.asarray(points) - EYE) @ self._matrix.T
        return seen[..., :2] / np.maximum(seen[..., 2:], 0.5)

    def scale(self, point: ArrayLike) -> float:
        """Pixels a metre at this point."""
        return float(self.focal / np.linalg.norm(np.asarray(point) - EYE))

    def ground(self) -> np.ndarray:
        """(2, height, width) x and y of the ground under each pixel."""
        rows, columns = np.indices(self.size[::-1]) + 0.5
        rays = np.tensordot(np.linalg.inv(self._matrix), [columns, rows, np.ones_like(rows)], 1)
        return (EYE[:2, None, None] - EYE[2] * rays[:2] / rays[2]).astype(np.float32)

    def fill(self, canvas: np.ndarray, polygons: ArrayLike, colours: ArrayLike) -> None:
        """Paint (n, corners, 3) convex polygons in order, on a canvas of any multiple of the frame's size."""
        pixels = self.project(polygons) * (len(canvas) / self.size[1])
        for polygon, colour in zip(to_fixed_point(pixels), np.asarray(colours).tolist(), strict=True):
            cv2.fillConvexPoly(canvas, polygon, colour, cv2.LINE_8, SUBPIXEL_BITS)


def to_fixed_point(pixels: np.ndarray) -> np.ndarray:
    # OpenCV has a pixel's centre at whole coordinates, half a pixel before ours.
    return np.rint((pixels - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)
