from dataclasses import replace

import cv2
import numpy as np
import pytest

from kernelsight.aerial.background import still_scene
from kernelsight.aerial.evidence import patches_in_context, unrest
from kernelsight.aerial.poses import car_poses, cut_patches
from kernelsight.aerial.speed import creep, travel

POSE = car_poses(np.array([[100.0, 50]]), np.zeros(1), 20)


def passing(speed):
    """A patterned car that goes `speed` pixels a frame along x, over still ground."""
    random = np.random.default_rng(0)
    ground = cv2.GaussianBlur(random.integers(1, 256, (100, 200), np.uint8), (0, 0), 1.5)
    car, frames = (
        cv2.GaussianBlur(random.integers(1, 256, (11, 23), np.uint8), (0, 0), 0.8),
        np.array(3 * [ground]),
    )
    for frame, lag in zip(frames, (0, -1, 1), strict=True):
        frame[45:56, 89 + lag * speed :][:, :23] = car
    return replace(
        still_scene(frames[0], 20), background=ground, adjacent=frames[1:], lags=np.array([-1.0, 1])
    )


@pytest.mark.parametrize("speed", [0, 3, -4])
def test_a_creeping_car_is_found_again_and_its_ground_stays(speed):
    along, across, fit, shifted, unshifted = creep(passing(speed), POSE)[0]
    assert (along, across, fit) == pytest.approx((abs(speed) / 20, 0, 1), abs=0.01)
    assert unshifted > 0.8 and (shifted < unshifted - 0.2) == bool(speed)
    assert (unrest(passing(speed), POSE)[0] > 0.5) == bool(speed)


def test_a_fast_car_is_followed_along_its_axis():
    mean, better, distance = travel(passing(31), POSE)[0]
    assert better >= mean > 0.7 and np.exp(distance) == pytest.approx(31)


def test_the_context_equals_numpy():
    scene, poses = passing(5), POSE + np.random.default_rng(0).normal(0, 1, (9, 5))
    patches, context = patches_in_context(scene, poses, creep(scene, poses), coarse=False)
    ground, unit = cut_patches(scene.background, poses), patches.std((1, 2))[:, None] + 0.05 * scene.contrast
    for start, each in (0, patches - ground), (96, np.diff(ground, append=ground[:, :, -1:])):
        means = np.abs(each).reshape(9, 8, 4, 6, 4).mean((2, 4)).reshape(9, 48)
        assert context[:, start : start + 48] == pytest.approx(np.sqrt(means / unit), abs=1e-4)
