"""The scene in frame 0's pixels, and what is drawn over it: tracks and their density."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from kernelsight.analysis.paths import Paths, centres
from kernelsight.detections import Detections
from kernelsight.frame import fitted, shrunk
from kernelsight.homography import project
from kernelsight.io.jpeg import to_jpeg
from kernelsight.report.album import Picture

_LONGEST_PX, _DENSITY_PX, _HEAT_CELLS = 1920, 800, 400
_BLANK = (58, 68, 80)
_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
_LEAST_MEAN = 85  # grey levels
_LEAST_DRIFT, _MOST_DRIFT = 0.04, 4  # in frames: under the one there is no mosaic, and it ends at the other
_MOST_TRAILS, _MOST_POINTS = 500, 30


@dataclass(frozen=True)
class Backdrop:
    """A picture of the ground. `box` is its left, top, width and height in frame 0's pixels."""

    pixels: np.ndarray
    jpeg: bytes
    box: tuple[int, int, int, int]

    @classmethod
    def of(cls, pictures: list[Picture], size: tuple[int, int], transforms: np.ndarray) -> "Backdrop":
        """The first picture. Where the camera moved, the later ones fill in the ground around it."""
        later = [each for each in pictures[1:] if each.frame < len(transforms)]
        outlines = {each.frame: _outline(each, size, transforms[each.frame]) for each in later}
        later = [each for each in later if len(outlines[each.frame])]
        corners = np.vstack([(0, 0), size, *outlines.values()])
        left, top = corners.min(0).round().astype(int).tolist()
        width, height = np.ptp(corners, axis=0).round().astype(int).tolist()
        box = left, top, width, height
        if pictures and not later:
            first = pictures[0].pixels()
            pixels = _brightened(first)
            return cls(pixels, pictures[0].jpeg if pixels is first else to_jpeg(pixels), box)

        scale = min(_LONGEST_PX / max(width, height), 1)
        columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
        pixels = np.tile(np.full((1, columns, 3), _BLANK, np.uint8), (rows, 1, 1))
        onto = np.array([[scale, 0, -left * scale], [0, scale, -top * scale], [0, 0, 1]])
        (x0, y0), (x1, y1) = np.rint(project(onto, [(0, 0), size])).astype(int).tolist()
        around = [(0, 0, columns, y0), (0, y1, columns, rows), (0, y0, x0, y1), (x1, y0, columns, y1)]
        for picture in reversed(later):
            _paint(pixels, around, picture, onto @ transforms[picture.frame])
        for picture in pictures[:1]:
            _paint(pixels, [(x0, y0, x1, y1)], picture, onto)
        return cls(pixels, to_jpeg(pixels), box)


def _outline(picture: Picture, size: tuple[int, int], transform: np.ndarray) -> np.ndarray:
    """The picture's corners in frame 0's pixels, or none if it has no place in a mosaic."""
    corners = project(transform, _SQUARE * picture.size)
    drift = np.abs(corners / size - _SQUARE).max()
    fits = _LEAST_DRIFT < drift < _MOST_DRIFT and cv2.isContourConvex(corners.astype(np.float32))
    return corners if fits else corners[:0]


def _paint(canvas: np.ndarray, boxes: list, picture: Picture, transform: np.ndarray) -> None:
    """Within these `xyxy` boxes of the canvas."""
    source = _brightened(picture.pixels())
    x, y = np.divide(picture.size, source.shape[1::-1])
    for left, top, right, bottom in boxes:
        if (part := canvas[top:bottom, left:right]).size:
            # OpenCV has a pixel's centre at whole coordinates, half a pixel before ours.
            into_part = np.array([[1, 0, -left - 0.5], [0, 1, -top - 0.5], [0, 0, 1]])
            warp = into_part @ transform @ np.array([[x, 0, x / 2], [0, y, y / 2], [0, 0, 1]])
            cv2.warpPerspective(source, warp, part.shape[1::-1], part, borderMode=cv2.BORDER_TRANSPARENT)


def _brightened(pixels: np.ndarray) -> np.ndarray:
    """Night and underexposed footage, lifted until its roads can be seen. Other pixels are not copied."""
    if (mean := pixels[::8, ::8].mean()) >= _LEAST_MEAN:
        return pixels
    gamma = np.log(_LEAST_MEAN / 255) / np.log(max(mean, 10) / 255)
    return cv2.LUT(pixels, (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8))


def _spread(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced positions under `count`, with the first and the last."""
    return np.arange(count) if count <= most else np.linspace(0, count - 1, most).round().astype(int)


def trails(boxes: Detections, transforms: np.ndarray, tracks: pd.DataFrame) -> list[tuple[int | None, str]]:
    """An even sample of tracks: each one's bearing in degrees, or None if it stood, and its SVG points."""
    ids, moved = tracks["track_id"].to_numpy(), tracks["direction"].to_numpy() != ""
    present = np.flatnonzero(np.isin(ids, boxes.tracker_id))
    sample = present[_spread(len(present), _MOST_TRAILS)]
    paths = Paths.of(boxes[np.isin(boxes.tracker_id, ids[sample])], transforms)
    has_moved = np.isin(paths.boxes.tracker_id[paths.starts], ids[moved])
    drawn = []
    for start, length, moves in zip(paths.starts, paths.lengths, has_moved, strict=True):
        points = paths.centre[start + _spread(length, _MOST_POINTS) if moves else [start, start]]
        across, down = points[-1] - points[0]
        bearing = round(math.degrees(math.atan2(across, -down))) if moves else None
        drawn.append((bearing, ("%.0f,%.0f " * len(points) % tuple(points.ravel().tolist()))[:-1]))
    return drawn


def density_map(backdrop: Backdrop, boxes: Detections, transforms: np.ndarray) -> np.ndarray:
    """The scene in grey, glowing where box centres are most often."""
    size = fitted(backdrop.pixels.shape[1::-1], _DENSITY_PX)
    level = cv2.resize(_heat(backdrop.box, boxes, transforms), size)
    levels = np.linspace(0, 1, 256)[:, None]
    cover = np.minimum(2.2 * levels, 0.88)
    glow = cv2.applyColorMap((50 + 205 * levels).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    ground = shrunk(cv2.cvtColor(backdrop.pixels, cv2.COLOR_RGB2GRAY), size)
    ground = cv2.multiply(ground, cv2.LUT(level, (255 * (1 - cover)).astype(np.uint8)), scale=0.7 / 255)
    glow = cv2.applyColorMap(level, (glow * cover[..., None]).astype(np.uint8))
    return cv2.add(cv2.cvtColor(ground, cv2.COLOR_GRAY2RGB), glow)


def _heat(box: tuple[int, int, int, int], boxes: Detections, transforms: np.ndarray) -> np.ndarray:
    """From 0 to 255 on a coarse grid over the `box`."""
    left, top, width, height = box
    scale = _HEAT_CELLS / max(width, height)
    columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
    cells = (centres(boxes, transforms) - (left, top)) * scale
    x, y = cells[((cells >= 0) & (cells < (columns, rows))).all(1)].astype(int).T
    heat = np.bincount(y * columns + x, minlength=rows * columns).reshape(rows, columns).astype(np.float32)
    blur = float(np.clip(np.median(np.minimum(*boxes.size.T)) * scale / 3, 1, 5))
    smooth = cv2.GaussianBlur(heat, (0, 0), blur)
    # A percentile and a root, or one parked car would outshine the road.
    full = np.percentile(smooth[smooth > 0], 99) if len(x) else 1
    return cv2.convertScaleAbs(np.sqrt(smooth / full), alpha=255)
