import numpy as np
import pytest

from kernelsight.features.transpose import transpose


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(3, 50), (16, 16), (21, 35), (70, 70)])
def test_as_much_as_fits_is_transposed(shape, dtype):
    source, target = (
        np.random.default_rng(0).integers(1, 256, shape).astype(dtype),
        np.zeros((50, 40), np.float32),
    )
    transpose(source, target)
    assert np.array_equal(target, np.pad(source.T, (0, 50))[:50, :40])
