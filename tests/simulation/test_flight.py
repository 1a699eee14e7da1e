import cv2
import numpy as np
import pytest

from kernelsight.detections import box_iou
from kernelsight.simulation.flight import Flight

SIZE = (480, 320)


@pytest.fixture(scope="module")
def flight():
    return Flight(frames=9, size=SIZE, vehicle_length=24)


def test_the_seed_fixes_the_pixels_whatever_the_length(flight):
    pixels = list(flight.frames)[2].read()
    assert pixels.shape == (320, 480, 3)
    for seed in 0, 1:
        *_, last = Flight(seed, frames=3, size=SIZE, vehicle_length=24).frames
        assert np.array_equal(last.read(), pixels) == (seed == 0)


def test_transforms_agree_with_optical_flow(flight):
    first, later = (list(flight.frames)[index].read(grey=True) for index in (0, 2))
    points = cv2.goodFeaturesToTrack(later, 200, 0.01, 8)
    tracked = cv2.calcOpticalFlowPyrLK(later, first, points, None)[0]
    expected = cv2.perspectiveTransform(points + 0.5, flight.transforms[2]) - 0.5
    assert np.median(np.linalg.norm(expected - points, axis=2)) > 2
    assert np.median(np.linalg.norm(expected - tracked, axis=2)) < 0.3


def test_what_moves_in_the_pixels_is_what_the_truth_says(flight):
    to_middle = np.linalg.inv(flight.transforms[4]) @ flight.transforms
    stack = [
        cv2.warpPerspective(frame.read(grey=True), warp, SIZE, borderMode=cv2.BORDER_REPLICATE)
        for frame, warp in zip(flight.frames, to_middle, strict=True)
    ]
    changed = np.abs(stack[4] - np.median(stack, axis=0)) > 35
    boxes = flight.truth[flight.truth.frame == 4]
    shares = np.array([changed[y0:y1, x0:x1].mean() for x0, y0, x1, y1 in boxes.xyxy.round().astype(int)])
    assert np.median(shares[boxes.moving == 1]) > 0.4
    assert np.median(shares[boxes.moving == 0]) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_cars_keep_apart_and_drive_where_they_point(seed):
    flight = Flight(seed, frames=150, size=SIZE, vehicle_length=18)
    truth = flight.truth
    for index in range(150):
        boxes = truth.xyxy[truth.frame == index]
        assert len(boxes) > 3
        assert np.triu(box_iou(boxes[:, None], boxes), 1).max() < 0.25
    for track in np.unique(truth.tracker_id[truth.moving == 1]):
        car = truth[truth.tracker_id == track]
        assert (np.diff(car.frame) == 1).all()
        if len(car) > 5:
            step = np.diff(car.centre, axis=0)[2]
            assert np.cos(np.arctan2(step[1], step[0]) - np.radians(car.angle[2])) > 0.9
