"""Each way to save an image gives the pixels of its clean 8-bit twin."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from kernelsight import read_frames
from kernelsight.errors import InputError
from kernelsight.frame import Frame, Header, Window, crop
from kernelsight.io import images

RGB = np.random.default_rng(0).integers(1, 256, (70, 90, 3), np.uint8)
GREY = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)
ALPHA = np.random.default_rng(1).integers(1, 256, GREY.shape, np.uint8)
PALETTE = Image.fromarray(RGB).quantize(200)
LOSSLESS = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 32}


def raster(path, pixels, mask=None, **options):
    rasterio = pytest.importorskip("rasterio")
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    layout = dict(zip(("count", "height", "width"), bands.shape, strict=True), dtype=bands.dtype)
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(path, "w", **{"driver": "GTiff"} | layout | options) as file,
    ):
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


def first(path):
    return next(iter(read_frames(path)))


def assert_shows(frame, twin):
    twin = Frame.from_array(np.ascontiguousarray(twin), 0)
    assert frame.header().size == twin.header().size
    for grey in True, False:
        for window in None, Window(5, 17, 41, 30), Window(60, 50, 100, 100):
            assert np.array_equal(frame.read(window, grey=grey), twin.read(window, grey=grey))


@pytest.fixture(params=["with rasterio", "without rasterio"])
def geo(request, monkeypatch):
    if request.param == "with rasterio":
        return pytest.importorskip("rasterio")
    monkeypatch.setattr(images, "find_spec", lambda _: None)


@pytest.mark.parametrize(
    ("pixels", "options", "twin"),
    [
        (RGB, {"compress": "lzw", "predictor": 2}, RGB),
        (RGB, {"bigtiff": True, "interleave": "band", "compress": "deflate"}, RGB),
        (GREY, {"compress": "packbits"} | TILED, GREY),
        (RGB * np.uint16(257), {"photometric": "rgb", "endianness": "big"}, RGB),
        (GREY * np.uint16(16), {"compress": "lzw"}, GREY),
        (GREY * np.uint16(16), {"nbits": 12}, GREY),
        (GREY * np.int16(16), {}, GREY),
        (GREY / np.float32(255), {"compress": "lzw", "predictor": 3}, GREY),
        (RGB / 255, {"photometric": "rgb"}, RGB),
        (~GREY, {"photometric": "miniswhite"}, GREY),
        (~(GREY * np.uint16(257)), {"photometric": "miniswhite"}, GREY),
        (np.dstack([RGB, ALPHA]), {"photometric": "rgb", "alpha": "yes"}, RGB),
        (np.dstack([RGB, ALPHA]) * np.uint16(257), {"photometric": "rgb", "alpha": "yes"}, RGB),
        (np.dstack([GREY, ALPHA]), {"alpha": "yes"}, GREY),
        (GREY // 128, {"nbits": 1}, GREY // 128 * 255),
    ],
)
def test_a_tiff_equals_its_twin(tmp_path, geo, pixels, options, twin):
    assert_shows(first(raster(tmp_path / "Straße #1 東京!.TIF", pixels, **options)), twin)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize(
    ("image", "twin"),
    [
        (PALETTE, np.asarray(PALETTE.convert("RGB"))),
        (Image.fromarray(RGB), RGB),
        (Image.fromarray(np.dstack([RGB, ALPHA])), RGB),
        (Image.fromarray(np.dstack([GREY, ALPHA])), GREY),
        (Image.fromarray(GREY * np.uint16(16)), GREY),
    ],
)
def test_pillows_files_equal_their_twins(tmp_path, geo, suffix, image, twin):
    image.save(tmp_path / f"a{suffix}")
    assert_shows(first(tmp_path), twin)


@pytest.mark.parametrize(
    ("name", "pixels", "options", "twin"),
    [
        ("a.tif", np.dstack([RGB, RGB[::-1]]) * np.uint16(16), {}, RGB),
        ("a.tif", RGB * np.uint16(257), {"interleave": "band", "compress": "zstd"}, RGB),
        ("a.tif", GREY, {"bigtiff": True, "endianness": "big"}, GREY),
        ("a.tif", GREY // 16, {"nbits": 4}, GREY // 16 * 17),
        ("a.JP2", RGB, LOSSLESS, RGB),
        ("a.j2k", GREY * np.uint16(16), LOSSLESS | {"nbits": 12}, GREY),
        ("a.ntf", RGB, {"driver": "NITF", "irep": "RGB"}, RGB),
        ("a.NITF", GREY * np.uint16(8), {"driver": "NITF", "blockxsize": 32, "blockysize": 32}, GREY),
    ],
)
def test_rasterios_formats_equal_their_twins(tmp_path, name, pixels, options, twin):
    raster(tmp_path / name, pixels, **options)
    assert first(tmp_path).header() == Header((90, 70), True, None)
    assert_shows(first(tmp_path), twin)


def test_without_rasterio_what_needs_it_says_so(tmp_path, monkeypatch):
    raster(tmp_path / "1.ntf", GREY, driver="NITF")
    raster(tmp_path / "2.tif", np.dstack([RGB, RGB]))
    raster(tmp_path / "3.tif", GREY, nodata=255)
    raster(tmp_path / "4.tif", RGB * np.uint16(257))
    Image.fromarray(RGB).save(tmp_path / "5.jp2")
    monkeypatch.setattr(images, "find_spec", lambda _: None)
    *refused, plain = read_frames(tmp_path)
    for frame in refused:
        with pytest.raises(InputError, match=r"\.\[geo\]"):
            frame.read()
    assert_shows(plain, RGB)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("suffix", "pixels"),
    [(".png", RGB), (".jpg", GREY), (".webp", RGB), (".tif", RGB), (".tif", np.dstack([RGB, ALPHA]))],
)
def test_orientation_is_applied_as_pillow_does(tmp_path, geo, suffix, pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(path := tmp_path / f"a{suffix}", exif=exif, lossless=True)
    with path.open("rb") as file, Image.open(file) as image:
        assert_shows(first(path), np.asarray(ImageOps.exif_transpose(image).convert("RGB")))


@pytest.mark.parametrize("kind", ["value", "deep value", "nan", "alpha", "mask"])
def test_no_data_is_zero_and_does_not_set_the_scale(tmp_path, kind):
    known = np.zeros(GREY.shape, bool)
    known[10:, 30:] = True
    grey = GREY.clip(1, 254)
    pixels, options = {
        "value": (np.where(known, grey, 255), {"nodata": 255}),
        "deep value": (np.where(known, grey * np.int16(16), -9999), {"nodata": -9999}),
        "nan": (np.where(known, grey / np.float32(255), np.nan), {}),
        "alpha": (np.dstack([grey, known * ALPHA]), {"alpha": "yes"}),
        "mask": (grey * np.where(known, 16, 250).astype(np.uint16), {"mask": known}),
    }[kind]
    assert_shows(first(raster(tmp_path / "a.tif", pixels, **options)), grey * known)


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a small image take the paths of a giant one."""
    pytest.importorskip("rasterio")
    for name, value in ("_PIECE_BYTES", 2**14), ("_PIECE_WIDTH", 128), ("_LARGEST_WINDOWED_BLOCK", 2**14):
        monkeypatch.setattr(f"kernelsight.io.raster.{name}", value)
    noise = np.random.default_rng(2).integers(0, 256, (12, 16, 3), np.uint8)
    return cv2.resize(noise, (613, 437), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize(
    ("options", "windowed"),
    [
        (TILED, True),
        ({"compress": "lzw"}, True),
        ({"compress": "lzw", "blockysize": 437}, False),
        (LOSSLESS | {"blockxsize": 128, "blockysize": 128}, True),
    ],
)
def test_threads_read_windows_that_equal_crops(tmp_path, small_pieces, options, windowed):
    frame = first(raster(tmp_path / "a.tif", small_pieces * np.uint16(16), **options))
    windows = [Window(*row) for row in np.random.default_rng(3).integers(1, 400, (12, 4)).tolist()]
    with ThreadPoolExecutor(4) as pool:
        for window, pixels in zip(windows, pool.map(frame.read, windows), strict=True):
            assert np.array_equal(pixels, crop(small_pieces, window))
    assert frame.header().windowed == windowed


@pytest.mark.parametrize("suffix", [".tif", ".jp2", ".jpg", ".png"])
def test_a_reduced_picture_shows_the_whole_frame(tmp_path, small_pieces, suffix):
    Image.fromarray(small_pieces).save(tmp_path / f"a{suffix}", quality=95)
    frame, expected = first(tmp_path), cv2.resize(small_pieces, (150, 107), interpolation=cv2.INTER_AREA)
    assert np.abs(frame.reduced(150).astype(int) - expected).mean() < 4
    assert np.array_equal(frame.reduced(1000), frame.read())
    assert np.abs(Frame.from_array(small_pieces, 0).reduced(150) - expected.astype(int)).mean() < 1


def test_a_frame_travels_with_its_sequences_scale_and_nothing_else(tmp_path, monkeypatch, geo):
    for index in range(40):
        cv2.imwrite(str(tmp_path / f"{index}.tif"), GREY * np.uint16(16 if index else 2))
    monkeypatch.chdir(tmp_path)
    parcel = pickle.dumps(first("."))
    monkeypatch.chdir(tmp_path.parent)
    for index in range(1, 40):
        (tmp_path / f"{index}.tif").unlink()
    assert len(parcel) < 600 + len(str(tmp_path))
    assert np.array_equal(pickle.loads(parcel).read(grey=True), GREY // 8)


def test_png_and_jpeg_leave_rasterio_unloaded(tmp_path):
    for name in "a.png", "b.jpg":
        Image.fromarray(RGB).save(tmp_path / name)
    script = """import sys, kernelsight
for frame in kernelsight.read_frames(sys.argv[1]): frame.header(), frame.read(), frame.reduced(9)
print("rasterio" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], timeout=60).strip() == b"False"


def test_a_file_cannot_make_gdal_open_another(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    other = raster(tmp_path / "other.tif", np.zeros((35, 45), np.uint8))
    virtual = f"""<VRTDataset rasterXSize="45" rasterYSize="35"><VRTRasterBand dataType="Byte" band="1">
    <SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"""
    (tmp_path / "virtual.tif").write_text(virtual)
    with pytest.raises(InputError, match="not an image"):
        first(tmp_path / "virtual.tif").read()

    path = raster(tmp_path / "a.tif", np.full_like(GREY, 99))
    (tmp_path / "a.tif.ovr").write_text(virtual)
    assert (first(path).reduced(9) == 99).all()

    with warnings.catch_warnings(action="ignore"), rasterio.open(path, "r+") as file:
        file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=other)
    with pytest.raises(InputError, match="names another file"):
        first(path).reduced(9)


def test_twins_give_the_same_detections(tmp_path, flight_images, command):
    savers = {
        "clean": lambda path, pixels: Image.fromarray(pixels).save(path.with_suffix(".png")),
        "12 bits": lambda path, pixels: raster(path, pixels * np.uint16(16), compress="lzw"),
        "Überflug": lambda path, pixels: raster(path, np.dstack([pixels / np.float32(255)] * 5)),
    }
    tables = []
    for name, save in savers.items():
        (tmp_path / name).mkdir()
        for index, pixels in enumerate(flight_images[:6]):
            save(tmp_path / name / f"{index}.TIF", pixels)
        out = tmp_path / f"{name} out"
        assert command("detect", "aerial", tmp_path / name, "-o", out, "--vehicle-length", 24)[0] == 0
        tables.append((out / "detections.csv").read_text())
    assert tables[0].count("\n") > 10
    assert tables[0] == tables[1] == tables[2]
