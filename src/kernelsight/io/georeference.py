"""Where an image's pixels lie on the Earth. Only rasterio's readers make one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

_WGS84, _EARTH_CENTRED = "EPSG:4326", "EPSG:4978"


class Georeference(NamedTuple):
    """A homography from pixels to the coordinates of a rasterio `crs`."""

    homography: np.ndarray
    crs: Any

    @classmethod
    def from_control_points(cls, points: Sequence[Any], crs: Any) -> "Georeference | None":
        """Flat ground as a camera sees it: exact through three or four points, least squares through more."""
        from rasterio.crs import CRS

        pixels, places = np.hsplit(np.array([(p.col, p.row, p.x, p.y) for p in points]), 2)
        rows = np.column_stack([pixels, np.ones(len(pixels))])
        longitude, latitude = _convert(crs, _WGS84, places[:1])[0]
        if np.linalg.matrix_rank(rows) < 3 or not np.isfinite(latitude):
            return None
        # Degrees are neither straight nor continuous, so the fit is in metres around the first point.
        local = CRS.from_dict(proj="aeqd", lon_0=longitude, lat_0=latitude, datum="WGS84")
        metres = _convert(crs, local, places)
        if len(points) == 3:
            return cls(np.vstack([np.linalg.solve(rows, metres).T, [0, 0, 1]]), local)
        homography = cv2.findHomography(pixels, metres)[0]
        return None if homography is None else cls(homography, local)

    def after(self, homography: np.ndarray) -> "Georeference":
        """For the pixels that `homography` takes to this image's."""
        return Georeference(self.homography @ homography, self.crs)

    def degrees(self, pixels: np.ndarray) -> np.ndarray:
        """(n, 2) longitude and latitude in WGS 84, or NaN off the Earth."""
        points = cv2.perspectiveTransform(np.asarray(pixels, float)[None], self.homography)[0]
        degrees = _convert(self.crs, _WGS84, points)
        degrees[:, 0] = (degrees[:, 0] + 180) % 360 - 180
        return np.where(np.abs(degrees[:, 1:]) <= 90, degrees, np.nan)

    def metres(self, pixels: np.ndarray) -> np.ndarray:
        """(n, 2) true metres east and north of the first point, on the level plane through it."""
        from rasterio.warp import transform

        degrees = self.degrees(pixels)
        if np.isnan(degrees).any():
            return np.full_like(degrees, np.nan)
        places = np.transpose(transform(_WGS84, _EARTH_CENTRED, *degrees.T, np.zeros(len(degrees))))
        (sin_lon, sin_lat), (cos_lon, cos_lat) = (
            np.sin(np.radians(degrees[0])),
            np.cos(np.radians(degrees[0])),
        )
        east, north = [-sin_lon, cos_lon, 0], [-sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat]
        return (places - places[0]) @ np.transpose([east, north])

    def metres_per_pixel(self, size: tuple[int, int]) -> float | None:
        """The side of a square with the middle pixel's area on the ground."""
        steps = self.metres(np.divide(size, 2) + np.array([[0, 0], [1, 0], [0, 1]]))[1:]
        area = abs(steps[0, 0] * steps[1, 1] - steps[0, 1] * steps[1, 0])
        return float(f"{np.sqrt(area):.6g}") if area > 0 else None


def _convert(source: Any, target: Any, points: np.ndarray) -> np.ndarray:
    from rasterio.warp import transform

    try:
        converted = np.transpose(transform(source, target, *points.T.tolist()))
    except Exception:  # rasterio keeps the classes of PROJ's errors private
        return np.full(points.shape, np.nan)
    return np.where(np.isfinite(converted), converted, np.nan)
