"""Settled track ids, classes and headings, a few frames behind the detector."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from kernelsight.analysis.hypotheses import AXIS, SIZE, WINDOW
from kernelsight.analysis.linking import Linker, ground_boxes
from kernelsight.detections import UNKNOWN, WORKING_POINT, Detections, FrameResult
from kernelsight.state import State

_TracksAt = Callable[[int], tuple[np.ndarray, np.ndarray]]

_MOVING_PACE = 0.3  # box sizes a second
_HANDOVER_REACH = 0.4  # box sizes: two vehicles cannot be this close
_HANDOVER_GROWTH = 1.35


class Tracker:
    """Gives results back in order, at most 8 frames late, with `tracker_id` counted from 1.

    Every box from the working point up gets an id, as does a weaker box that continues such a track.
    A track's boxes get one class. Unknown `moving` is filled in, and a moving box's angle becomes its
    heading. Where transforms stop or start, coordinates have changed, so all tracks end.
    """

    def __init__(self) -> None:
        self._linker = Linker()
        self._waiting: list[FrameResult] = []
        self._settled: dict[int, tuple[int, int]] = {}  # the linker's track -> id and class
        self._previous: list[list[float]] = []  # the last released frame's tracks, with x, y and size
        self._first_guesses: list[np.ndarray] = []  # each waiting frame's tracks as it arrived
        self._class_names: list[str] = []
        self._last_id = 0
        self._registered = False

    def push(self, result: FrameResult) -> list[FrameResult]:
        """Take the next frame's result, and return those that are now final."""
        released = []
        if not result.problem and self._registered != (result.transform is not None):
            released = self.finish()
            self._registered = not self._registered
        self._first_guesses.append(self._linker.link(result.detections, result.time, result.transform).track)
        if len(result.detections) and list(result.detections.class_names) != self._class_names:
            # Frames may differ in their classes, as when a teacher brings new ones.
            boxes = Detections.concatenate([Detections(class_names=self._class_names), result.detections])
            result, self._class_names = replace(result, detections=boxes), list(boxes.class_names)
        self._waiting.append(result)
        if len(self._waiting) == WINDOW:
            released.append(self._release())
        return released

    def finish(self) -> list[FrameResult]:
        """End all tracks, and return the remaining results. Later tracks get new ids."""
        released = [self._release() for _ in range(len(self._waiting))]
        self._linker.reset()
        self._settled, self._previous = {}, []
        return released

    def skip_ids(self, highest: int) -> None:
        """New tracks get ids above this one."""
        self._last_id = max(self._last_id, highest)

    def get_state(self) -> State:
        return {
            "linker": self._linker.get_state(),
            "waiting": [vars(each) | {"detections": each.detections.columns()} for each in self._waiting],
            "settled": [[track, *settled] for track, settled in self._settled.items()],
            "previous": self._previous,
            "class_names": list(self._class_names),
            "first_guesses": list(self._first_guesses),
            "last_id": self._last_id,
            "registered": self._registered,
        }

    @classmethod
    def from_state(cls, state: State) -> "Tracker":
        tracker = cls()
        tracker._linker = Linker.from_state(state["linker"])
        for each in state["waiting"]:
            detections, size = Detections(**each["detections"]), each["size"] and tuple(each["size"])
            tracker._waiting.append(FrameResult(**each | {"detections": detections, "size": size}))
        tracker._settled = {track: (number, class_id) for track, number, class_id in state["settled"]}
        tracker._last_id, tracker._registered = state["last_id"], state["registered"]
        tracker._previous = state["previous"]
        tracker._class_names = list(state["class_names"])
        tracker._first_guesses = list(state["first_guesses"])
        return tracker

    def _release(self) -> FrameResult:
        tracks_at = cache(self._tracks)
        tracks, pace = tracks_at(len(self._waiting) - 1)
        boxes = self._waiting[0].detections
        boxes = boxes.replace(class_names=self._class_names or boxes.class_names)
        boxes.tracker_id[:] = UNKNOWN
        rows = np.flatnonzero((tracks != UNKNOWN) | (boxes.confidence >= WORKING_POINT))
        on_ground = ground_boxes(boxes, self._waiting[0].transform)
        places = on_ground[:, : SIZE + 1]
        self._hand_over(tracks, places, tracks_at)
        self._previous = np.column_stack([tracks, places])[tracks != UNKNOWN].tolist()
        votes = None
        for row, track in zip(rows.tolist(), tracks[rows].tolist(), strict=True):
            if track == UNKNOWN:  # a strong box that belongs with no other
                self._last_id += 1
                boxes.tracker_id[row] = self._last_id
                continue
            if track not in self._settled:
                votes = votes or self._vote(tracks_at)
                self._last_id += 1
                self._settled[track] = self._last_id, votes[track]
            boxes.tracker_id[row], boxes.class_id[row] = self._settled[track]
        if votes:
            live = [*self._linker.open_tracks(), *np.concatenate(self._first_guesses).tolist()]
            self._settled = {track: self._settled[track] for track in live if track in self._settled}
        result = self._waiting.pop(0)
        del self._first_guesses[0]
        _describe_motion(boxes, pace, on_ground[:, AXIS])
        return replace(result, detections=boxes)

    def _tracks(self, age: int) -> tuple[np.ndarray, np.ndarray]:
        """The linker drops a whole path when a rival takes one of its boxes. The rest stay together."""
        tracks, pace = self._linker.revised(age)
        guesses, boxes = self._first_guesses[-1 - age], self._waiting[-1 - age].detections
        rows = ((tracks == UNKNOWN) & (boxes.confidence >= WORKING_POINT)).nonzero()[0]
        if len(rows):
            taken = set(tracks.tolist())
            rows = rows[[guess not in taken for guess in guesses[rows].tolist()]]
            tracks[rows] = guesses[rows]
        return tracks, pace

    def _hand_over(self, tracks: np.ndarray, places: np.ndarray, tracks_at: _TracksAt) -> None:
        """Let a track that starts where another just ended keep its id.

        A lorry's box grows as it enters the frame and then suddenly shrinks, which no filter foresees.
        """
        new = [
            row
            for row, track in enumerate(tracks.tolist())
            if track != UNKNOWN and track not in self._settled
        ]
        if not new or not self._previous:
            return
        lost = {each[0] for each in self._previous}.difference(tracks.tolist())
        for age in range(len(self._waiting)):
            lost = lost and lost.difference(tracks_at(age)[0].tolist())
        ended = np.array([each for each in self._previous if each[0] in lost])
        if not len(ended):
            return
        nearby = KDTree(places[new, :SIZE]).query_ball_point(ended[:, 1:3], _HANDOVER_REACH * ended[:, 3])
        for (track, x, y, size), near in zip(ended.tolist(), nearby, strict=True):
            heirs = [
                (np.hypot(places[row, 0] - x, places[row, 1] - y), row)
                for row in (new[position] for position in near)
                if int(tracks[row]) not in self._settled
                and abs(np.log(places[row, SIZE] / size)) <= np.log(_HANDOVER_GROWTH)
            ]
            if heirs and int(track) in self._settled:
                self._settled[int(tracks[min(heirs)[1]])] = self._settled.pop(int(track))

    def _vote(self, tracks_at: _TracksAt) -> dict[int, int]:
        """Each track's class, by the summed scores of its waiting boxes."""
        tracks = np.concatenate([tracks_at(age)[0] for age in range(len(self._waiting))])
        parts = [result.detections for result in reversed(self._waiting)]
        class_id = np.concatenate([part.class_id for part in parts])
        tracks, position = np.unique(tracks, return_inverse=True)
        tally = np.zeros((len(tracks), class_id.max() + 1))
        np.add.at(tally, (position, class_id), np.concatenate([part.confidence for part in parts]))
        return dict(zip(tracks.tolist(), tally.argmax(1).tolist(), strict=True))


