"""Moving vehicles in a sequence of frames from an aircraft or a drone."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from itertools import tee
from pathlib import Path

import numpy as np

from kernelsight.aerial.model import BUNDLED, AerialModel
from kernelsight.aerial.poses import ANGLE, bounding_boxes, rescale
from kernelsight.aerial.vehicle_length import estimate_vehicle_length
from kernelsight.aerial.window import Neighbourhood, SlidingWindow, load_view, working_scale
from kernelsight.analysis.detector import Detector
from kernelsight.analysis.tracking import Tracker
from kernelsight.detections import Detections, FrameResult
from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.parallel import map_ahead, worker_threads
from kernelsight.state import State

LENGTH_LIMITS_PX = (3, 1000)


class AerialDetector(Detector):
    """Finds moving vehicles by registration, a median background, and HOG and Haar features in GMKL.

    Parameters
    ----------
    model : a model or its file. By default the bundled one.
    vehicle_length : of an ordinary car, in pixels. By default it is worked out from each recording.

    Attributes
    ----------
    options : what a run should record. `options["vehicle_length"]` is the length in use.
    """

    def __init__(
        self, model: AerialModel | str | Path | None = None, vehicle_length: float | None = None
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
        }
        self.source = self.model.source
        self._window, self._tracker = SlidingWindow(), Tracker()

    @property
    def vehicle_length(self) -> float:
        if self.options["vehicle_length"] is None:
            raise InputError(
                "The vehicle length is not known yet. Pass vehicle_length, or first call measure(frames)."
            )
        return self.options["vehicle_length"]

    def measure(self, frames: Iterable[Frame]) -> float:
        """Work out the vehicle length from the first frames, and use it from now on."""
        with worker_threads() as pool:
            self.options["vehicle_length"] = estimate_vehicle_length(frames, self.model, pool)
        return self.vehicle_length

    def get_state(self) -> State:
        return {
            "model": self.model.get_state(),
            "options": dict(self.options),
            "window": self._window.get_state(),
            "tracker": self._tracker.get_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> "AerialDetector":
        detector = cls(AerialModel.from_state(state["model"]))
        detector.options, detector._window = dict(state["options"]), SlidingWindow.from_state(state["window"])
        detector._tracker = Tracker.from_state(state["tracker"])
        return detector

    def _search_next(self, frame: Frame) -> list[FrameResult]:
        view = load_view(frame, working_scale(self.vehicle_length))
        return [self._search(each) for each in self._window.push(view)]

    def _search_all(self, frames: Iterable[Frame]) -> Iterator[FrameResult]:
        if not self.options["vehicle_length_given"]:
            first, frames = tee(frames) if isinstance(frames, Iterator) else (frames, frames)
            self.measure(first)
            del first  # or it would hold on to every frame
        with worker_threads() as pool:
            yield from map_ahead(pool, self._search, self._neighbourhoods(frames, pool))

    def _search_rest(self) -> list[FrameResult]:
        return [self._search(each) for each in self._end_window()]

    def _neighbourhoods(self, frames: Iterable[Frame], pool: Executor) -> Iterator[Neighbourhood]:
        for view in map_ahead(pool, partial(load_view, scale=working_scale(self.vehicle_length)), frames):
            yield from self._window.push(view)
        yield from self._end_window()

    def _end_window(self) -> list[Neighbourhood]:
        window, self._window = self._window, SlidingWindow()
        return window.finish()

    def _search(self, neighbourhood: Neighbourhood) -> FrameResult:
        view = neighbourhood.view
        if view.problem or view.size is None:
            return FrameResult(view.index, view.time, Detections(), size=view.size, problem=view.problem)
        poses, scores = self.model.search(neighbourhood.scene(self.vehicle_length))
        poses = rescale(poses, view.to_source)
        inside = ((poses[:, :2] > 0) & (poses[:, :2] < view.size)).all(1)
        boxes = Detections(
            np.clip(bounding_boxes(poses), 0, np.tile(view.size, 2)),
            frame=view.index,
            confidence=scores,
            moving=1,
            angle=np.degrees(poses[:, ANGLE]) % 180,
        )
        return FrameResult(view.index, view.time, boxes[inside], neighbourhood.transform, view.size)
