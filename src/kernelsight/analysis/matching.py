"""One-to-one matching of detections to true boxes."""

from functools import partial
from itertools import chain
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from kernelsight.detections import Detections, box_area, box_iou, shared_area
from kernelsight.errors import InputError

MIN_IOU = 0.5
NO_MATCH = -1
MAX_PAIRS = 20_000_000

_BLOCK = 1024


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


def lie_within(found: Detections, regions: Detections, by: Literal["centre", "iou"]) -> np.ndarray:
    """Which detections have their centre or, `by="iou"`, half their area within a region of their frame."""
    inside = np.zeros(len(found), bool)
    if not len(found) or not len(regions):
        return inside
    rows, targets = _nearby_pairs(found, regions)
    boxes, areas = found[rows], regions.xyxy[targets]
    if by == "centre":
        held = ((boxes.centre > areas[:, :2]) & (boxes.centre < areas[:, 2:])).all(1)
    else:
        held = shared_area(boxes.xyxy, areas) >= MIN_IOU * box_area(boxes.xyxy)
    inside[rows[held]] = True
    return inside


def _nearby_pairs(found: Detections, truth: Detections) -> tuple[np.ndarray, np.ndarray]:
    """All pairs that could match: under either rule, a hit has its centre within the true box."""
    reach = np.maximum(*truth.size.T) / 2 + 1
    # Ranks keep the gaps exact, however large the frame numbers are. Wide gaps part the tree by frame first.
    rank = np.unique(np.concatenate([found.frame, truth.frame]), return_inverse=True)[1]
    points = np.column_stack([np.vstack([found.centre, truth.centre]), rank])
    points[:, 2] *= max(2 * reach.max(), np.ptp(points[:, :2]))
    tree, centres = KDTree(points[: len(found)], balanced_tree=False), points[len(found) :]
    in_frame = np.bincount(rank[: len(found)], minlength=rank.max() + 1)[rank[len(found) :]]
    rows, counts, allowed = [], np.empty(len(truth), int), MAX_PAIRS + 10 * len(found)
    for start in range(0, len(truth), _BLOCK):
        block = slice(start, start + _BLOCK)
        query = partial(tree.query_ball_point, centres[block], reach[block], p=np.inf, return_sorted=False)
        if in_frame[block].sum() > allowed and query(return_length=True).sum() > allowed:
            raise InputError(
                f"Over {MAX_PAIRS:,} pairs of detections and true boxes overlap, which is the limit. "
                "Check that the frames are numbered, and remove repeated rows."
            )
        near = query()
        rows.append(np.fromiter(chain.from_iterable(near), int))
        counts[block] = list(map(len, near))
        allowed -= len(rows[-1])
    return np.concatenate(rows), np.repeat(np.arange(len(truth)), counts)
