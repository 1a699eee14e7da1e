from functools import cache

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernelsight import count, write_run
from kernelsight.analysis.evaluation import Rules, evaluate
from kernelsight.detections import gather
from kernelsight.errors import InputError
from kernelsight.features.registration import outline, warp
from kernelsight.frame import Frame
from kernelsight.homography import project
from kernelsight.io.model_file import read_model_file, write_model_file
from kernelsight.simulation.junction import Junction
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.detector import TrafficDetector

SIZE, SMALLEST = (480, 360), 24
JUNCTION = Junction(frames=160, size=SIZE, light="day")
BLACK = np.zeros((*SIZE[::-1], 3), np.uint8)
LEARNED = 100  # frames before the state from which most tests go on


@cache
def footage(junction=JUNCTION):
    return [frame.read() for frame in junction]


def frames_of(images, start=0):
    return [Frame.from_array(image, index, index / 5) for index, image in enumerate(images, start)]


def push_all(detector, images, start=0):
    return [result for frame in frames_of(images, start) for result in detector.push(frame)]


def score(results, truth, first, last=None):
    rules = Rules(min_side=SMALLEST, first_frame=first, last_frame=last or results[-1].index)
    return evaluate(gather(results, 0), truth, rules)


def assert_same(results, others, columns=("xyxy", "confidence", "class_id", "tracker_id", "moving")):
    assert [result.index for result in results] == [result.index for result in others]
    found, expected = gather(results, 0), gather(others, 0)
    assert len(found)
    for column in columns:
        assert_array_equal(getattr(found, column), getattr(expected, column))


@pytest.fixture(scope="module")
def watched(model, tmp_path_factory):
    """The junction's results, and a file with the detector's state after `LEARNED` frames."""
    detector, path = TrafficDetector(model, min_height=SMALLEST), tmp_path_factory.mktemp("run") / "state"
    results = push_all(detector, footage()[:LEARNED])
    write_model_file(path, "traffic", detector.get_state())
    return results + push_all(detector, footage()[LEARNED:], LEARNED) + detector.finish(), path


@pytest.fixture
def go_on(watched):
    """Plays other frames to the detector of that file."""

    def play(images):
        detector = TrafficDetector.from_state(read_model_file(watched[1], "traffic"))
        return push_all(detector, images, LEARNED) + detector.finish()

    return play


def before_and_after(model, junction, adapted=None):
    frames = frames_of(footage(junction))
    fixed = TrafficDetector(model, False, min_height=SMALLEST).run(frames[60::5])
    adapted = adapted or TrafficDetector(model, min_height=SMALLEST).run(frames)
    rules = Rules(min_side=SMALLEST, first_frame=60, frame_step=5)
    return [evaluate(gather(run, 0), junction.truth, rules).ap for run in (fixed, adapted)]


def test_adaptation_beats_the_global_detector_by_day(model, watched):
    before, after = before_and_after(model, JUNCTION, watched[0])
    assert after > max(before, 0.6)


def test_adaptation_gains_clearly_at_night(model):
    # One short clip's gain swings by more than the bound.
    nights = [Junction(seed=seed, frames=160, size=SIZE, light="night") for seed in range(3)]
    before, after = np.transpose([before_and_after(model, night) for night in nights])
    assert after.min() > 0.6 and after.mean() > before.mean() + 0.03


def test_run_equals_push_and_no_box_depends_on_later_frames(model, watched):
    short = list(TrafficDetector(model, min_height=SMALLEST).run(frames_of(footage()[:30])))
    assert_same(short, watched[0][:30], ("xyxy", "confidence"))
    assert_same(short[:22], watched[0][:22])


def test_a_restored_detector_goes_on_exactly(watched, go_on):
    results = go_on(footage()[LEARNED : LEARNED + 30])[:-8]
    assert_same(results, watched[0][results[0].index : LEARNED + 22])


def test_a_bumped_camera_is_followed(watched, go_on):
    bump = np.array([[1, 0, 7], [0, 1, -5], [0, 0, 1.0]])
    images = [
        cv2.merge([warp(plane, bump) for plane in cv2.split(image)]) for image in footage()[LEARNED:115]
    ]
    results, truth, corners = go_on(images), JUNCTION.truth, outline(BLACK.shape)
    for result in results[-15:]:
        assert_allclose(project(result.transform @ bump, corners), corners, atol=1)
    moved = truth.replace(xyxy=truth.xyxy + np.array([7, -5, 7, -5]))
    assert score(results, moved, LEARNED).ap > score(watched[0], truth, LEARNED, 114).ap - 0.1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda images: [BLACK, *images[1:]],
        lambda images: [cv2.convertScaleAbs(image, alpha=0.5) for image in images],
    ],
    ids=["black frame", "sudden dusk"],
)
def test_it_goes_on_after_a_change_of_light(watched, go_on, spoil):
    results = go_on(spoil(footage()[LEARNED:115]))
    usual = score(watched[0], JUNCTION.truth, 102, 114).ap
    assert score(results, JUNCTION.truth, 102).ap > usual - 0.1
    assert_allclose(results[-1].transform, np.eye(3))


