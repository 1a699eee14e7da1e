import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernelsight.features.haar import Haar
from kernelsight.features.haar_pool import SHAPES, enumerate_pool

# In the order of SHAPES; the first six recur tilted.
PATTERNS = [".#", ". #", ".#.", ". # .", ".##.", ". # # .", "... .#. ...", "#. .#"]


def random_patches(n, shape=(32, 24)):
    return np.random.default_rng(0).integers(0, 256, (n, *shape), dtype=np.uint8)


def mask(feature, patch_shape):
    """Each pixel's weight, from the part of the pattern that it falls in."""
    shape, x, y, dx, dy = feature.astype(int)
    tilted = shape >= len(PATTERNS)
    pattern = np.array([[c == "#" for c in row] for row in PATTERNS[shape % len(PATTERNS)].split()])
    rows, columns = np.indices(patch_shape)
    u, v = columns - x, rows - y
    if tilted:
        u, v = (v + u + 1) // 2, (v - u - 1) // 2
    u, v = u // dx, v // dy
    inside = (u >= 0) & (u < pattern.shape[1]) & (v >= 0) & (v < pattern.shape[0])
    assert inside.sum() == pattern.size * dx * dy * (1 + tilted), "the feature leaves the patch"
    marked = inside & pattern[v * inside, u * inside]
    return marked / marked.sum() - (inside & ~marked) / (inside & ~marked).sum()


def brute_force(haar, patches):
    masks = np.array([mask(feature, haar.patch_shape) for feature in haar.rectangles()])
    return np.einsum("nyx,kyx->nk", patches.astype(float), masks)


@pytest.mark.parametrize(("pool", "size"), [("half", 244_162), ("whole", 460_520)])
def test_pool_sizes(pool, size):
    rectangles = Haar(pool=pool).rectangles()
    assert len(rectangles) == len(np.unique(np.ravel_multi_index(rectangles.T, [33] * 5))) == size


@pytest.mark.parametrize("shape", [(9, 7), (6, 10)])
def test_every_feature_of_a_small_patch_matches_its_mask(shape):
    haar, patches = Haar(pool="whole", patch_shape=shape, normalize=False), random_patches(3, shape)
    assert set(haar.rectangles()[:, 0]) == set(range(len(SHAPES)))
    assert_allclose(haar.transform(patches), brute_force(haar, patches), atol=2e-3)


def test_normalised_subset_matches_masks():
    haar, patches = Haar(np.random.default_rng(1).choice(460_520, 300), "whole"), random_patches(70)
    expected = brute_force(haar, patches) / patches.std(axis=(1, 2))[:, None]
    assert_allclose(haar.transform(patches), expected, atol=1e-4)
    assert_allclose(haar.transform(patches * 0.01 + 5), expected, atol=1e-4)


def test_flat_patch_gives_zeros():
    assert not Haar(range(0, 244_162, 999)).transform(np.full((1, 32, 24), 0.1)).any()


def test_columns_and_batches_repeat_transform_exactly():
    haar, patches = Haar(range(0, 244_162, 999)), random_patches(150)
    values = haar.transform(patches)
    assert haar.columns(patches).shape == values.shape
    assert_array_equal(haar.columns(patches).read(20, 999).T, values[:, 20:])
    assert_array_equal(haar.transform(patches[77:80]), values[77:80])
    assert_array_equal(haar.select([9, 2]).transform(patches), values[:, [9, 2]])
    assert haar.transform(patches[:0]).shape == (0, values.shape[1])


def test_restored_subset_needs_no_pool():
    haar, patches = Haar([244_161, 5, 100_000], normalize=False), random_patches(4)
    state, expected = haar.get_state(), haar.transform(patches)
    enumerate_pool.cache_clear()
    assert_array_equal(Haar.from_state(state).transform(patches), expected)
    assert enumerate_pool.cache_info().misses == 0


@pytest.mark.parametrize(
    ("haar", "message"),
    [
        (Haar([244_162]), "indices from 0 to 244161"),
        (Haar([-1]), "indices from 0"),
        (Haar([0.5]), "integers"),
        (Haar([[0, 23, 0, 1, 1]]), "don't fit"),
        (Haar([[8, 0, 0, 1, 1]]), "don't fit"),
        (Haar([[14, 0, 0, 1, 1]]), "don't fit"),
        (Haar(pool="all"), "pool must be"),
        (Haar(patch_shape=(6, 8)), "Resize"),
        (Haar(patch_shape=24), "patch_shape must be"),
        (Haar(patch_shape=(128, 128)), "limited"),
    ],
)
def test_bad_input_names_its_cause(haar, message):
    with pytest.raises(ValueError, match=message):
        haar.transform(random_patches(1))
