"""A giant frame in grey at the working scale, decoded once and then read a window at a time."""

import math
import tempfile
import weakref
from collections.abc import Iterator
from itertools import pairwise, product
from threading import Lock

import cv2
import numpy as np

from kernelsight.frame import Frame, Window, crop, shrunk

# Each block is shrunk on its own, so a pixel is the same through whichever window it was decoded.
_BLOCK = 256
_SOURCE_ROWS_AT_ONCE = 2048
_BYTES_IN_MEMORY = 24 << 20


class Canvas:
    """`frame` is the source of the pixels, or None once they are all stored. A copy holds no pixels.

    Attributes
    ----------
    step : source pixels to one of the canvas.
    whole : the window that covers it.
    """

    def __init__(self, frame: Frame | None, size: tuple[int, int], scale: float, tile_side: int) -> None:
        self.frame, self.size, self.scale, self.tile_side = frame, size, scale, tile_side
        self._source_block = round(_BLOCK / scale)
        self.step = self._source_block / _BLOCK
        self.whole = Window(0, 0, math.ceil(size[0] / self.step), math.ceil(size[1] / self.step))
        self._store: _InFile | _InMemory | None = None
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Canvas, (self.frame, self.size, self.scale, self.tile_side)

    def __call__(self, window: Window | None, grey: bool) -> np.ndarray:
        """At full size, a canvas can stand in for its frame's `load`."""
        return self.read(window or self.whole)

    @property
    def is_loaded(self) -> bool:
        return self._store is not None

    def tiles(self, side: int | None = None) -> list[Window]:
        """Windows of about equal size that cover it, with no overlap."""
        columns, rows = (
            pairwise(
                np.linspace(0, extent, math.ceil(extent / (side or self.tile_side)) + 1, dtype=int).tolist()
            )
            for extent in self.whole[2:]
        )
        return [Window(x, y, right - x, bottom - y) for (y, bottom), (x, right) in product(rows, columns)]

    def around(self, points: np.ndarray, margin: float) -> Window | None:
        """The part of the canvas within `margin` of the box around `points`, if there is one."""
        x, y = np.maximum(np.floor(points.min(0) - margin), 0).astype(int).tolist()
        right, bottom = np.minimum(np.ceil(points.max(0) + margin), self.whole[2:]).astype(int).tolist()
        return Window(x, y, right - x, bottom - y) if right > x and bottom > y else None

    def overview(self, keep: bool) -> tuple[np.ndarray, float]:
        """A small picture of it all, and the source pixels to one of its own. `keep` stores the pixels."""
        width, height = self.whole[2:]
        shrink = min(2 * math.sqrt(width * height) / self.tile_side, min(width, height) / 128, _BLOCK)
        shrink = 2 ** max(0, round(math.log2(shrink)))
        region, bands = _in_blocks(self.whole), []
        twin = self.frame and self.scale == 1 and self.frame.load
        store = _store_for(region) if keep and not isinstance(twin, Canvas) else None
        for top, band in self._decode(region):
            bands.append(shrunk(band, (region.width // shrink, _BLOCK // shrink)))
            if store:
                store.write(top, band)
        if keep:
            self._store, self.frame = twin._store if isinstance(twin, Canvas) else store, None
        return np.vstack(bands)[: height // shrink, : width // shrink].copy(), self.step * shrink

    def load(self, window: Window) -> None:
        """Store this part, unless one is stored already. All that is read from now on lies within it."""
        with self._lock:
            if self._store is None:
                store = _store_for(_in_blocks(window))
                for top, band in self._decode(store.region):
                    store.write(top, band)
                self._store = store

    def unload(self) -> None:
        self._store = None

    def read(self, window: Window) -> np.ndarray:
        self.load(self.whole)
        assert self._store is not None
        return self._store.read(window)

    def _decode(self, region: Window) -> Iterator[tuple[int, np.ndarray]]:
        """A region of whole blocks in bands of `_BLOCK` rows, each with its top."""
        assert self.frame is not None
        side = self._source_block
        left, top, columns, rows = (each // _BLOCK for each in region)
        windowed = self.frame.peek is not None and self.frame.header().windowed
        at_once = max(1, _SOURCE_ROWS_AT_ONCE // side) if windowed else rows
        for first in range(top, top + rows, at_once):
            count = min(at_once, top + rows - first)
            x, y = left * side, first * side
            window = Window(x, y, min(columns * side, self.size[0] - x), min(count * side, self.size[1] - y))
            source = self.frame.read(window, grey=True)
            for row in range(count):
                band = source[row * side : (row + 1) * side]
                band = cv2.copyMakeBorder(
                    band, 0, side - len(band), 0, columns * side - window.width, cv2.BORDER_REPLICATE
                )
                if side != _BLOCK:
                    band = np.hstack([shrunk(block, (_BLOCK, _BLOCK)) for block in np.hsplit(band, columns)])
                yield (first + row) * _BLOCK, band


def _in_blocks(window: Window) -> Window:
    x, y = window.x - window.x % _BLOCK, window.y - window.y % _BLOCK
    right, bottom = window.x + window.width, window.y + window.height
    return Window(x, y, right + -right % _BLOCK - x, bottom + -bottom % _BLOCK - y)


def _store_for(region: Window) -> "_InFile | _InMemory":
    return _InFile(region) if region.width * region.height > _BYTES_IN_MEMORY else _InMemory(region)


class _InMemory:
    """What it gives are views."""

    def __init__(self, region: Window) -> None:
        self.region, self._pixels = region, np.empty((region.height, region.width), np.uint8)

    def write(self, top: int, band: np.ndarray) -> None:
        self._pixels[top - self.region.y :][:_BLOCK] = band

    def read(self, window: Window) -> np.ndarray:
        return crop(self._pixels, window._replace(x=window.x - self.region.x, y=window.y - self.region.y))


class _InFile:
    """A region as columns of blocks, so that a window takes few reads.

    The file has no name, so the system removes it however the process ends.
    """

    def __init__(self, region: Window) -> None:
        self.region, self._lock = region, Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, top: int, band: np.ndarray) -> None:
        try:
            for x in range(0, self.region.width, _BLOCK):
                self._seek(self.region.x + x, top)
                self._file.write(band[:, x : x + _BLOCK].tobytes())
        except OSError as error:
            fix = "Giant frames are kept there while they are searched: free some space, or set TMPDIR"
            raise OSError(error.errno, f"{error.strerror}. {fix}", tempfile.gettempdir()) from error

    def read(self, window: Window) -> np.ndarray:
        pixels = np.empty((window.height, window.width), np.uint8)
        column, right = np.empty((window.height, _BLOCK), np.uint8), window.x + window.width
        for x in range(window.x - window.x % _BLOCK, right, _BLOCK):
            with self._lock:
                self._seek(x, window.y)
                self._file.readinto(column.data)
            start, end = max(x, window.x), min(x + _BLOCK, right)
            pixels[:, start - window.x : end - window.x] = column[:, start - x : end - x]
        return pixels

    def _seek(self, x: int, y: int) -> None:
        self._file.seek((x - self.region.x) * self.region.height + (y - self.region.y) * _BLOCK)
