"""An aerial job on a Dask cluster.

Workers decode frames and search them. This process registers the views, which must happen in order, and
hands out spans of time: whole for small frames, and a tile at a time for giants.
"""

import pickle
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kernelsight.aerial.canvas import Canvas
from kernelsight.aerial.search import Search
from kernelsight.aerial.tiles import Tile, corners, tiles_of
from kernelsight.aerial.view import View, load_view
from kernelsight.aerial.window import Neighbourhood
from kernelsight.cluster import submit, task_slots
from kernelsight.detections import FrameResult
from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.parallel import map_ahead

if TYPE_CHECKING:
    from distributed import Client, Future

SPAN = 16  # frames. A task also reads the four key frames on either side.

_MOST_VIEWS_AHEAD = 64
_REFERENCE_BYTES = 16_000


class _Span(NamedTuple):
    """The same tiles, by frame and by task."""

    frames: list[list[Tile]]
    jobs: list[list[Tile]]
    tasks: list["Future"]


class RemoteSearch:
    """Gives what `load_view` and `Search.run` give. Dask reruns the tasks of a worker that dies."""

    def __init__(self, client: "Client", search: Search) -> None:
        self._client, self._search = client, search
        # Unlike scattered data, a task's result is made again if every worker that has it dies.
        self._sent = submit(client, partial(pickle.loads, pickle.dumps(search)))

    def views(self, frames: Iterable[Frame], pool: Executor, scale: float, tile_side: int) -> Iterator[View]:
        """Image files are decoded by the workers, and other frames here."""
        load = partial(load_view, scale=scale, tile_side=tile_side)
        for are_files, group in groupby(frames, _is_reference):
            yield from self._views(group, load) if are_files else map_ahead(pool, load, group)  # noqa: B031

    def run(self, neighbourhoods: Iterable[Neighbourhood], pool: Executor) -> Iterator[FrameResult]:
        for can_go, group in groupby(neighbourhoods, _can_go):
            yield from self._run(group) if can_go else self._search.run(group, pool)  # noqa: B031

    def _views(self, frames: Iterator[Frame], load: Callable[..., View]) -> Iterator[View]:
        tasks = ((each, submit(self._client, partial(load, each, keep=False), priority=1)) for each in frames)
        running = deque(islice(tasks, min(2 * task_slots(self._client), _MOST_VIEWS_AHEAD)))
        while running:
            running.extend(islice(tasks, 1))
            frame, task = running.popleft()
            view = task.result()
            if view.problem and not load(frame, keep=False).problem:
                raise InputError(
                    f"A worker cannot read a frame that this machine can: {view.problem} "
                    "Every worker needs the frames at the same path, and the same extras installed."
                )
            yield view

    def _run(self, neighbourhoods: Iterator[Neighbourhood]) -> Iterator[FrameResult]:
        slots = task_slots(self._client)
        running: deque[_Span] = deque()
        while frames := [tiles_of(_lightened(each)) for each in islice(neighbourhoods, SPAN)]:
            jobs = _jobs(frames)
            running.append(
                _Span(frames, jobs, [submit(self._client, partial(_find, job), self._sent) for job in jobs])
            )
            while running and (
                all(task.done() for task in running[0].tasks)
                or sum(len(span.tasks) for span in islice(running, 1, None)) > slots
            ):
                yield from self._collect(running.popleft())
        while running:
            yield from self._collect(running.popleft())

    def _collect(self, span: _Span) -> Iterator[FrameResult]:
        found = dict(zip(map(id, chain(*span.jobs)), chain(*self._client.gather(span.tasks)), strict=True))
        for tiles in span.frames:
            yield self._search.join(tiles, [found[id(tile)] for tile in tiles])


def _find(tiles: Sequence[Tile], search: Search) -> list[np.ndarray]:
    """Search tiles in order of time. The part of a frame that they need is decoded once."""
    needs = [tile.needs() for tile in tiles]
    regions: dict[Canvas, list[np.ndarray]] = defaultdict(list)
    for canvas, window in chain.from_iterable(needs):
        regions[canvas].append(corners(window))
    last_use = {canvas: number for number, each in enumerate(needs) for canvas, _ in each}
    found = []
    for number, tile in enumerate(tiles):
        for canvas, window in needs[number]:
            canvas.load(canvas.around(np.vstack(regions[canvas]), 0) or window)
        found.append(search.find(tile))
        for canvas, _ in needs[number]:
            if last_use[canvas] == number:
                canvas.unload()
    return found


def _jobs(span: list[list[Tile]]) -> list[list[Tile]]:
    """One for each place, but just one in all where a window costs as much to decode as the whole frame."""
    jobs: dict[Hashable, list[Tile]] = defaultdict(list)
    for tiles in span:
        frame = tiles[0].core and tiles[0].canvas.frame
        windowed = frame and frame.header().windowed
        for tile in tiles:
            jobs[tile.core if windowed else None].append(tile)
    return list(jobs.values())


def _is_reference(frame: Frame) -> bool:
    """Whether the frame only says where its pixels are."""

    class Counter:
        size = 0

        def write(self, data: bytes) -> None:
            self.size += memoryview(data).nbytes
            if self.size > _REFERENCE_BYTES:
                raise pickle.PicklingError

    try:
        pickle.dump(frame, Counter(), protocol=5)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
    return True


def _can_go(neighbourhood: Neighbourhood) -> bool:
    """A small view travels as pixels, but a giant only as a reference to its file."""
    canvases = (view.canvas for view in (neighbourhood.view, *neighbourhood.neighbours) if view.canvas)
    return all(canvas.frame and _is_reference(canvas.frame) for canvas in canvases)


def _lightened(neighbourhood: Neighbourhood) -> Neighbourhood:
    """Without overviews, which only registration needs."""
    if neighbourhood.view.canvas is None:
        return neighbourhood
    view, *others = (replace(each, image=None) for each in (neighbourhood.view, *neighbourhood.neighbours))
    return replace(neighbourhood, view=view, neighbours=tuple(others))
