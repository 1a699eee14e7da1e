"""Rough poses wherever something moved."""

import cv2
import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import car_poses, sample_grids

# Low on purpose: a dark car in shadow barely differs from the road, and later stages reject the rest.
_MIN_MOTION_IN_CONTRASTS = 0.06
_MIN_MOTION_IN_NOISES = 1.6
_EDGE_ALLOWANCE = 0.15

_DISC = np.exp(-(np.mgrid[-5:6, -5:6] ** 2).sum(0) / 24).astype(np.float32)


def find_candidates(scene: Scene, budget: int | None = None) -> np.ndarray:
    """Car-sized poses at the peaks of the motion, along and across the edges beneath each.

    With a `budget`, only that many of the highest peaks.
    """
    length = scene.vehicle_length
    # Parallax and registration error shift edges a little, which is no evidence of a vehicle.
    edges = cv2.morphologyEx(scene.background, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    excess = cv2.addWeighted(scene.motion, 1.0, edges, -_EDGE_ALLOWANCE, 0).astype(np.float32)
    evidence = cv2.GaussianBlur(excess, (0, 0), max(0.12 * length, 0.8))
    noise = float(np.median(scene.sample(evidence)))
    threshold = max(_MIN_MOTION_IN_CONTRASTS * scene.contrast, _MIN_MOTION_IN_NOISES * noise, 1.0)
    side = 2 * max(1, round(0.15 * length)) + 1
    peaks = (evidence >= cv2.dilate(evidence, np.ones((side, side), np.uint8))) & (evidence > threshold / 2)
    places = np.flatnonzero(peaks)
    # In shadow every difference is smaller.
    light = (scene.background.flat[places] + 1.0) / (scene.sample(scene.background).mean() + 1)
    places = places[evidence.flat[places] > threshold * np.minimum(light, 1)]
    if budget is not None:
        places = places[np.argsort(-evidence.flat[places])[:budget]]
    rows, columns = np.divmod(places, peaks.shape[1])
    centres = np.column_stack([columns, rows]).astype(float)
    # Those edges are a car's sides, or else its windscreens.
    angles = edge_directions(scene.image, centres, length)[:, None] + (0, np.pi / 2)
    return car_poses(centres.repeat(2, axis=0), angles.ravel(), length)


def edge_directions(image: np.ndarray, centres: np.ndarray, length: float) -> np.ndarray:
    """The angle along which most edges run within half a length of each centre."""
    upright = car_poses(centres, np.full(len(centres), np.pi / 2), length)
    grids = sample_grids(image, upright, np.full((len(centres), 2), length / 13), 13, 13)
    down, left = grids[:, 2:, 1:-1] - grids[:, :-2, 1:-1], grids[:, 1:-1, 2:] - grids[:, 1:-1, :-2]
    weight = _DISC / np.sqrt(down * down + left * left + 1)
    sin = np.einsum("nij,nij,nij->n", weight, down, left)
    cos = np.einsum("nij,nij->n", weight, down * down - left * left)
    return np.arctan2(2 * sin, cos) / 2
