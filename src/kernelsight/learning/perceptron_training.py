"""Training perceptrons by Adam, in compiled steps that leave the interpreter lock to other threads."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from kernelsight.learning.perceptron import Perceptron
from kernelsight.state import State

_BATCH = 256
_DECAY = 0.3
# Few enough that Ctrl-C is heard.
_STEPS_A_CALL = 200


def fit_perceptron(
    X: np.ndarray,
    targets: np.ndarray,
    hidden: Sequence[int],
    random: np.random.Generator,
    *,
    n_logistic: int = 0,
    steps: int = 3000,
) -> Perceptron:
    """Train on rows of any scale. See `Trainer` for the targets."""
    steps = min(steps, 200 + 30 * len(X) // _BATCH)
    course = Course(X, [X.shape[1], *hidden, targets.shape[1]], random, n_logistic, steps)
    return course.advance(X, targets, 1.0)


class Course:
    """The training of a new network, in parts between which rows may be added. `X` sets the inputs' scale."""

    def __init__(
        self,
        X: np.ndarray,
        sizes: Sequence[int],
        random: np.random.Generator,
        n_logistic: int,
        steps: int,
    ) -> None:
        probe = X[:: len(X) // 5000 + 1].astype(np.float32)
        self._mean, spread = probe.mean(0), probe.std(0)
        # A nearly constant input must not be blown up: it may vary in other footage.
        self._scale = 1 / np.maximum(spread, 0.3 * np.median(spread) + np.float32(1e-6))
        self._trainer = Trainer(Perceptron.untrained(sizes, random), n_logistic)
        self._random, self._steps = random, steps

    def advance(self, X: np.ndarray, targets: np.ndarray, share: float) -> Perceptron:
        """Go on until this share of the steps is done. Returns the network as it then is, for raw rows."""
        trainer, goal = self._trainer, round(share * self._steps)
        for first in range(trainer.steps, goal, _STEPS_A_CALL):
            done = np.arange(first, min(first + _STEPS_A_CALL, goal)) / self._steps
            batches = self._random.integers(len(X), size=(len(done), _BATCH))
            rates = 2e-3 * np.minimum(20 * done + 0.05, 1 - done)
            trainer.step(X, targets, batches, rates, _DECAY, self._mean, self._scale)
        network = trainer.network.copy()
        weights, biases = network.layers[0]
        weights *= self._scale[:, None]
        biases -= self._mean @ weights
        return network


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

    def step(
        self,
        X: np.ndarray,
        targets: np.ndarray,
        batches: np.ndarray,
        rates: np.ndarray,
        decay: float,
        mean: np.ndarray,
        scale: np.ndarray,
    ) -> None:
        """One step for each row of `batches`, which holds row numbers. Inputs are `(X - mean) * scale`."""
        counts = self.steps + 1 + np.arange(len(batches))
        unbiased = rates * np.sqrt(1 - 0.99**counts) / (1 - 0.9**counts)
        factors = np.column_stack([unbiased, rates * decay]).astype(np.float32)
        state = self.network.parameters, np.array(self.network.sizes), self.moments, self.anchor
        data = np.ascontiguousarray(X), mean, scale, np.ascontiguousarray(targets, np.float32)
        _descend(*state, *data, self.n_logistic, batches, factors)
        self.steps += len(batches)

    def get_state(self) -> State:
        return {"network": self.network.get_state(), "moments": self.moments.copy(), "steps": self.steps}

    def set_state(self, state: State) -> None:
        self.network.parameters[:], self.moments[:] = state["network"]["parameters"], state["moments"]
        self.steps = state["steps"]


@njit(cache=True, nogil=True)
def _descend(
    parameters: np.ndarray,
    sizes: np.ndarray,
    moments: np.ndarray,
    anchor: np.ndarray,
    X: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    targets: np.ndarray,
    n_logistic: int,
    batches: np.ndarray,
    factors: np.ndarray,
) -> None:
    inputs = np.empty((batches.shape[1], X.shape[1]), np.float32)
    goals, slopes = np.empty((len(inputs), targets.shape[1]), np.float32), np.empty_like(parameters)
    for step in range(len(batches)):
        for n, row in enumerate(batches[step]):
            for k in range(X.shape[1]):
                inputs[n, k] = (np.float32(X[row, k]) - mean[k]) * scale[k]
            for k in range(targets.shape[1]):
                goals[n, k] = targets[row, k]
        gradient(parameters, sizes, inputs, goals, n_logistic, slopes)
        _adam(parameters, slopes, moments[0], moments[1], anchor, factors[step, 0], factors[step, 1])


@njit(cache=True, nogil=True, error_model="numpy")
def gradient(
    parameters: np.ndarray,
    sizes: np.ndarray,
    X: np.ndarray,
    targets: np.ndarray,
    n_logistic: int,
    out: np.ndarray,
) -> None:
    """Of `Trainer`'s mean loss, by the parameters. All is float32."""
    values, start = [X], 0
    for depth in range(1, len(sizes)):
        block = _block(parameters[start:], sizes, depth)
        output, least = np.dot(values[-1], block[:-1]), np.float32(0 if depth < len(sizes) - 1 else -np.inf)
        for n in range(len(X)):
            for k in range(sizes[depth]):
                output[n, k] = max(output[n, k] + block[sizes[depth - 1], k], least)
        values.append(output)
        start += block.size
    error = values[-1]
    for n in range(len(X)):
        for k in range(sizes[-1]):
            miss = (0.5 + 0.5 * np.tanh(0.5 * error[n, k]) if k < n_logistic else error[n, k]) - targets[n, k]
            error[n, k] = 0 if np.isnan(miss) else min(max(miss, -1), 1) / len(X)
    for depth in range(len(sizes) - 1, 0, -1):
        inputs, start = values[depth - 1], start - (sizes[depth - 1] + 1) * sizes[depth]
        slopes = _block(out[start:], sizes, depth)
        np.dot(inputs.T, error, slopes[:-1])
        slopes[-1] = 0
        for n in range(len(X)):
            for k in range(sizes[depth]):
                slopes[sizes[depth - 1], k] += error[n, k]
        if depth > 1:
            error = np.dot(error, _block(parameters[start:], sizes, depth)[:-1].T)
            for n in range(len(X)):
                for k in range(sizes[depth - 1]):
                    error[n, k] = error[n, k] if inputs[n, k] > 0 else 0


@njit(cache=True, nogil=True)
def _block(flat: np.ndarray, sizes: np.ndarray, depth: int) -> np.ndarray:
    """A layer's weights, with the biases as their last row."""
    return flat[: (sizes[depth - 1] + 1) * sizes[depth]].reshape(sizes[depth - 1] + 1, sizes[depth])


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
