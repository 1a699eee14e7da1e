"""The scene in frame 0's pixels, and what is drawn over it: tracks and their density."""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from kernelsight.analysis.paths import Paths, centres
from kernelsight.detections import Detections
from kernelsight.homography import project
from kernelsight.report.album import Picture

_LONGEST_PX, _DENSITY_PX = 1920, 800
_BLANK = (58, 68, 80)
_LEAST_MEAN = 85  # grey levels
_LEAST_DRIFT, _MOST_DRIFT = 0.04, 4  # in frames: under the one there is no mosaic, and it ends at the other
_MOST_TRAILS, _MOST_POINTS = 500, 30


@dataclass(frozen=True)
class Backdrop:
    """A picture of the ground. `box` is its left, top, width and height in frame 0's pixels."""

    pixels: np.ndarray
    box: tuple[int, int, int, int]

    @classmethod
    def of(cls, pictures: list[Picture], size: tuple[int, int], transforms: np.ndarray) -> "Backdrop":
        """The first picture. Where the camera moved, the later ones fill in the ground around it."""
        frame = np.array(size)
        placed = [(pictures[0], np.eye(3))] if pictures else []
        low, high = np.zeros(2), frame
        for picture in pictures[1:]:
            if picture.frame >= len(transforms):
                continue
            transform = transforms[picture.frame]
            outline = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * picture.size
            corners = project(transform, outline)
            drift = np.abs((corners - outline) / frame).max()
            if _LEAST_DRIFT < drift < _MOST_DRIFT and cv2.isContourConvex(corners.astype(np.float32)):
                placed.append((picture, transform))
                low, high = np.minimum(low, corners.min(0)), np.maximum(high, corners.max(0))
        (left, top), (width, height) = (
            low.round().astype(int).tolist(),
            (high - low).round().astype(int).tolist(),
        )
        scale = min(_LONGEST_PX / max(width, height), 1)
        pixels = np.full((max(round(height * scale), 1), max(round(width * scale), 1), 3), _BLANK, np.uint8)
        onto = np.array([[scale, 0, -left * scale - 0.5], [0, scale, -top * scale - 0.5], [0, 0, 1]])
        for picture, transform in reversed(placed):
            source = _brightened(picture.pixels())
            x, y = np.divide(picture.size, source.shape[1::-1])
            warp = onto @ transform @ np.array([[x, 0, x / 2], [0, y, y / 2], [0, 0, 1]])
            cv2.warpPerspective(source, warp, pixels.shape[1::-1], pixels, borderMode=cv2.BORDER_TRANSPARENT)
        return cls(pixels, (left, top, width, height))


def _brightened(pixels: np.ndarray) -> np.ndarray:
    """Night and underexposed footage, lifted until its roads can be seen."""
    gamma = np.log(_LEAST_MEAN / 255) / np.log(np.clip(pixels[::8, ::8].mean(), 10, _LEAST_MEAN) / 255)
    return cv2.LUT(pixels, (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8))


def _spread(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced positions under `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def trails(boxes: Detections, transforms: np.ndarray, tracks: pd.DataFrame) -> list[tuple[int | None, str]]:
    """An even sample of tracks: each one's bearing in degrees, or None if it stood, and its SVG points."""
    tracks = tracks[tracks["track_id"].isin(np.unique(boxes.tracker_id))]
    tracks = tracks.iloc[_spread(len(tracks), _MOST_TRAILS)]
    directions = dict(zip(tracks["track_id"], tracks["direction"], strict=True))
    paths = Paths.of(boxes[np.isin(boxes.tracker_id, list(directions))], transforms)
    drawn = []
    for start, length in zip(paths.starts, paths.lengths, strict=True):
        moved = directions[paths.boxes.tracker_id[start]]
        points = paths.centre[start + _spread(length, _MOST_POINTS) if moved else [start, start]]
        across, down = points[-1] - points[0]
        bearing = round(np.degrees(np.arctan2(across, -down))) if moved else None
        drawn.append((bearing, " ".join(f"{x:.0f},{y:.0f}" for x, y in points.tolist())))
    return drawn


def density_map(backdrop: Backdrop, boxes: Detections, transforms: np.ndarray) -> np.ndarray:
    """The scene in grey, glowing where box centres are most often."""
    left, top, width, height = backdrop.box
    scale = _DENSITY_PX / max(width, height)
    columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
    cells = (centres(boxes, transforms) - (left, top)) * scale
    x, y = cells[((cells >= 0) & (cells < (columns, rows))).all(1)].astype(int).T
    heat = np.bincount(y * columns + x, minlength=rows * columns).reshape(rows, columns).astype(np.float32)
    blur = float(np.clip(np.median(boxes.size.min(1)) * scale / 3, 2, 10))
    smooth = cv2.GaussianBlur(heat, (0, 0), blur)
    # A percentile and a root, or one parked car would outshine the road.
    full = np.percentile(smooth[smooth > 0], 99) if len(x) else 1
    level = np.sqrt(np.minimum(smooth / full, 1), dtype=np.float32)
    glow = cv2.applyColorMap((50 + 205 * level).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    ground = cv2.cvtColor(backdrop.pixels, cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(ground, (columns, rows), interpolation=cv2.INTER_AREA)[..., None] * np.float32(0.7)
    cover = np.minimum(2.2 * level, 0.88)[..., None]
    return (grey + cover * (glow - grey)).astype(np.uint8)
