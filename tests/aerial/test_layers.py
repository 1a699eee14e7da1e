import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernelsight import GMKLClassifier
from kernelsight.aerial.layers import KernelSum, Layer, Network
from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.rbf_machine import RBFMachine


@pytest.mark.parametrize(
    ("count", "inputs", "outputs"), [(0, 5, 3), (1, 1, 1), (67, 49, 33), (130, 1011, 64)]
)
def test_a_layer_equals_the_product_at_any_scale_and_in_any_batch(count, inputs, outputs):
    random = np.random.default_rng(count)
    rows = (random.normal(size=(count, inputs)) * 10.0 ** random.integers(-6, 6, (count, 1))).astype(
        np.float32
    )
    weights = random.normal(size=(inputs, outputs)) * 10.0 ** random.integers(-6, 6, outputs)
    rows[1:2], rows[2:3] = 0, weights[:, 0]  # the second gives the largest sum that there can be
    layer = Layer(weights, np.zeros(outputs))
    lengths = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(weights, axis=0))
    assert (np.abs(layer(rows) - rows @ weights) <= 1e-4 * lengths).all()
    assert_array_equal(layer(rows[3:]), layer(rows)[3:])


def test_rows_of_another_width_are_refused():
    with pytest.raises(ValueError, match="expects 5 values"):
        Layer(np.ones((5, 2)), np.zeros(2))(np.ones((3, 4)))


def test_a_network_equals_its_perceptron():
    random = np.random.default_rng(0)
    perceptron, rows = Perceptron([9, 20, 7, 2], random.normal(0, 0.3, 363)), random.normal(size=(50, 9))
    assert_allclose(Network.from_state(perceptron.get_state())(rows), perceptron(rows), atol=1e-3)


def test_a_kernel_sum_equals_gmkl():
    random = np.random.default_rng(0)
    rows, mean, scale = random.normal(3, 2, (400, 6)), random.normal(3, 1, 6), random.uniform(1, 3, 6)
    rows[-1] = 1e4
    standard = (rows - mean) / scale
    gmkl = GMKLClassifier(C=1).fit(standard[:200], rows[:200, 0] > rows[:200, 1])
    decide = KernelSum(RBFMachine.from_state(gmkl.get_state()["machines"][0]), mean, scale)
    assert_allclose(decide(rows.astype(np.float32)), gmkl.decision_function(standard), atol=2e-3)
