"""Files past the limits and headers that lie are refused at once, and giant frames take little memory."""

import io
import json
import struct
import subprocess
import sys
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")

NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
CAPPED = """
import json, pathlib, resource, sys
import cv2, rasterio
from kernelsight import read_frames
from kernelsight.errors import InputError
from kernelsight.frame import Window
from kernelsight.io import images

cv2.setNumThreads(1)
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 200 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
"""


def capped(script, *arguments):
    command = [sys.executable, "-W", "error", "-c", CAPPED + script, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, timeout=120))


def saved(format, **options):
    Image.fromarray(NOISE).save(file := io.BytesIO(), format, **options)
    return bytearray(file.getvalue())


def written(driver, **options):
    with warnings.catch_warnings(action="ignore"), rasterio.MemoryFile() as memory:
        with memory.open(driver=driver, width=64, height=64, count=1, dtype="uint8", **options) as file:
            file.write(NOISE[..., 0], 1)
        return bytearray(memory.read())


def patched(data, offset, layout, *values):
    struct.pack_into(layout, data, offset, *values)
    return data


def tiff(tags, **options):
    data = written("GTiff", **options)
    start = struct.unpack_from("<I", data, 4)[0]
    for entry in range(start + 2, start + 2 + 12 * data[start], 12):
        if (tag := struct.unpack_from("<H", data, entry)[0]) in tags:
            patched(data, entry + 2, "<HII", 4, 1, tags[tag])
    return data


def lying_files(side):
    png = patched(saved("PNG"), 16, ">II", side, side)
    yield "png", patched(png, 29, ">I", zlib.crc32(png[12:29]))
    for marker, jpeg in (b"\xff\xc0", saved("JPEG")), (b"\xff\xc2", saved("JPEG", progressive=True)):
        yield "jpg", patched(jpeg, jpeg.index(marker) + 5, ">HH", min(side, 65000), min(side, 65000))
    yield "bmp", patched(saved("BMP"), 18, "<ii", side, side)
    yield "pgm", f"P5 {side} {side} 255 ".encode() + bytes(99)
    yield "tif", tiff({256: side, 257: side})
    yield "tif", tiff({256: side, 257: side, 278: side}, compress="lzw")
    yield "tif", tiff({256: side, 257: side}, tiled=True, compress="deflate")
    yield "tif", tiff({322: 4 * side, 323: 4 * side}, tiled=True, compress="deflate")
    for tile in 64, side:
        jp2 = saved("JPEG2000")
        patched(jp2, jp2.index(b"ihdr") + 4, ">II", side, side)
        yield "jp2", patched(jp2, jp2.index(b"\xff\x4f\xff\x51") + 8, ">6I", side, side, 0, 0, tile, tile)
    nitf = written("NITF")
    yield "ntf", nitf.replace(b"0000006400000064", b"%08d%08d" % (side, side))
    blocks = b"0001000100640064", b"%04d%04d80008000" % (side // 8000, side // 8000)
    yield "ntf", nitf.replace(b"0000006400000064", b"%08d%08d" % (side, side)).replace(*blocks)


@pytest.mark.parametrize("extra", ["with rasterio", "without rasterio"])
def test_a_header_that_lies_is_refused_before_any_decoding(tmp_path, extra):
    files = [file for side in (16_000, 32_000, 800_000) for file in lying_files(side)]
    files.append(("tif", tiff({277: 60_000})))
    for number, (suffix, data) in enumerate(files):
        (tmp_path / f"{number}.{suffix}").write_bytes(data)
    script = """
if sys.argv[2] == "without rasterio":
    images.find_spec = lambda _: None
messages = {}
for frame in read_frames(sys.argv[1]):
    try:
        messages[frame.name] = frame.header()
    except InputError as error:
        messages[frame.name] = str(error)
print(json.dumps(messages))"""
    messages = capped(script, tmp_path, extra)
    assert len(messages) == len(files)
    assert {name: text for name, text in messages.items() if name not in text or "memory" in text} == {}


def test_a_giant_frame_is_scaled_read_and_reduced_in_little_memory(tmp_path):
    layout = {"width": 16_000, "height": 16_000, "count": 1, "dtype": "uint16", "tiled": True}
    patch = NOISE[..., 0]
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(tmp_path / "a.tif", "w", compress="deflate", **layout) as file,
    ):
        file.write(patch * np.uint16(16), 1, window=((8000, 8064), (8000, 8064)))
    script = """
(frame,) = read_frames(sys.argv[1])
window = frame.read(Window(6000, 6000, 4000, 4000), grey=True)
print(json.dumps([window[2000:2064, 2000:2064].tolist(), frame.reduced(1000)[500:504, 500:504].mean()]))"""
    window, reduced = capped(script, tmp_path)
    assert window == patch.tolist()
    assert reduced == pytest.approx(patch.mean(), abs=30)
