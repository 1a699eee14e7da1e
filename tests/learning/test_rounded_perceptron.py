import numpy as np
import pytest

from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.rounded_perceptron import RoundedPerceptron


@pytest.mark.parametrize("seed", range(8))
def test_it_agrees_with_the_network_at_any_shape_and_scale(seed):
    random = np.random.default_rng(seed)
    sizes = [*16 * random.integers(1, 20, 3), random.integers(1, 70)]
    network = Perceptron.untrained(sizes, random)
    network.parameters += random.normal(0, 0.01, len(network.parameters))
    count = random.integers(0, 200) if seed else 0
    X = (random.normal(size=(count, sizes[0])) * 10 ** random.uniform(-3, 4, (count, 1))).astype(np.float32)
    X[:1] = 0
    for ours, exact in zip(
        RoundedPerceptron(network).last_layers(X), network.activations(X)[-2:], strict=True
    ):
        assert ours.shape == exact.shape
        assert (np.abs(ours - exact) <= 2e-3 * np.abs(exact).max(1, keepdims=True)).all()


def test_a_row_along_the_weights_does_not_overflow():
    network = Perceptron([1024, 16, 16, 1], np.ones(1025 * 16 + 17 * 16 + 17))
    X = np.vstack([np.full(1024, 7), 1e4 * np.eye(1024)[0]]).astype(np.float32)
    np.testing.assert_allclose(RoundedPerceptron(network)(X), network(X), rtol=1e-3)


def test_a_row_does_not_depend_on_its_batch():
    random = np.random.default_rng(0)
    rounded = RoundedPerceptron(Perceptron.untrained([64, 32, 16, 6], random))
    X = random.normal(size=(70, 64))
    np.testing.assert_array_equal(rounded(X), np.vstack([rounded(row[None]) for row in X]))


def test_wrong_sizes_are_refused():
    random = np.random.default_rng(0)
    with pytest.raises(ValueError, match="multiples of 16"):
        RoundedPerceptron(Perceptron.untrained([20, 16, 1], random))
    with pytest.raises(ValueError, match="takes 32 inputs"):
        RoundedPerceptron(Perceptron.untrained([32, 16, 1], random))(np.zeros((1, 16)))
