"""All that the detector learns of one camera, and how each frame adds to it."""

from copy import deepcopy
from dataclasses import asdict
from functools import partial

import numpy as np
from scipy.special import expit, logit

from kernelsight.analysis.linking import Linker
from kernelsight.detections import UNKNOWN, Detections
from kernelsight.parallel import one_blas_thread
from kernelsight.state import State
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.background import Background
from kernelsight.traffic.journal import Journal
from kernelsight.traffic.layout import Layout
from kernelsight.traffic.lessons import (
    Advice,
    Lesson,
    Sightings,
    self_taught,
    sure_vehicles,
    taught,
    weigh_advice,
)
from kernelsight.traffic.local_classifier import LocalClassifier
from kernelsight.traffic.local_scan import LocalScan
from kernelsight.traffic.model import TrafficModel
from kernelsight.traffic.photos import BACKGROUND
from kernelsight.traffic.proposer import CORRECTION, MOST_BOXES, Proposals
from kernelsight.traffic.samples import cut_crops, describe, read_decisions, standing
from kernelsight.traffic.scenes import Scene
from kernelsight.traffic.settings import Adaptation

_LOCAL_SLOPE = 3.0
_VEHICLES_FOR_TRUST = 60
_ODDNESS_COST = 6.0
_NEW_TRACK_COST = 0.5
_SCENERY_COST = 1.2
_ENDORSED_GAIN = 0.7
_LOCAL_SHARE = 0.7
_LARGE_VEHICLES = ("bus", "truck", "lorry")
_HISTORY_SHARE = 0.4
# A teacher's lessons are the better ones, so few others are mixed in until it has been silent a while.
_SELF_TAUGHT_SHARES, _SILENT_FRAMES = (0.2, 0.6), 15
_SAMPLES_AN_UPDATE = 16
_STANDING_SHARE = 0.25
# Frames closer together than this repeat each other, and would be overlearned.
_LESSON_SECONDS = 0.19
_PARTS = {
    "background": Background,
    "layout": Layout,
    "linker": Linker,
    "journal": Journal,
    "local": LocalClassifier,
}
_VALUES = (
    "class_names",
    "taught_names",
    "frames",
    "time",
    "next_lesson",
    "last_taught",
    "pending",
    "endorsed",
)


