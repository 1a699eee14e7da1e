"""What one frame has to teach: which boxes are surely vehicles, and which surely are not."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from kernelsight.analysis.linking import Links
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.layout import Layout
from kernelsight.traffic.settings import Adaptation


@dataclass(frozen=True)
class Sightings:
    """A frame's boxes with all that is known of each. Odds are logarithms."""

    boxes: np.ndarray
    rows: np.ndarray
    class_id: np.ndarray
    odds: np.ndarray
    global_odds: np.ndarray
    proposal_scores: np.ndarray
    links: Links

    @property
    def belief(self) -> np.ndarray:
        """Odds that also heed the cheap stage, whose errors differ from the classifiers'."""
        return (self.odds + logit(np.clip(self.proposal_scores, 0.01, 0.99))) / 2


@dataclass(frozen=True)
class Lesson:
    """`is_clear` says which of any boxes hold no unlabelled vehicle. `weight` is how far to trust it all."""

    vehicles: np.ndarray
    class_id: np.ndarray
    is_clear: Callable[[np.ndarray], np.ndarray]
    weight: float = 1.0

    def is_background(self, boxes: np.ndarray) -> np.ndarray:
        return self.is_clear(boxes) & (xyxy.best_overlap(boxes, self.vehicles)[1] < 0.33)


def sure_vehicles(seen: Sightings, endorsed: np.ndarray, layout: Layout, settings: Adaptation) -> np.ndarray:
    """A mask. A steady false alarm never travels, so it is never among them; a queued vehicle has.

    `endorsed` marks the boxes whose track a teacher has confirmed.
    """
    sure = seen.belief > settings.sure_odds
    if settings.tracks:
        carried = (seen.links.hits >= 5) & (seen.links.confidence > 0.8) & (seen.links.overlap > 0.6)
        sure |= carried & (seen.belief > settings.carried_odds)
        sure &= (seen.links.hits >= 3) & (seen.links.travel > 0.6) & (seen.links.overlap > 0.5)
    if settings.motion:
        sure &= layout.motion(seen.boxes) > 0.25
    return sure | (endorsed & (seen.links.overlap > 0.55) & (seen.belief > settings.carried_odds))


def self_taught(seen: Sightings, sure: np.ndarray, layout: Layout, settings: Adaptation) -> Lesson:
    vehicles = seen.boxes[sure]
    possible = seen.boxes[~sure & (seen.belief > -1.0)]
    # What the global detector takes for a vehicle may be parked, however long it stands.
    parked = seen.boxes[(seen.global_odds > 0) & (seen.belief > -1.0)]

    def is_clear(boxes: np.ndarray) -> np.ndarray:
        if not settings.motion:
            return xyxy.best_overlap(boxes, seen.boxes[seen.odds > -2])[1] < 0.2
        scenery = layout.is_scenery(boxes) & (
            layout.is_road(boxes) | (xyxy.best_overlap(boxes, parked)[1] < 0.3)
        )
        on_vehicle = xyxy.best_overlap(boxes, vehicles)[1]
        misplaced = (on_vehicle > 0.15) & (
            xyxy.best_overlap(boxes, possible)[1] < np.maximum(on_vehicle, 0.3)
        )
        return scenery | misplaced | (layout.oddness(boxes) > 0.45)

    return Lesson(vehicles, seen.class_id[sure], is_clear)


@dataclass(frozen=True)
class Advice:
    """A teacher's boxes on this frame, at the working scale and none on top of another."""

    boxes: np.ndarray
    scores: np.ndarray
    class_id: np.ndarray


def trusted(advice: Advice, global_odds: np.ndarray, layout: Layout, settings: Adaptation) -> np.ndarray:
    """A mask. A box on scenery is a steady false alarm, unless both detectors see a parked vehicle there."""
    steady = (
        layout.is_scenery(advice.boxes) & (advice.scores < 0.97) & ((global_odds < 0) | (advice.scores < 0.8))
    )
    return (advice.scores > settings.teacher_sure) & ~steady


def taught(
    advice: Advice, trust: np.ndarray, seen: Sightings, sure: np.ndarray, layout: Layout, settings: Adaptation
) -> Lesson:
    """The teacher's word holds, except on moving vehicles that it misses, as it will at night."""
    missed = sure & (xyxy.best_overlap(seen.boxes, advice.boxes[trust])[1] < 0.25)
    missed &= xyxy.shares_inside(seen.boxes, advice.boxes[trust]).max(1, initial=0) < 0.7
    doubts = advice.boxes[
        ~trust & (advice.scores > settings.teacher_doubt) & ~layout.is_scenery(advice.boxes)
    ]
    apart = xyxy.shares_inside(seen.boxes, advice.boxes[trust]).max(1, initial=0) < 0.3
    doubts = np.vstack(
        [doubts, seen.boxes[missed | (apart & (seen.belief > -1) & (layout.motion(seen.boxes) > 0.3))]]
    )
    vehicles = advice.boxes[trust]

    def is_clear(boxes: np.ndarray) -> np.ndarray:
        return xyxy.best_overlap(boxes, doubts)[1] < np.maximum(xyxy.best_overlap(boxes, vehicles)[1], 0.35)

    return Lesson(vehicles, advice.class_id[trust], is_clear, weight=settings.teacher_weight)
