"""TIFF, JPEG 2000 and NITF files, read in windows through rasterio."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from PIL.ExifTags import Base as Tag
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import CRSError, RasterioError

from kernelsight.errors import InputError
from kernelsight.frame import Window, fitted, shrunk
from kernelsight.io import picture
from kernelsight.io.georeference import Georeference
from kernelsight.io.intensity import IntensityScale
from kernelsight.io.picture import Orientation, check_claim, check_size, undecodable

_GDAL_OPTIONS = {
    # A side file, such as .ovr or .msk, is opened with any driver, and so could name any file or address.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",
}
_MOST_BANDS = 512
_MOST_BLOCK_BYTES = 2**31
_PIECE_BYTES, _PIECE_WIDTH = 2**25, 4096
_LARGEST_WINDOWED_BLOCK = 4096**2
_PIXELS_PER_BYTE, _DOUBTFUL_PIXELS_PER_BYTE = 100_000, 100
_PATCHES_A_SIDE, _PATCH = 5, 128
_RGB = ColorInterp.red, ColorInterp.green, ColorInterp.blue


class Raster:
    """A `Picture` that only this GDAL `driver` may open. `tags` are a TIFF's.

    Each piece is read through a handle of its own. Threads then share nothing, and GDAL's block cache,
    which would grow to a twentieth of the machine's memory, is emptied as the handle closes.
    """

    def __init__(self, path: Path, name: str, driver: str, tags: Mapping[int, Any]) -> None:
        self._path, self._name, self._driver = path, name, driver
        self._orientation = Orientation.from_tag(tags.get(Tag.Orientation))
        self._white_is_zero = tags.get(Tag.PhotometricInterpretation) == 0
        with self._open() as file:
            self._stored = file.width, file.height
            self.size = self._orientation.size(self._stored)
            self._plan_pieces(file, tags)
            self._choose_bands(file)
            if file.width * file.height > _DOUBTFUL_PIXELS_PER_BYTE * path.stat().st_size:
                self._values(file, Window(file.width - 1, file.height - 1, 1, 1))  # fails if it is not there

    def read(self, window: Window | None, grey: bool, scale: IntensityScale | None) -> np.ndarray:
        x, y, width, height = self._orientation.stored_window(
            window or Window(0, 0, *self.size), self._stored
        )
        check_size(self._name, (width, height), picture.MOST_PIXELS_AT_ONCE)
        grey = grey or not self._colour
        pixels = np.empty((height, width) if grey else (height, width, 3), np.uint8)
        for file, piece in self._pieces(Window(x, y, width, height)):
            part = self._levels(*self._values(file, piece), scale)
            if grey and self._colour:
                part = cv2.cvtColor(part, cv2.COLOR_RGB2GRAY)
            pixels[piece.y - y :, piece.x - x :][: piece.height, : piece.width] = part
        return self._orientation.show(pixels)

    def preview(self, longest: int, scale: IntensityScale | None) -> np.ndarray:
        size = fitted(self._stored, longest)
        zoom = np.tile(np.divide(size, self._stored), 2)
        pixels = np.empty(size[::-1] + ((3,) if self._colour else ()), np.uint8)
        for file, (x, y, width, height) in self._pieces(Window(0, 0, *self._stored)):
            edges = np.rint(zoom * (x, y, x + width, y + height))
            target = pixels[int(edges[1]) : int(edges[3]), int(edges[0]) : int(edges[2])]
            if target.size:
                left, top, right, bottom = np.rint(edges / zoom).astype(int).tolist()
                source, (rows, columns) = Window(left, top, right - left, bottom - top), target.shape[:2]
                # Two by two samples a pixel, which GDAL takes from an overview if there is one.
                shape = min(2 * rows, source.height), min(2 * columns, source.width)
                part = self._levels(*self._values(file, source, shape), scale)
                target[:] = shrunk(part, (columns, rows))
        return self._orientation.show(pixels)

    def samples(self) -> np.ndarray:
        width, height = self._stored
        found = []
        if self.windowed and width * height > _LARGEST_WINDOWED_BLOCK:
            shares = (np.arange(_PATCHES_A_SIDE) + 0.5) / _PATCHES_A_SIDE
            for y, x in product(
                (shares * height).astype(int).tolist(), (shares * width).astype(int).tolist()
            ):
                with self._open() as file:
                    patch = Window(x, y, min(_PATCH, width - x), min(_PATCH, height - y))
                    found.append(_valid(*self._values(file, patch)))
        if not any(values.any() for values in found):
            step = width * height // 10**6 | 1
            pieces = self._pieces(Window(0, 0, width, height))
            found = [_valid(*self._values(file, piece))[::step].copy() for file, piece in pieces]
        return np.concatenate(found)

    def georeference(self) -> Georeference | None:
        with self._open() as file:
            points, crs = file.gcps
            if file.crs and not file.transform.is_identity:
                found: Georeference | None = Georeference(np.reshape(tuple(file.transform), (3, 3)), file.crs)
            else:
                found = Georeference.from_control_points(points, crs) if points and crs else None
            if found is None or found.metres_per_pixel(self._stored) is None:
                return None  # such as a site's own grid, which has no place on the Earth
        return found.after(self._orientation.to_stored(self._stored))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with rasterio.Env(**_GDAL_OPTIONS):
                with picture.quietly():
                    file = rasterio.open(self._path, driver=self._driver)
                with file:
                    if file.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
                        raise InputError(
                            f"{self._name} names another file for its overviews, which is unsafe to follow. "
                            "Save it again with gdal_translate."
                        )
                    yield file
        except (RasterioError, CRSError) as error:
            raise undecodable(self._name, str(error.__cause__ or error).strip(" .\n")) from error
        except UnicodeError as error:
            raise InputError(f"{self._name} has a path or tags that are not UTF-8. Save it anew.") from error

    def _plan_pieces(self, file: Any, tags: Mapping[int, Any]) -> None:
        check_size(self._name, self.size, picture.MOST_PIXELS)
        if not 0 < file.count <= _MOST_BANDS or "complex" in file.dtypes[0]:
            raise InputError(
                f"{self._name} has {file.count} bands ({', '.join(sorted(set(file.dtypes)))}), and the limit "
                f"is 1 to {_MOST_BANDS} of real numbers. Save the bands that you need with gdal_translate."
            )
        file_bytes, pixel_bytes = self._path.stat().st_size, file.count * np.dtype(file.dtypes[0]).itemsize
        check_claim(self._name, self.size, file_bytes, _PIXELS_PER_BYTE)
        rows, columns = file.block_shapes[0]
        if rows == 1 and file.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION"):
            # GDAL shows one large compressed block as rows, which it can only decode from the top.
            strip = tags.get(Tag.RowsPerStrip)
            rows = min(strip, file.height) if isinstance(strip, int) and strip > 0 else file.height
        else:
            check_claim(self._name, (columns, rows), file_bytes, _PIXELS_PER_BYTE / pixel_bytes)
            if rows * columns * pixel_bytes > _MOST_BLOCK_BYTES:
                raise InputError(
                    f"{self._name} is stored in blocks of {columns} x {rows} pixels, over the limit of 2 GiB "
                    "each. Save it in tiles: gdal_translate -co TILED=YES."
                )
        self.windowed = rows * columns <= _LARGEST_WINDOWED_BLOCK
        width = min(columns * max(1, _PIECE_WIDTH // columns), file.width)
        self._piece = width, max(1, _PIECE_BYTES // (width * pixel_bytes))
        if self.windowed:
            self._piece = width, rows * max(1, self._piece[1] // rows)

    def _choose_bands(self, file: Any) -> None:
        kinds = list(file.colorinterp)
        shown = [band for band, kind in enumerate(kinds, 1) if kind != ColorInterp.alpha] or [1]
        self._bands = shown[:3] if len(shown) >= 3 else shown[:1]
        if set(_RGB) <= set(kinds):
            self._bands = [kinds.index(kind) + 1 for kind in _RGB]
        self._alpha = kinds.index(ColorInterp.alpha) + 1 if len(shown) < len(kinds) else None
        self._masked = file.mask_flag_enums[0] == [MaskFlags.per_dataset]
        self._nodata, self._palette = file.nodata, None
        self.deep = file.dtypes[0] != "uint8"
        bits = int(file.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8))
        if (
            kinds[0] == ColorInterp.palette
            and not self._white_is_zero
            and file.dtypes[0] in ("uint8", "uint16")
        ):
            colours = np.array(list(file.colormap(1).values()), np.uint8)
            self._bands, self._palette, self.deep = [1], colours[:, :3] * (colours[:, 3:] > 0), False
        elif bits < 8:
            self._palette = np.linspace(0, 255, 2**bits).round().astype(np.uint8)
        self._colour = len(self._bands) == 3 or (self._palette is not None and self._palette.ndim == 2)

    def _pieces(self, window: Window) -> Iterator[tuple[Any, Window]]:
        """Parts of a stored window that end where blocks end, each with an open file."""
        x, y, width, height = window
        columns, rows = (
            pairwise([start, *range(start - start % step + step, start + length, step), start + length])
            for start, length, step in zip((x, y), (width, height), self._piece, strict=True)
        )
        pieces = [Window(x0, y0, x1 - x0, y1 - y0) for (y0, y1), (x0, x1) in product(rows, columns)]
        groups = [[piece] for piece in pieces] if self.windowed else [pieces]
        for group in groups if width and height else ():
            with self._open() as file:
                yield from ((file, piece) for piece in group)

    def _values(
        self, file: Any, window: Window, shape: tuple[int, int] | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """(bands, height, width) values as stored, and where there is no data."""
        area = rasterio.windows.Window(*window)
        shape = shape or (window.height, window.width)
        bands = self._bands + ([self._alpha] if self._alpha else [])
        try:
            values = file.read(bands, window=area, out_shape=(len(bands), *shape))
            gaps = [file.read_masks(1, window=area, out_shape=shape) == 0] if self._masked else []
        except RasterioError as error:
            raise undecodable(self._name) from error
        if self._alpha:
            values, gaps = values[:-1], [*gaps, values[-1] == 0]
        if self._nodata is not None:
            gaps.append((values == self._nodata).all(0))
        if values.dtype.kind == "f":
            gaps.append(np.isnan(values).any(0))
        return values, np.logical_or.reduce(gaps) if gaps else None

    def _levels(
        self, values: np.ndarray, gaps: np.ndarray | None, scale: IntensityScale | None
    ) -> np.ndarray:
        bands = [scale.apply(band) if scale else band for band in values]
        pixels: np.ndarray = cv2.merge(bands) if len(bands) == 3 else bands[0]
        if self._palette is not None:
            pixels = self._palette.take(pixels, axis=0, mode="clip")
        if self._white_is_zero:
            pixels = ~pixels
        if gaps is not None:
            pixels[gaps] = 0
        return pixels


def _valid(values: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    return (values if gaps is None else values[:, ~gaps]).ravel()
