import numpy as np
import pytest

from kernelsight.aerial.background import build_scene
from kernelsight.aerial.candidates import find_candidates
from kernelsight.features.median import NO_DATA, medians


@pytest.mark.parametrize("count", range(2, 9))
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


def test_ground_that_is_not_shared_gives_no_candidates(flight_images):
    image = flight_images[0]
    shift = np.array([[1.0, 0, 100], [0, 1, 0], [0, 0, 1]])
    scene = build_scene(image, [np.roll(image, -100, axis=1)] * 4, [shift] * 4, [-1, 1, -2, 2], 20)
    assert len(find_candidates(scene)) == 0
