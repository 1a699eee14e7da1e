"""Vehicles in frames or stills from an aircraft or a drone."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from kernelsight.aerial.model import BUNDLED, AerialModel
from kernelsight.aerial.poses import ANGLE, bounding_boxes, rescale
from kernelsight.aerial.survey import survey
from kernelsight.aerial.window import Neighbourhood, SlidingWindow, load_view, working_scale
from kernelsight.analysis.detector import Detector
from kernelsight.analysis.tracking import Tracker
from kernelsight.detections import UNKNOWN, Detections, FrameResult
from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.parallel import map_ahead, worker_threads
from kernelsight.state import State

LENGTH_LIMITS_PX = (3, 1000)


class _Tracker(Tracker):
    """No track leads into or out of a still, whose boxes are those with an unknown `moving`."""

    def push(self, result: FrameResult) -> list[FrameResult]:
        if (result.detections.moving == UNKNOWN).any():
            return self.finish() + super().push(result) + self.finish()
        return super().push(result)


class AerialDetector(Detector):
    """Finds moving vehicles by registration, a median background, and HOG and Haar features in GMKL.

    Parameters
    ----------
    model : a model or its file. By default the bundled one.
    vehicle_length : of an ordinary car, in pixels. By default it is worked out from each recording.
    parked : also find standing vehicles, and search a frame that registers with no other as a still.
        A recording of one frame is always searched so.

    Attributes
    ----------
    options : what a run should record. `options["vehicle_length"]` is the length in use.
    """

    def __init__(
        self,
        model: AerialModel | str | Path | None = None,
        vehicle_length: float | None = None,
        parked: bool = False,
        scheduler: str | None = None,
    ) -> None:
        low, high = LENGTH_LIMITS_PX
        if vehicle_length is not None and not low <= vehicle_length <= high:
            raise InputError(
                f"The vehicle length is {vehicle_length:g}. Give the length of a car in pixels, "
                f"from {low} to {high}."
            )
        self.model = model if isinstance(model, AerialModel) else AerialModel.load(model or BUNDLED)
        self.options = {
            "vehicle_length": vehicle_length,
            "vehicle_length_given": vehicle_length is not None,
            "parked": parked,
            "key_stride": 1,
        }
        self._parked, self._scheduler = parked, scheduler
        self.source = self.model.source
        self._window, self._tracker = SlidingWindow(), _Tracker()

    @property
    def vehicle_length(self) -> float:
        if self.options["vehicle_length"] is None:
            raise InputError(
                "The vehicle length is not known yet. Pass vehicle_length, or first call measure(frames)."
            )
        return self.options["vehicle_length"]

    def measure(self, frames: Iterable[Frame]) -> float:
        """Work out from the first frames the vehicle length, unless it was given, and the spacing of key
        frames, where they have no times. Both are used from now on."""
        frames = iter(frames)
        first = list(islice(frames, 2))
        parked = self.options["parked"] = self._parked or len(first) == 1
        given = self.vehicle_length if self.options["vehicle_length_given"] else None
        with worker_threads() as pool:
            length, stride = survey(chain(first, frames), self.model, pool, given, parked)
        self.options.update(vehicle_length=length, key_stride=stride)
        self._window = SlidingWindow(stride)
        return length

    def begin(self, frames: Iterable[Frame]) -> None:
        super().begin(frames)
        self.measure(frames)

    def finish(self) -> list[FrameResult]:
        results = super().finish()
        self._tracker = _Tracker()
        return results

    def get_state(self) -> State:
        return {
            "model": self.model.get_state(),
            "options": dict(self.options),
            "parked": self._parked,
            "window": self._window.get_state(),
            "tracker": self._tracker.get_state(),
        }

    @classmethod
    def from_state(
        cls, state: State, frames: Iterable[Frame] = (), scheduler: str | None = None
    ) -> "AerialDetector":
        detector = cls(AerialModel.from_state(state["model"]), parked=state["parked"], scheduler=scheduler)
        detector.options, detector._window = dict(state["options"]), SlidingWindow.from_state(state["window"])
        detector._tracker = _Tracker.from_state(state["tracker"])
        return detector

    def _search_next(self, frame: Frame) -> list[FrameResult]:
        view = load_view(frame, working_scale(self.vehicle_length))
        return [self._search(each) for each in self._window.push(view)]

    def _search_all(self, frames: Iterable[Frame]) -> Iterator[FrameResult]:
        with worker_threads() as pool:
            yield from map_ahead(pool, self._search, self._neighbourhoods(frames, pool))

    def _search_rest(self) -> list[FrameResult]:
        with worker_threads() as pool:
            return list(pool.map(self._search, self._end_window()))

    def _neighbourhoods(self, frames: Iterable[Frame], pool: Executor) -> Iterator[Neighbourhood]:
        for view in map_ahead(pool, partial(load_view, scale=working_scale(self.vehicle_length)), frames):
            yield from self._window.push(view)

    def _end_window(self) -> list[Neighbourhood]:
        window, self._window = self._window, SlidingWindow(self.options["key_stride"])
        ended = window.finish()
        return [ended[0].or_still()] if [each.view.index for each in ended] == [0] else ended

    def _search(self, neighbourhood: Neighbourhood) -> FrameResult:
        neighbourhood = neighbourhood.or_still() if self._parked else neighbourhood
        view = neighbourhood.view
        if view.problem or view.size is None:
            return FrameResult(view.index, view.time, Detections(), size=view.size, problem=view.problem)
        poses, scores, moving = self.model.search(neighbourhood.scene(self.vehicle_length), self._parked)
        poses = rescale(poses, view.to_source)
        inside = ((poses[:, :2] > 0) & (poses[:, :2] < view.size)).all(1)
        boxes = Detections(
            np.clip(bounding_boxes(poses), 0, np.tile(view.size, 2)),
            frame=view.index,
            confidence=scores,
            moving=moving,
            angle=np.degrees(poses[:, ANGLE]) % 180,
        )
        transform = np.eye(3) if view.index == 0 else neighbourhood.transform
        return FrameResult(view.index, view.time, boxes[inside], transform, view.size)
