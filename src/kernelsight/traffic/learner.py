"""All that the detector learns of one camera, and how each frame adds to it."""

from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np
from scipy.special import expit, logit

from kernelsight.analysis.linking import Linker
from kernelsight.detections import UNKNOWN, Detections
from kernelsight.state import State
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.background import Background
from kernelsight.traffic.journal import Journal
from kernelsight.traffic.layout import Layout
from kernelsight.traffic.lessons import Advice, Lesson, Sightings, self_taught, sure_vehicles, taught, trusted
from kernelsight.traffic.local_classifier import LocalClassifier
from kernelsight.traffic.local_scan import LocalScan
from kernelsight.traffic.model import TrafficModel
from kernelsight.traffic.photos import BACKGROUND
from kernelsight.traffic.proposer import MOST_BOXES, Proposals
from kernelsight.traffic.samples import cut_crops, describe, read_decisions, standing
from kernelsight.traffic.scenes import Scene
from kernelsight.traffic.settings import Adaptation

_LOCAL_SLOPE = 3.0
_VEHICLES_FOR_TRUST = 60
_ODDNESS_COST = 8.0
_NEW_TRACK_COST = 0.5
_SAMPLES_AN_UPDATE = 16
_STANDING_SHARE = 0.25
_PARTS = {
    "background": Background,
    "layout": Layout,
    "linker": Linker,
    "journal": Journal,
    "local": LocalClassifier,
}
_VALUES = ("class_names", "frames", "time", "has_teacher", "pending", "endorsed")


