"""All that the detector learns of one camera, and how each frame adds to it."""

import sys
from copy import deepcopy
from dataclasses import asdict
from functools import partial

import numpy as np

from kernelsight.analysis.linking import Linker
from kernelsight.detections import UNKNOWN
from kernelsight.parallel import one_blas_thread
from kernelsight.state import State
from kernelsight.traffic import boxes as xyxy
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
from kernelsight.traffic.local_scan import scan_examples
from kernelsight.traffic.model import TrafficModel
from kernelsight.traffic.photos import BACKGROUND
from kernelsight.traffic.samples import cut_crops, standing
from kernelsight.traffic.scenes import Scene
from kernelsight.traffic.scoring import score
from kernelsight.traffic.scout import Feedback, Glimpse, Scout
from kernelsight.traffic.settings import Adaptation

# A teacher's lessons are the better ones, so few others are mixed in until it has been silent a while.
_SELF_TAUGHT_SHARES, _SILENT_FRAMES = (0.2, 0.6), 15
_SAMPLES_AN_UPDATE = 16
_STANDING_SHARE = 0.25
# Frames closer together than the first gap repeat each other, and would be overlearned. Once a view is
# known and has no teacher, the gap grows to the second: still short beside a change of light.
_LESSON_SECONDS = (0.19, 0.99)
_LESSONS_TO_KNOW = (100, 150)
# In box sizes. The scan finds faster vehicles anyway, and a guess at them only blurs its boxes.
_EXPECTED_REACH = 0.5
_BOXES_WITH_WORDS = 16
_PARTS = {"layout": Layout, "linker": Linker, "journal": Journal, "local": LocalClassifier}
_VALUES = (
    *("class_names", "taught_names", "view", "frames", "lessons", "next_lesson", "last_taught"),
    *("pending", "endorsed"),
)


