"""Working out from the footage how long a car is in pixels."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from kernelsight.aerial.model import AerialModel
from kernelsight.aerial.poses import LENGTH
from kernelsight.aerial.window import (
    REACH,
    Neighbourhood,
    SlidingWindow,
    is_next_key,
    load_view,
    working_scale,
)
from kernelsight.errors import InputError
from kernelsight.frame import Frame

TRIAL_LENGTHS = 5 * 1.5 ** np.arange(9)
MAX_WINDOWS = 8

_REGISTRATION_SIDE_PX = 500
_CANDIDATES_A_TRIAL = 150
_SURE = 0.8
_FEWEST, _ENOUGH = 4, 12


def estimate_vehicle_length(frames: Iterable[Frame], model: AerialModel, pool: Executor) -> float:
    """Search the first frames at each of several lengths, and measure the vehicles of the best search.

    Raises `InputError` if the first `MAX_WINDOWS` background windows show too few to tell.
    """
    problems: list[str] = []
    trials: dict[float, list[float]] = {length: [] for length in TRIAL_LENGTHS}
    best: list[float] = []
    probe = None
    for probe in _probes(frames, pool, problems):
        for length, more in zip(trials, pool.map(partial(_measure, probe, model), trials), strict=True):
            trials[length] += more
        # By total length, since at too small a trial one car may pass for two.
        best = max(trials.values(), key=sum)
        if len(best) >= _ENOUGH:
            break
        if len(best) >= _FEWEST:
            trials = {length: found for length, found in trials.items() if sum(found) > sum(best) / 3}
    if probe is None:
        raise InputError(problems[0] if problems else "There are no frames. Give a video or some frames.")
    if len(best) < _FEWEST:
        raise InputError(
            "The first frames show too few moving vehicles to tell their size. "
            "Give the length of a car in pixels with --vehicle-length."
        )
    # Measured lengths lean towards the trial, so measure again from the answer.
    length = float(np.median(best))
    lengths = _measure(probe, model, length)
    return round(float(np.median(lengths)) if len(lengths) >= _FEWEST else length, 1)


def _probes(frames: Iterable[Frame], pool: Executor, problems: list[str]) -> Iterator[Neighbourhood]:
    """Three frames from each window, at full size, registered once, with half of their neighbours."""
    keys = _key_frames(frames)
    for _ in range(MAX_WINDOWS):
        views = list(pool.map(partial(load_view, scale=1.0), islice(keys, 2 * REACH + 1)))
        window, finished = SlidingWindow(), []
        for view in views:
            pixels = np.prod(view.size or 1)
            finished += window.push(view.scaled(min(1.0, _REGISTRATION_SIDE_PX / np.sqrt(pixels))))
        finished += window.finish()
        problems += [each.view.problem for each in finished if each.view.problem]
        whole = {view.index: view for view in views}
        usable = [each for each in finished if not each.view.problem]
        for each in usable[len(usable) // 2 :: 4] + usable[:1]:
            parts = (each.view, *each.neighbours[:2], *each.neighbours[2:][-2:])
            view, *others = (part.with_image(whole[part.index].image) for part in parts)
            yield replace(each, view=view, neighbours=tuple(others))


def _key_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    time = None
    for frame in frames:
        if is_next_key(frame.time, time):
            time = frame.time
            yield frame


def _measure(probe: Neighbourhood, model: AerialModel, length: float) -> list[float]:
    """The lengths of the sure vehicles in a search that assumes `length`."""
    view, *others = (part.scaled(working_scale(length)) for part in (probe.view, *probe.neighbours))
    if view.problem:
        return []
    poses, scores = model.search(Neighbourhood(view, tuple(others)).scene(length), _CANDIDATES_A_TRIAL)
    return (poses[scores > _SURE, LENGTH] * view.to_source[0, 0]).tolist()
