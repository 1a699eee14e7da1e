"""Small perceptrons, for the cheap stages in front of the kernel machines.

scikit-learn's cannot give a class and a box from one network, leave targets out, or save a trainer as arrays.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numba import njit

from kernelsight.state import State

_BATCH = 256


class Perceptron:
    """Rectified linear layers of the given `sizes`, from input to output, over one flat float32 array."""

    def __init__(self, sizes: Sequence[int], parameters: np.ndarray) -> None:
        self.sizes = tuple(sizes)
        self.parameters = np.array(parameters, np.float32)
        self.layers = _layers(self.sizes, self.parameters)

    @classmethod
    def untrained(cls, sizes: Sequence[int], random: np.random.Generator) -> "Perceptron":
        network = cls(sizes, np.zeros(sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))))
        for weights, _ in network.layers:
            weights[:] = random.normal(0, len(weights) ** -0.5, weights.shape)
        return network

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        targets: np.ndarray,
        hidden: Sequence[int],
        random: np.random.Generator,
        *,
        n_logistic: int = 0,
        steps: int = 3000,
        decay: float = 0.3,
    ) -> "Perceptron":
        """Train on rows of any scale and type. See `Trainer` for the targets."""
        probe = X[:: len(X) // 5000 + 1].astype(np.float32)
        mean, spread = probe.mean(0), probe.std(0)
        # A nearly constant input must not be blown up: it may vary in other footage.
        scale = 1 / np.maximum(spread, 0.3 * np.median(spread) + np.float32(1e-6))
        network = cls.untrained([X.shape[1], *hidden, targets.shape[1]], random)
        trainer = Trainer(network, n_logistic)
        steps = min(steps, 200 + 30 * len(X) // _BATCH)
        for done in np.arange(steps) / steps:
            rows = random.integers(len(X), size=_BATCH)
            rate = 2e-3 * min(20 * done + 0.05, 1 - done)
            trainer.step((X[rows] - mean) * scale, targets[rows], rate, decay)
        weights, biases = network.layers[0]
        weights *= scale[:, None]
        biases -= mean @ weights
        return network

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.activations(X)[-1]

    def activations(self, X: np.ndarray) -> list[np.ndarray]:
        values = [X]
        for depth, (weights, biases) in enumerate(self.layers, 1):
            output = values[-1] @ weights
            output += biases
            values.append(output if depth == len(self.layers) else np.maximum(output, 0, out=output))
        return values

    def copy(self) -> "Perceptron":
        return Perceptron(self.sizes, self.parameters)

    def get_state(self) -> State:
        return {"sizes": self.sizes, "parameters": self.parameters.copy()}

    @classmethod
    def from_state(cls, state: State) -> "Perceptron":
        return cls(**state)


class Trainer:
    """Adam steps that change a network in place.

    The first `n_logistic` outputs are log odds, with targets from 0 to 1; the others are regressed with
    Huber's loss. A NaN target is left out. Weights decay towards those of `anchor`, or else to zero.
    """

    def __init__(self, network: Perceptron, n_logistic: int, anchor: Perceptron | None = None) -> None:
        self.network, self.n_logistic = network, n_logistic
        self.anchor = np.zeros_like(network.parameters) if anchor is None else anchor.parameters
        self.moments = np.zeros((2, len(network.parameters)), np.float32)
        self.steps = 0
        self._gradient = np.empty_like(network.parameters)

    def gradient(self, X: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Of the mean loss, valid until the next call."""
        *inputs, error = self.network.activations(X.astype(np.float32, copy=False))
        error[:, : self.n_logistic] = 0.5 + 0.5 * np.tanh(0.5 * error[:, : self.n_logistic])
        error = np.where(np.isnan(targets), 0, np.clip(error - targets, -1, 1) / len(X)).astype(np.float32)
        slopes = _layers(self.network.sizes, self._gradient)
        for depth in reversed(range(len(inputs))):
            np.matmul(inputs[depth].T, error, out=slopes[depth][0])
            error.sum(0, out=slopes[depth][1])
            if depth:
                error = (error @ self.network.layers[depth][0].T) * (inputs[depth] > 0)
        return self._gradient

    def step(self, X: np.ndarray, targets: np.ndarray, rate: float, decay: float) -> None:
        self.steps += 1
        unbiased = rate * np.sqrt(1 - 0.99**self.steps) / (1 - 0.9**self.steps)
        gradient, factors = self.gradient(X, targets), np.array([unbiased, rate * decay], np.float32)
        _adam(self.network.parameters, gradient, self.moments[0], self.moments[1], self.anchor, *factors)

    def get_state(self) -> State:
        return {"network": self.network.get_state(), "moments": self.moments.copy(), "steps": self.steps}

    def set_state(self, state: State) -> None:
        self.network.parameters[:], self.moments[:] = state["network"]["parameters"], state["moments"]
        self.steps = state["steps"]


def _layers(sizes: Sequence[int], flat: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    layers, start = [], 0
    for inputs, outputs in pairwise(sizes):
        block = flat[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
        layers.append((block[:-1], block[-1]))
        start += block.size
    return layers


@njit(cache=True, nogil=True, error_model="numpy")
def _adam(
    parameters: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    anchor: np.ndarray,
    rate: float,
    decay: float,
) -> None:
    # The tiny terms keep the values of dead units out of the slow denormal range.
    tiny = np.float32(1e-15)
    for i in range(len(parameters)):
        slope = gradient[i] + tiny
        mean[i] += np.float32(0.1) * (slope - mean[i])
        square[i] += np.float32(0.01) * (slope * slope - square[i])
        step = rate * mean[i] / (np.sqrt(square[i]) + np.float32(1e-8))
        parameters[i] -= step + decay * (parameters[i] - anchor[i])
