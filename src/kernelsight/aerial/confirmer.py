"""The classifier of Liang et al.: HOG and boosted Haar features, fused by generalized MKL."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelsight.aerial.evidence import hog
from kernelsight.aerial.kernel_sum import KernelSum
from kernelsight.aerial.poses import PATCH_SHAPE
from kernelsight.errors import InputError
from kernelsight.features.haar_pool import all_fit
from kernelsight.features.haar_values import haar_values
from kernelsight.learning.rbf_machine import RBFMachine
from kernelsight.progress import Progress, silent
from kernelsight.state import State


@dataclass(frozen=True)
class ConfirmerSettings:
    """How much of the data each part of training sees, and GMKL's regularisation."""

    cascade_samples: int = 3000
    first_samples: int = 6000
    mined_samples: int = 4000
    C: float = 1.0
    alpha: float = 30.0
    iterations: int = 15


@dataclass(frozen=True)
class Confirmer:
    """Scores 32x24 patches, each with a row of further values (`context`), above 0 for a vehicle.

    `haar` and `gmkl` are the states of a `Haar` and a `GMKLClassifier`. Only training needs those classes,
    and scikit-learn is slow to import.
    """

    haar: State
    mean: np.ndarray
    scale: np.ndarray
    gmkl: State

    def decide(self, patches: np.ndarray, context: np.ndarray) -> np.ndarray:
        values = _describe(self.haar, patches, context)
        if values.shape[1] != len(self.mean):
            raise InputError("The model is damaged: its features do not fit its classifier. Train it again.")
        return self._decision(values)

    @cached_property
    def machine(self) -> RBFMachine:
        return RBFMachine.from_state(self.gmkl["machines"][0])

    @cached_property
    def _decision(self) -> KernelSum:
        return KernelSum(self.machine, self.mean, self.scale)

    @classmethod
    def fit(
        cls,
        patches: np.ndarray,
        context: np.ndarray,
        is_vehicle: np.ndarray,
        settings: ConfirmerSettings,
        random: np.random.Generator,
        progress: Progress = silent,
    ) -> "Confirmer":
        """Fit on a sample, then again with the false alarms and misses among all the rest."""
        from kernelsight.features.haar import Haar
        from kernelsight.learning.cascade import CascadeClassifier

        order = random.permutation(len(patches))
        chosen = _balanced(order, is_vehicle, settings.cascade_samples)
        progress("choosing Haar features", 0)
        cascade = CascadeClassifier(features=Haar()).fit(patches[chosen], is_vehicle[chosen])
        haar = Haar().select(cascade.selected_).get_state()
        progress("fitting GMKL", 0.5)
        chosen = _balanced(order, is_vehicle, settings.first_samples)
        values = _describe(haar, patches[chosen], context[chosen])
        mean, scale = values.mean(0), values.std(0) + np.float32(1e-3)
        first = cls(haar, mean, scale, _fit_gmkl((values - mean) / scale, is_vehicle[chosen], settings))

        progress("mining false alarms", 0.65)
        rest = order[~np.isin(order, chosen)]
        if not len(rest):
            return first
        batches = np.array_split(rest, len(rest) // 4096 + 1)
        decisions = np.concatenate([first.decide(patches[batch], context[batch]) for batch in batches])
        margins = np.where(is_vehicle[rest], decisions, -decisions)
        # Far on the wrong side lie mostly unlabelled vehicles and mislaid boxes.
        mined = rest[(margins < 0.7) & (margins > -1.0)][: settings.mined_samples]
        chosen = np.concatenate([chosen, mined])
        values = (_describe(haar, patches[chosen], context[chosen]) - mean) / scale
        return cls(haar, mean, scale, _fit_gmkl(values, is_vehicle[chosen], settings))

    def get_state(self) -> State:
        return {"haar": self.haar, "gmkl": self.gmkl, "mean": self.mean, "scale": self.scale}

    @classmethod
    def from_state(cls, state: State) -> "Confirmer":
        if not all_fit(state["haar"]["features"], *PATCH_SHAPE):  # the kernel checks no bounds
            raise ValueError("The Haar features do not fit the patches.")
        return cls(**state)


def _describe(haar: State, patches: np.ndarray, context: np.ndarray) -> np.ndarray:
    patches = np.ascontiguousarray(patches, np.float32)
    haars = haar_values(haar["features"].astype(np.int16), patches, normalize=True)
    return np.hstack([hog(patches), haars, context], dtype=np.float32)


def _balanced(order: np.ndarray, is_vehicle: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([order[is_vehicle[order] == side][: count // 2] for side in (True, False)])


def _fit_gmkl(values: np.ndarray, is_vehicle: np.ndarray, settings: ConfirmerSettings) -> State:
    from sklearn.exceptions import ConvergenceWarning

    from kernelsight.learning.gmkl import GMKLClassifier

    gmkl = GMKLClassifier(C=settings.C, alpha=settings.alpha, max_iter=settings.iterations)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # stopping early generalises better
        return gmkl.fit(values, is_vehicle).get_state()
