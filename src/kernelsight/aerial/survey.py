"""Working out from the first frames how long a car is in pixels, and how far apart key frames should be."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.model import AerialModel, Part
from kernelsight.aerial.poses import LENGTH
from kernelsight.aerial.speed import REACH_LENGTHS, creep, speeds
from kernelsight.aerial.tiles import Tile, tiles_of
from kernelsight.aerial.view import WORKING_LENGTH, View, load_view, working_scale
from kernelsight.aerial.window import REACH, Neighbourhood, SlidingWindow, key_intervals
from kernelsight.errors import InputError
from kernelsight.frame import Frame, Window, crop

TRIAL_LENGTHS = 5 * 1.5 ** np.arange(9)
STILL_TRIAL_LENGTHS = 14 * 1.3 ** np.arange(9)
MAX_WINDOWS = 8
LENGTH_LIMITS_PX = (3, 1000)
CAR_METRES = 4.5

_REGISTRATION_SIDE_PX = 500
_GIANT_SIDE_PX, _PROBE_SIDE_PX, _PROBES_A_GIANT = 3000, 1500, 8
_CANDIDATES_A_TRIAL = 150
_SURE = 0.8
_FEWEST, _ENOUGH = 4, 12

# Frames without times. Speeds are in car lengths per key frame.
_FEWEST_TO_SPACE, _FRAMES_TO_SPACE = 30, 90
_TRIAL_STRIDES = (1, 8)
_TOO_SLOW, _GOOD_SPEED = 0.6 * REACH_LENGTHS, 0.6


def survey(
    frames: Iterable[Frame], model: AerialModel, pool: Executor, length: float | None, parked: bool
) -> tuple[float, int]:
    """The vehicle length, unless given, and the stride of the key frames among frames without times.

    Raises `InputError` if the first `MAX_WINDOWS` windows show too few vehicles to tell the length.
    """
    frames = iter(frames)
    head = list(islice(frames, 1))
    if not head and length is None:
        raise InputError("There are no frames. Give a video or some frames.")
    untimed = bool(head) and head[0].time is None
    head += islice(frames, _FRAMES_TO_SPACE - 1 if untimed else 0)
    length = length or _length_on_the_ground(head[:MAX_WINDOWS])
    problems: list[str] = []
    stride, measured = 1, length
    if len(head) >= _FEWEST_TO_SPACE:
        stride, measured = _space(head, model.moving, pool, length)
    if measured is None:
        probes = _probes(_key_frames(chain(head, frames), stride), pool, problems)
        measured, _ = _sight(probes, model.moving, pool, TRIAL_LENGTHS)
    if measured is None and parked:
        stills = (each for frame in head[:MAX_WINDOWS] for each in _parts(Neighbourhood(_load(frame))))
        measured, _ = _sight(stills, model.parked, pool, STILL_TRIAL_LENGTHS)
        problems = [view.problem for view in [_load(head[0])] if view.problem] if measured is None else []
    if measured is None:
        raise InputError(
            problems[0]
            if problems
            else f"The first frames show too few {'' if parked else 'moving '}vehicles to tell their size. "
            "Give the length of a car in pixels with --vehicle-length."
        )
    return measured, stride


def _length_on_the_ground(frames: Iterable[Frame]) -> float | None:
    """Of a car, if the first frame that opens is georeferenced."""
    for frame in frames:
        try:
            metres = frame.peek and frame.header().metres_per_pixel
        except InputError:
            continue
        if not metres:
            break
        length, (low, high) = round(CAR_METRES / metres, 1), LENGTH_LIMITS_PX
        if not low <= length <= high:
            raise InputError(
                f"{frame.name} has {metres:.3g} m to a pixel, so a car is {length:g} px long, and it must be "
                f"{low} to {high}. If its georeference is wrong, give the length with --vehicle-length."
            )
        return length
    return None


def _space(
    frames: Sequence[Frame], part: Part, pool: Executor, given: float | None
) -> tuple[int, float | None]:
    """A stride over which the faster vehicles clear most of their length, and the length if it is sure."""
    for stride in _TRIAL_STRIDES:
        probes = _probes(iter(frames[::stride][: 2 * (2 * REACH + 1)]), pool, [])
        length, seen = _sight(probes, part, pool, [given] if given else TRIAL_LENGTHS)
        if length is not None:
            speed = np.percentile(seen, 80)
            if speed > _TOO_SLOW:
                return stride, given or length
            return int(min(stride * _GOOD_SPEED / max(speed, 0.03), len(frames) / 5)), given
    return 1, given


def _sight(
    probes: Iterable[Neighbourhood], part: Part, pool: Executor, lengths: Iterable[float]
) -> tuple[float | None, np.ndarray]:
    """Search at each of several lengths. Gives the best search's vehicle length and its vehicles' speeds."""
    trials = {length: np.empty((2, 0)) for length in lengths}
    best = np.empty((2, 0))
    for probe in probes:
        # Trials within an octave share a scene.
        scales = list({_octave(length) for length in trials})
        scenes = dict(zip(scales, pool.map(partial(_scene, probe), scales), strict=True))
        found = pool.map(partial(_measure, part), [scenes[_octave(length)] for length in trials], trials)
        for length, more in zip(trials, found, strict=True):
            trials[length] = np.hstack([trials[length], more])
        # By total length, since at too small a trial one car may pass for two.
        best = max(trials.values(), key=lambda found: found[0].sum())
        if len(best[0]) >= _ENOUGH:
            break
        if len(best[0]) >= _FEWEST:
            trials = {each: seen for each, seen in trials.items() if seen[0].sum() > best[0].sum() / 3}
    if len(best[0]) < _FEWEST:
        return None, best[1]
    # Measured lengths lean towards the trial, so measure again from the answer.
    length = float(np.median(best[0]))
    again = _measure(part, scenes.get(_octave(length)) or _scene(probe, _octave(length)), length)[0]
    return round(float(np.median(again if len(again) >= _FEWEST else best[0])), 1), best[1]


def _probes(keys: Iterator[Frame], pool: Executor, problems: list[str]) -> Iterator[Neighbourhood]:
    """Three frames from each window, at full size, registered once, with half of their neighbours.

    If no frame at all can be used, the reasons are left in `problems`.
    """
    used = False
    for _ in range(MAX_WINDOWS):
        views = list(pool.map(_load, islice(keys, 2 * REACH + 1)))
        window, finished = SlidingWindow(), []
        for view in pool.map(_small, views):
            finished += window.push(view)
        finished += window.finish()
        whole = {view.index: view for view in views}
        usable = [each for each in finished if not each.view.problem]
        used |= bool(usable)
        problems[:] = [] if used else [*problems, *(each.view.problem or "" for each in finished)]
        for each in usable[len(usable) // 2 :: 4] + usable[:1]:
            parts = (each.view, *each.neighbours[:2], *each.neighbours[2:][-2:])
            view, *others = (part.with_image(whole[part.index].image) for part in parts)
            yield from _parts(replace(each, view=view, neighbours=tuple(others)))


def _load(frame: Frame) -> View:
    return load_view(frame, 1.0, _GIANT_SIDE_PX)


def _small(view: View) -> View:
    return view.scaled(min(1.0, _REGISTRATION_SIDE_PX / np.sqrt(np.prod(view.size or 1))))


def _parts(probe: Neighbourhood) -> Iterator[Neighbourhood]:
    """The probe itself or, of a giant, some tiles from its more textured half, as small frames."""
    if probe.view.canvas is None:
        yield probe
        return
    tiles = sorted(tiles_of(probe, _PROBE_SIDE_PX), key=_texture, reverse=True)
    for tile in tiles[:: max(1, len(tiles) // (2 * _PROBES_A_GIANT))][:_PROBES_A_GIANT]:
        image, stack = tile.cut()
        size, placement = (image.shape[1], image.shape[0]), np.eye(3) if len(stack) else None
        view, *others = (
            replace(each, size=size, image=pixels, placement=placement, canvas=None, step=None)
            for each, pixels in zip((probe.view, *probe.neighbours), (image, *stack.copy()), strict=True)
        )
        yield Neighbourhood(view, tuple(others))


def _texture(tile: Tile) -> float:
    view = tile.neighbourhood.view
    assert view.image is not None and view.step is not None
    part = crop(view.image, Window(*(int(each / view.step) for each in tile.window)))
    return float(np.abs(np.diff(part.astype(np.int16))).mean())


def _key_frames(frames: Iterable[Frame], stride: int) -> Iterator[Frame]:
    key = None
    for frame in frames:
        if key is None or key_intervals(frame, key, stride) == 1:
            key = frame
            yield frame


def _octave(length: float) -> float:
    """The power of two that is nearest to the working scale."""
    return 2.0 ** round(math.log2(working_scale(length)))


def _scene(probe: Neighbourhood, scale: float) -> tuple[Scene, float] | None:
    """With the source pixels to one of its own."""
    view, *others = (each.scaled(scale) for each in (probe.view, *probe.neighbours))
    if view.problem:
        return None
    return Neighbourhood(view, tuple(others)).scene(WORKING_LENGTH / scale), view.to_source[0, 0]


def _measure(part: Part, scaled: tuple[Scene, float] | None, length: float) -> np.ndarray:
    """The lengths and the speeds of the sure vehicles in a search that assumes `length`."""
    if scaled is None:
        return np.empty((2, 0))
    scene, step = scaled[0].at_length(length / scaled[1]), scaled[1]
    poses, scores = part.search(scene, _CANDIDATES_A_TRIAL)
    poses = poses[scores > _SURE]
    seen = speeds(creep(scene, poses)) if len(scene.adjacent) else np.zeros(len(poses))
    return np.array([poses[:, LENGTH] * step, seen])
