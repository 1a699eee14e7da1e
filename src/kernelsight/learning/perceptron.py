"""Small perceptrons, for the cheap stages in front of the kernel machines.

scikit-learn's cannot give a class and a box from one network, leave targets out, or save a trainer as arrays.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from kernelsight.state import State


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


def _layers(sizes: Sequence[int], flat: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    layers, start = [], 0
    for inputs, outputs in pairwise(sizes):
        block = flat[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
        layers.append((block[:-1], block[-1]))
        start += block.size
    return layers