class Learner:
    """Give each frame to `scout.glimpse`, and what that returns to `take`, then `study`."""

    def __init__(self, model: TrafficModel, settings: Adaptation) -> None:
        self.model, self.settings = model, settings
        self.scout, self.layout, self.linker = Scout(model.proposer), Layout(), Linker(start_score=0.3)
        with one_blas_thread():
            self.local = LocalClassifier.start(model, settings)
        self.journal = Journal()
        self.class_names = model.class_names
        self.taught_names: list[str] = []
        self.view = self.frames = self.lessons = self.last_taught = 0
        self.next_lesson = 0.0
        self.pending: list[list] = []
        self.endorsed = np.empty((0, 2), np.int64)  # tracks that a teacher confirmed, and their classes

    @property
    def has_teacher(self) -> bool:
        return self.last_taught > 0

    def take(self, glimpse: Glimpse, begins_recording: bool) -> None:
        if glimpse.view != self.view:
            self.view, self.layout, self.lessons = glimpse.view, Layout(), 0
            self.linker.reset()
            # Self-taught lessons of another view or light mislead more than they help.
            if self.local.scene_vehicles and not self.has_teacher:
                self.local, self.pending = LocalClassifier.start(self.model, self.settings), []
        if begins_recording:
            self.journal = Journal()
            self.linker.reset()
        if not glimpse.is_strange:
            self.layout.watch(glimpse.change, glimpse.time)

    def adopt_classes(self, names: list[str]) -> None:
        """From now on, boxes get only the labels that a teacher uses."""
        self.taught_names = list(dict.fromkeys([*self.taught_names, *names]))
        self.class_names = list(dict.fromkeys([*self.class_names, *names]))

    def advice(self, scene: Scene, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Advice:
        """Weigh a teacher's boxes. Its classes become the learner's too."""
        kept, _ = xyxy.suppress(boxes, scores + 1e-6, 0.6, len(boxes))
        boxes, scores, labels = boxes[kept], scores[kept], labels[kept]
        trusted, doubted = weigh_advice(boxes, scores, partial(self.model.opinion, scene), self.layout)
        self.adopt_classes(labels[trusted].tolist())
        class_id = np.array([self.class_names.index(name) for name in labels[trusted]], int)
        return Advice(boxes[trusted], scores[trusted], class_id, boxes[doubted])

    def study(self, glimpse: Glimpse, advice: Advice | None, index: int) -> Sightings:
        """Score the frame, and only then learn from it."""
        is_lesson = not glimpse.is_strange and (advice is not None or glimpse.time >= self.next_lesson)
        # Beside a teacher's cost, words for all are cheap, and they tell its classes apart.
        with_words = sys.maxsize if self.has_teacher else _BOXES_WITH_WORDS * is_lesson
        seen, feedback = score(self, glimpse, advice, with_words), Feedback(glimpse.view, glimpse.time)
        self.frames += 1
        if not glimpse.is_strange:
            sure = sure_vehicles(seen, self.settings)
            passing = seen.boxes[sure & (seen.links.travel > 0.6) & (seen.ground.motion > 0.25)]
            self.layout.mark_driven(passing)
            feedback.grey, feedback.passing = glimpse.scene.grey, passing
            if is_lesson:
                self._learn(glimpse, seen, sure, advice, index, feedback)
        if self.settings.tracks:
            feedback.expected = self.linker.predicted(glimpse.time + 2 * glimpse.elapsed, _EXPECTED_REACH)[1]
        feedback.knows_view = self.lessons >= _LESSONS_TO_KNOW[0]
        feedback.sizes, feedback.has_teacher = self.layout.sizes, self.has_teacher
        self.scout.tell(glimpse, feedback)
        return seen

    def endorsed_classes(self, tracks: np.ndarray) -> np.ndarray:
        classes = dict(zip(*self.endorsed.T.tolist(), strict=True))
        return np.array([classes.get(track, UNKNOWN) for track in tracks.tolist()], int)

    def get_state(self) -> State:
        state = {name: getattr(self, name).get_state() for name in (*_PARTS, "scout")}
        values = {name: deepcopy(getattr(self, name)) for name in _VALUES}
        return state | values | {"settings": asdict(self.settings)}

    @classmethod
    def from_state(cls, state: State, model: TrafficModel) -> "Learner":
        learner = cls(model, Adaptation(**state["settings"]))
        vars(learner).update({name: kind.from_state(state[name]) for name, kind in _PARTS.items()})  # type: ignore[attr-defined]
        vars(learner).update({name: deepcopy(state[name]) for name in _VALUES})
        learner.scout.set_state(state["scout"])
        return learner

    def _learn(
        self,
        glimpse: Glimpse,
        seen: Sightings,
        sure: np.ndarray,
        advice: Advice | None,
        index: int,
        feedback: Feedback,
    ) -> None:
        settings, layout, scene = self.settings, self.layout, glimpse.scene
        random = np.random.default_rng(self.frames)
        if advice is None:
            lesson = self_taught(seen, sure, partial(self.model.opinion, scene), layout, settings)
        else:
            lesson = taught(advice, seen)
            self._endorse(seen, lesson)
        self.lessons = 0 if self.has_teacher else self.lessons + (len(lesson.vehicles) > 0)
        self.next_lesson = glimpse.time + float(np.interp(self.lessons, _LESSONS_TO_KNOW, _LESSON_SECONDS))
        if settings.sizes:
            layout.learn_sizes(lesson.vehicles[xyxy.is_inside(lesson.vehicles, scene.shape)])
        share = _SELF_TAUGHT_SHARES[self.frames > self.last_taught + _SILENT_FRAMES]
        if advice is not None or not self.has_teacher or random.random() < share:
            self._choose_samples(glimpse, seen, lesson, index, random)
            if settings.tune_scan:
                feedback.examples = scan_examples(scene, glimpse.proposals, lesson, random)
        feedback.steps = settings.tune_scan * lesson.weight * (2 if self.has_teacher else 1)

    def _endorse(self, seen: Sightings, lesson: Lesson) -> None:
        nearest, iou = xyxy.best_overlap(seen.boxes, lesson.vehicles)
        confirmed = (iou > 0.6) & (seen.links.track != UNKNOWN)
        fresh = np.column_stack([seen.links.track[confirmed], lesson.class_id[nearest[confirmed]]])
        self.endorsed = np.vstack(
            [self.endorsed[np.isin(self.endorsed[:, 0], self.linker.open_tracks())], fresh]
        )[-500:]
        self.last_taught = self.frames

    def _choose_samples(
        self, glimpse: Glimpse, seen: Sightings, lesson: Lesson, index: int, random: np.random.Generator
    ) -> None:
        settings, count = self.settings, lesson.weight
        vehicles = random.permutation(len(lesson.vehicles))[: count * settings.learn_vehicles]
        negative = np.flatnonzero(lesson.is_background(seen.boxes))
        # Of the few most like a vehicle, those furthest from the background samples so far.
        negative = seen.boxes[negative[np.argsort(-seen.odds[negative])][: 3 * count]]
        if settings.entropy:
            negative = negative[np.argsort(-self.local.entropy(xyxy.centres(negative)), kind="stable")]
        boxes = np.vstack([lesson.vehicles[vehicles], negative[: count * settings.learn_background]])
        crops, cues = cut_crops(glimpse.scene, boxes), self.model.cues(glimpse.scene, boxes)
        labels = [self.class_names[k] for k in lesson.class_id[vehicles]]
        labels += [BACKGROUND] * (len(boxes) - len(vehicles))
        still = np.flatnonzero(random.random(len(vehicles)) < _STANDING_SHARE)
        cues[still] = standing(cues[still])
        self.journal.note_patches(index, labels, crops)
        for sample in zip(crops, cues, labels, xyxy.centres(boxes), strict=True):
            self.pending.append([*sample, glimpse.time])
        if len(self.pending) >= _SAMPLES_AN_UPDATE:
            crops, cues, names, places, times = map(np.array, zip(*self.pending, strict=True))
            rows = np.hstack([self.model.descriptors.transform(crops), cues])
            self.local.update(rows, names, places, times, settings)
            self.pending = []
            self.journal.note_weights(index, self.local.mkl.classes_.tolist(), self.local.mkl.kernel_weights_)