class Learner:
    """For each frame, call `scene`, then `look`, then `learn`. `time` is the learner's own clock."""

    def __init__(self, model: TrafficModel, settings: Adaptation) -> None:
        self.model, self.settings = model, settings
        self.background, self.layout, self.linker = Background(), Layout(), Linker(start_score=0.3)
        with one_blas_thread():
            self.scan, self.local = LocalScan(model.proposer), LocalClassifier.start(model, settings)
        self.journal = Journal()
        self.class_names = model.class_names
        self.taught_names: list[str] = []
        self.frames, self.time, self.last_taught = 0, 0.0, 0
        self.next_lesson = 0.0
        self.pending: list[State] = []
        self.endorsed = np.empty((0, 2), np.int64)  # tracks that a teacher confirmed, and their classes

    @property
    def has_teacher(self) -> bool:
        return self.last_taught > 0

    def scene(self, image: np.ndarray, elapsed: float) -> Scene:
        self.time += elapsed
        scene = Scene(image)
        behind = self.background.behind(scene.grey)
        if self.background.median is None:
            self._begin_view()
        scene = scene.against(behind) if self.settings.motion else scene
        if not self.background.is_strange:
            self.layout.watch(scene.pyramid.change(), self.time)
        return scene

    def begin_recording(self) -> None:
        """Call after the first frame's `scene`: that frame is the one that transforms lead to."""
        self.background.transform, self.journal = np.eye(3), Journal()
        self.linker.reset()

    def adopt_classes(self, names: list[str]) -> None:
        """From now on, boxes get only the labels that a teacher uses."""
        self.taught_names = list(dict.fromkeys([*self.taught_names, *names]))
        self.class_names = list(dict.fromkeys([*self.class_names, *names]))

    def advice(self, scene: Scene, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Advice:
        """Weigh a teacher's boxes. Its classes become the learner's too."""
        kept, _ = xyxy.suppress(boxes, scores + 1e-6, 0.6, len(boxes))
        boxes, scores, labels = boxes[kept], scores[kept], labels[kept]
        opinion = partial(self._second_opinion, scene)
        trusted, doubted = weigh_advice(boxes, scores, opinion, self.layout)
        self.adopt_classes(labels[trusted].tolist())
        class_id = np.array([self.class_names.index(name) for name in labels[trusted]], int)
        return Advice(boxes[trusted], scores[trusted], class_id, boxes[doubted])

    def look(self, scene: Scene, advice: Advice | None = None) -> tuple[Proposals, Sightings]:
        settings, layout = self.settings, self.layout
        expected = self.linker.predicted(self.time)[1] if settings.tracks else None
        proposals = self.scan.proposer.propose(
            scene.pyramid, scene.shape, MOST_BOXES, expected, layout.oddness
        )
        boxes, scores, told = proposals.boxes, proposals.scores, np.empty(0)
        # Nothing that never moves is taught, so the local refiner drifts on it.
        still = (layout.is_scenery(boxes) | layout.is_fixture(boxes)) & (not self.has_teacher)
        steps = self._second_opinion(scene, boxes[still])[:, CORRECTION]
        boxes[still] = xyxy.clipped(xyxy.corrected(boxes[still], steps), scene.shape)
        if advice is not None:
            own, told = xyxy.best_overlap(boxes, advice.vehicles)[1] < 0.5, advice.scores
            boxes, scores = np.vstack([advice.vehicles, boxes[own]]), np.append(told, scores[own])
        odds, class_id = self._classify(scene, boxes, told)
        odds = xyxy.discount_nested(boxes, odds - _ODDNESS_COST * layout.oddness(boxes))
        links = self.linker.link(Detections(boxes, confidence=expit(odds)), self.time)
        endorsed_as = self._endorsed_classes(links.track)
        if settings.tracks:
            history = _HISTORY_SHARE * np.clip(links.hits - 1, 0, 3) / 3
            odds = (
                (1 - history) * odds + history * _odds(links.confidence) - _NEW_TRACK_COST * (links.hits < 2)
            )
        if settings.motion:
            still = (layout.is_scenery(boxes) & (endorsed_as == UNKNOWN)) | layout.is_fixture(boxes)
            odds -= _SCENERY_COST * still
        odds += _ENDORSED_GAIN * (endorsed_as != UNKNOWN)
        return proposals, Sightings(
            boxes, np.where(endorsed_as == UNKNOWN, class_id, endorsed_as), odds, scores, links
        )

    def learn(
        self, scene: Scene, proposals: Proposals, seen: Sightings, advice: Advice | None, index: int
    ) -> None:
        settings, layout, random = self.settings, self.layout, np.random.default_rng(self.frames)
        self.frames += 1
        if self.background.is_strange:
            return
        sure = sure_vehicles(seen, self._endorsed_classes(seen.links.track) != UNKNOWN, layout, settings)
        passing = seen.boxes[sure & (seen.links.travel > 0.6) & (layout.motion(seen.boxes) > 0.25)]
        layout.mark_driven(passing)
        self.background.update(scene.grey, passing, self.time)
        if advice is None and self.time < self.next_lesson:
            return
        self.next_lesson = self.time + _LESSON_SECONDS
        if advice is None:
            lesson = self_taught(seen, sure, partial(self._second_opinion, scene), layout, settings)
        else:
            lesson = taught(advice, seen, layout)
            self._endorse(seen, lesson)
        if settings.sizes:
            layout.learn_sizes(lesson.vehicles[xyxy.is_inside(lesson.vehicles, scene.shape)])
        share = _SELF_TAUGHT_SHARES[self.frames > self.last_taught + _SILENT_FRAMES]
        use = advice is not None or not self.has_teacher or random.random() < share
        if use:
            self._choose_samples(scene, seen, lesson, index, random)
        if settings.tune_scan:
            if use:
                self.scan.remember(scene, proposals, lesson, random)
            for _ in range(lesson.weight * (2 if self.has_teacher else 1)):
                self.scan.practise(random)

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

    def _begin_view(self) -> None:
        """Self-taught lessons of another view or light mislead more than they help. A teacher's are kept."""
        self.layout = Layout()
        self.linker.reset()
        if self.local.scene_vehicles and not self.has_teacher:
            self.scan = LocalScan(self.model.proposer)
            self.local, self.pending = LocalClassifier.start(self.model, self.settings), []

    def _classify(self, scene: Scene, boxes: np.ndarray, told: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log odds and classes. For the first boxes, a teacher's scores stand in for the global ones."""
        rows = self._describe(scene, boxes, self.model.needed | self.local.needed)
        global_odds, global_classes = self.model.judge(rows, self.class_names)
        global_odds[: len(told)] = _odds(told)
        margins, local_classes = read_decisions(self.local.mkl, rows, self.class_names)
        trust = min(self.local.scene_vehicles / _VEHICLES_FOR_TRUST, 1)
        share = trust * _LOCAL_SHARE
        # Without a teacher, all that the local classifier knows of classes is the global one's hearsay.
        class_share = trust if self.has_teacher else share / 2
        by_class = (1 - class_share) * global_classes + class_share * local_classes
        # A crop hides how large its vehicle is beside the others, most of which are cars.
        large = np.isin(self.class_names, _LARGE_VEHICLES) & self.layout.knows_sizes
        by_class[:, large] += (1 - 0.7 * class_share) * np.clip(
            3 * self.layout.relative_size(boxes)[:, None] - 1, -1, 0.5
        )
        if self.taught_names:
            by_class[:, ~np.isin(self.class_names, self.taught_names)] = -np.inf
        class_id = by_class.argmax(1)
        return (1 - share) * global_odds + share * _LOCAL_SLOPE * margins, class_id

    def _second_opinion(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        """The outputs of the global refiner, which no lesson can change."""
        return self.model.proposer.refiner(scene.pyramid.windows(boxes))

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
        self.last_taught = self.frames

    def _endorsed_classes(self, tracks: np.ndarray) -> np.ndarray:
        classes = dict(zip(*self.endorsed.T.tolist(), strict=True))
        return np.array([classes.get(track, UNKNOWN) for track in tracks.tolist()], int)

    def _choose_samples(
        self, scene: Scene, seen: Sightings, lesson: Lesson, index: int, random: np.random.Generator
    ) -> None:
        settings, count = self.settings, lesson.weight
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
