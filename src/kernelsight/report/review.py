"""The page that shows how well a detector did: its curves, and its worst errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from markupsafe import Markup

from kernelsight.analysis.evaluation import Curve, Evaluation, Review, Rules, Trial, evaluate, find_errors
from kernelsight.detections import UNKNOWN, WORKING_POINT, Detections, box_iou
from kernelsight.io.footage import only, readable
from kernelsight.report.charts import line_chart
from kernelsight.report.page import image_uri, write_page

_GALLERY_SIZE = 18
_CELL_PX, _CONTEXT = 224, 2.5
_CURVE_POINTS, _MOST_CURVES = 300, 8
_SAME_PLACE_IOU = 0.4
_FOUND_COLOUR, _TRUE_COLOUR = (255, 140, 30), (60, 230, 110)


@dataclass
class _Exhibit:
    """One error, and how many others are of the same vehicle or place."""

    trial: Trial
    box: Detections
    is_miss: bool
    repeats: int
    image: str | None = None


def write_review(path: str | Path, review: Review, title: str = "Evaluation") -> None:
    """Write one self-contained HTML file. Errors of a trial without frames are listed without pictures."""
    trials, rules = review.trials, review.rules
    pooled = _evaluate(trials, rules)
    by_name: dict[str, list[Trial]] = {}
    for trial in trials:
        by_name.setdefault(trial.name, []).append(trial)
    parts = {
        name: _evaluate(group, rules)
        for name, group in by_name.items()
        if len(by_name) > 1 and any((rules.counts(t.truth) & rules.in_range(t.truth)).any() for t in group)
    }
    curves = {"All together": pooled} | (parts if len(parts) <= _MOST_CURVES else {})

    errors = [find_errors(trial.found, trial.truth, rules, trial.size) for trial in trials]
    false_alarms = list(_worst(trials, [each.false_alarms for each in errors], is_miss=False))
    misses = list(_worst(trials, [each.misses for each in errors], is_miss=True))
    for trial in trials:
        _illustrate(trial, [each for each in false_alarms + misses if each.trial is trial])
    write_page(
        Path(path),
        "review.html",
        title=title,
        names=list(by_name),
        notes=review.notes,
        rules=[] if trials[0].of_crops else rules.describe(),
        pooled=pooled,
        best_score=pooled.curve.score[pooled.curve.f1.argmax()] if pooled.best_f1 else None,
        parts=parts,
        precision_recall=_chart(curves, "recall", "precision"),
        f1_by_score=_chart(curves, "score", "f1"),
        false_alarms=[_describe(each) for each in false_alarms],
        misses=[_describe(each) for each in misses],
    )


def _evaluate(trials: Sequence[Trial], rules: Rules) -> Evaluation:
    return evaluate([t.found for t in trials], [t.truth for t in trials], rules, [t.size for t in trials])


def _chart(results: dict[str, Evaluation], x: str, y: str) -> Markup:
    curves = {name: _thinned(result.curve) for name, result in results.items()}
    series = {name: (getattr(curve, x), getattr(curve, y)) for name, curve in curves.items()}
    return line_chart(series, x.capitalize(), y.capitalize(), x_range=(0, 1), y_range=(0, 1))


def _thinned(curve: Curve) -> Curve:
    """Points at even steps of recall and score. A single point comes many times, which draws a dot."""
    if not len(curve.score):
        return curve
    travelled = curve.recall - curve.score
    kept = np.searchsorted(travelled, np.linspace(travelled[0], travelled[-1], _CURVE_POINTS))
    return Curve(*(column[kept] for column in curve))


def _worst(trials: Sequence[Trial], errors: Sequence[Detections], is_miss: bool) -> Iterator[_Exhibit]:
    """The surest false alarms, or the misses with the lowest scores and then the largest, without repeats."""
    boxes = Detections.concatenate(errors)
    counts = [len(each) for each in errors]
    owner = np.repeat(np.arange(len(trials)), counts)
    footage = np.repeat(np.unique([trial.name for trial in trials], return_inverse=True)[1], counts)
    left = np.lexsort([-boxes.size.prod(1), boxes.confidence if is_miss else -boxes.confidence])
    for _ in range(_GALLERY_SIZE):
        if not len(left):
            return
        first = left[0]
        trial, track = trials[owner[first]], boxes.tracker_id[first]
        same = box_iou(boxes.xyxy[left], boxes.xyxy[first]) > _SAME_PLACE_IOU
        same |= (boxes.tracker_id[left] == track) & (track != UNKNOWN)
        same &= (footage[left] == footage[first]) & (not trial.of_crops)
        same[0] = True
        yield _Exhibit(trial, boxes[[first]], is_miss, int(same.sum()) - 1)
        left = left[~same]


def _illustrate(trial: Trial, exhibits: list[_Exhibit]) -> None:
    if trial.frames is None:
        return
    for frame, pixels in readable(only(trial.frames, [int(each.box.frame[0]) for each in exhibits])):
        for exhibit in exhibits:
            if exhibit.box.frame[0] == frame.index:
                exhibit.image = image_uri(pixels if trial.of_crops else _cut(pixels, exhibit))


def _cut(pixels: np.ndarray, exhibit: _Exhibit) -> np.ndarray:
    """The box in its surroundings, with the other side's boxes, which often explain the error."""
    box, trial = exhibit.box, exhibit.trial
    zoom = _CELL_PX / max(_CONTEXT * box.size.max(), 32)
    shift = _CELL_PX / 2 - zoom * box.centre[0]
    placing = np.column_stack([zoom * np.eye(2), shift + (zoom - 1) / 2])
    cell = cv2.warpAffine(pixels, placing, (_CELL_PX, _CELL_PX), flags=cv2.INTER_CUBIC)
    found = trial.found[(trial.found.frame == box.frame) & (trial.found.confidence >= WORKING_POINT)]
    truth = trial.truth[trial.truth.frame == box.frame]
    others = (found, _FOUND_COLOUR, 1) if exhibit.is_miss else (truth, _TRUE_COLOUR, 1)
    for boxes, colour, stroke in (others, (box, _TRUE_COLOUR if exhibit.is_miss else _FOUND_COLOUR, 2)):
        corners = (boxes.xyxy * zoom + np.tile(shift, 2)).clip(-9, _CELL_PX + 9)
        for left, top, right, bottom in np.rint(corners).astype(int).tolist():
            cv2.rectangle(cell, (left, top), (right, bottom), colour, stroke)
    return cell


def _describe(exhibit: _Exhibit) -> dict[str, Any]:
    box, trial = exhibit.box, exhibit.trial
    x, y = box.centre[0]
    return {
        "image": exhibit.image,
        "label": box.label[0],
        "score": box.confidence[0],
        "place": [] if trial.of_crops else [trial.name, f"frame {box.frame[0]} ({x:.0f}, {y:.0f})"],
        "repeats": exhibit.repeats,
    }
