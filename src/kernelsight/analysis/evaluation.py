"""Precision, recall and average precision of detections against true boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from kernelsight.analysis.matching import NO_MATCH, match_boxes
from kernelsight.analysis.rules import AERIAL, PLAIN, TRAFFIC, Rules, Size
from kernelsight.detections import WORKING_POINT, Detections, box_iou
from kernelsight.errors import InputError
from kernelsight.frame import Frame

__all__ = [
    "AERIAL",
    "PLAIN",
    "TRAFFIC",
    "Curve",
    "Evaluation",
    "Review",
    "Rules",
    "Trial",
    "evaluate",
    "find_errors",
]


class Curve(NamedTuple):
    """What keeping the detections from each distinct score upwards gives, highest score first."""

    score: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    """`ap`, `best_f1` and `curve` cover all scores; the rest is at a score of 0.5 or more.

    Attributes
    ----------
    ap : area under the precision envelope.
    iou : median IoU of the hits.
    moving_right : share of the hits whose `moving` flag is right. An unknown flag is taken as moving.
    truths : number of true boxes that count.
    """

    ap: float
    f1: float
    precision: float
    recall: float
    best_f1: float
    iou: float
    moving_right: float
    truths: int
    hits: int
    false_alarms: int
    curve: Curve = field(repr=False, compare=False)

    def figures(self) -> dict[str, float]:
        """All but the curve, to three decimals."""
        return {item.name: round(getattr(self, item.name), 3) for item in fields(self) if item.repr}


class Errors(NamedTuple):
    """At a score of 0.5. A miss has the score of the weaker detection that found it, or 0."""

    false_alarms: Detections
    misses: Detections


@dataclass(frozen=True)
class Trial:
    """A detector's boxes and the true ones, on some footage.

    `of_crops` says that each frame is a crop of one box, unrelated to the others.
    """

    name: str
    found: Detections
    truth: Detections
    frames: Iterable[Frame] | None = None
    size: Size | None = None
    of_crops: bool = False


@dataclass(frozen=True)
class Review:
    """What a page of curves and errors is made from. Trials of one name share a curve."""

    trials: Sequence[Trial]
    rules: Rules = PLAIN
    notes: Sequence[str] = ()


def evaluate(
    found: Detections | Sequence[Detections],
    truth: Detections | Sequence[Detections],
    rules: Rules = PLAIN,
    size: Size | Sequence[Size | None] | None = None,
) -> Evaluation:
    """Score one recording's detections against its truth, or several recordings pooled.

    `size` is the frame's width and height, once or for each recording; only an edge margin needs it.
    Raises `InputError` if the rules leave no true box to find.
    """
    founds = [found] if isinstance(found, Detections) else list(found)
    truths = [truth] if isinstance(truth, Detections) else list(truth)
    is_each = isinstance(size, Sequence | np.ndarray) and not np.isscalar(size[0])
    sizes: list = list(size) if is_each else [size] * len(founds)  # type: ignore[arg-type]
    if not len(founds) == len(truths) == len(sizes):
        raise InputError("Give as many sets of true boxes, and of frame sizes, as sets of detections.")
    count = count_truths(Detections.concatenate(truths), rules)
    verdicts = [_judge(*recording, rules) for recording in zip(founds, truths, sizes, strict=True)]
    score, hit, iou, moving_right = map(np.concatenate, zip(*verdicts, strict=True))

    curve = _trace_curve(score, hit, count)
    envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
    kept = score >= WORKING_POINT
    reported, hits = int(kept.sum()), int(hit[kept].sum())
    return Evaluation(
        ap=float(envelope @ np.diff(curve.recall, prepend=0)),
        f1=2 * hits / (reported + count),
        precision=hits / max(reported, 1),
        recall=hits / count,
        best_f1=float(curve.f1.max(initial=0)),
        iou=float(np.median(iou[kept & hit])) if hits else 0.0,
        moving_right=int(moving_right[kept & hit].sum()) / max(hits, 1),
        truths=count,
        hits=hits,
        false_alarms=reported - hits,
        curve=curve,
    )


def find_errors(
    found: Detections, truth: Detections, rules: Rules = PLAIN, size: Size | None = None
) -> Errors:
    """The boxes behind the false alarms and the misses that `evaluate` counts."""
    found, truth, matches, excused = _match(found, truth, rules, size)
    hit = matches != NO_MATCH
    scores = np.zeros(len(truth))
    scores[matches[hit]] = found.confidence[hit]
    return Errors(
        found[~hit & ~excused & (found.confidence >= WORKING_POINT)],
        truth.replace(confidence=scores)[rules.counts(truth) & (scores < WORKING_POINT)],
    )


def count_truths(truth: Detections, rules: Rules) -> int:
    """The number of true boxes that count. Raises `InputError` with the reason if none does."""
    scored = truth[rules.in_range(truth)]
    if count := int(rules.counts(scored).sum()):
        return count
    wanted = scored[rules.is_wanted(scored)]
    if not len(truth):
        reason = "the truth has no boxes. Label some vehicles"
    elif not len(scored):
        reason = (
            f"the true boxes are in frames {truth.frame.min()} to {truth.frame.max()}, and the rules take "
            f"{rules.describe()[0]}. Set --first-frame, --last-frame and --frame-step"
        )
    elif not len(wanted):
        reason = f"the true labels are {', '.join(np.unique(scored.label))}. Name one with --label"
    elif not rules.standing and not wanted.moving.any():
        reason = "all true vehicles are standing. Count them with --parked"
    else:
        reason = f"the true boxes are under {rules.min_side:g} px a side. Use --rules plain"
    raise InputError(f"There is nothing to score: {reason}.")


def _match(
    found: Detections, truth: Detections, rules: Rules, size: Size | None
) -> tuple[Detections, Detections, np.ndarray, np.ndarray]:
    """The boxes that take part, each detection's match, and whether it is excused if it has none."""
    found = found[rules.in_range(found) & rules.is_wanted(found)]
    excused = rules.excuses(found, truth, size)
    truth = truth[rules.in_range(truth) & (rules.is_wanted(truth) | rules.is_ignored(truth))]
    return found, truth, match_boxes(found, truth, rules.match), excused


def _judge(found: Detections, truth: Detections, size: Size | None, rules: Rules) -> list[np.ndarray]:
    """For each detection that counts: its score, whether it hit, its IoU and whether `moving` is right."""
    found, truth, matches, excused = _match(found, truth, rules, size)
    hit = matches != NO_MATCH
    partners = truth[matches[hit]]

    counted = ~excused
    counted[hit] = rules.counts(partners)
    iou, moving_right = np.zeros(len(found)), np.zeros(len(found), bool)
    iou[hit] = box_iou(found.xyxy[hit], partners.xyxy)
    moving_right[hit] = (found.moving[hit] == 0) == (partners.moving == 0)
    return [column[counted] for column in (found.confidence, hit, iou, moving_right)]


def _trace_curve(score: np.ndarray, hit: np.ndarray, truths: int) -> Curve:
    levels, level_of = np.unique(-score, return_inverse=True)
    reported = np.bincount(level_of).cumsum()
    hits = np.bincount(level_of, weights=hit).cumsum()
    return Curve(-levels, hits / reported, hits / truths, 2 * hits / (reported + truths))
