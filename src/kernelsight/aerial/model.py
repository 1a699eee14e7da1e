"""A trained aerial model, and the search of one scene with it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.candidates import find_candidates
from kernelsight.aerial.confirmer import Confirmer
from kernelsight.aerial.evidence import patches_in_context
from kernelsight.aerial.poses import distinct
from kernelsight.aerial.proposer import Proposer
from kernelsight.aerial.speed import is_moving
from kernelsight.io.model_file import describe_model_file, load_model, write_model_file
from kernelsight.state import State

BUNDLED = Path(__file__).parents[1] / "models" / "aerial.safetensors"

_BATCH = 4096


@dataclass(frozen=True)
class AerialModel:
    """`calibration` is the slope and offset that turn GMKL's decision into log odds; `card` is what
    training recorded about its data and its validation; `source` names the file that it came from."""

    proposer: Proposer
    confirmer: Confirmer
    calibration: tuple[float, float] = (1.0, 0.0)
    card: dict[str, Any] = field(default_factory=dict)
    source: dict[str, str] = field(default_factory=dict)

    def decide(self, scene: Scene, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The poses of possible moving vehicles, none on top of another, and GMKL's decision for each."""
        found, decisions = [np.empty((0, 5))], [np.empty(0)]
        for start in range(0, len(candidates), _BATCH):
            poses = self.proposer.propose(scene, candidates[start : start + _BATCH])
            if len(poses):
                found.append(poses)
                decisions.append(self.confirmer.decide(*patches_in_context(scene, poses)))
        poses, decision = np.vstack(found), np.concatenate(decisions)
        kept = distinct(poses, decision, reach=0.5)
        kept = kept[is_moving(scene, poses[kept])]
        return poses[kept], decision[kept]

    def search(self, scene: Scene, budget: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Poses, and the probability that each is a vehicle. `budget` limits the candidates tried."""
        poses, decisions = self.decide(scene, find_candidates(scene, budget))
        return poses, self.probability(decisions)

    def probability(self, decisions: np.ndarray) -> np.ndarray:
        return expit(self.calibration[0] * decisions.astype(float) + self.calibration[1])

    def save(self, path: str | Path) -> None:
        write_model_file(path, "aerial", self.get_state())

    @classmethod
    def load(cls, path: str | Path = BUNDLED) -> "AerialModel":
        return replace(load_model(path, "aerial", cls.from_state), source=describe_model_file(path))

    def get_state(self) -> State:
        return {
            "proposer": self.proposer.get_state(),
            "confirmer": self.confirmer.get_state(),
            "calibration": self.calibration,
            "card": self.card,
        }

    @classmethod
    def from_state(cls, state: State) -> "AerialModel":
        proposer, confirmer = Proposer.from_state(state["proposer"]), Confirmer.from_state(state["confirmer"])
        slope, offset = state["calibration"]
        return cls(proposer, confirmer, (slope, offset), state["card"])
