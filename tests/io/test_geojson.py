"""Georeferences and GeoJSON, against coordinates that are known without PROJ."""

import json
import warnings

import cv2
import numpy as np
import pandas as pd
import pytest

from kernelsight import export_run, read_frames
from kernelsight.analysis.counting import count
from kernelsight.errors import InputError, InputWarning
from kernelsight.io import images
from kernelsight.io.geojson import GEOJSON_FILES, write_geojson

rasterio = pytest.importorskip("rasterio")

BLANK = np.full((100, 200), 99, np.uint8)
RADIUS = 6378137
# Metres in a degree of longitude and of latitude at 60 degrees north, from tables of WGS 84.
EAST, NORTH = 55800.0, 111412.3
DEGREES = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-5, 0, 10, 0, -1e-5, 60)}


def raster(path, pixels=BLANK, driver="GTiff", **place):
    path.parent.mkdir(exist_ok=True)
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.Env(GDAL_PAM_ENABLED=False),
        rasterio.open(path, "w", driver, *pixels.shape[::-1], 1, dtype="uint8", **place) as file,
    ):
        file.write(pixels, 1)
    return path


def grid(crs, x, y, step):
    """With the point (x, y) in the middle of the image."""
    return {"crs": crs, "transform": rasterio.Affine(step, 0, x - 100 * step, 0, -step, y + 50 * step)}


def corners(*places):
    pixels = (0, 0), (0, 200), (100, 200), (100, 0)
    points = [rasterio.control.GroundControlPoint(*a, *b) for a, b in zip(pixels, places, strict=False)]
    return {"crs": "EPSG:4326", "gcps": points}


def make_run(folder, boxes, shifts=(0, 0, 0), **record):
    """Boxes are a frame, a centre and a track. Each frame lies `shifts` pixels right of frame 0."""
    out = folder / "out"
    out.mkdir()
    table = pd.DataFrame(boxes, columns=["frame", "x", "y", "track_id"])
    table = table.assign(x=table.x - 4, y=table.y - 2, w=8, h=4, label='a "car"', score=0.9)
    table.to_csv(out / "detections.csv", index=False)
    rows = [f"{i},{i},1,0,{s},0,1,0,0,0,1" if s is not None else f"{i},{i}" for i, s in enumerate(shifts)]
    (out / "frames.csv").write_text("\n".join(["frame,time,h11,h12,h13,h21,h22,h23,h31,h32,h33", *rows]))
    record = {"scene": "aerial", "size": [200, 100], "inputs": [str(folder / "in")]} | record
    (out / "run.json").write_text(json.dumps(record))
    return out


def features(path):
    collection = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert collection["type"] == "FeatureCollection"
    return collection["features"]


def centre(feature):
    return np.mean(feature["geometry"]["coordinates"][0][:4], axis=0)


MERCATOR = grid("EPSG:3857", RADIUS * np.radians(10), RADIUS * np.log(np.tan(np.radians(75))), 1)
TILTED = corners((9.999, 60.0005), (10.001, 60.0005), (10.001, 59.9995), (9.999, 59.9995))
DATE_LINE = corners((179.999, 60.0005), (-179.999, 60.0005), (-179.999, 59.9995), (179.999, 59.9995))
DEGREE_PIXEL = 1e-5 * np.sqrt(EAST * NORTH)


