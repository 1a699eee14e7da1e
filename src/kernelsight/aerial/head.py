"""The first frames of a recording, decoded once for both the survey and the run."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from kernelsight.aerial.canvas import Canvas
from kernelsight.aerial.view import TILE_SIDE
from kernelsight.aerial.window import REACH
from kernelsight.errors import InputError
from kernelsight.frame import Frame, Window, crop

_MOST_PIXELS_IN_MEMORY = 9_000_000


class _Pixels:
    """A frame's `load` that decodes only once. A `Canvas` does the same for giants."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self.is_loaded = frame, False

    def __call__(self, window: Window | None, grey: bool) -> np.ndarray:
        if not self.is_loaded:
            self._pixels, self.is_loaded = self._frame.read(grey=True), True
        return crop(self._pixels, window)


class Head:
    """Holds the grey pixels of the first window's frames, from their first reading until `release`."""

    def __init__(self) -> None:
        self._loads: dict[tuple[int, str], _Pixels | Canvas] = {}

    def hold(self, frame: Frame) -> Frame:
        if frame.index <= 2 * REACH and frame.peek:
            with suppress(InputError):  # whoever reads it will tell
                width, height = size = frame.header().size
                is_large = width * height > _MOST_PIXELS_IN_MEMORY
                load = Canvas(frame, size, 1.0, TILE_SIDE) if is_large else _Pixels(frame)
                self._loads[frame.index, frame.name] = load
                return replace(frame, load=load)
        return frame

    def release(self, frame: Frame) -> Frame:
        load = self._loads.pop((frame.index, frame.name), None)
        return replace(frame, load=load) if load and load.is_loaded else frame
