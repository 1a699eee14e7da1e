"""One picture of a recording, whose pixels are read on demand."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np


class Window(NamedTuple):
    """A rectangle of whole pixels."""

    x: int
    y: int
    width: int
    height: int


class Header(NamedTuple):
    """What is known of a frame without decoding it.

    Attributes
    ----------
    size : width and height.
    windowed : whether reading a window costs much less than reading all.
    metres_per_pixel : the ground resolution of a georeferenced frame.
    """

    size: tuple[int, int]
    windowed: bool = False
    metres_per_pixel: float | None = None


@dataclass(frozen=True)
class Frame:
    """A frame's place in its recording, and a way to get its pixels.

    Attributes
    ----------
    index : position in the recording, from 0.
    time : seconds since the recording began, or None where that is unknown.
    name : what messages call it: a file name, or a file name and a frame number.
    load : takes a window (None for all) and `grey`, and returns 8-bit pixels: (height, width), or
        (height, width, 3) in RGB order. It may return grey or colour whatever `grey` asks for.
    peek : gives the header. Without it, `header` reads the pixels.
    bookmark : JSON values from which `Recording.after` finds the frames that follow this one.
    preview : takes a longest side, and returns pixels of at least that size, for less than `load` costs.
    """

    index: int
    time: float | None
    name: str
    load: Callable[[Window | None, bool], np.ndarray]
    peek: Callable[[], Header] | None = None
    bookmark: Any = None
    preview: Callable[[int], np.ndarray] | None = None

    @classmethod
    def from_array(
        cls, pixels: np.ndarray, index: int, time: float | None = None, name: str | None = None
    ) -> "Frame":
        """Wrap 8-bit pixels of shape (height, width) or, in RGB order, (height, width, 3)."""
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
            raise ValueError(
                "A frame is a uint8 array of shape (height, width) or (height, width, 3); "
                f"got {pixels.dtype} of shape {pixels.shape}."
            )
        return cls(index, time, name or f"frame {index}", lambda window, _: crop(pixels, window))

    def header(self) -> Header:
        """Raises `InputError` if the frame cannot be opened."""
        if self.peek:
            return self.peek()
        height, width = self.load(None, True).shape[:2]
        return Header((width, height))

    def read(self, window: Window | None = None, *, grey: bool = False) -> np.ndarray:
        """Return uint8 pixels: (height, width) if `grey`, else (height, width, 3) in RGB order.

        Raises `InputError` if the frame cannot be decoded.
        """
        pixels = self.load(window, grey)
        if grey == (pixels.ndim == 2):
            return np.ascontiguousarray(pixels)
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if grey else cv2.COLOR_GRAY2RGB)

    def reduced(self, longest: int) -> np.ndarray:
        """RGB pixels, made smaller if a side is over `longest`. Raises `InputError` as `read` does."""
        pixels = self.preview(longest) if self.preview else self.load(None, False)
        own = pixels.shape[1], pixels.shape[0]
        size = fitted(self.header().size if self.preview else own, longest)
        if size != own:
            pixels = shrunk(pixels, size)
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else np.ascontiguousarray(pixels)


def fitted(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """The width and height of `Frame.reduced`."""
    zoom = min(1.0, longest / max(size))
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def shrunk(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Much like OpenCV's `INTER_AREA`, which is several times slower unless it halves."""
    halvings = max(0, int(math.log2(min(image.shape[1] / size[0], len(image) / size[1]))))
    for level in reversed(range(halvings + 1)):
        if image.shape[:2] != (size[1] << level, size[0] << level):
            image = cv2.resize(image, (size[0] << level, size[1] << level))
    return image


def crop(pixels: np.ndarray, window: Window | None) -> np.ndarray:
    if window is None:
        return pixels
    return pixels[window.y : window.y + window.height, window.x : window.x + window.width]