def test_it_recovers_from_a_cut(watched, go_on):
    results = go_on([np.ascontiguousarray(image[:, ::-1]) for image in footage()[LEARNED:140]])
    truth = JUNCTION.truth
    mirrored = truth.replace(xyxy=truth.xyxy[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (SIZE[0], 0, SIZE[0], 0))
    assert score(results, mirrored, 120).ap > score(watched[0], truth, 120, 139).ap - 0.15


def test_counting_names_a_cut(model, tmp_path):
    images = [*footage()[:12], *(np.ascontiguousarray(image[::-1]) for image in footage()[12:22])]
    detector = TrafficDetector(model, min_height=SMALLEST)
    results = detector.run(Frame.from_array(image, index) for index, image in enumerate(images))
    write_run(tmp_path, results, scene="traffic", inputs=[], model={}, options=detector.options)
    assert "changed completely at frame 17" in " ".join(count(tmp_path, "line:0,200,400,200").notes)


def test_an_empty_road_teaches_no_vehicle(model):
    detector = TrafficDetector(model, min_height=SMALLEST)
    found = detector.detect(Junction(frames=30, size=SIZE, light="day", traffic=False, parked=False))
    assert not (found.frame >= 20).any() and detector.learner.local.scene_vehicles == 0


@pytest.mark.parametrize("adapt", [True, False])
def test_black_frames_hold_no_vehicles(model, adapt):
    results = list(TrafficDetector(model, adapt, min_height=SMALLEST).run(frames_of([BLACK] * 8)))
    assert [result.problem for result in results] == [None] * 8 and not len(gather(results))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda images: [BLACK, *images[1:]],
        lambda images: [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images],
    ],
    ids=["black first frame", "greyscale"],
)
def test_an_unusual_start_costs_little(model, watched, spoil):
    results = list(TrafficDetector(model, min_height=SMALLEST).run(frames_of(spoil(footage()[:20]))))
    assert score(results, JUNCTION.truth, 10).ap > score(watched[0], JUNCTION.truth, 10, 19).ap - 0.15


def test_a_clip_of_one_frame_is_reported_in_its_own_pixels(model):
    large = cv2.resize(footage()[40], None, fx=3, fy=3)
    (result,) = TrafficDetector(model).run([Frame.from_array(large, 40)])
    assert result.time is None and result.size == (1440, 1080)
    assert xyxy.best_overlap(3 * JUNCTION.truth_at(40).xyxy, gather([result]).xyxy)[1].max() > 0.7


@pytest.mark.parametrize("min_height", [None, 50])
def test_tiny_odd_and_changing_sizes(model, min_height):
    sizes = [(1, 1), (1, 1), (9, 7), (9, 7), (33, 201), (33, 201), (161, 119), (161, 119)]
    images = [cv2.resize(image, size) for image, size in zip(footage()[::20], sizes, strict=True)]
    results = list(TrafficDetector(model, min_height=min_height).run(frames_of(images)))
    assert [result.size for result in results] == sizes
    for result in results:
        boxes = result.detections.xyxy
        assert (boxes >= 0).all() and (boxes[:, 2:] <= np.add(result.size, 1e-6)).all()


@pytest.mark.parametrize("min_height", [0, 5, np.nan, np.inf])
def test_an_impossible_height_is_refused(model, min_height):
    with pytest.raises(InputError, match="pixels or more"):
        TrafficDetector(model, min_height=min_height)


def test_a_search_past_the_limit_is_refused(model):
    with pytest.raises(InputError, match="Raise --min-height"):
        TrafficDetector(model, min_height=6).detect(frames_of([np.zeros((1080, 1920), np.uint8)]))


@pytest.mark.parametrize("adapt", [True, False])
def test_a_change_of_resolution_is_in_the_transform(model, adapt):
    images = [*footage()[:2], cv2.resize(footage()[2], None, fx=2, fy=2)]
    results = list(TrafficDetector(model, adapt).run(frames_of(images)))
    assert_allclose(results[1].transform, np.eye(3), atol=1e-6)
    assert_allclose(results[2].transform, np.diag([0.5, 0.5, 1]), atol=1e-6)
