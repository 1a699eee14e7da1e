from dataclasses import replace

import cv2
import numpy as np
import pytest

from kernelsight.aerial.background import build_scene, still_scene
from kernelsight.aerial.candidates import find_candidates
from kernelsight.aerial.warping import warp_by_homography
from kernelsight.features.median import NO_DATA, medians


@pytest.mark.parametrize("count", range(2, 12))
def test_median_ignores_missing_pixels(count):
    random = np.random.default_rng(count)
    image = random.integers(1, 256, (9, 70), dtype=np.uint8)
    stack = random.integers(1, 256, (count, 9, 70), dtype=np.uint8)
    stack[random.random(stack.shape) < 0.3] = NO_DATA
    background, motion = medians(image, stack)
    values = np.concatenate([np.where(stack == NO_DATA, np.nan, stack), [image]])
    enough = (stack != NO_DATA).sum(0) >= 2
    for found, seen in ((background, values), (motion, np.abs(values[:-1] - image))):
        low, high = (np.nanpercentile(seen[:, enough], 50, 0, method=way) for way in ("lower", "higher"))
        assert ((found[enough] == low) | (found[enough] == high)).all()
    assert not motion[~enough].any()


def test_a_change_of_light_is_not_motion(flight_images):
    image = flight_images[0]
    cloud = np.linspace(-15, 15, image.shape[1])
    neighbours = [np.clip(image * gain + cloud, 0, 255).astype(np.uint8) for gain in (0.6, 0.7, 0.8, 0.9)]
    scene = build_scene(image, neighbours, [np.eye(3)] * 4, [-1, 1, -2, 2], 20)
    assert np.percentile(scene.motion, 95) <= 4


def test_edges_equal_opencvs_gradient(flight_images):
    scene = still_scene(flight_images[0][:, :-5].clip(1), 20)
    assert np.array_equal(scene.edges, cv2.morphologyEx(scene.image, cv2.MORPH_GRADIENT, np.ones((3, 3))))


@pytest.mark.parametrize("length", [6, 20])
def test_each_blob_of_motion_gives_one_pair_of_candidates(length):
    image = np.full((101, 135), 100, np.uint8)
    motion, (x, y) = np.zeros_like(image), np.array([[20, 30], [128, 50], [70, 94]]).T
    motion[y, x] = motion[y + 1, x] = motion[y, x + 1] = 255
    motion[y, x - 1] = 20
    found = find_candidates(replace(still_scene(image, length), motion=motion))
    assert found[::2, :2] == pytest.approx(np.column_stack([x, y]), abs=1)


def test_a_scene_outlasts_the_next_one(flight_images):
    scene = build_scene(flight_images[0], flight_images[1:3], [np.eye(3)] * 2, [1, 2], 20)
    adjacent = scene.adjacent.copy()
    build_scene(flight_images[0], flight_images[3:5], [np.eye(3)] * 2, [1, 2], 20)
    assert np.array_equal(scene.adjacent, adjacent)


def test_ground_that_is_not_shared_gives_no_candidates(flight_images):
    image = flight_images[0]
    shift = np.array([[1.0, 0, 100], [0, 1, 0], [0, 0, 1]])
    scene = build_scene(image, [np.roll(image, -100, axis=1)] * 4, [shift] * 4, [-1, 1, -2, 2], 20)
    assert len(find_candidates(scene)) == 0


@pytest.mark.parametrize("degrees", [0, 0.7, -2.5, 25, 170])
def test_the_warp_equals_opencvs_where_there_is_data(flight_images, degrees):
    image = cv2.GaussianBlur(flight_images[0][:, :-5], (0, 0), 1).clip(1)
    image[100:150, 100:150] = NO_DATA
    homography = np.vstack([cv2.getRotationMatrix2D((90, 300), degrees, 1.003), [1e-5, -2e-5, 1]])
    warp_by_homography(image, homography, warped := np.empty_like(image))
    expected, share = (
        cv2.warpPerspective(each.astype(np.float32), homography, image.shape[::-1])
        for each in (image, image > 0)
    )
    assert np.abs(warped - expected)[warped != NO_DATA].max() < 2.5
    assert (share[warped != NO_DATA] > 0.75).all() and (warped[share > 0.999] == NO_DATA).mean() < 0.005
