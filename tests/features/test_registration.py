import cv2
import numpy as np
import pytest

from kernelsight.features.registration import outline, register
from kernelsight.homography import project
from kernelsight.io.frames import read_frames


@pytest.mark.parametrize(("turn", "shift", "gain"), [(0, 0.4, 1), (2, 60, 0.6), (35, 10, 1), (170, 0, 1.2)])
def test_recovers_a_known_motion(flight_images, turn, shift, gain):
    reference = flight_images[0]
    true = np.vstack([cv2.getRotationMatrix2D((240, 180), turn, 1.02), [1e-5, 0, 1]])
    true[0, 2] += shift
    image = cv2.convertScaleAbs(cv2.warpPerspective(reference, true, (480, 360), borderValue=100), alpha=gain)
    points = outline(reference.shape) * 0.6 + (96, 72)
    assert project(register(image, reference) @ true, points) == pytest.approx(points, abs=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_refuses_what_shares_no_view(flight_images, seed):
    reference = flight_images[seed]
    noise = np.random.default_rng(seed).integers(0, 256, reference.shape, dtype=np.uint8)
    for other in (noise, cv2.blur(noise, (7, 7)), np.zeros_like(reference), reference[::-1].copy()):
        assert register(other, reference) is None
        assert register(reference, other) is None


def test_dark_wami_frames_register(shared):
    images = [frame.read(grey=True) for frame in read_frames(shared / "data/aerial/clif")]
    assert all(register(images[k + 1], images[k]) is not None for k in range(len(images) - 1))
