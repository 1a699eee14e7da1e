"""Oriented boxes for labelled vehicles, whose files give axis-aligned ones."""

import cv2
import numpy as np

from kernelsight.aerial.poses import ANGLE, CAR_ASPECT, LENGTH, WIDTH, bounding_boxes, sample_grids
from kernelsight.detections import Detections

_ANGLES = np.radians(np.arange(0, 180, 4))
_PRIOR_WEIGHT = 0.15


def labelled_poses(image: np.ndarray, truth: Detections) -> np.ndarray:
    """Poses in source pixels. Where no angle is labelled, it is the one that fits both box and edges."""
    angles = np.radians(truth.angle)
    unknown = np.isnan(angles)
    if unknown.any():
        angles[unknown] = _fit_angles(image, truth[unknown])
    return _inscribe(truth.centre, truth.size, angles)


def _inscribe(centres: np.ndarray, sizes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Near 45 degrees a box fixes only length plus width, so a car's proportions settle the rest."""
    cos, sin = np.abs(np.cos(angles)), np.abs(np.sin(angles))
    prior = np.broadcast_to(np.array([CAR_ASPECT, -1]) * _PRIOR_WEIGHT, (len(angles), 2))
    design = np.stack([np.column_stack([cos, sin]), np.column_stack([sin, cos]), prior], axis=1)
    normal = design.swapaxes(1, 2)
    length, width = np.linalg.solve(normal @ design, normal[:, :, :2] @ sizes[:, :, None])[:, :, 0].T
    length = np.maximum(length, 0.6 * sizes.max(1))
    return np.column_stack([centres, angles, length, np.clip(width, 0.2 * length, 0.7 * length)])


def _fit_angles(image: np.ndarray, truth: Detections) -> np.ndarray:
    count = len(_ANGLES)
    centres, sizes = np.repeat(truth.centre - 0.5, count, axis=0), np.repeat(truth.size, count, axis=0)
    poses = _inscribe(centres, sizes, np.tile(_ANGLES, len(truth)))
    boxes = bounding_boxes(poses)
    misfit = (np.log((boxes[:, 2:] - boxes[:, :2]) / sizes) ** 2).sum(1)
    oddness = np.log(poses[:, WIDTH] / poses[:, LENGTH] / CAR_ASPECT) ** 2
    smooth = cv2.GaussianBlur(image, (0, 0), np.median(truth.size) / 40)
    grids = sample_grids(smooth, poses, poses[:, LENGTH:] / (14, 9), 12, 13)
    # A vehicle's sides run its whole length, so they survive an average along the right angle.
    sides = np.abs(np.diff(grids.mean(1), axis=1)).sum(1) / (poses[:, WIDTH] ** 0.5)
    merit = np.log(sides + 1e-3) - 20 * misfit - 0.5 * oddness
    return poses[:, ANGLE].reshape(-1, count)[np.arange(len(truth)), merit.reshape(-1, count).argmax(1)]
