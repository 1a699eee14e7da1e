"""Vehicles in video from a fixed camera, by a detector that tunes itself to the scene."""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import expit

from kernelsight.analysis.detector import Detector
from kernelsight.analysis.tracking import Tracker
from kernelsight.detections import WORKING_POINT, Detections, FrameResult
from kernelsight.errors import InputError, InputWarning
from kernelsight.features.channels import BOX_PX
from kernelsight.frame import Frame
from kernelsight.io.model_file import describe_model_file, load_model, write_model_file
from kernelsight.parallel import image_threads, map_ahead
from kernelsight.relay import relay
from kernelsight.state import State
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.journal import Journal
from kernelsight.traffic.learner import Learner
from kernelsight.traffic.lessons import Advice
from kernelsight.traffic.model import BUNDLED, TrafficModel
from kernelsight.traffic.proposer import MOST_BOXES, fade_small
from kernelsight.traffic.scenes import UNTIMED_FPS, Scene, to_working_size
from kernelsight.traffic.scout import Glimpse
from kernelsight.traffic.settings import Adaptation
from kernelsight.traffic.teacher import Budget, Teacher, open_teacher, vehicles_among

_LEAST_HEIGHT_PX = 6
_CUTS_RECORDED = 100


@dataclass(frozen=True)
class _Picture:
    """A frame at the working size, or the reason why there is none. Scouting adds one of the last two."""

    frame: Frame
    scene: Scene | None = None
    size: tuple[int, int] = (0, 0)
    problem: str | None = None
    glimpse: Glimpse | None = None
    found: Detections | None = None


