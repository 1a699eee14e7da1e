"""What both detectors share: frames go in one at a time, and tracked results come out in order."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import tee
from pathlib import Path
from typing import Any, ClassVar

from kernelsight.analysis.tracking import Tracker
from kernelsight.detections import WORKING_POINT, Detections, FrameResult, gather
from kernelsight.frame import Frame
from kernelsight.parallel import one_blas_thread
from kernelsight.state import State


class Detector(ABC):
    """`detect` gives a recording's boxes at once, and `run` streams them. To feed frames yourself, call
    `push` with each and then `finish`. Results lag by a few frames, until their track ids are settled.

    Attributes
    ----------
    options : what a run should record of how it was made.
    source : the name and checksum of the model's file, if it came from one.
    """

    scene: ClassVar[str]
    options: dict[str, Any]
    source: dict[str, str]
    _tracker: Tracker

    def detect(self, frames: Iterable[Frame], min_score: float = WORKING_POINT) -> Detections:
        """All the boxes of a recording. A frame that is left out raises an `InputWarning`."""
        return gather(self.run(frames), min_score)

    def run(self, frames: Iterable[Frame]) -> Iterator[FrameResult]:
        """One result for each frame of a recording, in order, with boxes of every score."""
        first, frames = tee(frames) if isinstance(frames, Iterator) else (frames, frames)
        self.begin(first)
        del first  # or it would hold on to every frame
        yield from self.feed(frames)
        yield from self.finish()

    def begin(self, frames: Iterable[Frame]) -> None:
        """Start a new recording, looking at its first frames if the detector needs to."""
        self.finish()

    def feed(self, frames: Iterable[Frame]) -> Iterator[FrameResult]:
        """The same as `push` on each frame, but on all cores. Afterwards the state may be saved."""
        for result in self._search_all(frames):
            yield from self._tracker.push(result)

    def push(self, frame: Frame) -> list[FrameResult]:
        """Take the next frame, and return the results that are now final."""
        with one_blas_thread():
            return [done for result in self._search_next(frame) for done in self._tracker.push(result)]

    def finish(self) -> list[FrameResult]:
        """End the recording, and return the remaining results."""
        tracker, self._tracker = self._tracker, Tracker()
        with one_blas_thread():
            rest = [done for result in self._search_rest() for done in tracker.push(result)]
        return rest + tracker.finish()

    def end_tracks(self, highest_id: int = 0) -> list[FrameResult]:
        """Before a gap in the recording. Later tracks also avoid the ids up to `highest_id`."""
        self._tracker.skip_ids(highest_id)
        return self._tracker.finish()

    @abstractmethod
    def save(self, path: str | Path) -> None:
        """Write the model, with all that it has learned."""

    @abstractmethod
    def get_state(self, with_model: bool = True) -> State:
        """`set_state` does without the model, which takes long to pack."""

    @abstractmethod
    def set_state(self, state: State, frames: Iterable[Frame] = ()) -> None:
        """Go on from where a detector with the same model and options stood in the recording `frames`."""

    @abstractmethod
    def _search_next(self, frame: Frame) -> list[FrameResult]: ...

    @abstractmethod
    def _search_all(self, frames: Iterable[Frame]) -> Iterator[FrameResult]:
        """The same as `_search_next` on each frame, but on all cores."""

    @abstractmethod
    def _search_rest(self) -> list[FrameResult]: ...
