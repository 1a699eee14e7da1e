import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernelsight.features.registration import outline, warp
from kernelsight.homography import project
from kernelsight.simulation.junction import Junction
from kernelsight.traffic.background import Background

NO_BOXES = np.empty((0, 4))


@pytest.fixture(scope="module")
def road():
    return next(iter(Junction(size=(320, 240), light="day", traffic=False))).read(grey=True)


class Camera:
    def __init__(self, view):
        self.background, self.time = Background(), 0.0
        self.show(view, 12)

    def show(self, view, frames=1, vehicles=NO_BOXES):
        """How far the last frame is from its background, or None if it has none."""
        for _ in range(frames):
            self.time += 1
            behind = self.background.behind(view)
            self.background.update(view, vehicles, self.time)
        return None if behind is None else cv2.absdiff(view, behind)


def with_block(view, left):
    view = view.copy()
    view[150:180, left : left + 30] = 250
    return view


def test_passing_traffic_leaves_no_trace_even_from_the_first_frame(road):
    camera = Camera(with_block(road, 0))
    for left in range(30, 290, 15):
        camera.show(with_block(road, left))
    assert camera.show(road).max() < 20


def test_a_known_vehicle_never_fades_into_the_background(road):
    change = Camera(road).show(with_block(road, 100), 60, np.array([[100, 150, 130, 180]]))
    assert change[150:180, 100:130].min() > 50


def test_a_sudden_change_of_light_is_no_motion(road):
    assert np.quantile(Camera(road).show(cv2.convertScaleAbs(road, alpha=0.45)), 0.99) < 6


@pytest.mark.parametrize("bumps", [[(0, 6, -4)], [(0, 2, 0)], [(0, 0, 2)], [(2, 5, 3), (-1, -9, 6)]])
def test_a_moved_camera_is_followed(road, bumps):
    camera, moved, corners = Camera(road), np.eye(3), outline(road.shape)
    for degrees, *shift in bumps:
        step = np.vstack([cv2.getRotationMatrix2D((160, 120), degrees, 1), (0, 0, 1)])
        step[:2, 2] += shift
        moved = step @ moved
        change = camera.show(warp(road, moved), 8)
    assert change.mean() < 2
    assert_allclose(project(camera.background.transform @ moved, corners), corners, atol=1.2)


@pytest.mark.parametrize("value", [0, 255])
def test_a_flash_or_a_black_frame_is_passed_over(road, value):
    camera = Camera(road)
    assert camera.show(np.full_like(road, value), 2) is None and camera.background.is_strange
    assert camera.show(road).max() < 3 and not camera.background.is_strange


@pytest.mark.parametrize("cut", [np.flipud, np.transpose, np.zeros_like])
def test_a_cut_starts_a_new_background(road, cut):
    camera, other = Camera(road), np.ascontiguousarray(cut(road))
    assert camera.show(other) is None
    assert camera.show(other, 8).max() < 3
    assert camera.show(road, 8).max() < 3
