"""How a frame's proposals get their scores and classes, from all that a learner knows."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from kernelsight.detections import UNKNOWN, Detections
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.layout import oddness, relative_size
from kernelsight.traffic.lessons import Advice, Sightings, odds_of
from kernelsight.traffic.refinement import CORRECTION
from kernelsight.traffic.samples import read_decisions
from kernelsight.traffic.scenes import Scene
from kernelsight.traffic.scout import Glimpse

if TYPE_CHECKING:
    from kernelsight.traffic.learner import Learner

_LOCAL_SLOPE = 3.0
_REFINER_SHARE = 0.25
_UNTRAVELLED_COST = 0.4
_ODDNESS_COST = 6.0
_NEW_TRACK_COST = 0.5
_SCENERY_COST = 1.2
_ENDORSED_GAIN = 0.7
_LOCAL_SHARE = 0.7
_LARGE_VEHICLES = ("bus", "truck", "lorry")
_HISTORY_SHARE = 0.4


def score(learner: "Learner", glimpse: Glimpse, advice: Advice | None, with_words: int) -> Sightings:
    """Also links the boxes to the learner's tracks. See `TrafficModel.describe` for `with_words`."""
    settings, layout, scene = learner.settings, learner.layout, glimpse.scene
    boxes, scores, told = glimpse.proposals.boxes.copy(), glimpse.proposals.scores, np.empty(0)
    if not learner.has_teacher:
        # Nothing that never moves is taught, so the local refiner drifts on it.
        ground = layout.under(boxes)
        still = ground.is_scenery | ground.is_fixture
        steps = learner.model.opinion(scene, boxes[still])[:, CORRECTION]
        boxes[still] = xyxy.clipped(xyxy.corrected(boxes[still], steps), scene.shape)
    if advice is not None:
        own, told = xyxy.best_overlap(boxes, advice.vehicles)[1] < 0.5, advice.scores
        boxes, scores = np.vstack([advice.vehicles, boxes[own]]), np.append(told, scores[own])
    odds, global_odds, class_id = _classify(learner, scene, boxes, told, with_words)
    odds = xyxy.discount_nested(boxes, odds - _ODDNESS_COST * oddness(layout.sizes, boxes))
    links = learner.linker.link(Detections(boxes, confidence=expit(odds)), glimpse.time)
    endorsed_as, ground = learner.endorsed_classes(links.track), layout.under(boxes)
    endorsed = endorsed_as != UNKNOWN
    if settings.tracks:
        history = _HISTORY_SHARE / 3 * np.minimum(np.maximum(links.hits - 1, 0), 3)
        odds = (1 - history) * odds + history * odds_of(links.confidence) - _NEW_TRACK_COST * (links.hits < 2)
    if settings.motion:
        odds -= _SCENERY_COST * ((ground.is_scenery & ~endorsed) | ground.is_fixture)
    odds += _ENDORSED_GAIN * endorsed
    share = _REFINER_SHARE * settings.tune_scan * learner.local.trust
    reported = odds + share * (odds_of(scores) - global_odds) * ~ground.is_fixture
    if settings.tracks:
        # Where traffic passes, what has not travelled is more often glare than a vehicle.
        reported -= (
            _UNTRAVELLED_COST * np.maximum(1.5 - links.travel, 0) * ~(ground.is_fixture | ground.is_scenery)
        )
    class_id = np.where(endorsed, endorsed_as, class_id)
    return Sightings(boxes, class_id, odds, scores, links, ground, endorsed, reported)


def _classify(
    learner: "Learner", scene: Scene, boxes: np.ndarray, told: np.ndarray, with_words: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Joint and global log odds, and classes. A teacher's scores stand in for the first global ones."""
    model, local, names = learner.model, learner.local, learner.class_names
    rows = model.describe(scene, boxes, model.needed | local.needed, with_words)
    global_odds, global_classes = model.judge(rows, names)
    global_odds[: len(told)] = odds_of(told)
    margins, local_classes = read_decisions(local.mkl, rows, names)
    trust = local.trust
    share = trust * _LOCAL_SHARE
    # Without a teacher, all that the local classifier knows of classes is the global one's hearsay.
    class_share = trust if learner.has_teacher else share / 2
    by_class = (1 - class_share) * global_classes + class_share * local_classes
    if learner.layout.sizes.size:
        # A crop hides how large its vehicle is beside the others, most of which are cars.
        size = np.minimum(np.maximum(3 * relative_size(learner.layout.sizes, boxes) - 1, -1), 0.5)
        by_class += (1 - 0.7 * class_share) * size[:, None] * [name in _LARGE_VEHICLES for name in names]
    if learner.taught_names:
        by_class[:, [name not in learner.taught_names for name in names]] = -np.inf
    return (1 - share) * global_odds + share * _LOCAL_SLOPE * margins, global_odds, by_class.argmax(1)
