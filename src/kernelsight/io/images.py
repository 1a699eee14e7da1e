"""Still images as the frames of a recording."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np

from kernelsight.errors import InputError
from kernelsight.frame import Frame, Window, crop
from kernelsight.io.intensity import IntensityScale

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm", ".jp2")
_IMAGES_FOR_SCALE = 5


class ImageSequence:
    """Image files in playing order. Nothing is opened until a frame is read."""

    fps = None

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(paths)
        self.frame_count = len(self.paths)

    def __iter__(self) -> Iterator[Frame]:
        for index, path in enumerate(self.paths):
            yield Frame(index, None, str(path), partial(self._load, path))

    def _load(self, path: Path, window: Window | None, grey: bool) -> np.ndarray:
        pixels = crop(_decode(path, grey), window)
        if pixels.dtype != np.uint8:
            pixels = self._scale.apply(pixels)
        return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    @cached_property
    def _scale(self) -> IntensityScale:
        return IntensityScale.fit(self._deep_images())

    def _deep_images(self) -> Iterator[np.ndarray]:
        """The first readable image of more than 8 bits from each part of the sequence."""
        for part in np.array_split(np.arange(self.frame_count), _IMAGES_FOR_SCALE):
            for index in part:
                with suppress(InputError):
                    if (pixels := _decode(self.paths[index], grey=False)).dtype != np.uint8:
                        yield pixels
                        break


def _decode(path: Path, grey: bool) -> np.ndarray:
    """Grey or BGR pixels at the file's own depth, turned as its EXIF tag says."""
    try:
        # Unlike imread, imdecode refuses a cut JPEG, and leaves non-ASCII paths to Python.
        data = np.fromfile(path, np.uint8)
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}). Restore or remove it.") from error
    # OpenCV cannot turn a floating-point colour TIFF to grey while it decodes.
    direct = grey and path.suffix.lower() not in (".tif", ".tiff")
    with suppress(cv2.error):
        pixels = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | (0 if direct else cv2.IMREAD_ANYCOLOR))
        if pixels is not None:
            return pixels
    raise InputError(
        f"{path} cannot be decoded: it is cut, damaged, over 2^30 pixels or not an image. "
        "Copy it again, or remove it."
    )
