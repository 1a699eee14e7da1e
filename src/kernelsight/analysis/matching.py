"""One-to-one matching of detections to true boxes."""

from itertools import chain
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from kernelsight.detections import Detections, box_iou

MIN_IOU = 0.5
NO_MATCH = -1


def match_boxes(found: Detections, truth: Detections, by: Literal["centre", "iou"]) -> np.ndarray:
    """Return for each detection the row of the true box that it hits, or -1.

    Detections choose in order of score. Each takes, of the boxes still free in its frame, the one it
    is most central in (`by="centre"`) or overlaps most, at an IoU of 0.5 or more (`by="iou"`).
    """
    matches = np.full(len(found), NO_MATCH)
    if not len(found) or not len(truth):
        return matches
    rows, targets = _nearby_pairs(found, truth)
    if by == "iou":
        fit = box_iou(found.xyxy[rows], truth.xyxy[targets])
        allowed = fit >= MIN_IOU
    else:
        offset = np.abs(found.centre[rows] - truth.centre[targets])
        fit = -(offset / np.maximum(truth.size[targets], 1e-12)).max(axis=1)
        allowed = fit > -0.5
    order = np.lexsort((targets, -fit, rows, -found.confidence[rows]))
    order = order[allowed[order]]
    taken = set()
    for row, target in zip(rows[order].tolist(), targets[order].tolist(), strict=True):
        if matches[row] == NO_MATCH and target not in taken:
            matches[row] = target
            taken.add(target)
    return matches


def _nearby_pairs(found: Detections, truth: Detections) -> tuple[np.ndarray, np.ndarray]:
    """All pairs that could match: under either rule, a hit has its centre within the true box."""
    reach = truth.size.max(axis=1) / 2 + 1
    frame_gap = 2 * reach.max()
    tree = KDTree(np.column_stack([found.centre, found.frame * frame_gap]))
    near = tree.query_ball_point(np.column_stack([truth.centre, truth.frame * frame_gap]), reach, p=np.inf)
    return np.fromiter(chain(*near), int), np.repeat(np.arange(len(truth)), [len(rows) for rows in near])
