import numpy as np

from kernelsight.learning.row_cache import RowCache


def source(K, fetched=None):
    def write(samples, rows, slots):
        rows[slots] = K[samples]
        if fetched is not None:
            fetched.append(samples.tolist())

    return write


def test_rows_and_products_stay_right_through_evictions_and_resets():
    rng = np.random.default_rng(0)
    cache = RowCache(40, max_bytes=8 * 40 * 7)
    for n in [40, 25, 40, 5]:
        K = rng.normal(size=(n, n))
        K += K.T
        cache.reset(source(K), n)
        assert cache.rows.nbytes <= 8 * 40 * 7
        for _ in range(30):
            samples = rng.permutation(n)[: rng.integers(1, cache.capacity + 1)]
            np.testing.assert_array_equal(cache.rows[cache.slots(samples)], K[samples])
            vector = rng.normal(size=n) * (rng.random(n) < 0.5)
            np.testing.assert_allclose(cache.dot(vector), K @ vector, atol=1e-12)
            many, block = rng.permutation(n), np.empty((n, len(samples)))
            cache.block(many, samples, block)
            np.testing.assert_array_equal(block, K[np.ix_(many, samples)])


def test_only_missing_rows_are_fetched_and_the_stalest_goes():
    fetched, cache = [], RowCache(10, max_bytes=8 * 10 * 4)
    cache.reset(source(np.eye(10), fetched), 10)
    for samples in [0, 1, 2, 3], [0, 2, 3], [3, 4], [0, 1]:
        cache.slots(np.array(samples))
    assert fetched == [[0, 1, 2, 3], [4], [1]]


def test_a_released_row_is_overwritten_before_fresh_memory_is_used():
    cache = RowCache(10)
    cache.reset(source(np.eye(10)), 10)
    slots = cache.slots(np.array([0, 1]))
    cache.release(np.array([1]))
    assert cache.slots(np.array([5])) == slots[1]
    assert np.flatnonzero(cache.cached).tolist() == [0, 5]
