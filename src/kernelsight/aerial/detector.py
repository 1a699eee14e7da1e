"""Vehicles in frames or stills from an aircraft or a drone."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path

from kernelsight.aerial.head import Head
from kernelsight.aerial.model import BUNDLED, AerialModel
from kernelsight.aerial.remote import RemoteSearch
from kernelsight.aerial.search import Search
from kernelsight.aerial.survey import LENGTH_LIMITS_PX, survey
from kernelsight.aerial.tiles import tiles_of
from kernelsight.aerial.view import TILE_SIDE, View, load_view, working_scale
from kernelsight.aerial.window import Neighbourhood, SlidingWindow
from kernelsight.analysis.detector import Detector
from kernelsight.analysis.tracking import Tracker
from kernelsight.cluster import connect
from kernelsight.detections import UNKNOWN, FrameResult
from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.parallel import image_threads, map_ahead
from kernelsight.state import State


class _Tracker(Tracker):
    """No track leads into or out of a still, whose boxes are those with an unknown `moving`."""

    def push(self, result: FrameResult) -> list[FrameResult]:
        if (result.detections.moving == UNKNOWN).any():
            return self.finish() + super().push(result) + self.finish()
        return super().push(result)


def _twice(frames: Iterable[Frame]) -> tuple[Iterator[Frame], Iterator[Frame]]:
    """For a leader and a follower. `tee` would hold dozens of frames that both have passed."""
    passed: deque[Frame] = deque()

    def lead() -> Iterator[Frame]:
        for frame in frames:
            passed.append(frame)
            yield frame

    def follow() -> Iterator[Frame]:
        while passed:
            yield passed.popleft()

    return lead(), follow()


class AerialDetector(Detector):
    """Finds moving vehicles by registration, a median background, and HOG and Haar features in GMKL.

    Parameters
    ----------
    model : a model or its file. By default the bundled one.
    vehicle_length : of an ordinary car, in pixels. By default it is worked out from each recording.
    parked : also find standing vehicles, and search a frame that registers with no other as a still.
        A recording of one frame is always searched so.
    scheduler : the address of a Dask scheduler, whose workers then do the work of `run` and `feed`.

    Attributes
    ----------
    options : what a run should record. `options["vehicle_length"]` is the length in use.
    """

    scene = "aerial"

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
            "vehicle_length": vehicle_length and float(vehicle_length),
            "vehicle_length_given": vehicle_length is not None,
            "parked": parked,
            "key_stride": 1,
        }
        self._parked, self._scheduler = parked, scheduler
        self.source = self.model.source
        self._window, self._tracker = SlidingWindow(), _Tracker()
        self._head, self._connection = Head(), ExitStack()
        self._remote: RemoteSearch | None = None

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
        with image_threads() as pool:
            length, stride = survey(chain(first, frames), self.model, pool, given, parked)
        self.options.update(vehicle_length=length, key_stride=stride)
        self._window = SlidingWindow(stride)
        return length

    def begin(self, frames: Iterable[Frame]) -> None:
        super().begin(frames)
        if self._scheduler:
            with connect(self._scheduler):  # a wrong address should not wait for the survey
                pass
        self.measure(frames if self._scheduler else map(self._head.hold, frames))

    def finish(self) -> list[FrameResult]:
        results = super().finish()
        self._tracker, self._remote, self._head = _Tracker(), None, Head()
        self._connection.close()
        return results

    def save(self, path: str | Path) -> None:
        self.model.save(path)

    def get_state(self, with_model: bool = True) -> State:
        return {
            "model": self.model.get_state() if with_model else None,
            "options": dict(self.options),
            "parked": self._parked,
            "window": self._window.get_state(),
            "tracker": self._tracker.get_state(),
        }

    @classmethod
    def from_state(
        cls, state: State, frames: Iterable[Frame] = (), scheduler: str | None = None
    ) -> "AerialDetector":
        """`frames` is the whole recording. Only giant frames, which no state holds, are read from it."""
        detector = cls(AerialModel.from_state(state["model"]), parked=state["parked"], scheduler=scheduler)
        detector.set_state(state, frames)
        return detector

    def set_state(self, state: State, frames: Iterable[Frame] = ()) -> None:
        self._window = SlidingWindow.from_state(state["window"], frames)
        self._tracker = _Tracker.from_state(state["tracker"])
        self._head = Head()
        self.options.update(state["options"])

    @property
    def _search(self) -> Search:
        return Search(self.model, self.vehicle_length, self._parked)

    def _search_next(self, frame: Frame) -> list[FrameResult]:
        frame = self._head.release(frame)
        search, view = self._search, load_view(frame, working_scale(self.vehicle_length), TILE_SIDE)
        frames = map(tiles_of, self._neighbourhoods([view], [frame]))
        return [search.join(tiles, list(map(search.find, tiles))) for tiles in frames]

    def _search_all(self, frames: Iterable[Frame]) -> Iterator[FrameResult]:
        scale, (frames, again) = working_scale(self.vehicle_length), _twice(map(self._head.release, frames))
        with self._workers() as (search, pool):
            if isinstance(search, RemoteSearch):
                views = search.views(frames, pool, scale, TILE_SIDE)
            else:
                views = map_ahead(pool, partial(load_view, scale=scale, tile_side=TILE_SIDE), frames)
            yield from search.run(self._neighbourhoods(views, again), pool)

    def _search_rest(self) -> list[FrameResult]:
        window, self._window = self._window, SlidingWindow(self.options["key_stride"])
        if not (ended := window.finish()):
            return []
        if self._parked or [each.view.index for each in ended] == [0]:
            ended = [each.or_still() for each in ended]
        with self._workers() as (search, pool):
            return list(search.run(ended, pool))

    def _neighbourhoods(self, views: Iterable[View], frames: Iterable[Frame]) -> Iterator[Neighbourhood]:
        for view, frame in zip(views, frames, strict=True):
            for each in self._window.push(view, frame):
                yield each.or_still() if self._parked else each

    @contextmanager
    def _workers(self) -> Iterator[tuple[Search | RemoteSearch, Executor]]:
        """A connection to the scheduler lasts until the recording ends or an error passes through here."""
        remote, self._remote = self._remote, None
        with self._connection as connection, image_threads() as pool:
            if self._scheduler and not remote:
                remote = RemoteSearch(connection.enter_context(connect(self._scheduler)), self._search)
            yield remote or self._search, pool
            self._connection, self._remote = connection.pop_all(), remote
