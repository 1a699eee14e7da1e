import numpy as np
import pytest

from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.perceptron_training import fit_perceptron, gradient


def test_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    X, targets = random.normal(size=(20, 4)), random.random((20, 3))
    targets[::3, 1:] = np.nan
    network = Perceptron.untrained([4, 6, 3], random)

    def loss(parameters):
        output = Perceptron(network.sizes, parameters)(X)
        miss = np.abs(output[:, 1:] - targets[:, 1:])
        huber = np.nansum(np.where(miss < 1, miss**2 / 2, miss - 0.5))
        return (np.sum(np.logaddexp(0, output[:, 0]) - targets[:, 0] * output[:, 0]) + huber) / len(X)

    nudges = 1e-4 * np.eye(len(network.parameters))
    expected = [
        (loss(network.parameters + nudge) - loss(network.parameters - nudge)) / 2e-4 for nudge in nudges
    ]
    found = np.empty_like(network.parameters)
    gradient(network.parameters, np.array(network.sizes), np.float32(X), np.float32(targets), 1, found)
    assert found == pytest.approx(expected, abs=1e-3)


def test_learns_a_class_and_a_value_from_unscaled_inputs():
    random = np.random.default_rng(0)
    plain = random.uniform(-1, 1, (4000, 2))
    X, inside = (100 * plain + 500).astype(np.float32), plain.prod(1) > 0
    targets = np.column_stack([inside, np.where(inside, plain[:, 0], np.nan)])
    output = fit_perceptron(X, targets, (32, 16), random, n_logistic=1)(X)
    assert ((output[:, 0] > 0) == inside).mean() > 0.95
    assert np.abs(output[inside, 1] - plain[inside, 0]).mean() < 0.1
