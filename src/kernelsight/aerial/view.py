"""A frame as the aerial detector holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from kernelsight.aerial.canvas import Canvas
from kernelsight.errors import InputError
from kernelsight.features.no_data import mark_no_data
from kernelsight.frame import Frame, shrunk
from kernelsight.state import State

WORKING_LENGTH = 20.0
MIN_SIDE_PX = 32
TILE_SIDE = 2048

_MOST_SOURCE_TILES = 8  # a source larger than this many tiles is never read in one piece


@dataclass(frozen=True)
class View:
    """A frame in grey at the working scale, with its no-data marked, or the reason why there is none.

    `placement` maps its pixels onto the first view of its shot: a run of frames that register.
    `clock` counts key frame intervals: one a frame, or fewer where frames come fast.
    A giant frame has a `canvas`, and `image` is only its overview, with `step` source pixels to a pixel.
    `zoom` is 1 until the recording changes its resolution, and then the factor by which cars have grown.
    """

    index: int
    time: float | None
    name: str
    size: tuple[int, int] | None = None
    image: np.ndarray | None = None
    problem: str | None = None
    placement: np.ndarray | None = None
    clock: float = 0.0
    canvas: Canvas | None = None
    step: float | None = None
    zoom: float = 1.0

    @property
    def to_source(self) -> np.ndarray:
        """From the image's pixels (centres at whole numbers) to source pixels (edges at whole numbers)."""
        if self.step:
            x = y = self.step
        else:
            assert self.size is not None and self.image is not None
            x, y = np.divide(self.size, self.image.shape[::-1])
        return np.array([[x, 0, x / 2], [0, y, y / 2], [0, 0, 1]])

    def scaled(self, scale: float) -> "View":
        if self.size is None or self.image is None or self.canvas:
            return self
        width, height = self.size
        if min(width, height) * scale < MIN_SIDE_PX:
            fix = "Give larger frames, or check --vehicle-length."
            problem = f"{self.name} is only {width}x{height} px, too small to search. {fix}"
            return replace(self, image=None, problem=problem)
        size = (round(width * scale), round(height * scale))
        return self.with_image(mark_no_data(shrunk(self.image, size)))

    def with_image(self, image: np.ndarray | None) -> "View":
        """The same view at another resolution."""
        view = replace(self, image=image)
        if self.placement is None:
            return view
        change = np.linalg.inv(view.to_source) @ self.to_source
        return replace(view, placement=change @ self.placement @ np.linalg.inv(change))

    def get_state(self) -> State:
        return vars(self) | {"canvas": self.canvas and [self.canvas.scale, self.canvas.tile_side]}

    @classmethod
    def from_state(cls, state: State, frames: Mapping[int, Frame]) -> "View":
        """The state holds no giant's pixels, so those come from `frames`, by index."""
        size = state["size"] and tuple(state["size"])
        canvas = state["canvas"] and Canvas(frames[state["index"]], size, *state["canvas"])
        return replace(cls(**state), size=size, canvas=canvas)


def working_scale(vehicle_length: float) -> float:
    """Frames shrink until a car is `WORKING_LENGTH` long: the patches hold no more detail than that."""
    return min(1.0, WORKING_LENGTH / vehicle_length)


def load_view(frame: Frame, scale: float, tile_side: int | None = None, keep: bool = True) -> View:
    """A frame with more pixels than a tile is a giant. Unless `keep`, its pixels are decoded again later."""
    view = View(frame.index, frame.time, frame.name)
    try:
        if frame.peek is None:  # or learning its size would decode it once more
            frame = Frame.from_array(frame.read(grey=True), frame.index)
        width, height = size = frame.header().size
        pixels = width * height * max(scale**2, 1 / _MOST_SOURCE_TILES)
        if tile_side and pixels > tile_side**2 and min(size) * scale >= MIN_SIDE_PX:
            canvas = Canvas(frame, size, scale, tile_side)
            image, step = canvas.overview(keep)
            return replace(view, size=size, image=mark_no_data(image), canvas=canvas, step=step)
        image = frame.read(grey=True)
    except InputError as error:
        return replace(view, problem=str(error))
    return replace(view, size=(image.shape[1], image.shape[0]), image=image).scaled(scale)


def load_like(frame: Frame, size: tuple[int, int], key: View) -> View:
    """A frame of this `size`, as if it showed the same ground as `key` at another resolution."""
    assert key.size is not None and key.image is not None
    view, (height, width) = View(frame.index, frame.time, frame.name, size), key.image.shape
    try:
        if key.canvas:
            canvas = Canvas(frame, size, key.canvas.scale * key.size[0] / size[0], key.canvas.tile_side)
            image, step = canvas.overview(keep=True)
            image = np.pad(image, ((0, height), (0, width)), "edge")[:height, :width]
            view = replace(view, image=mark_no_data(image), canvas=canvas, step=step)
        else:
            view = replace(view, image=mark_no_data(shrunk(frame.read(grey=True), (width, height))))
    except InputError as error:
        return replace(view, problem=str(error))
    return replace(view, zoom=float(key.zoom * view.to_source[0, 0] / key.to_source[0, 0]))
