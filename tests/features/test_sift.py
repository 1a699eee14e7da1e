import cv2
import numpy as np
import pytest

from kernelsight import dense_sift
from kernelsight.features.orientations import pool_gradients, tent_weights


def texture(height, width):
    return cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8), (width, height))


@pytest.mark.parametrize(("n_bins", "spacing", "radius"), [(4, 4, 4), (8, 1.5, 5), (16, 9, 2)])
def test_cells_agree_with_numpy(n_bins, spacing, radius):
    images = np.random.default_rng(0).integers(0, 256, (3, 21, 30)).astype(float)
    down, across = (tent_weights(n, np.arange(1, n, spacing), radius) for n in (21, 30))
    dx, dy = np.zeros((2, *images.shape))
    dx[:, :, 1:-1] = images[:, :, 2:] - images[:, :, :-2]
    dy[:, 1:-1] = images[:, :-2] - images[:, 2:]
    offsets = np.arctan2(dy, dx)[..., None] / (2 * np.pi) * n_bins - np.arange(n_bins)
    shares = np.maximum(1 - np.abs((offsets + n_bins / 2) % n_bins - n_bins / 2), 0)
    expected = np.einsum("nyx,nyxb,ry,cx->nrcb", np.hypot(dx, dy), shares, down, across, optimize=True)
    np.testing.assert_allclose(pool_gradients(images, down, across, n_bins), expected, atol=0.3)


@pytest.mark.parametrize(("step", "bin_size"), [(10, 4), (4, 4), (7, 5), (30, 4)])
def test_correlates_with_opencv(step, bin_size):
    image = texture(90, 120)
    points, values = dense_sift(cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.52), step, bin_size)
    keypoints = [cv2.KeyPoint(x, y, bin_size / 1.5, 0) for x, y in points.reshape(-1, 2).tolist()]
    expected = cv2.SIFT.create().compute(image, keypoints)[1]
    assert np.corrcoef(values.ravel(), expected.ravel())[0, 1] > 0.99


def test_has_unit_length_whatever_the_brightness_and_contrast():
    image = texture(60, 80)
    values = dense_sift(image)[1]
    np.testing.assert_allclose(np.linalg.norm(values, axis=2), 1, atol=1e-5)
    np.testing.assert_allclose(dense_sift(image / 256 + 3)[1], values, atol=1e-4)


def test_a_flat_image_gives_zeros():
    points, values = dense_sift(np.full((17, 30), 9))
    assert points.tolist() == [[[8, 8], [18, 8]]]
    assert not values.any()


@pytest.mark.parametrize(
    ("image", "step", "message"),
    [
        (np.zeros((40, 40, 3)), 10, "grey image"),
        (np.zeros((16, 40)), 10, "too small"),
        (np.full((40, 40), np.nan), 10, "NaN"),
        (np.zeros((40, 40)), 0, "step"),
    ],
)
def test_refuses_bad_input(image, step, message):
    with pytest.raises(ValueError, match=message):
        dense_sift(image, step)