@pytest.mark.parametrize(
    ("name", "place", "degrees", "metres"),
    [
        # The meridian arc to 45 degrees is 4,984,944.378 m, and UTM's central scale is 0.9996.
        ("a.tif", grid("EPSG:32632", 500000, 4984944.378 * 0.9996, 0.3), (9, 45), 0.3 / 0.9996),
        ("a.jp2", grid("EPSG:32632", 500000, 0, 0.3) | {"driver": "JP2OpenJPEG"}, (9, 0), 0.3 / 0.9996),
        # Long Island's state plane, in US survey feet, has its origin at 74 W, 40 10' N.
        ("a.tif", grid("EPSG:2263", 984250, 0, 1), (-74, 40 + 1 / 6), 0.30481),
        ("a.tif", MERCATOR, (10, 60), np.sqrt(EAST * NORTH / 2) / np.radians(RADIUS)),
        ("a.tif", grid("EPSG:4326", 10, 60, 1e-5), (10, 60), DEGREE_PIXEL),
        ("a.tif", TILTED, (10, 60), DEGREE_PIXEL),
        ("a.tif", TILTED | {"gcps": TILTED["gcps"][:3]}, (10, 60), DEGREE_PIXEL),
        ("a.tif", DATE_LINE, (180, 60), DEGREE_PIXEL),
    ],
)
def test_a_box_lies_where_the_georeference_says(tmp_path, name, place, degrees, metres):
    footage = read_frames(raster(tmp_path / "in" / name, **place))
    assert next(iter(footage)).header().metres_per_pixel == pytest.approx(metres, rel=2e-4)
    boxes, tracks = write_geojson(make_run(tmp_path, [(0, 100, 50, 7)], [0]), footage)
    (box,) = features(boxes)
    assert centre(box) == pytest.approx(degrees, abs=1e-7)
    ring = np.array(box["geometry"]["coordinates"][0])
    assert np.array_equal(ring[0], ring[4])
    assert cv2.contourArea(np.float32(1e5 * (ring - ring[0])), oriented=True) > 0  # counter-clockwise
    expected = {"frame": 0, "time": 0, "label": 'a "car"', "score": 0.9, "track_id": 7, "moving": None}
    assert box["properties"] == expected
    assert features(tracks) == []


def test_the_corners_of_an_oblique_nitf_frame(tmp_path):
    places = [(60.002, 9.998), (60.002, 10.004), (60, 10.002), (60, 10)]
    igeolo = "".join(f"{lat:+07.3f}{lon:+08.3f}" for lat, lon in places)
    footage = read_frames(raster(tmp_path / "in" / "a.ntf", driver="NITF", icords="D", igeolo=igeolo))
    pixels = [(0.5, 0.5), (199.5, 0.5), (199.5, 99.5), (0.5, 99.5), (100, 50)]
    out = make_run(tmp_path, [(0, *pixel, track) for track, pixel in enumerate(pixels)], [0])
    found = [centre(box)[::-1] for box in features(write_geojson(out, footage)[0])]
    # The middle of a picture shows where the diagonals of its footprint cross.
    np.testing.assert_allclose(found, [*places, (60.0005, 10.001)], rtol=0, atol=5e-6)


def test_the_georeference_turns_with_the_image(tmp_path):
    from PIL import Image

    with Image.open(raster(tmp_path / "plain.tif", **DEGREES)) as image:
        tags = {tag: image.tag_v2[tag] for tag in (33550, 33922, 34735, 34736, 34737)}
        image.save(tmp_path / "turned.tif", tiffinfo=tags | {0x0112: 6})
    boxes, _ = write_geojson(make_run(tmp_path, [(0, 10, 30, 1)], [0]), read_frames(tmp_path / "turned.tif"))
    assert centre(features(boxes)[0]) == pytest.approx((10 + 30e-5, 60 - 90e-5), abs=1e-8)


def test_frames_use_their_own_georeference_or_else_their_transform(tmp_path):
    raster(tmp_path / "in" / "0.tif", **DEGREES)
    raster(tmp_path / "in" / "1.tif", **grid("EPSG:4326", 11, 61, 1e-5))
    raster(tmp_path / "in" / "2.tif"), raster(tmp_path / "in" / "3.tif")
    out = make_run(tmp_path, [(frame, 100, 50, 1) for frame in range(4)], [0, 5, 30, None])
    with pytest.warns(InputWarning, match="from frame 3 on"):
        boxes, (track,) = map(features, write_geojson(out, read_frames(tmp_path / "in")))
    expected = [(10.001, 59.9995), (11, 61), (10.0013, 59.9995)]
    np.testing.assert_allclose([centre(box) for box in boxes[:3]], expected, rtol=0, atol=1e-8)
    np.testing.assert_allclose(track["geometry"]["coordinates"], expected, rtol=0, atol=1e-8)
    assert boxes[3]["geometry"] is None
    assert track["properties"]["last_time"] == 2