def _describe_motion(boxes: Detections, pace: np.ndarray, axis: np.ndarray) -> None:
    speed = np.hypot(pace[:, 0], pace[:, 1])
    moves = speed >= _MOVING_PACE
    np.copyto(boxes.moving, moves, where=(boxes.moving == UNKNOWN) & np.isfinite(speed))
    if np.isfinite(boxes.angle).any():
        backwards = moves & (pace[:, 0] * np.cos(axis) + pace[:, 1] * np.sin(axis) < 0)
        boxes.angle[backwards] = (boxes.angle[backwards] + 180) % 360


def track(
    detections: Detections,
    times: Sequence[float | None] | np.ndarray | None = None,
    transforms: Sequence[np.ndarray | None] | np.ndarray | None = None,
) -> Detections:
    """Track a whole recording, keeping the order of rows. `times` and `transforms` are indexed by frame."""
    if not len(detections):
        return detections
    first, last = int(detections.frame.min()), int(detections.frame.max())
    for name, values in ("times", times), ("transforms", transforms):
        if values is not None and len(values) <= last:
            raise ValueError(
                f"{name} has {len(values)} entries, but there are boxes in frame {last}. "
                "Give one for each frame from 0."
            )
    order = np.argsort(detections.frame, kind="stable")
    bounds = np.searchsorted(detections.frame[order], np.arange(first + 1, last + 1))
    tracker, results = Tracker(), []
    for index, rows in enumerate(np.split(order, bounds), first):
        time = None if times is None else times[index]
        transform = None if transforms is None else transforms[index]
        results += tracker.push(FrameResult(index, time, detections[rows], transform))
    results += tracker.finish()
    return Detections.concatenate([result.detections for result in results])[np.argsort(order)]
