"""The local detector of Kembhavi et al.: incremental MKL on samples from the scene, which expire."""

import numpy as np
from scipy.special import entr

from kernelsight.features.descriptors import Descriptors
from kernelsight.learning.incremental import IncrementalMKLClassifier
from kernelsight.state import State
from kernelsight.traffic.model import TrafficModel
from kernelsight.traffic.photos import BACKGROUND
from kernelsight.traffic.samples import GENERIC, LOCAL_KERNELS, MOTION_COLUMNS
from kernelsight.traffic.settings import Adaptation

_UNDATED = -np.inf
_FEWEST_KEPT = _VEHICLES_FOR_TRUST = 60
_MOST_EXPIRING = 4


class LocalClassifier:
    """`times`, `places` and `labels` describe the samples that `mkl` holds, oldest first.

    It starts from the model's generic samples, which have no motion and are the first to go.
    """

    def __init__(
        self, mkl: IncrementalMKLClassifier, times: np.ndarray, places: np.ndarray, labels: np.ndarray
    ) -> None:
        self.mkl, self.times, self.places, self.labels = mkl, times, places, labels

    @classmethod
    def start(cls, model: TrafficModel, settings: Adaptation) -> "LocalClassifier":
        rows = np.zeros((len(model.seed_rows), MOTION_COLUMNS.stop), np.uint8)
        rows[:, GENERIC] = model.seed_rows
        mkl = IncrementalMKLClassifier(LOCAL_KERNELS, C=1.0, tol=2e-2)
        if settings.weighting == "fixed":
            mkl.set_params(weighting=mkl.fit(rows, model.seed_labels != BACKGROUND).kernel_weights_[0])
        else:
            mkl.set_params(weighting=settings.weighting)
        mkl.fit(rows, model.seed_labels)
        return cls(mkl, np.full(len(rows), _UNDATED), np.full((len(rows), 2), np.nan), model.seed_labels)

    @property
    def needed(self) -> np.ndarray:
        return self.mkl.kernel_weights_[:, : len(Descriptors.names)].max(0) > 0

    @property
    def scene_vehicles(self) -> int:
        return int(((self.times > _UNDATED) & (self.labels != BACKGROUND)).sum())

    @property
    def trust(self) -> float:
        """From 0 to 1, as it comes to know the scene's vehicles."""
        return min(self.scene_vehicles / _VEHICLES_FOR_TRUST, 1)

    def entropy(self, places: np.ndarray) -> np.ndarray:
        """Eq. 7, with p falling as the square of distance: high far from all background samples."""
        held = self.places[(self.labels == BACKGROUND) & (self.times > _UNDATED)]
        nearness = 1 / (((places[:, None] - held) ** 2).sum(-1) + 1)
        return entr(nearness / nearness.sum(1, keepdims=True)).sum(1)

    def update(
        self,
        rows: np.ndarray,
        labels: np.ndarray,
        places: np.ndarray,
        times: np.ndarray,
        settings: Adaptation,
    ) -> None:
        """Add samples, and unlearn the oldest of their side (vehicle or background) to make room."""
        times, labels = np.append(self.times, times), np.append(self.labels, labels)
        old, leaving = len(self.times), np.zeros(len(times), bool)
        for side in (labels == BACKGROUND, labels != BACKGROUND):
            members = np.flatnonzero(side)
            expired = (times[members] > _UNDATED) & (times[members] < times[-1] - settings.lifetime)
            leaving[members[expired][: np.clip(len(members) - _FEWEST_KEPT, 0, _MOST_EXPIRING)]] = True
            leaving[members[: max(len(members) - settings.capacity // 2, 0)]] = True
        leaving[old:] = False
        self.mkl.partial_fit(rows, labels[old:], forget=self.mkl.sample_ids_[leaving[:old]])
        self.times, self.labels = times[~leaving], labels[~leaving]
        self.places = np.vstack([self.places, places])[~leaving]

    def get_state(self) -> State:
        return {
            "mkl": self.mkl.get_state(),
            "times": self.times,
            "places": self.places,
            "labels": self.labels,
        }

    @classmethod
    def from_state(cls, state: State) -> "LocalClassifier":
        return cls(**state | {"mkl": IncrementalMKLClassifier.from_state(state["mkl"])})
