"""Image files that are decoded whole: Pillow reads the header, and OpenCV the pixels."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from kernelsight.errors import InputError
from kernelsight.frame import Window, crop, fitted, shrunk
from kernelsight.io import picture
from kernelsight.io.intensity import IntensityScale
from kernelsight.io.picture import INSTALL_GEO, Orientation, check_claim, check_size, undecodable

HEADER_ERRORS = OSError, SyntaxError, ValueError, TypeError, OverflowError, struct.error

# The most that each format packs: a bit for each block of JPEG, and Deflate's 1032 to 1 of 1-bit pixels.
_PIXELS_PER_BYTE = {"JPEG": 512, "PNG": 8256, "BMP": 128, "PPM": 8, "JPEG2000": 1000}
_OTHER_PIXELS_PER_BYTE = 10_000
_JPEG_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}
_MOST_PIXELS_BY_WAY_OF_COLOUR = 2**27
_AS_STORED = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
_GEO_KEYS_TAG, _NODATA_TAG = 34735, 42113


class Still:
    """A `Picture` in one of Pillow's formats, whose header is read from the open `file`."""

    windowed = False

    def __init__(self, path: Path, name: str, format: str, file: BinaryIO) -> None:
        self._path, self._name, self._format = path, name, format
        # Not Image.open, whose own limit on pixels can only be raised for the whole process.
        with picture.quietly():
            image, exif = Image.OPEN[format][0](file, ""), Image.Exif()
            with suppress(*HEADER_ERRORS):
                exif.load(image.info.get("exif", b""))
            self._orientation = Orientation.from_tag(exif.get(Tag.Orientation))
        self.size = self._orientation.size(image.size)
        # Pillow's mode hides the depth of colour.
        self.deep = format in ("PPM", "JPEG2000") or (format == "PNG" and "16" in str(image.tile))
        self._check(image.size)

    def read(self, window: Window | None, grey: bool, scale: IntensityScale | None) -> np.ndarray:
        # Only JPEG stores grey. Other decoders round it their own way, which only giant images make worth it.
        giant = not self.deep and self.size[0] * self.size[1] > _MOST_PIXELS_BY_WAY_OF_COLOUR
        direct = grey and (self._format == "JPEG" or (self._format == "PNG" and giant))
        return self._finish(self._decode(cv2.IMREAD_GRAYSCALE if direct else _AS_STORED), window, grey, scale)

    def preview(self, longest: int, scale: IntensityScale | None) -> np.ndarray:
        reductions = _JPEG_REDUCTIONS.items() if self._format == "JPEG" else ()
        flags = next(
            (flags for step, flags in reductions if 2 * step * longest <= max(self.size)), _AS_STORED
        )
        pixels = self._finish(self._decode(flags), None, False, scale)
        return shrunk(pixels, fitted(self.size, longest))

    def samples(self) -> np.ndarray:
        pixels = self._decode(_AS_STORED)
        return pixels[:0] if pixels.dtype == np.uint8 else pixels

    def georeference(self) -> None:
        return None

    def _check(self, size: tuple[int, int]) -> None:
        check_size(self._name, size, picture.MOST_PIXELS_AT_ONCE)
        packing = _PIXELS_PER_BYTE.get(self._format, _OTHER_PIXELS_PER_BYTE)
        check_claim(self._name, size, self._path.stat().st_size, packing)

    def _decode(self, flags: int) -> np.ndarray:
        """Grey or BGR pixels at the file's own depth."""
        # Unlike imread, imdecode refuses a cut JPEG, and leaves non-ASCII paths to Python.
        with suppress(cv2.error):
            pixels = cv2.imdecode(np.fromfile(self._path, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
            if pixels is not None:
                return pixels
        raise undecodable(self._name)

    def _finish(
        self, pixels: np.ndarray, window: Window | None, grey: bool, scale: IntensityScale | None
    ) -> np.ndarray:
        if window:
            stored = self._orientation.stored_window(window, (pixels.shape[1], pixels.shape[0]))
            pixels = crop(pixels, stored).copy()  # a view would keep the whole image in memory
        if scale and pixels.dtype != np.uint8:
            pixels = scale.apply(pixels)
        if pixels.ndim == 3 and grey:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        elif pixels.ndim == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels)
        return self._orientation.show(pixels)


class PlainTiff(Still):
    """A TIFF with these `tags`, where rasterio is not installed."""

    def __init__(self, path: Path, name: str, tags: Mapping[int, Any]) -> None:
        self._path, self._name, self._format, self._tags = path, name, "TIFF", tags
        if Tag.ImageWidth not in tags or Tag.ImageLength not in tags:
            raise undecodable(name)
        stored = int(tags[Tag.ImageWidth]), int(tags[Tag.ImageLength])
        self.size = Orientation.from_tag(tags.get(Tag.Orientation)).size(stored)
        self._orientation = Orientation()  # both decoders turn a TIFF themselves
        self.deep = max(tags.get(Tag.BitsPerSample, (1,))) > 8
        self._check(stored)
        self._check((int(tags.get(Tag.TileWidth, 1)), int(tags.get(Tag.TileLength, 1))))
        bands = tags.get(Tag.SamplesPerPixel, 1)
        planar = bands > 1 and tags.get(Tag.PlanarConfiguration) == 2
        spectral = bands > 2 and tags.get(Tag.PhotometricInterpretation) in (0, 1)
        if bands > 4 or spectral or (self.deep and (bands == 2 or planar)):
            raise InputError(f"{name} has {bands} bands, stored in a way that needs rasterio. {INSTALL_GEO}")
        if str(tags.get(_NODATA_TAG, 0)) not in ("0", "nan"):
            raise InputError(f"{name} has a no-data value, which needs rasterio. {INSTALL_GEO}")

    def georeference(self) -> None:
        if _GEO_KEYS_TAG in self._tags:
            raise MissingExtraError(f"The georeference of {self._name} needs rasterio. {INSTALL_GEO}")

    def _decode(self, flags: int) -> np.ndarray:
        if self.deep or self._tags.get(Tag.ExtraSamples) != (2,):
            try:
                return super()._decode(flags)
            except InputError:
                cause = "it is cut or damaged, or its compression needs the geo extra"
                raise undecodable(self._name, cause) from None
        try:  # OpenCV would darken the colours by their alpha
            with (
                picture.quietly(),
                self._path.open("rb") as file,
                Image.open(file, formats=["TIFF"]) as image,
            ):
                pixels = np.asarray(image.convert("RGBA"))
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{self._name} is so large that its alpha needs rasterio. {INSTALL_GEO}"
            ) from error
        except HEADER_ERRORS as error:
            raise undecodable(self._name) from error
        return cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGR) * (pixels[..., 3:] > 0)

    def _finish(
        self, pixels: np.ndarray, window: Window | None, grey: bool, scale: IntensityScale | None
    ) -> np.ndarray:
        pixels = super()._finish(pixels, window, grey, scale)
        white_is_zero = self._tags.get(Tag.PhotometricInterpretation) == 0
        return ~pixels if self.deep and white_is_zero else pixels  # OpenCV inverts only 8 bits


class MissingExtraError(InputError):
    """The pixels can be read, but their georeference cannot."""
