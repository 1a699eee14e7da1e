from itertools import combinations

import cv2
import numpy as np
import pytest

from kernelsight.simulation.junction import Junction

SIZE = (320, 240)


@pytest.fixture(scope="module")
def junction():
    return Junction(size=SIZE)


def test_frames_repeat_in_any_order_and_fade_to_night(junction):
    frames = list(junction.frames)
    night, day = frames[-1].read(), frames[0].read()
    assert np.array_equal(day, next(iter(Junction(size=SIZE, light="day"))).read())
    assert night.mean() < 0.5 * day.mean()
    assert [Junction(size=SIZE, light=100).daylight(index) for index in (50, 100)] == [0, 1]


def test_boxes_cover_what_differs_from_the_empty_road(junction):
    empty = Junction(size=SIZE, traffic=False, parked=False)
    assert len(empty.truth) == 0
    changed = cv2.absdiff(next(iter(junction)).read(), next(iter(empty)).read()).max(axis=2) > 8
    boxes = junction.truth_at(0).xyxy.round().astype(int)
    assert min(changed[top:bottom, left:right].mean() for left, top, right, bottom in boxes) > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_vehicles_never_overlap(seed):
    scene = Junction(seed, size=SIZE)
    for index in range(0, 760, 2):
        plans = [
            ((v.x, v.y), (v.model.length, v.model.width), np.degrees(v.heading))
            for v in scene.vehicles_at(index)
        ]
        assert not any(cv2.rotatedRectangleIntersection(*pair)[0] for pair in combinations(plans, 2))


def test_vehicles_turn_queue_and_park(junction):
    truth = junction.truth
    routes = {track: junction.trip(track).route for track in set(truth.tracker_id)}
    assert {"parked", "south-east", "north-south"} <= set(routes.values())
    waits = np.bincount(truth.tracker_id[truth.moving == 0])
    assert list(waits[:2]) == [300, 300]
    assert waits[2:].max() > 5 * junction.fps


def test_speeds_match_the_distance_covered_late_in_a_long_run(junction):
    before, after = ({v.track: v for v in junction.vehicles_at(index)} for index in (99_999, 100_000))
    pairs = [(before[track], after[track]) for track in before.keys() & after.keys()]
    assert len(pairs) > 2
    for a, b in pairs:
        assert np.hypot(a.x - b.x, a.y - b.y) * 5 == pytest.approx((a.speed + b.speed) / 2, abs=0.1)


def test_the_four_points_put_boxes_on_their_vehicles(junction):
    to_image = cv2.findHomography(junction.ground_points, junction.image_points)[0]
    truth = junction.truth_at(0)
    for car in (v for v in junction.vehicles_at(0) if v.track < 2):
        point, box = (
            cv2.perspectiveTransform(np.array([[[car.x, car.y]]]), to_image),
            truth[truth.tracker_id == car.track],
        )
        assert (np.abs(point - box.centre) < box.size / 2).all()


def test_an_unknown_light_is_refused():
    with pytest.raises(ValueError, match="'fade', 'day', 'night'"):
        Junction(light="dusk")
