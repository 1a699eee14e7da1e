from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

from kernelsight.features.hog import HOG, NORMS


def random_patches(n, shape=(32, 24)):
    return np.random.default_rng(0).integers(0, 256, (n, *shape), dtype=np.uint8)


def normalize(v, norm):
    if norm.startswith("l1"):
        v = v / (v.sum() + 1e-3)
        return np.sqrt(v) if norm == "l1-sqrt" else v
    v = v / np.sqrt(v @ v + 1e-6)
    return normalize(np.minimum(v, 0.2), "l2") if norm == "l2-hys" else v


def reference(patch, block_size, block_stride, cell_size, n_bins, norm):
    """Pixel by pixel, each casting its eight trilinear votes."""
    padded = np.pad(patch.astype(float), 1, mode="reflect")
    dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    magnitude, angle = np.hypot(dx, dy), np.arctan2(dy, dx) % np.pi
    cells, blocks = block_size // cell_size, []
    y, x = np.mgrid[:block_size, :block_size]
    window = np.exp(-((x - block_size / 2) ** 2 + (y - block_size / 2) ** 2) / (2 * (block_size / 4) ** 2))

    def neighbours(position):
        low = np.floor(position - 0.5).astype(int)
        return (low, low + 1.5 - position), (low + 1, position - 0.5 - low)

    for left in range(0, patch.shape[1] - block_size + 1, block_stride):
        for top in range(0, patch.shape[0] - block_size + 1, block_stride):
            histogram = np.zeros((cells + 2, cells + 2, n_bins))
            for column, a in neighbours((x + 0.5) / cell_size):
                for row, b in neighbours((y + 0.5) / cell_size):
                    for slot, c in neighbours(angle[top + y, left + x] * n_bins / np.pi):
                        vote = a * b * c * window * magnitude[top + y, left + x]
                        np.add.at(histogram, (column + 1, row + 1, slot % n_bins), vote)
            blocks.append(normalize(histogram[1:-1, 1:-1].ravel(), norm))
    return np.concatenate(blocks)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    ("geometry", "shape"), [((12, 4, 6, 6), (32, 24)), ((9, 5, 3, 9), (17, 22)), ((4, 4, 4, 2), (4, 8))]
)
def test_matches_the_reference(geometry, shape, norm):
    patches = random_patches(3, shape)
    expected = [reference(patch, *geometry, norm) for patch in patches]
    assert_allclose(HOG(*geometry, norm).transform(patches), expected, atol=1e-4)


@pytest.mark.parametrize("n", [0, 1, 33])
def test_default_has_the_papers_576_values(n):
    values = HOG().transform(random_patches(n))
    assert (values.shape, values.dtype) == ((n, 576), np.float32)


def test_brightness_and_contrast_have_no_effect():
    patches = random_patches(5)
    assert_allclose(HOG().transform(patches / 255 + 3), HOG().transform(patches), atol=1e-4)


@pytest.mark.parametrize("norm", NORMS)
def test_flat_patch_gives_zeros(norm):
    assert not HOG(norm=norm).transform(np.full((1, 32, 24), 7, np.uint8)).any()


def test_batches_and_threads_have_no_effect():
    patches = random_patches(500)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(HOG().transform, np.array_split(patches, 13)))
    assert_array_equal(np.vstack(parts), HOG().transform(patches))


def test_tells_orientations_apart_in_a_pipeline():
    patches, y = random_patches(40) / 255, np.arange(40) % 2
    patches[y == 0, 16:] += 2
    patches[y == 1, :, 12:] += 2
    model = make_pipeline(HOG(), RidgeClassifier()).fit(patches[:20], y[:20])
    assert model.score(patches[20:], y[20:]) == 1


def test_state_round_trip():
    hog = HOG(8, 8, 4, 9, "l1")
    assert HOG.from_state(hog.get_state()).get_params() == hog.get_params()


@pytest.mark.parametrize(
    ("hog", "patches", "message"),
    [
        (HOG(), np.zeros((32, 24)), "single patch"),
        (HOG(), np.zeros((1, 32, 24, 3)), "grey"),
        (HOG(), np.full((1, 32, 24), np.nan), "NaN"),
        (HOG(), np.zeros((1, 32, 24), complex), "real numbers"),
        (HOG(), np.zeros((1, 8, 24)), "too small"),
        (HOG(cell_size=5), random_patches(1), "multiple"),
        (HOG(block_stride=0), random_patches(1), "block_stride"),
        (HOG(n_bins=1), random_patches(1), "n_bins"),
        (HOG(norm="max"), random_patches(1), "norm"),
    ],
)
def test_bad_input_names_its_cause(hog, patches, message):
    with pytest.raises(ValueError, match=message):
        hog.fit(patches)
