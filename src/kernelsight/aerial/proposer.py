"""From rough candidates to a few well-placed poses: a sieve, a gate, then steps towards the vehicle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.evidence import close_look, glimpse, sketch, unrest
from kernelsight.aerial.examples import Example
from kernelsight.aerial.poses import corrected, corrections, distinct, stepped
from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.perceptron_training import fit_perceptron
from kernelsight.learning.rounded_perceptron import RoundedPerceptron
from kernelsight.state import State

SAME_PLACE = 0.15  # of a length and a width

_SIEVE_LOG_ODDS = -4.0
_GATE_LOG_ODDS = -4.0
_COARSE_GATE_LOG_ODDS = -3.0
_BOTH_LOG_ODDS = -6.5
_AT_REST = (0.25, 0.33, 0.33)  # the `unrest` up to which a pose takes no first, second or third step
_BATCH = 512
_ARRIVED = 0.25  # after a step with no larger `corrections`, another changes nothing that matters
_GATE_SAMPLES = 90_000
_STEP_SAMPLES = 90_000
_NETWORKS = ("sieve", "gate", "stepper")


@dataclass(frozen=True)
class Proposer:
    """A `coarse` one is for vehicles of a few pixels, whose axis and outline cannot be made out."""

    sieve: Perceptron
    gate: Perceptron
    stepper: Perceptron
    coarse: bool

    def sift(
        self, scene: Scene, candidates: np.ndarray, waived: np.ndarray | bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those that pass the sieve and the gate, or are `waived`, and their log odds. They come paired."""
        first = self.sieve(sketch(scene, candidates[::2]))[:, 0].repeat(2)
        kept, waived = np.flatnonzero((first > _SIEVE_LOG_ODDS) | waived), np.broadcast_to(waived, len(first))
        odds = self.gate(glimpse(scene, candidates.take(kept, 0), self.coarse))[:, 0]
        least = (
            _COARSE_GATE_LOG_ODDS if self.coarse else np.maximum(_GATE_LOG_ODDS, _BOTH_LOG_ODDS - first[kept])
        )
        passed = (odds > least) | waived[kept]
        return candidates[kept[passed]], odds[passed]

    def centre(self, scene: Scene, poses: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """Step them onto their vehicles. Of those that meet, the likeliest goes on."""
        poses, going = poses.copy(), np.ones(len(poses), bool)
        for at_rest in _AT_REST:
            alive = np.ones(len(poses), bool)
            if not self.coarse:  # a speck matches the ground that it has left
                alive[going] = unrest(scene, poses[going]) > at_rest
            rows = np.flatnonzero(going & alive)
            for start in range(0, len(rows), _BATCH):
                some = poses[batch := rows[start : start + _BATCH]]
                steps = self.stepper(close_look(scene, some))
                poses[batch] = stepped(some, steps, scene.vehicle_length)
                going[batch] = np.abs(steps.T.copy()).max(0) > _ARRIVED
            # In their old order, near poses follow each other and share the cache.
            kept = np.flatnonzero(alive)[np.sort(distinct(poses[alive], odds[alive], SAME_PLACE))]
            poses, odds, going = poses[kept], odds[kept], going[kept]
            if not going.any():
                break
        return poses

    @classmethod
    def fit(cls, examples: Sequence[Example], random: np.random.Generator, coarse: bool) -> "Proposer":
        gate, stepper = (
            _fit_gate(examples, random, coarse),
            _fit_stepper(examples, random, 3 if coarse else 1),
        )
        return cls(_fit_sieve(examples, random), gate, stepper, coarse)

    def get_state(self) -> State:
        return {name: getattr(self, name).get_state() for name in _NETWORKS} | {"coarse": self.coarse}

    @classmethod
    def from_state(cls, state: State) -> "Proposer":
        sieve, gate, stepper = (RoundedPerceptron.from_state(state[name]) for name in _NETWORKS)
        return cls(sieve, gate, stepper, state["coarse"])


def half_turns(poses: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The same boxes, facing either way."""
    return poses + np.outer(random.integers(0, 2, len(poses)), [0, 0, np.pi, 0, 0])


def _fit_sieve(examples: Sequence[Example], random: np.random.Generator) -> Perceptron:
    """It sees one candidate of each pair, whichever way that is turned, and few of those off the vehicles."""
    rows, labels = [], []
    for example in examples:
        poses = example.candidates[::2]
        vehicle, distance = example.nearest(poses)
        on_moving = (distance < 1.0) & example.moving[vehicle]
        clear = ((distance > 1.5) | ~example.moving[vehicle]) & example.away_from_edge(poses)
        chosen = on_moving | (clear & (random.random(len(poses)) < 0.3))
        turns = np.outer(random.integers(0, 4, chosen.sum()), [0, 0, np.pi / 2, 0, 0])
        rows.append(sketch(example.scene, poses[chosen] + turns))
        labels.append(on_moving[chosen])
    return fit_perceptron(
        np.vstack(rows), np.concatenate(labels)[:, None], (48, 16), random, n_logistic=1, steps=1500
    )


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
    return fit_perceptron(np.vstack(rows), targets, (96, 32), random, n_logistic=1, steps=2000)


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
    return fit_perceptron(np.vstack(rows), np.vstack(targets), hidden, random, steps=4000 // thrift)
