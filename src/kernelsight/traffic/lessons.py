"""What one frame has to teach: which boxes are surely vehicles, and which surely are not."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit

from kernelsight.analysis.linking import Links
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.layout import Ground, Layout, oddness
from kernelsight.traffic.refinement import CORRECTION, FITS, NEAR, SMALLEST_PX
from kernelsight.traffic.settings import Adaptation

BoxTest = Callable[[np.ndarray], np.ndarray]

_PULL_TO_GLOBAL = 0.05
_SURE_ODDS, _CARRIED_ODDS = 1.0, -0.5
# Where the global refiner is above these, a box may be a vehicle, and never serves as background.
_PARKED_ODDS, _FITTING_ODDS = -1.5, -1.0
_TEACHER_SURE, _TEACHER_DOUBT, _TEACHER_WEIGHT = 0.65, 0.3, 10


@dataclass(frozen=True)
class Sightings:
    """A frame's boxes with all that is known of each. Odds are logarithms.

    `endorsed` marks the boxes whose track a teacher has confirmed. `reported_odds` also heed the
    local refiner and the distance travelled, which the choice of lessons weighs in its own way.
    """

    boxes: np.ndarray
    class_id: np.ndarray
    odds: np.ndarray
    proposal_scores: np.ndarray
    links: Links
    ground: Ground
    endorsed: np.ndarray
    reported_odds: np.ndarray

    @cached_property
    def belief(self) -> np.ndarray:
        """Odds that also heed the cheap stage, whose errors differ from the classifiers'."""
        return (self.odds + odds_of(self.proposal_scores)) / 2


@dataclass(frozen=True)
class Advice:
    """A teacher's boxes on this frame, none on top of another: the `vehicles` to learn, and `doubts`."""

    vehicles: np.ndarray
    scores: np.ndarray
    class_id: np.ndarray
    doubts: np.ndarray


@dataclass(frozen=True)
class Lesson:
    """`is_clear` says which of any boxes hold no unlabelled vehicle. `weight` is how much to learn of it."""

    vehicles: np.ndarray
    class_id: np.ndarray
    is_clear: BoxTest
    weight: int = 1

    def is_background(self, boxes: np.ndarray) -> np.ndarray:
        return self.is_clear(boxes) & (xyxy.best_overlap(boxes, self.vehicles)[1] < 0.33)


def odds_of(probabilities: np.ndarray) -> np.ndarray:
    return logit(np.minimum(np.maximum(probabilities, 0.01), 0.99))


def sure_vehicles(seen: Sightings, settings: Adaptation) -> np.ndarray:
    """A mask. A steady false alarm never travels, so it is never among them; a queued vehicle has."""
    links, plausible = seen.links, seen.belief > _CARRIED_ODDS
    sure = seen.belief > _SURE_ODDS
    if settings.tracks:
        sure |= plausible & (links.hits >= 5) & (links.confidence > 0.8) & (links.overlap > 0.6)
        sure &= (links.hits >= 3) & (links.travel > 0.6) & (links.overlap > 0.5)
    if settings.motion:
        sure &= seen.ground.motion > 0.25
    return sure | (seen.endorsed & plausible & (links.overlap > 0.55) & ~seen.ground.is_fixture)


def self_taught(
    seen: Sightings, sure: np.ndarray, opinion: BoxTest, layout: Layout, settings: Adaptation
) -> Lesson:
    """Background is scenery unlike a vehicle, a box badly placed on a sure vehicle, or one of a wild size."""
    vehicles = seen.boxes[sure]
    # Or the small bias of boxes taught by boxes would add up over days.
    vehicles = xyxy.corrected(vehicles, _PULL_TO_GLOBAL * opinion(vehicles)[:, CORRECTION])
    possible = seen.boxes[~sure & (seen.belief > -1.0)]

    def is_clear(boxes: np.ndarray) -> np.ndarray:
        if not settings.motion:
            return xyxy.best_overlap(boxes, seen.boxes[seen.odds > -2])[1] < 0.2
        on_vehicle, on_other = xyxy.best_overlap(boxes, vehicles)[1], xyxy.best_overlap(boxes, possible)[1]
        misplaced = (on_vehicle > 0.15) & (on_other < np.maximum(on_vehicle, 0.3))
        near, fits = opinion(boxes)[:, [NEAR, FITS]].T
        ground = layout.under(boxes)
        scenery = ground.is_scenery & (ground.is_road | (near < _PARKED_ODDS))
        return scenery | ((misplaced | (oddness(layout.sizes, boxes) > 0.45)) & (fits < _FITTING_ODDS))

    return Lesson(vehicles, seen.class_id[sure], is_clear)


def weigh_advice(
    boxes: np.ndarray, scores: np.ndarray, opinion: BoxTest, layout: Layout
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of a teacher's boxes to learn, and to stay away from. Its steady false alarms are in neither."""
    steady = (
        layout.under(boxes).is_fixture
        & (scores < 0.97)
        & ((scores < 0.9) | (opinion(boxes)[:, NEAR] < _PARKED_ODDS))
    )
    trusted = ~steady & (scores > _TEACHER_SURE) & (xyxy.extent(boxes) > SMALLEST_PX * 1.1)
    return trusted, ~steady & ~trusted & (scores > _TEACHER_DOUBT)


def taught(advice: Advice, seen: Sightings) -> Lesson:
    """The teacher's word holds, except on moving vehicles that it misses, as it will at night."""
    apart = xyxy.shares_inside(seen.boxes, advice.vehicles).max(1, initial=0) < 0.3
    missed = apart & (seen.belief > -1) & (seen.ground.motion > 0.25)
    doubts = np.vstack([advice.doubts, seen.boxes[missed]])

    def is_clear(boxes: np.ndarray) -> np.ndarray:
        on_vehicle = xyxy.best_overlap(boxes, advice.vehicles)[1]
        return xyxy.best_overlap(boxes, doubts)[1] < np.maximum(on_vehicle, 0.35)

    return Lesson(advice.vehicles, advice.class_id, is_clear, weight=_TEACHER_WEIGHT)
