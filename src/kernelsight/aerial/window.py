"""The sliding window of registered frames from which each background is made."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from kernelsight.aerial.background import Scene, build_scene, still_scene
from kernelsight.aerial.mesh import halve
from kernelsight.aerial.view import MIN_SIDE_PX, View, load_like
from kernelsight.errors import InputError
from kernelsight.features.median import MIN_NEIGHBOURS
from kernelsight.features.registration import register, translation
from kernelsight.frame import Frame
from kernelsight.state import State

REACH = 4
KEY_SECONDS = 0.33

_MOST_PIXELS_TO_REGISTER = 1_500_000
_GROUPS = ("keys", "waiting", "strays")


@dataclass(frozen=True)
class Neighbourhood:
    """All that the result for one frame depends on. `transform` leads to frame 0, in source pixels."""

    view: View
    neighbours: tuple[View, ...] = ()
    transform: np.ndarray | None = None

    @property
    def lags(self) -> list[float]:
        return [other.clock - self.view.clock for other in self.neighbours]

    def scene(self, vehicle_length: float) -> Scene:
        """Of a small frame. A giant is searched in tiles."""
        view = self.view
        assert view.image is not None
        length = vehicle_length * view.zoom / view.to_source[0, 0]
        if view.placement is None:
            return still_scene(view.image, length)
        onto_view = np.linalg.inv(view.placement)
        return build_scene(
            view.image,
            [other.image for other in self.neighbours if other.image is not None],
            [onto_view @ other.placement for other in self.neighbours],
            self.lags,
            length,
        )

    def or_still(self) -> "Neighbourhood":
        """A view whose only problem is its lack of neighbours, as a picture on its own."""
        if self.view.problem and self.view.image is not None:
            return Neighbourhood(replace(self.view, problem=None, placement=None))
        return self


def key_intervals(frame: Frame | View, key: Frame | View, stride: int) -> float:
    """How far a frame is from a key frame, where 1 makes it the next one.

    Vehicles barely move between frames of fast video, so only some frames enter a background: one every
    `KEY_SECONDS` or, where there are no times, one in `stride`.
    """
    if frame.time is None or key.time is None:
        return min(max(frame.index - key.index, 1) / stride, 1)
    return min(abs(frame.time - key.time) / KEY_SECONDS, 1)


class SlidingWindow:
    """Takes views in order, and gives each back in order once its neighbours have arrived.

    A view that does not register with the last key frame is held as a stray. If the next one registers
    with the key frame, the stray was a bad frame; if it registers with the stray, a new shot has begun.
    """

    def __init__(self, stride: int = 1) -> None:
        self._stride = stride
        self._keys: list[View] = []
        self._waiting: list[View] = []
        self._strays: list[View] = []
        self._anchored = True

    def push(self, view: View, frame: Frame | None = None) -> list[Neighbourhood]:
        """With the view's `frame`, a change of resolution does not end the shot."""
        if frame and self._keys and not view.problem:
            view = _at_resolution_of(self._keys[-1], view, frame)
        if view.problem:
            (self._strays or self._waiting).append(view)
            return self._release()
        if not self._keys:
            self._begin_shot(view)
            return self._release()
        ended = []
        placed = _place(view, self._keys[-1], self._stride)
        if placed is None and self._strays:
            stray, *unreadable = self._strays
            placed = _place(view, replace(stray, placement=np.eye(3)), self._stride)
            if placed is not None:
                self._strays = []
                ended = self._end_shot(cut=_mismatch(stray, self._keys[-1]))
                self._begin_shot(stray)
                self._waiting += unreadable
        self._give_up_on_stray()
        if placed is None and len(self._keys) <= MIN_NEIGHBOURS and len(self._waiting) > 4 * REACH:
            # Unrelated pictures would all wait behind the first.
            ended = self._end_shot(cut=_mismatch(view, self._keys[-1]))
            self._begin_shot(view)
        elif placed is None:
            self._strays = [view]
        else:
            self._waiting.append(placed)
            if key_intervals(placed, self._keys[-1], self._stride) == 1:
                self._keys.append(placed)
        return ended + self._release()

    def finish(self) -> list[Neighbourhood]:
        self._give_up_on_stray()
        return self._end_shot()

    def get_state(self) -> State:
        groups = zip(_GROUPS, (self._keys, self._waiting, self._strays), strict=True)
        return {name: [view.get_state() for view in views] for name, views in groups} | {
            "anchored": self._anchored,
            "stride": self._stride,
        }

    @classmethod
    def from_state(cls, state: State, frames: Iterable[Frame] = ()) -> "SlidingWindow":
        """`frames` is the recording, in which giant frames are found again."""
        giants = {view["index"]: view["name"] for name in _GROUPS for view in state[name] if view["canvas"]}
        if giants and getattr(frames, "live", False):
            return cls._after_loss(state)
        found = {each.index: each for each in islice((f for f in frames if f.index in giants), len(giants))}
        if missing := giants.keys() - found.keys():
            raise InputError(
                f"Going on needs {giants[min(missing)]}, which is too large to be kept in a saved state. "
                "Give the whole recording again, or start afresh."
            )
        window = cls(state["stride"])
        views: dict[int, View] = {}
        # A key frame may also be waiting, and is decoded once.
        window._keys, window._waiting, window._strays = (
            [views.setdefault(view["index"], View.from_state(view, found)) for view in state[name]]
            for name in _GROUPS
        )
        window._anchored = state["anchored"]
        return window

    @classmethod
    def _after_loss(cls, state: State) -> "SlidingWindow":
        """A live stream cannot be played again, so a new shot begins."""
        window = cls(state["stride"])
        for view in state["waiting"] + state["strays"]:
            problem = f"{view['name']} was still waiting when the run stopped, and is too large to be saved."
            window._waiting.append(View(view["index"], view["time"], view["name"], problem=problem))
        window._anchored = False
        return window

    def _begin_shot(self, view: View) -> None:
        self._keys = [replace(view, placement=np.eye(3))]
        self._waiting += self._keys

    def _end_shot(self, cut: str | None = None) -> list[Neighbourhood]:
        ended = [self._neighbourhood(view, cut) for view in self._waiting]
        # A shot too short to search, such as a bad first frame, hands on the place of frame 0.
        self._anchored &= len(self._keys) <= MIN_NEIGHBOURS
        self._keys, self._waiting = [], []
        return ended

    def _give_up_on_stray(self) -> None:
        if self._strays:
            stray, *unreadable = self._strays
            self._waiting += [replace(stray, problem=_mismatch(stray, self._keys[-1])), *unreadable]
            self._strays = []

    def _release(self) -> list[Neighbourhood]:
        ready = []
        while self._waiting and self._is_complete(self._waiting[0]):
            ready.append(self._neighbourhood(self._waiting.pop(0)))
        del self._keys[: -(2 * REACH + 2)]
        return ready

    def _is_complete(self, view: View) -> bool:
        ahead = sum(key.clock >= view.clock + 0.5 for key in self._keys)
        return view.problem is not None or (ahead >= REACH and len(self._keys) > 2 * REACH)

    def _neighbourhood(self, view: View, cut: str | None = None) -> Neighbourhood:
        if view.problem:
            return Neighbourhood(view)
        others = [key for key in self._keys if abs(key.clock - view.clock) >= 0.5]
        if len(others) < MIN_NEIGHBOURS:
            problem = (
                f"{view.name} has too few frames around it for a background: it takes "
                f"{MIN_NEIGHBOURS + 1} frames of the same ground, at least {KEY_SECONDS} s apart. "
            )
            return Neighbourhood(replace(view, problem=problem + (cut or "Give a longer sequence.")))
        others.sort(key=lambda key: abs(key.clock - view.clock))
        transform = (
            np.diag([1 / view.zoom, 1 / view.zoom, 1])
            @ view.to_source
            @ view.placement
            @ np.linalg.inv(view.to_source)
        )
        return Neighbourhood(view, tuple(others[: 2 * REACH]), transform if self._anchored else None)


