"""A fitted scikit-learn perceptron as plain arrays, for the cheap stages in front of the kernel machines."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from kernelsight.state import State


@dataclass(frozen=True)
class Perceptron:
    """Rectified linear layers. For a classifier, the output is the log of the odds."""

    weights: list[np.ndarray]
    biases: list[np.ndarray]

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        hidden: tuple[int, ...],
        epochs: int,
        decay: float,
        random: np.random.Generator,
    ) -> "Perceptron":
        """Classify a boolean `y`, or regress any other. `X` is float32, and is standardised in place."""
        mean, spread = X.mean(0), X.std(0) + np.float32(1e-3)
        X -= mean
        X /= spread
        seed = random.integers(2**31)
        kind = MLPClassifier if y.dtype == bool else MLPRegressor
        network = kind(
            hidden_layer_sizes=hidden,
            alpha=decay,
            batch_size=min(256, len(X)),
            warm_start=True,
            random_state=seed,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the epochs are a budget
            for rate, share in ((1e-3, 0.7), (1e-4, 0.3)):
                network.set_params(learning_rate_init=rate, max_iter=max(1, round(share * epochs)))
                network.fit(X, y if y.dtype == bool else y.astype(np.float32))
        weights, biases = list(network.coefs_), list(network.intercepts_)
        weights[0] = weights[0] / spread[:, None]
        biases[0] = biases[0] - mean @ weights[0]
        return cls.from_state(cls(weights, biases).get_state())

    def __call__(self, X: np.ndarray) -> np.ndarray:
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            X = np.maximum(X @ weights + biases, 0)
        return X @ self.weights[-1] + self.biases[-1]

    def get_state(self) -> State:
        return {"weights": [layer.astype(np.float16) for layer in self.weights], "biases": self.biases}

    @classmethod
    def from_state(cls, state: State) -> "Perceptron":
        return cls([layer.astype(np.float32) for layer in state["weights"]], state["biases"])
