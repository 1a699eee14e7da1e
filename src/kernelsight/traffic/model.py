"""A trained traffic model: the global detector, and the samples that a local one starts from."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kernelsight.features.descriptors import Descriptors
from kernelsight.io.model_file import write_model_file
from kernelsight.learning.expansion import pack, unpack
from kernelsight.learning.simple_mkl import SimpleMKLClassifier
from kernelsight.state import State
from kernelsight.traffic.photos import BACKGROUND
from kernelsight.traffic.proposer import Proposer
from kernelsight.traffic.samples import (
    APPEARANCE,
    GENERIC,
    MOTION_COLUMNS,
    cut_crops,
    motion_view,
    read_decisions,
    scan_view,
)
from kernelsight.traffic.scenes import Scene

BUNDLED = Path(__file__).parents[1] / "models" / "traffic.safetensors"


@dataclass(frozen=True)
class TrafficModel:
    """`calibration` turns the distance from the background class into log odds. `seed_rows` are generic
    samples, with `seed_labels`. `card` is what training recorded about its data and its validation."""

    proposer: Proposer
    descriptors: Descriptors
    classifier: SimpleMKLClassifier
    calibration: tuple[float, float]
    seed_rows: np.ndarray
    seed_labels: np.ndarray
    card: dict[str, Any] = field(default_factory=dict)

    @property
    def class_names(self) -> list[str]:
        return [name for name in self.classifier.classes_.tolist() if name != BACKGROUND]

    @cached_property
    def needed(self) -> np.ndarray:
        return self.classifier.kernel_weights_[:, : len(Descriptors.names)].max(0) > 0

    def opinion(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        """The outputs of the global refiner, which no lesson can change."""
        return self.proposer.rounded(scene.pyramid.windows(boxes))

    def cues(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        """The columns of a sample after its appearance. A local refiner's view would shift as it learned."""
        windows = scene.pyramid.windows(boxes)
        return np.hstack([scan_view(self.proposer, windows), motion_view(windows)])

    def describe(self, scene: Scene, boxes: np.ndarray, needed: np.ndarray, with_words: int) -> np.ndarray:
        """uint8 rows for the kernels, of which the appearance kernels outside the mask `needed` may be empty.

        Visual words take five times as long as all else and get a tenth of the weight, so only the first
        `with_words` boxes get them. An empty histogram adds nothing to a decision.
        """
        rows = np.zeros((len(boxes), MOTION_COLUMNS.stop), np.uint8)
        for part, grey in (slice(with_words), False), (slice(with_words, None), True):
            if len(boxes[part]):
                wanted = needed & ~(Descriptors.has_words & grey)
                self.descriptors.fill(rows[part], cut_crops(scene, boxes[part], grey), wanted)
        rows[:, APPEARANCE.stop :] = self.cues(scene, boxes)
        return rows

    def judge(self, rows: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's log odds of being a vehicle, and its decisions for the named classes."""
        margins, by_class = read_decisions(self.classifier, rows[:, GENERIC], names)
        return self.calibration[0] * margins + self.calibration[1], by_class

    def save(self, path: str | Path) -> None:
        write_model_file(path, "traffic", {"model": self.get_state()})

    def get_state(self) -> State:
        return {
            "proposer": self.proposer.get_state(),
            "descriptors": self.descriptors.get_state(),
            "classifier": self.classifier.get_state(),
            "calibration": self.calibration,
            "seed_rows": pack(self.seed_rows),
            "seed_labels": self.seed_labels,
            "card": self.card,
        }

    @classmethod
    def from_state(cls, state: State) -> "TrafficModel":
        slope, offset = state["calibration"]
        return cls(
            Proposer.from_state(state["proposer"]),
            Descriptors.from_state(state["descriptors"]),
            SimpleMKLClassifier.from_state(state["classifier"]),
            (slope, offset),
            unpack(state["seed_rows"]),
            state["seed_labels"],
            state["card"],
        )
