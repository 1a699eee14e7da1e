import numpy as np

from kernelsight.learning.row_cache import RowCache


def test_rows_and_products_stay_right_through_evictions_and_resets():
    rng = np.random.default_rng(0)
    cache = RowCache(np.eye(40).__getitem__, 40, max_bytes=8 * 40 * 7)
    for n in [40, 25, 40, 5]:
        K = rng.normal(size=(n, n))
        K += K.T
        cache.reset(K.__getitem__, n)
        assert cache.rows.nbytes <= 8 * 40 * 7
        for _ in range(30):
            samples = rng.permutation(n)[: rng.integers(1, cache.capacity + 1)]
            np.testing.assert_array_equal(cache.rows[cache.slots(samples)], K[samples])
            vector = rng.normal(size=n) * (rng.random(n) < 0.5)
            np.testing.assert_allclose(cache.dot(vector), K @ vector, atol=1e-12)


def test_only_missing_rows_are_fetched_and_the_stalest_goes():
    fetched = []

    def source(samples):
        fetched.append(samples.tolist())
        return np.eye(10)[samples]

    cache = RowCache(source, 10, max_bytes=8 * 10 * 4)
    for samples in [0, 1, 2, 3], [0, 2, 3], [3, 4], [0, 1]:
        cache.slots(np.array(samples))
    assert fetched == [[0, 1, 2, 3], [4], [1]]


def test_a_released_row_is_overwritten_before_fresh_memory_is_used():
    cache = RowCache(np.eye(10).__getitem__, 10)
    slots = cache.slots(np.array([0, 1]))
    cache.release(np.array([1]))
    assert cache.slots(np.array([5])) == slots[1]
    assert np.flatnonzero(cache.cached).tolist() == [0, 5]
