"""The search of one tile, and a frame's result from those of its tiles."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import islice

import numpy as np

from kernelsight.aerial.background import registered_scene
from kernelsight.aerial.examples import SMALL_PX
from kernelsight.aerial.model import AerialModel
from kernelsight.aerial.poses import ANGLE, bounding_boxes, distinct, rescale
from kernelsight.aerial.tiles import Tile, corners, tiles_of
from kernelsight.aerial.window import Neighbourhood
from kernelsight.detections import Detections, FrameResult
from kernelsight.parallel import map_ahead

_SCORE, _MOVING = 5, 6

# In car lengths. Two tiles may place a vehicle on different sides of their seam, so both report it.
_OVERLAP = 0.5
_SEAM = 2.0


@dataclass(frozen=True)
class Search:
    """A tile's findings depend on nothing but these and the tile, wherever and whenever it is searched."""

    model: AerialModel
    vehicle_length: float
    parked: bool

    def run(self, neighbourhoods: Iterable[Neighbourhood], pool: Executor) -> Iterator[FrameResult]:
        """Each frame's result, with tiles shared out among the pool's threads."""
        frames: deque[list[Tile]] = deque()

        def tiles() -> Iterator[Tile]:
            for neighbourhood in neighbourhoods:
                frames.append(tiles_of(neighbourhood))
                yield from frames[-1]

        found = map_ahead(pool, self.find, tiles())
        for first in found:
            parts = [first, *islice(found, len(frames[0]) - 1)]
            yield self.join(frames.popleft(), parts)

    def find(self, tile: Tile) -> np.ndarray:
        """Rows of a pose in source pixels, its score, and whether it moves."""
        neighbourhood, nothing = tile.neighbourhood, np.empty((0, 7))
        if neighbourhood.view.problem:
            return nothing
        length = self.vehicle_length * neighbourhood.view.zoom
        if tile.core is None:
            scene, to_source = neighbourhood.scene(self.vehicle_length), neighbourhood.view.to_source
        else:
            image, stack = tile.cut()
            if not image.max():
                return nothing
            step, (x, y) = tile.canvas.step, tile.window[:2]
            scene = registered_scene(image, stack, neighbourhood.lags, length / step)
            to_source = step * np.array([[1, 0, x + 0.5], [0, 1, y + 0.5]])
        poses, scores, moving = self.model.search(scene, self.parked)
        found = np.column_stack([rescale(poses, to_source), scores, moving])
        return found[_depth(tile, found) > -_OVERLAP * length]

    def join(self, tiles: Sequence[Tile], parts: Sequence[np.ndarray]) -> FrameResult:
        neighbourhood = tiles[0].neighbourhood
        view = neighbourhood.view
        if view.problem or view.size is None:
            return FrameResult(view.index, view.time, Detections(), size=view.size, problem=view.problem)
        found = np.vstack(parts)
        on_seam = np.concatenate(list(map(_depth, tiles, parts))) < _SEAM * self.vehicle_length * view.zoom
        rivals = found[on_seam]
        reach = 0.8 if self.vehicle_length < SMALL_PX else 0.5
        kept = distinct(rivals[:, :_SCORE].copy(), rivals[:, _SCORE], reach)
        found = np.vstack([found[~on_seam], rivals[kept]])
        found = found[((found[:, :2] > 0) & (found[:, :2] < view.size)).all(1)]
        boxes = Detections(
            np.clip(bounding_boxes(found), 0, np.tile(view.size, 2)),
            frame=view.index,
            confidence=found[:, _SCORE],
            moving=found[:, _MOVING],
            angle=np.degrees(found[:, ANGLE]) % 180,
        )
        transform = np.eye(3) if view.index == 0 else neighbourhood.transform
        return FrameResult(view.index, view.time, boxes, transform, view.size)


def _depth(tile: Tile, found: np.ndarray) -> np.ndarray:
    """How far each centre lies inside the tile's core, in source pixels."""
    if tile.core is None:
        return np.full(len(found), np.inf)
    low, _, high, _ = corners(tile.core) * tile.canvas.step
    return np.minimum(found[:, :2] - low, high - found[:, :2]).min(1)
