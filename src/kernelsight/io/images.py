"""Still images as the frames of a recording."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import (  # noqa: F401 (importing a plug-in puts it into Image.OPEN)
    BmpImagePlugin,
    Image,
    Jpeg2KImagePlugin,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)
from PIL.ExifTags import Base as Tag

from kernelsight.errors import InputError
from kernelsight.frame import Frame, Header, Window
from kernelsight.io.georeference import Georeference
from kernelsight.io.intensity import IntensityScale
from kernelsight.io.picture import INSTALL_GEO, Picture, quietly, undecodable
from kernelsight.io.still import HEADER_ERRORS, MissingExtraError, PlainTiff, Still

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm"),
    *(".jp2", ".j2k", ".ntf", ".nitf", ".nsf"),
)
_PILLOW_FORMATS = "JPEG", "PNG", "TIFF", "JPEG2000", "BMP", "WEBP", "PPM"
_GDAL_DRIVERS = {"TIFF": "GTiff", "JPEG2000": "JP2OpenJPEG", "NITF": "NITF"}
_IMAGES_FOR_SCALE = 5


class ImageSequence:
    """Image files in playing order. Nothing is opened until a frame is read."""

    fps = None

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(paths)
        self.frame_count = len(self.paths)
        self._base = Path.cwd()

    def __iter__(self) -> Iterator[Frame]:
        for index in range(self.frame_count):
            file = self.file(index)
            yield Frame(index, None, file.name, file.load, file.peek, preview=file.preview)

    def file(self, index: int) -> "ImageFile":
        return ImageFile(self._base / self.paths[index], str(self.paths[index]), lambda: self._scale)

    @cached_property
    def _scale(self) -> IntensityScale:
        return IntensityScale.fit(self._deep_samples())

    def _deep_samples(self) -> Iterator[np.ndarray]:
        """From the first readable image of more than 8 bits in each part of the sequence."""
        for part in np.array_split(np.arange(self.frame_count), _IMAGES_FOR_SCALE):
            for index in part:
                with suppress(InputError):
                    if (samples := self.file(index).samples()) is not None:
                        yield samples
                        break


class ImageFile:
    """One image of a sequence. A pickle holds the sequence's `scale` itself, and not the way to get it."""

    def __init__(
        self, path: Path, name: str, scale: Callable[[], IntensityScale] | IntensityScale | None
    ) -> None:
        self.path, self.name, self._scale = path, name, scale

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            scale = self._needed_scale()
        except InputError:  # it may yet be readable where it is going
            scale = self._fixed_scale()
        return ImageFile, (self.path, self.name, scale)

    def peek(self) -> Header:
        size = self._picture.size
        try:
            georeference = self.georeference()
        except MissingExtraError:
            georeference = None
        return Header(size, self._picture.windowed, georeference and georeference.metres_per_pixel(size))

    def load(self, window: Window | None, grey: bool) -> np.ndarray:
        with self._explaining():
            return self._picture.read(window, grey, self._needed_scale())

    def preview(self, longest: int) -> np.ndarray:
        with self._explaining():
            return self._picture.preview(longest, self._needed_scale())

    def samples(self) -> np.ndarray | None:
        """Values to fit a scale to, if it needs one."""
        with self._explaining():
            samples = self._picture.samples() if self._picture.deep else np.empty(0)
        return samples if samples.size else None

    def georeference(self) -> Georeference | None:
        return self._picture.georeference()

    def _needed_scale(self) -> IntensityScale | None:
        return self._fixed_scale() if self._picture.deep else None

    def _fixed_scale(self) -> IntensityScale | None:
        return self._scale() if callable(self._scale) else self._scale

    @cached_property
    def _picture(self) -> Picture:
        with self._explaining(), self.path.open("rb") as file:
            try:
                return _open(self.path, self.name, file)
            except InputError:
                raise
            except Image.DecompressionBombError as error:  # Pillow applies its own limit to WebP
                raise InputError(f"{self.name} has too many pixels for WebP. Save it as TIFF.") from error
            except HEADER_ERRORS as error:
                raise undecodable(self.name) from error

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{self.name} cannot be opened ({error.strerror}). Restore or remove it."
            ) from error
        except MemoryError as error:
            raise InputError(f"{self.name} does not fit in memory. Cut it into smaller images.") from error


def _open(path: Path, name: str, file: BinaryIO) -> Picture:
    """By what the file holds, whatever it is called."""
    start = file.read(16)
    file.seek(0)
    format = "NITF" if start.startswith((b"NITF", b"NSIF")) else _pillow_format(start)
    if format is None:
        raise undecodable(name)
    tags = _tiff_tags(file, start) if format == "TIFF" else {}
    if _lacks_blocks(tags):
        raise undecodable(name, "its header claims more pixels than its strips or tiles hold")
    if format in _GDAL_DRIVERS and find_spec("rasterio"):
        from kernelsight.io.raster import Raster

        return Raster(path, name, _GDAL_DRIVERS[format], tags)
    if format == "NITF":
        raise InputError(f"{name} is NITF, which needs rasterio. {INSTALL_GEO}")
    return PlainTiff(path, name, tags) if format == "TIFF" else Still(path, name, format, file)


def _pillow_format(start: bytes) -> str | None:
    tests = ((format, Image.OPEN[format][1]) for format in _PILLOW_FORMATS)
    return next((format for format, accepts in tests if accepts and accepts(start)), None)


def _tiff_tags(file: BinaryIO, start: bytes) -> Mapping[int, Any]:
    """GDAL does not tell the orientation, and Pillow opens few kinds of TIFF as images."""
    if start.startswith(b"MM\0+"):  # Pillow misreads big-endian BigTIFF
        return {}
    tags = TiffImagePlugin.ImageFileDirectory_v2(start if start.startswith(b"II+") else start[:8])
    file.seek(tags.next or 0)
    with quietly():
        tags.load(file)
        return {tag: value for tag in tags if (value := tags.get(tag)) is not None}  # some fail to parse


def _lacks_blocks(tags: Mapping[int, Any]) -> bool:
    """GDAL would take the blocks that a TIFF does not list for empty ones."""
    width, height = int(tags.get(Tag.ImageWidth, 0)), int(tags.get(Tag.ImageLength, 0))
    columns = int(tags.get(Tag.TileWidth) or width)
    rows = int(tags.get(Tag.TileLength) or tags.get(Tag.RowsPerStrip) or height)
    return len(tags.get(Tag.TileOffsets) or tags.get(Tag.StripOffsets, ())) * columns * rows < width * height
