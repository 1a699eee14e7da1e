"""One tile of a giant frame, with its neighbours registered on it."""

from dataclasses import dataclass

import numpy as np

from kernelsight.aerial.background import scratch_stack
from kernelsight.aerial.canvas import Canvas
from kernelsight.aerial.mesh import REACH_PX, Mesh
from kernelsight.aerial.view import View
from kernelsight.aerial.window import Neighbourhood
from kernelsight.features.median import NO_DATA
from kernelsight.features.no_data import mark_no_data
from kernelsight.features.registration import translation
from kernelsight.frame import Window
from kernelsight.homography import project

MARGIN_PX = 64  # a car's patch and its way to the adjacent frames


@dataclass(frozen=True)
class Tile:
    """`core` is the part of the canvas that it answers for. A small frame is one tile, with no core."""

    neighbourhood: Neighbourhood
    core: Window | None = None

    @property
    def canvas(self) -> Canvas:
        assert self.neighbourhood.view.canvas is not None
        return self.neighbourhood.view.canvas

    @property
    def window(self) -> Window:
        """The core with its margin."""
        assert self.core is not None
        return self.canvas.around(corners(self.core), MARGIN_PX) or self.core

    def needs(self) -> list[tuple[Canvas, Window]]:
        """All that `cut` reads."""
        if self.core is None:
            return []
        others = (self._within(other) for other in self.neighbourhood.neighbours)
        return [(self.canvas, self.window), *((canvas, window) for canvas, window, _ in others if window)]

    def cut(self) -> tuple[np.ndarray, np.ndarray]:
        """The window's pixels, and a `scratch_stack` of the neighbours' in their place. No-data is marked."""
        image = mark_no_data(self.canvas.read(self.window))
        stack = scratch_stack(len(self.neighbourhood.neighbours), image.shape)
        mesh = Mesh(image) if len(stack) and image.max() != NO_DATA else None
        for layer, other in zip(stack, self.neighbourhood.neighbours, strict=True):
            canvas, window, homography = self._within(other)
            if mesh and window and min(window[2:]) > 1:
                onto_window = translation((-window.x, -window.y)) @ homography @ translation(self.window[:2])
                mesh.align(mark_no_data(canvas.read(window)), onto_window, layer)
            else:
                layer[:] = NO_DATA
        return image, stack

    def _within(self, other: View) -> tuple[Canvas, Window | None, np.ndarray]:
        """Another view's canvas, where this tile lies in it, and the rough homography that leads there."""
        view = self.neighbourhood.view
        assert other.canvas is not None and other.placement is not None
        to_canvas = np.diag([1, 1, self.canvas.step]) @ view.to_source
        homography = to_canvas @ np.linalg.inv(other.placement) @ view.placement @ np.linalg.inv(to_canvas)
        window = other.canvas.around(project(homography, corners(self.window)), REACH_PX)
        return other.canvas, window, homography


def tiles_of(neighbourhood: Neighbourhood, side: int | None = None) -> list[Tile]:
    view = neighbourhood.view
    if view.problem or view.canvas is None:
        return [Tile(neighbourhood)]
    return [Tile(neighbourhood, core) for core in view.canvas.tiles(side)]


def corners(window: Window) -> np.ndarray:
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * window[2:] + window[:2]
