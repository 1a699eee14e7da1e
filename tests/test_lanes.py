import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from kernelsight.lanes import (
    floor,
    load,
    load_every_fourth,
    load_squares,
    multiply_add,
    root,
    spread,
    store,
    total,
    with_sign,
)
from kernelsight.shorts import as_shorts, choose, halves, high_product, load_shorts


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


@njit
def squares(image, places, out):
    for k, pixels in enumerate(load_squares(image, floor(load(places, 0)), floor(load(places, 16)))):
        store(out, 16 * k, pixels)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_squares_come_from_anywhere(dtype):
    random, out = np.random.default_rng(0), np.zeros((4, 16), np.float32)
    image, places = random.uniform(0, 256, (4, 4)).astype(dtype), 3 * random.random((2, 16), np.float32)
    squares(image, places, out)
    x, y = places.astype(int)
    assert_array_equal(out, [image[y, x], image[y, x + 1], image[y + 1, x], image[y + 1, x + 1]])


@njit
def short_arithmetic(shorts, pixels, out):
    a, b = load_shorts(shorts, 1), load_shorts(pixels, 2)
    store(out, 0, choose(a, min(a >> 3, b) * 3 - (b << 2), max(a & 127, 9) + high_product(a, b << 7)))
    first, second = halves(a)
    store(out, 32, as_shorts(second, first * 0.5))
    store(pixels, 0, b >> 1)


def test_shorts_equal_numpy():
    random, out = np.random.default_rng(0), np.zeros((2, 32), np.int16)
    shorts, pixels = random.integers(-(2**15), 2**15, 33, np.int16), random.integers(0, 256, 34, np.uint8)
    a, b = shorts[1:].astype(int), pixels[2:].astype(int)
    short_arithmetic(shorts, pixels, out)
    assert_array_equal(
        out[0], np.where(a > 0, np.minimum(a >> 3, b) * 3 - 4 * b, np.maximum(a & 127, 9) + (a * b >> 9))
    )
    assert_array_equal(out[1], [*a[16:], *np.trunc(a[:16] / 2)])
    assert_array_equal(pixels[:32], b // 2)