@pytest.mark.parametrize("place", [{}, DEGREES | {"crs": 'LOCAL_CS["site",UNIT["metre",1]]'}])
def test_without_a_place_on_the_earth_nothing_is_written(tmp_path, place):
    footage, out = read_frames(raster(tmp_path / "in" / "0.tif", **place)), make_run(tmp_path, [], [0])
    assert next(iter(footage)).header().metres_per_pixel is None
    assert write_geojson(out, footage) == []
    with pytest.raises(InputError, match="no georeference"):
        export_run(out, "geojson")


def test_without_rasterio_a_georeference_asks_for_it(tmp_path, monkeypatch):
    footage = read_frames(raster(tmp_path / "in" / "0.tif", **DEGREES))
    monkeypatch.setattr(images, "find_spec", lambda _: None)
    assert next(iter(footage)).header().size == (200, 100)
    with pytest.warns(InputWarning, match=r"\.\[geo\]"):
        assert write_geojson(make_run(tmp_path, [], [0]), footage) == []


def test_the_export_command(tmp_path, command):
    raster(tmp_path / "in" / "0.tif", **DEGREES)
    export = "export", make_run(tmp_path, [(0, 100, 50, 1)], [0]), "--format", "geojson"
    assert command(*export)[0] == 0
    assert len(features(tmp_path / "out" / GEOJSON_FILES[0])) == 1
    assert "--overwrite" in command(*export)[1]
    assert "folder" in command(*export, "-o", tmp_path / "a.geojson")[1]
    assert command(*export, "--min-score", 0.95, "-o", tmp_path / "map")[0] == 0
    assert features(tmp_path / "map" / GEOJSON_FILES[0]) == []


def test_speeds_come_from_the_georeference(tmp_path):
    image = raster(tmp_path / "in" / "0.tif", **DEGREES)
    eastward, southward = (
        [(i, 50 + 20 * i, 20, 1) for i in range(3)],
        [(i, 150, 30 + 20 * i, 2) for i in range(3)],
    )
    out, line = make_run(tmp_path, eastward + southward, metres_per_pixel=0.8), "a:60,0,60,100"
    speeds = count(out, line).tracks["speed_kmh"]
    assert list(speeds) == pytest.approx([20e-5 * EAST * 3.6, 20e-5 * NORTH * 3.6], abs=0.02)
    assert list(count(out, line, ground_resolution=0.5).tracks["speed_kmh"]) == [36, 36]
    image.unlink()
    counted = count(out, line)
    assert list(counted.tracks["speed_kmh"]) == [57.6, 57.6]
    assert any("square pixels" in note for note in counted.notes)


def test_detections_in_geotiff_frames_reach_the_map(tmp_path, flight_images, command):
    for index, pixels in enumerate(flight_images[:6]):
        raster(tmp_path / "in" / f"{index}.tif", pixels, **DEGREES)
    out = tmp_path / "out"
    assert command("detect", "aerial", tmp_path / "in", "-o", out, "--vehicle-length", 24)[0] == 0
    boxes, tracks = (features(export_run(out, "geojson", overwrite=True) / name) for name in GEOJSON_FILES)
    table = pd.read_csv(out / "detections.csv")
    expected = np.column_stack([10 + 1e-5 * (table.x + table.w / 2), 60 - 1e-5 * (table.y + table.h / 2)])
    np.testing.assert_allclose([centre(box) for box in boxes], expected, rtol=0, atol=1e-7)
    assert len(tracks) == (table.track_id.value_counts() > 1).sum() > 0
