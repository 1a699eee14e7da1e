import numpy as np
import pytest

from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.rounded_perceptron import RoundedLayer, RoundedPerceptron


@pytest.mark.parametrize("seed", range(8))
def test_it_agrees_with_the_network_at_any_shape_and_scale(seed):
    random = np.random.default_rng(seed)
    sizes = [*random.integers(8, 300, 3), random.integers(1, 70)]
    network = Perceptron.untrained(sizes, random)
    network.parameters += random.normal(0, 0.01, len(network.parameters))
    count = random.integers(0, 200) if seed else 0
    X = (random.normal(size=(count, sizes[0])) * 10 ** random.uniform(-3, 4, (count, 1))).astype(np.float32)
    X[:1] = 0
    for ours, exact in zip(
        RoundedPerceptron(sizes, network.parameters).last_layers(X), network.activations(X)[-2:], strict=True
    ):
        assert ours.shape == exact.shape
        assert (np.abs(ours - exact) <= 2e-3 * np.abs(exact).max(1, keepdims=True)).all()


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
    layer = RoundedLayer(weights, np.zeros(outputs))
    lengths = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(weights, axis=0))
    assert (np.abs(layer(rows) - rows @ weights) <= 1e-4 * lengths).all()
    np.testing.assert_array_equal(layer(rows[3:]), layer(rows)[3:])


def test_rows_of_another_width_are_refused():
    with pytest.raises(ValueError, match="another number of values"):
        RoundedLayer(np.ones((5, 2)), np.zeros(2))(np.ones((3, 4)))
