from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from kernelsight import AerialDetector, Frame, InputError, evaluate, read_frames
from kernelsight.aerial.canvas import Canvas
from kernelsight.aerial.mesh import Mesh
from kernelsight.analysis.evaluation import AERIAL
from kernelsight.detections import gather
from kernelsight.frame import Header, crop
from kernelsight.homography import project
from kernelsight.io.model_file import read_model_file, write_model_file


def as_frames(images):
    return [Frame.from_array(image, index) for index, image in enumerate(images)]


def bend(points, index):
    """A smooth distortion of up to 4 px each way, which differs from frame to frame."""
    return 4 * np.sin(points[..., ::-1] / 170 + (2.0 * index, 1.3 * index))


def bent(image, index):
    places = np.stack(np.meshgrid(*map(np.arange, image.shape[::-1])), -1)
    places = (places + bend(places, index)).astype(np.float32)
    return cv2.remap(image, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def f1(found, truth, flight, standing=False):
    return evaluate(found, truth, replace(AERIAL, standing=standing), flight.size).f1


@pytest.mark.parametrize("parked", [False, True])
def test_no_vehicle_is_lost_or_doubled_at_a_seam(wide_flight, wide_images, request, parked):
    detector = AerialDetector(vehicle_length=24, parked=parked)
    whole = detector.detect(as_frames(wide_images))
    request.getfixturevalue("small_tiles")
    results = list(detector.run(as_frames(wide_images)))
    tiled, truth = gather(results), wide_flight.truth
    slack = 0.03 if parked else 0.02  # the scan lies otherwise on tiles, and meets other false alarms
    assert f1(tiled, truth, wide_flight, parked) > f1(whole, truth, wide_flight, parked) - slack

    def hits(found):
        tree = KDTree(np.column_stack([found.centre, 100 * found.frame]))
        return tree.query_ball_point(
            np.column_stack([truth.centre, 100 * truth.frame]), 9, return_length=True
        )

    on_seam = np.abs(truth.centre[:, [0, 0, 1]] - (300, 600, 350)).min(1) < 20
    seen = on_seam & (hits(whole) == 1)
    assert seen.sum() > 10 and (hits(tiled)[seen] == 1).all() and hits(tiled).max() == 1
    points = np.array([[100.0, 100], [800, 600]])
    for result, true in zip(results, wide_flight.transforms, strict=True):
        assert project(result.transform, points) == pytest.approx(project(true, points), abs=2)


def test_tiles_follow_a_local_distortion(wide_flight, wide_images, small_tiles):
    truth = wide_flight.truth
    shift = np.array([bend(centre, frame) for centre, frame in zip(truth.centre, truth.frame, strict=True)])
    detector = AerialDetector(vehicle_length=24)
    found = detector.detect(as_frames(map(bent, wide_images, range(10))))
    straight = f1(detector.detect(as_frames(wide_images)), truth, wide_flight)
    assert f1(found, truth.replace(xyxy=truth.xyxy - np.tile(shift, 2)), wide_flight) > straight - 0.02 > 0.85


def test_the_mesh_undoes_a_distortion_under_other_light(wide_images):
    image = wide_images[0]
    other = cv2.convertScaleAbs(bent(image, 1), alpha=0.7, beta=20)
    aligned = np.empty_like(image)
    Mesh(image).align(other, np.array([[1, 0, 12.0], [0, 1, -9], [0, 0, 1]]), aligned)
    assert np.abs((aligned - 20.0) / 0.7 - image)[20:-20, 20:-20].mean() < 2.5


@pytest.mark.parametrize("ground", ["water", "flat", "no data"])
def test_tiles_without_texture_find_nothing(wide_flight, wide_images, small_tiles, ground):
    images, random = np.array(wide_images), np.random.default_rng(0)
    for image, transform in zip(images, wide_flight.transforms, strict=True):
        lake = project(
            np.linalg.inv(transform), np.array([[-400, -400], [430, -400], [430, 1200], [-400, 1200]])
        )
        inside = cv2.fillConvexPoly(np.zeros_like(image), lake.astype(np.int32), 1) > 0
        image[inside] = {"water": random.normal(60, 2, inside.sum()), "flat": 255, "no data": 0}[ground]
    results = list(AerialDetector(vehicle_length=24).run(as_frames(images)))
    assert not any(result.problem for result in results)

    def east(boxes):
        places = zip(boxes.frame, boxes.centre, strict=True)
        return np.array([project(wide_flight.transforms[k], centre[None])[0, 0] for k, centre in places])

    found, truth = gather(results), wide_flight.truth
    assert east(found).min() > 415
    assert f1(found[east(found) > 450], truth[east(truth) > 450], wide_flight) > 0.85


def test_giants_are_surveyed_in_tiles(wide_flight, wide_images, small_tiles, monkeypatch):
    monkeypatch.setattr("kernelsight.aerial.survey._GIANT_SIDE_PX", 600)
    monkeypatch.setattr("kernelsight.aerial.survey._PROBE_SIDE_PX", 450)
    assert AerialDetector().measure(as_frames(wide_images)) == pytest.approx(24, rel=0.15)
    detector = AerialDetector()
    found = detector.detect(as_frames(wide_images[:1]))
    assert detector.vehicle_length == pytest.approx(24, rel=0.15)
    assert f1(found, wide_flight.truth[wide_flight.truth.frame == 0], wide_flight, standing=True) > 0.75


def test_a_georeference_gives_the_vehicle_length(wide_images):
    def frames(metres):
        return [
            replace(each, peek=lambda: Header((900, 700), True, metres)) for each in as_frames(wide_images)
        ]

    assert AerialDetector().measure(frames(0.15)) == 30
    assert AerialDetector(vehicle_length=24).measure(frames(10)) == 24
    with pytest.raises(InputError, match=r"10 m to a pixel.*--vehicle-length"):
        AerialDetector().measure(frames(10))


def test_parts_and_saved_states_change_nothing(wide_images, small_tiles, write_frames, assert_identical):
    folder = write_frames(wide_images, ".tif")
    recording, detector = read_frames(folder), AerialDetector(vehicle_length=24)
    expected, frames, results = list(detector.run(recording)), list(recording), []
    detector.begin(recording)
    for part in frames[:2], frames[2:9]:
        results += detector.feed(part)
        state = detector.get_state()
        assert all(view["image"].size < wide_images[0].size / 8 for view in state["window"]["keys"])
        write_model_file(folder / ".state", "detector", state)
        detector = AerialDetector.from_state(read_model_file(folder / ".state", "detector"), recording)
    assert_identical(results + detector.push(frames[9]) + detector.finish(), expected)
    with pytest.raises(InputError, match=r"0\.tif.*whole recording"):
        AerialDetector.from_state(state)


def test_a_giant_is_decoded_once(wide_images, small_tiles):
    pixels = []

    def counted(frame):
        def load(window, grey):
            pixels.append(window.width * window.height)
            return frame.load(window, grey)

        return replace(frame, load=load, peek=lambda: Header((900, 700), windowed=True))

    found = AerialDetector(vehicle_length=24).detect(map(counted, as_frames(wide_images[:4])))
    assert len(found) and sum(pixels) == 4 * 900 * 700 and max(pixels) < 900 * 700 / 2


@pytest.mark.parametrize("scale", [1, 0.77, 0.31])
def test_a_pixel_is_the_same_through_any_window(wide_images, scale):
    frame, random = Frame.from_array(wide_images[0], 0), np.random.default_rng(0)
    canvas = Canvas(frame, (900, 700), scale, 300)
    whole = canvas.read(canvas.whole)
    plain = cv2.resize(
        wide_images[0], None, fx=1 / canvas.step, fy=1 / canvas.step, interpolation=cv2.INTER_AREA
    )
    assert np.abs(whole[:200, :270] - plain[:200, :270].astype(int)).mean() < 0.6
    for _ in range(10):
        window = canvas.around(random.uniform(0, canvas.whole[2:], (2, 2)), 1)
        canvas.unload()
        canvas.load(window)
        assert (canvas.read(window) == crop(whole, window)).all()


def test_a_live_stream_goes_on_without_its_lost_giants(wide_images, small_tiles):
    frames, detector = as_frames(wide_images[:6]), AerialDetector(vehicle_length=24)
    assert not list(detector.feed(frames[:2]))
    detector.set_state(detector.get_state(), SimpleNamespace(live=True))
    results = [*detector.feed(frames[2:]), *detector.finish()]
    assert [bool(result.problem) for result in results] == [True] * 2 + [False] * 4


@pytest.mark.parametrize(("zoom", "giant"), [(0.5, False), (1.5, False), (2 / 3, True)])
def test_a_change_of_resolution_goes_on_with_the_shot(wide_flight, wide_images, request, zoom, giant):
    if giant:
        request.getfixturevalue("small_tiles")
    later = [
        cv2.resize(each, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA) for each in wide_images[5:]
    ]
    results = list(AerialDetector(vehicle_length=24).run(as_frames(wide_images[:5] + later)))
    found, points = gather(results), np.array([[100.0, 100], [800, 600]])
    found = found.replace(xyxy=found.xyxy / np.where(found.frame < 5, 1, zoom)[:, None])
    assert f1(found, wide_flight.truth, wide_flight) > 0.9
    for result, true in zip(results[5:], wide_flight.transforms[5:], strict=True):
        assert project(result.transform, zoom * points) == pytest.approx(project(true, points), abs=2)