class Learner:
    """For each frame, call `scene`, then `look`, then `learn`. `time` is the learner's own clock."""

    def __init__(self, model: TrafficModel, settings: Adaptation) -> None:
        self.model, self.settings = model, settings
        self.background, self.layout, self.linker = Background(), Layout(), Linker(start_score=0.3)
        self.scan, self.local = LocalScan(model.proposer), LocalClassifier.start(model, settings)
        self.journal = Journal()
        self.class_names = model.class_names
        self.frames, self.time, self.has_teacher = 0, 0.0, False
        self.pending: list[State] = []
        self.endorsed = np.empty((0, 2), np.int64)  # tracks that a teacher confirmed, and their classes

    def scene(self, image: np.ndarray, elapsed: float) -> Scene:
        self.time += elapsed
        scene = Scene(image)
        behind = self.background.behind(scene.grey)
        if self.background.median is None:
            self.layout = Layout()
            self.linker.reset()
        return scene.against(behind) if self.settings.motion else scene

    def begin_recording(self) -> None:
        """Call after the first frame's `scene`: that frame is the one that transforms lead to."""
        self.background.transform, self.journal = np.eye(3), Journal()
        self.linker.reset()

    def advice(self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Advice:
        """A teacher's boxes, whose classes become the learner's too."""
        kept, _ = xyxy.suppress(boxes, scores + 1e-6, 0.6, len(boxes))
        self.class_names = list(
            dict.fromkeys([*self.class_names, *labels[kept][scores[kept] > 0.5].tolist()])
        )
        known = {name: number for number, name in enumerate(self.class_names)}
        return Advice(boxes[kept], scores[kept], np.array([known.get(name, 0) for name in labels[kept]], int))

    def look(self, scene: Scene, advice: Advice | None = None) -> tuple[Proposals, Sightings]:
        settings = self.settings
        expected = self.linker.predicted(self.time)[1] if settings.tracks else None
        proposals = self.scan.proposer.propose(
            scene.pyramid, scene.shape, MOST_BOXES, expected, self.layout.oddness
        )
        boxes, scores = proposals.boxes, proposals.scores
        if advice is not None:
            told = advice.scores > settings.teacher_sure
            own = xyxy.best_overlap(boxes, advice.boxes[told])[1] < 0.5
            boxes, scores = (
                np.vstack([advice.boxes[told], boxes[own]]),
                np.append(advice.scores[told], scores[own]),
            )
        rows = self._describe(scene, boxes, self.model.needed | self.local.needed)
        global_odds, global_classes = self.model.judge(rows, self.class_names)
        margins, local_classes = read_decisions(self.local.mkl, rows, self.class_names)
        trust = min(self.local.scene_vehicles / _VEHICLES_FOR_TRUST, 1)
        share = settings.local_share * trust
        fixed_odds = global_odds.copy()
        if advice is not None:
            fixed_odds[: told.sum()] = _odds(advice.scores[told])
        odds = (1 - share) * fixed_odds + share * _LOCAL_SLOPE * margins
        odds = (1 - settings.mix) * odds + settings.mix * _odds(scores)
        if settings.motion:
            odds -= settings.scenery * self.layout.is_scenery(boxes)
        odds = xyxy.discount_nested(boxes, odds - _ODDNESS_COST * self.layout.oddness(boxes))
        # Without a teacher, all that the local classifier knows of classes is the global one's hearsay.
        class_share = trust if self.has_teacher else share / 2
        class_id = ((1 - class_share) * global_classes + class_share * local_classes).argmax(1)
        links = self.linker.link(Detections(boxes, confidence=expit(odds)), self.time)
        if settings.tracks:
            history = settings.history * np.clip(links.hits - 1, 0, 3) / 3
            odds = (
                (1 - history) * odds + history * _odds(links.confidence) - _NEW_TRACK_COST * (links.hits < 2)
            )
        return proposals, Sightings(boxes, rows, class_id, odds, global_odds, scores, links)

    def learn(
        self, scene: Scene, proposals: Proposals, seen: Sightings, advice: Advice | None, index: int
    ) -> None:
        settings, layout, random = self.settings, self.layout, np.random.default_rng(self.frames)
        self.frames += 1
        if self.background.is_strange:
            return
        layout.watch(scene.pyramid.change(), self.time)
        endorsed_as = self._endorsed_classes(seen.links.track)
        seen = replace(seen, class_id=np.where(endorsed_as == UNKNOWN, seen.class_id, endorsed_as))
        sure = sure_vehicles(seen, endorsed_as != UNKNOWN, layout, settings)
        passing = seen.boxes[sure & (layout.motion(seen.boxes) > 0.25)]
        layout.mark_driven(passing)
        self.background.update(scene.grey, passing, self.time)
        if advice is None:
            lesson = self_taught(seen, sure, layout, settings)
        else:
            nearest, _ = xyxy.best_overlap(advice.boxes, seen.boxes)
            trust = trusted(advice, np.append(seen.global_odds, 0)[nearest], layout, settings)
            lesson = taught(advice, trust, seen, sure, layout, settings)
            self._endorse(seen, lesson)
        if settings.sizes:
            layout.learn_sizes(lesson.vehicles[xyxy.is_inside(lesson.vehicles, scene.shape)])
        use = advice is not None or settings.self_with_teacher or not self.has_teacher
        if settings.tune_scan:
            if use:
                self.scan.remember(scene, proposals, lesson, random)
            for _ in range(settings.practice * round(lesson.weight)):
                self.scan.practise(settings.scan_rate, random)
        if use:
            self._choose_samples(scene, seen, lesson, index, random)

    def get_state(self) -> State:
        state = {name: getattr(self, name).get_state() for name in (*_PARTS, "scan")}
        values = {name: deepcopy(getattr(self, name)) for name in _VALUES}
        return state | values | {"settings": asdict(self.settings)}

    @classmethod
    def from_state(cls, state: State, model: TrafficModel) -> "Learner":
        learner = cls(model, Adaptation(**state["settings"]))
        vars(learner).update({name: kind.from_state(state[name]) for name, kind in _PARTS.items()})  # type: ignore[attr-defined]
        vars(learner).update({name: deepcopy(state[name]) for name in _VALUES})
        learner.scan.set_state(state["scan"])
        return learner

    def _describe(self, scene: Scene, boxes: np.ndarray, needed: np.ndarray | None = None) -> np.ndarray:
        # The global refiner's view, since the local one's would shift under the samples already held.
        return describe(self.model.descriptors, self.model.proposer, scene, boxes, needed)

    def _endorse(self, seen: Sightings, lesson: Lesson) -> None:
        nearest, iou = xyxy.best_overlap(seen.boxes, lesson.vehicles)
        confirmed = (iou > 0.6) & (seen.links.track != UNKNOWN)
        fresh = np.column_stack([seen.links.track[confirmed], lesson.class_id[nearest[confirmed]]])
        self.endorsed = np.vstack(
            [self.endorsed[np.isin(self.endorsed[:, 0], self.linker.open_tracks())], fresh]
        )[-500:]
        self.has_teacher = True

    def _endorsed_classes(self, tracks: np.ndarray) -> np.ndarray:
        classes = dict(zip(*self.endorsed.T.tolist(), strict=True))
        return np.array([classes.get(track, UNKNOWN) for track in tracks.tolist()], int)

    def _choose_samples(
        self, scene: Scene, seen: Sightings, lesson: Lesson, index: int, random: np.random.Generator
    ) -> None:
        settings, count = self.settings, round(lesson.weight)
        vehicles = random.permutation(len(lesson.vehicles))[: count * settings.learn_vehicles]
        negative = np.flatnonzero(lesson.is_background(seen.boxes))
        # Of the few most like a vehicle, those furthest from the background samples so far.
        negative = seen.boxes[negative[np.argsort(-seen.odds[negative])][: 3 * count]]
        if settings.entropy:
            negative = negative[np.argsort(-self.local.entropy(xyxy.centres(negative)), kind="stable")]
        boxes = np.vstack([lesson.vehicles[vehicles], negative[: count * settings.learn_background]])
        rows = self._describe(scene, boxes)
        labels = [self.class_names[k] for k in lesson.class_id[vehicles]] + [BACKGROUND] * (
            len(boxes) - len(vehicles)
        )
        still = np.flatnonzero(random.random(len(vehicles)) < _STANDING_SHARE)
        rows[still] = standing(rows[still])
        self.journal.note_patches(index, labels, cut_crops(scene, boxes))
        for row, label, place in zip(rows, labels, xyxy.centres(boxes), strict=True):
            self.pending.append({"rows": row, "labels": label, "places": place, "times": self.time})
        if len(self.pending) >= _SAMPLES_AN_UPDATE:
            columns = {name: np.array([sample[name] for sample in self.pending]) for name in self.pending[0]}
            self.local.update(**columns, settings=settings)
            self.pending = []
            self.journal.note_weights(index, self.local.mkl.classes_.tolist(), self.local.mkl.kernel_weights_)


def _odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(np.clip(probabilities, 0.01, 0.99))
