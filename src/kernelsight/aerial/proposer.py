"""From rough candidates to a few well-placed poses: a gate, then steps towards the nearest vehicle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.evidence import close_look, glimpse
from kernelsight.aerial.examples import Example
from kernelsight.aerial.poses import corrected, corrections, distinct, stepped
from kernelsight.learning.perceptron import Perceptron
from kernelsight.state import State

STEPS = 3

_GATE_LOG_ODDS = -4.0
_COARSE_GATE_LOG_ODDS = -3.0
_GATE_SAMPLES = 90_000
_STEP_SAMPLES = 90_000


@dataclass(frozen=True)
class Proposer:
    """A `coarse` one is for vehicles of a few pixels, whose axis and outline cannot be made out."""

    gate: Perceptron
    stepper: Perceptron
    coarse: bool

    def propose(self, scene: Scene, candidates: np.ndarray, waived: np.ndarray | bool = False) -> np.ndarray:
        """`waived` marks candidates that pass whatever the gate says."""
        odds = self.gate(glimpse(scene, candidates, self.coarse))[:, 0]
        passed = (odds > (_COARSE_GATE_LOG_ODDS if self.coarse else _GATE_LOG_ODDS)) | waived
        poses, odds = candidates[passed], odds[passed]
        for _ in range(STEPS):
            if not len(poses):
                break
            poses = stepped(poses, self.stepper(close_look(scene, poses)), scene.vehicle_length)
            kept = distinct(poses, odds, reach=0.15)
            poses, odds = poses[kept], odds[kept]
        return poses

    @classmethod
    def fit(cls, examples: Sequence[Example], random: np.random.Generator, coarse: bool) -> "Proposer":
        return cls(
            _fit_gate(examples, random, coarse), _fit_stepper(examples, random, 3 if coarse else 1), coarse
        )

    def get_state(self) -> State:
        return {"gate": self.gate.get_state(), "stepper": self.stepper.get_state(), "coarse": self.coarse}

    @classmethod
    def from_state(cls, state: State) -> "Proposer":
        return cls(
            Perceptron.from_state(state["gate"]), Perceptron.from_state(state["stepper"]), state["coarse"]
        )


def half_turns(poses: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The same boxes, facing either way."""
    return poses + np.outer(random.integers(0, 2, len(poses)), [0, 0, np.pi, 0, 0])


def _fit_gate(examples: Sequence[Example], random: np.random.Generator, coarse: bool) -> Perceptron:
    share = _GATE_SAMPLES / sum(len(example.candidates) for example in examples)
    rows, labels = [], []
    for example in examples:
        poses = example.candidates
        vehicle, distance = example.nearest(poses)
        on_moving = distance < 1.0
        on_moving[on_moving] = example.moving[vehicle[on_moving]]
        askew = on_moving & ~example.is_aligned(poses, vehicle, 90 if coarse else 50)
        on_moving &= ~askew
        clear = askew | ((distance > 1.5) & example.away_from_edge(poses))
        drawn = random.random(len(poses))
        chosen = (on_moving & (drawn < 4 * share)) | (clear & (drawn < share))
        rows.append(glimpse(example.scene, half_turns(poses[chosen], random), coarse))
        labels.append(on_moving[chosen])
    targets = np.concatenate(labels)[:, None]
    return Perceptron.fit(np.vstack(rows), targets, (96, 32), random, n_logistic=1, steps=2000)


def _fit_stepper(examples: Sequence[Example], random: np.random.Generator, thrift: int) -> Perceptron:
    """Starts are real candidates, and poses at every stage of the way from those to the vehicle."""
    count = max(1, min(_STEP_SAMPLES // thrift // len(examples), 400))
    rows, targets = [], []
    for example in examples:
        vehicle, distance = example.nearest(example.candidates)
        near = np.flatnonzero((distance < 1.4) & example.is_aligned(example.candidates, vehicle, 65))
        if not len(near):
            continue
        chosen = random.choice(near, count)
        starts, goals = example.candidates[chosen], example.vehicles[vehicle[chosen]]
        way = corrections(starts, goals)
        progress = random.choice([0, 0.5, 0.9, 1.0], (count, 1))
        turn = np.arctan2(way[:, 2], way[:, 3] + 1) * progress[:, 0] + random.normal(0, 0.2, count)
        way = way * progress + random.normal(0, (0.35, 0.2, 0, 0, 0.35, 0.3), (count, 6))
        way[:, 2], way[:, 3] = np.sin(turn), np.cos(turn) - 1
        poses = half_turns(corrected(starts, way), random)
        rows.append(close_look(example.scene, poses))
        targets.append(np.clip(corrections(poses, example.vehicles[example.nearest(poses)[0]]), -2.5, 2.5))
    hidden = (192 // thrift, 64)
    return Perceptron.fit(np.vstack(rows), np.vstack(targets), hidden, random, steps=4000 // thrift)
