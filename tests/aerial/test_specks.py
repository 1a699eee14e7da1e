import cv2
import numpy as np
import pytest

from kernelsight.aerial.background import build_scene
from kernelsight.aerial.poses import car_poses
from kernelsight.aerial.specks import confirm_specks

LAGS = [-1, 1, -2, 2]


def road(*cars, shape=(90, 120), seed=0):
    image = np.random.default_rng(seed).normal(100, 2, shape).astype(np.uint8)
    for x, y in cars:
        cv2.rectangle(image, (x - 2, y - 1), (x + 2, y + 1), 150, -1)
    return image


def revised(image, neighbours, places=((60, 45),), lags=LAGS):
    """Log odds, given classifiers that like everything a little."""
    scene = build_scene(image, neighbours, [np.eye(3)] * len(lags), lags, 5)
    poses = car_poses(np.reshape(places, (-1, 2)).astype(float), np.zeros(len(places)), 5)
    return confirm_specks(scene, poses, np.ones(len(poses)), lambda poses: np.zeros(len(poses)))[1]


@pytest.mark.parametrize("lags", [LAGS, [1, 2, 3, 4], [-1, -2, -3, -4]])
def test_a_steady_car_outscores_a_glint_and_an_erratic_speck(lags):
    def odds(place):
        return revised(road((60, 45)), [road(*place(lag), seed=5 + lag) for lag in lags], lags=lags)[0]

    steady = odds(lambda lag: [(60 + 12 * lag, 45)])
    assert steady > odds(lambda lag: []) + 1
    assert steady > odds(lambda lag: [(60 + 12 * lag, 45 + 14 * (lag % 2))]) + 0.7


def test_a_thing_that_shifts_by_a_pixel_is_doubted():
    neighbours = [road((60, 46), seed=5 + lag) for lag in LAGS]
    glint = revised(road((60, 45)), [road(seed=5 + lag) for lag in LAGS])
    assert revised(road((60, 45)), neighbours)[0] < glint[0] - 1


@pytest.mark.parametrize("places", [[], [(0, 0), (119, 89), (-1, -1)]])
def test_no_specks_and_specks_at_the_border(places):
    odds = revised(road((0, 0), (119, 89)), [road(seed=5 + lag) for lag in LAGS], places)
    assert len(odds) == len(places) and np.isfinite(odds).all()
