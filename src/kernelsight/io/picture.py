"""What the readers of image files share: their interface, limits, orientation and shrinking."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np

from kernelsight.errors import InputError
from kernelsight.frame import Window
from kernelsight.io.georeference import Georeference
from kernelsight.io.intensity import IntensityScale

MOST_PIXELS = 2**34
MOST_PIXELS_AT_ONCE = 2**30
LONGEST_SIDE = 10**6
INSTALL_GEO = "In your clone, run: pip install '.[geo]'"

_HARMLESS_PIXELS = 2**24
_WARNINGS_LOCK = threading.RLock()


class Picture(Protocol):
    """An image file whose header has been read and checked. All of it is as the image is shown.

    Attributes
    ----------
    deep : whether its values need a `scale` to become 8 bits.
    """

    size: tuple[int, int]
    windowed: bool
    deep: bool

    def read(self, window: Window | None, grey: bool, scale: IntensityScale | None) -> np.ndarray: ...

    def preview(self, longest: int, scale: IntensityScale | None) -> np.ndarray: ...

    def samples(self) -> np.ndarray:
        """Values from all over the image, at its own depth."""

    def georeference(self) -> Georeference | None: ...


class Orientation(NamedTuple):
    """How stored pixels are shown: mirrored along their own axes, and then perhaps transposed."""

    mirror_x: bool = False
    mirror_y: bool = False
    transpose: bool = False

    @classmethod
    def from_tag(cls, value: object) -> "Orientation":
        """From the orientation tag of EXIF and TIFF."""
        return cls(value in (2, 3, 7, 8), value in (3, 4, 6, 7), value in (5, 6, 7, 8))

    def size(self, stored: tuple[int, int]) -> tuple[int, int]:
        return (stored[1], stored[0]) if self.transpose else stored

    def show(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]
        return pixels.swapaxes(0, 1) if self.transpose else pixels

    def to_stored(self, stored: tuple[int, int]) -> np.ndarray:
        """The homography from shown points to those of an image stored at this size."""
        matrix = np.eye(3, dtype=int)
        for axis in np.flatnonzero([self.mirror_x, self.mirror_y]).tolist():
            matrix[axis, [axis, 2]] = -1, stored[axis]
        return matrix[:, [1, 0, 2]] if self.transpose else matrix

    def stored_window(self, window: Window, stored: tuple[int, int]) -> Window:
        """The part of a shown window that is in the image."""
        x, y, width, height = window
        corners = np.array([[x, y, 1], [x + width, y + height, 1]]) @ self.to_stored(stored)[:2].T
        first, last = np.sort(corners.clip(0, stored), axis=0)
        return Window(*first.tolist(), *(last - first).tolist())


def check_size(name: str, size: tuple[int, int], most: int) -> None:
    if size[0] * size[1] > most or max(size) > LONGEST_SIDE:
        other = "" if most == MOST_PIXELS else " at once"
        raise InputError(
            f"{name} has {size[0]} x {size[1]} pixels, over the limit of {most:,}{other} or {LONGEST_SIDE:,} "
            "a side. Cut it into smaller images."
            + (other and f" `detect aerial` reads a tiled TIFF of up to {MOST_PIXELS:,} with the geo extra.")
        )


def check_claim(name: str, size: tuple[int, int], file_bytes: int, pixels_per_byte: float) -> None:
    """Refuse a header that claims more pixels than its format can pack into the file."""
    if size[0] * size[1] > max(_HARMLESS_PIXELS, file_bytes * pixels_per_byte):
        raise undecodable(name, f"its {file_bytes:,} bytes cannot hold {size[0]} x {size[1]} pixels")


def undecodable(name: str, cause: str = "it is cut, damaged or not an image") -> InputError:
    return InputError(f"{name} cannot be decoded: {cause}. Copy it again, or remove it.")


@contextmanager
def quietly() -> Iterator[None]:
    """Without the libraries' warnings about odd metadata. The filters are shared by all threads."""
    with _WARNINGS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.|rasterio")
        yield