class TrafficDetector(Detector):
    """A fixed global detector, and a local one that learns from each frame after reporting it.

    Parameters
    ----------
    model : a model, or a file from training or from `save`. By default the bundled one.
    adapt : False runs the global detector alone. An `Adaptation` turns single parts off.
    teacher : another detector to learn from: a callable from an RGB frame to `Detections`, the name or
        folder of a Hugging Face object detector, or boxes on some frames as `Detections` or a CSV file.
    min_height : of the vehicles to find, in pixels. By default a twentieth of the frame's height.

    Attributes
    ----------
    learner : what has been learned of the camera, or None. It carries over to the next recording.
    """

    scene = "traffic"

    def __init__(
        self,
        model: TrafficModel | str | Path | None = None,
        adapt: bool | Adaptation = True,
        teacher: Teacher | None = None,
        min_height: float | None = None,
    ) -> None:
        if min_height is not None and not _LEAST_HEIGHT_PX <= min_height < np.inf:
            raise InputError(f"The minimum height is {min_height:g}. Give {_LEAST_HEIGHT_PX} pixels or more.")
        if teacher is not None and not adapt:
            raise InputError("A teacher is of no use without adaptation. Leave out --teacher or --no-adapt.")
        self.learner: Learner | None = None
        if isinstance(model, TrafficModel):
            self.model, self.source = model, {}
        else:
            self.model, self.learner = load_model(model or BUNDLED, "traffic", _model_and_learner)
            self.source = describe_model_file(model or BUNDLED)
        if not adapt:
            self.learner = None
        elif self.learner is None:
            self.learner = Learner(self.model, Adaptation() if adapt is True else adapt)
        elif adapt is not True:
            self.learner.settings = adapt
        self._teacher = None if teacher is None else open_teacher(teacher)
        if self.learner and isinstance(self._teacher, Detections):
            # At once, since a track that starts before the first lesson keeps its class.
            self.learner.adopt_classes(vehicles_among(self._teacher).label.tolist())
        named = str(teacher) if isinstance(teacher, str | Path) else teacher is not None or None
        self.options = {
            "adapt": bool(adapt),
            "teacher": named,
            "min_height": min_height and float(min_height),
        }
        if isinstance(teacher, str | Path) and Path(teacher).is_file():
            self.options["teacher_sha256"] = describe_model_file(teacher)["sha256"]
        if self.learner and self.learner.settings != Adaptation():
            self.options["adaptation"] = asdict(self.learner.settings)
        self._tracker, self._budget = Tracker(), Budget()
        self._last_time: float | None = None
        self._first_size: tuple[int, int] | None = None

    @property
    def journal(self) -> Journal | None:
        return self.learner.journal if self.learner else None

    def save(self, path: str | Path) -> None:
        """Write the model with all that was learned, for this camera's next recording."""
        write_model_file(path, "traffic", self._learned())

    def get_state(self, with_model: bool = True) -> State:
        parts = {"tracker": self._tracker.get_state(), "budget": self._budget.get_state()}
        place = {"options": dict(self.options), "last_time": self._last_time, "first_size": self._first_size}
        return self._learned(with_model) | parts | place

    @classmethod
    def from_state(cls, state: State, teacher: Teacher | None = None) -> "TrafficDetector":
        """A state holds no code, so give the teacher again if there was one."""
        detector = cls(TrafficModel.from_state(state["model"]), state["learner"] is not None, teacher)
        detector.set_state(state)
        return detector

    def set_state(self, state: State, frames: Iterable[Frame] = ()) -> None:
        self.learner = Learner.from_state(state["learner"], self.model) if state["learner"] else None
        self.options.update(state["options"])
        self._tracker, self._budget = Tracker.from_state(state["tracker"]), Budget.from_state(state["budget"])
        self._last_time, self._first_size = state["last_time"], state["first_size"]

    def _learned(self, with_model: bool = True) -> State:
        model = self.model.get_state() if with_model else None
        return {"model": model, "learner": self.learner and self.learner.get_state()}

    def _search_next(self, frame: Frame) -> list[FrameResult]:
        return [self._conclude(self._scout(self._load(frame)))]

    def _search_all(self, frames: Iterable[Frame]) -> Iterator[FrameResult]:
        pictures = map(self._load, frames)
        with image_threads() as pool:
            if self.learner:
                yield from map(self._conclude, relay(self._scout, pictures))
            else:
                yield from map(self._conclude, map_ahead(pool, self._scout, pictures))

    def _search_rest(self) -> list[FrameResult]:
        watched = self._first_size is not None
        self._last_time, self._first_size = None, None
        if watched and self._teacher is not None and not self.options.get("teacher_boxes"):
            warnings.warn(
                "The teacher gave no box to learn from. Check that its frames count from 0 and lie in this "
                "recording, and that its boxes are in the frames' pixels, sure, and over --min-height.",
                InputWarning,
                stacklevel=2,
            )
        return []

    def _load(self, frame: Frame) -> _Picture:
        try:
            pixels = frame.read()
        except InputError as error:
            return _Picture(frame, problem=str(error))
        scene = Scene(to_working_size(pixels, self.options["min_height"])[0])
        _ = scene.grey  # now, while this thread has time to spare
        return _Picture(frame, scene, (pixels.shape[1], pixels.shape[0]))

    def _scout(self, picture: _Picture) -> _Picture:
        if picture.scene is None:
            return picture
        if self.learner is None:
            return replace(picture, found=self._search_globally(picture.scene))
        time, is_first = picture.frame.time, self._last_time is None
        gap = math.nan if time is None or self._last_time is None else time - self._last_time
        self._last_time = math.nan if time is None else time
        elapsed, motion = gap if gap > 0 else 1 / UNTIMED_FPS, self.learner.settings.motion
        return replace(picture, glimpse=self.learner.scout.glimpse(picture.scene, elapsed, motion, is_first))

    def _conclude(self, picture: _Picture) -> FrameResult:
        frame, found, motion = picture.frame, picture.found, np.eye(3)
        if picture.scene is None:
            return FrameResult(frame.index, frame.time, Detections(), problem=picture.problem)
        (height, width), (source_width, source_height) = picture.scene.shape, picture.size
        across, down = width / source_width, height / source_height
        scale = np.array([across, down, across, down])
        if self.learner and picture.glimpse:
            found, motion = (
                self._study(self.learner, frame, picture.glimpse, scale),
                picture.glimpse.transform,
            )
        assert found is not None
        first_width, first_height = self._first_size = self._first_size or picture.size
        to_working = np.array([[across, 0, -0.5], [0, down, -0.5], [0, 0, 1]])
        # A camera's files may differ in resolution, and counting lines are in the first one's pixels.
        wider, taller = first_width / width, first_height / height
        to_first = np.array([[wider, 0, wider / 2], [0, taller, taller / 2], [0, 0, 1]])
        found.xyxy, found.frame[:] = found.xyxy / scale, frame.index
        transform = (to_first @ motion @ to_working).round(12) + 0.0
        return FrameResult(frame.index, frame.time, found, transform, picture.size)

    def _search_globally(self, scene: Scene) -> Detections:
        model = self.model
        boxes = model.proposer.propose(scene.pyramid, scene.shape, MOST_BOXES).boxes
        odds, by_class = model.judge(
            model.describe(scene, boxes, model.needed, len(boxes)), model.class_names
        )
        scores = expit(fade_small(boxes, xyxy.discount_nested(boxes, odds)))
        return Detections(
            boxes, confidence=scores, class_id=by_class.argmax(1), class_names=model.class_names
        )

    def _study(self, learner: Learner, frame: Frame, glimpse: Glimpse, scale: np.ndarray) -> Detections:
        if glimpse.view != learner.view:
            self._budget.note_new_scene()
            if self._first_size is not None:
                self.options["cuts"] = [*self.options.get("cuts", []), frame.index][:_CUTS_RECORDED]
        learner.take(glimpse, begins_recording=self._first_size is None)
        advice = self._ask_teacher(learner, frame, glimpse.scene, scale)
        if advice is not None:
            self.options["teacher_boxes"] = self.options.get("teacher_boxes", 0) + len(advice.vehicles)
            own = glimpse.proposals.boxes[glimpse.proposals.scores >= WORKING_POINT]
            self._budget.note_agreement(_agreement(advice, own))
        seen = learner.study(glimpse, advice, frame.index)
        scores = expit(fade_small(seen.boxes, seen.reported_odds))
        return Detections(
            seen.boxes, confidence=scores, class_id=seen.class_id, class_names=learner.class_names
        )

    def _ask_teacher(self, learner: Learner, frame: Frame, scene: Scene, scale: np.ndarray) -> Advice | None:
        if isinstance(self._teacher, Detections):
            told = self._teacher[self._teacher.frame == frame.index]
            if not len(told):
                return None
        elif self._teacher is not None and self._budget.is_due():
            told = self._teacher(frame.read())
            self.options["teacher_calls"] = self._budget.calls
            if not isinstance(told, Detections) and hasattr(told, "xyxy") and hasattr(told, "data"):
                told = Detections.from_supervision(told)
            if not isinstance(told, Detections):
                raise InputError(
                    f"The teacher returned a {type(told).__name__}. Return kernelsight.Detections or "
                    "supervision.Detections."
                )
        else:
            return None
        told = vehicles_among(told)
        return learner.advice(
            scene, xyxy.clipped(told.xyxy * scale, scene.shape), told.confidence, told.label
        )


def _model_and_learner(state: State) -> tuple[TrafficModel, Learner | None]:
    model = TrafficModel.from_state(state["model"])
    return model, Learner.from_state(state["learner"], model) if state.get("learner") else None


def _agreement(advice: Advice, own: np.ndarray) -> float:
    """The share of the teacher's sure vehicles, of a size to be found, that the student found unaided."""
    sure = advice.vehicles[(advice.scores > 0.8) & (xyxy.extent(advice.vehicles) >= BOX_PX)]
    return float(np.mean(xyxy.best_overlap(sure, own)[1] > 0.5)) if len(sure) else 1.0
