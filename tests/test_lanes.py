import numpy as np
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from kernelsight.lanes import load, load_every_fourth, multiply_add, root, spread, store, total, with_sign


@njit
def arithmetic(floats, out):
    a, b = load(floats, 1), load(floats, 17)
    value = min(a, 0.5) * max(b, a) - 2 / (abs(b) + 1)
    value += with_sign(root(abs(a)), b)
    store(out, 16, multiply_add(value, 3, spread(0.25)))
    return total(a)


@njit
def through_bytes(pixels, out):
    store(out, 0, load(pixels, 3) * 0.5)
    store(out, 16, load_every_fourth(pixels, 1))


def test_arithmetic_equals_numpy():
    floats, out = np.random.default_rng(0).normal(size=33).astype(np.float32), np.zeros((2, 16), np.float32)
    a, b = floats[1:17], floats[17:]
    assert_allclose(arithmetic(floats, out), a.sum(), atol=1e-5)
    value = np.minimum(a, 0.5) * np.maximum(b, a) - 2 / (abs(b) + 1) + np.copysign(np.sqrt(abs(a)), b)
    assert_allclose(out, [np.zeros(16), 3 * value + 0.25], atol=1e-5)


def test_bytes_come_and_go():
    pixels, out = np.random.default_rng(0).integers(0, 256, 65, np.uint8), np.zeros((2, 16), np.uint8)
    through_bytes(pixels, out)
    assert_array_equal(out, [pixels[3:19] // 2, pixels[1::4]])
