"""Vehicles by their looks alone: a scan, steps that centre and thin its survivors, then GMKL."""

from dataclasses import dataclass

import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.confirmer import Confirmer
from kernelsight.aerial.evidence import looks, patches_alone
from kernelsight.aerial.poses import distinct, stepped
from kernelsight.aerial.scan import Scanner
from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.rounded_perceptron import RoundedPerceptron
from kernelsight.state import State

_BATCH = 4096
_LEAST_LOG_ODDS = (-4.5, -3.5, -3.0)  # to take each step
_ODDS_WEIGHT = 0.15


def centre(
    stepper: Perceptron, scene: Scene, poses: np.ndarray, waived: np.ndarray | bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The promising poses, moved onto their vehicles, with their log odds. `waived` ones always pass."""
    odds, waived = np.empty(0), np.broadcast_to(waived, len(poses))
    for least in _LEAST_LOG_ODDS:
        if not len(poses):
            break
        outputs = stepper(looks(scene, poses))
        passed = np.flatnonzero((outputs[:, 0] > least) | waived)
        poses, odds = stepped(poses[passed], outputs[passed, 1:], scene.vehicle_length), outputs[passed, 0]
        kept = distinct(poses, odds, reach=0.2)
        poses, odds, waived = poses[kept], odds[kept], waived[passed][kept]
    return poses, odds


@dataclass(frozen=True)
class ParkedFinder:
    """`stepper` gives the log odds that a pose is on a vehicle, then the `corrections` that centre it."""

    scanner: Scanner
    stepper: Perceptron
    confirmer: Confirmer

    def decide(self, scene: Scene, budget: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Poses, none on top of another, and a decision for each. `budget` limits the survivors tried."""
        survivors = self.scanner.scan(scene)
        survivors = survivors[scene.on_data(survivors)][:budget]
        found, decisions = [np.empty((0, 5))], [np.empty(0)]
        for start in range(0, len(survivors), _BATCH):
            poses, odds = centre(self.stepper, scene, survivors[start : start + _BATCH])
            if len(poses):
                found.append(poses)
                decisions.append(self.confirmer.decide(*patches_alone(scene, poses)) + _ODDS_WEIGHT * odds)
        poses, decision = np.vstack(found), np.concatenate(decisions)
        kept = distinct(poses, decision, reach=0.6)
        kept = kept[scene.on_data(poses[kept])]
        return poses[kept], decision[kept]

    def get_state(self) -> State:
        return {name: part.get_state() for name, part in vars(self).items()}

    @classmethod
    def from_state(cls, state: State) -> "ParkedFinder":
        scanner, stepper = (
            Scanner.from_state(state["scanner"]),
            RoundedPerceptron.from_state(state["stepper"]),
        )
        return cls(scanner, stepper, Confirmer.from_state(state["confirmer"]))