def _at_resolution_of(key: View, view: View, frame: Frame) -> View:
    """A frame of another size but the same shape is scaled like the key frame, if it then registers."""
    assert view.size is not None and key.size is not None
    if view.size == key.size:
        return view if key.zoom == 1 else load_like(frame, view.size, key)
    if not math.isclose(view.size[0] * key.size[1], view.size[1] * key.size[0], rel_tol=0.01):
        return view
    scaled = load_like(frame, view.size, key)
    return scaled if scaled.problem or _place(scaled, key, 1) else view


def _place(view: View, key: View, stride: int) -> View | None:
    assert view.image is not None and key.image is not None
    alike = view.image.shape == key.image.shape and (view.size == key.size or view.zoom != key.zoom)
    homography = _register(view.image, key.image) if alike else None
    if homography is None:
        return None
    placement = key.placement @ homography
    ticks = key_intervals(view, key, stride)
    return replace(view, placement=placement / np.cbrt(np.linalg.det(placement)), clock=key.clock + ticks)


def _register(image: np.ndarray, reference: np.ndarray) -> np.ndarray | None:
    """Large images are halved first: the fit to so many corners is still good to a small part of a pixel."""
    if image.size < _MOST_PIXELS_TO_REGISTER or min(image.shape) < 4 * MIN_SIDE_PX:
        return register(image, reference, marked=True)
    homography, double = (
        _register(halve(image), halve(reference)),
        translation((0.5, 0.5)) @ np.diag([2, 2, 1]),
    )
    return None if homography is None else double @ homography @ np.linalg.inv(double)


def _mismatch(view: View, key: View) -> str:
    assert view.size is not None and key.size is not None
    if view.size != key.size:
        return (
            f"{view.name} is {view.size[0]}x{view.size[1]} px, but {key.name} is "
            f"{key.size[0]}x{key.size[1]} px. Remove the odd frame, or give all frames one size."
        )
    return (
        f"{view.name} could not be registered with {key.name}: they share too little textured ground. "
        "Remove a blank or blurred frame, and check that the frames are in order and overlap."
    )
