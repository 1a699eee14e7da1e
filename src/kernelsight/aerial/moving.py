"""Vehicles where something moved: candidates, a proposer that centres them, then GMKL."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.candidates import find_candidates
from kernelsight.aerial.confirmer import Confirmer, ConfirmerSettings
from kernelsight.aerial.evidence import patches_in_context, salience
from kernelsight.aerial.examples import Example, require
from kernelsight.aerial.poses import distinct
from kernelsight.aerial.proposer import Proposer, half_turns
from kernelsight.aerial.speed import creep, is_moving
from kernelsight.progress import Progress, part_of
from kernelsight.state import State

_BATCH = 4096
_GATE_WEIGHT = 0.2


@dataclass(frozen=True)
class MovingFinder:
    proposer: Proposer
    confirmer: Confirmer

    def decide(self, scene: Scene, budget: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Poses, none on top of another, and a decision for each. `budget` limits the candidates tried."""
        candidates, coarse = find_candidates(scene, budget), self.proposer.coarse
        found, decisions = [np.empty((0, 5))], [np.empty(0)]
        for start in range(0, len(candidates), _BATCH):
            poses = self.proposer.propose(scene, candidates[start : start + _BATCH])
            creeps = creep(scene, poses)
            if not coarse:  # a speck matches the ground that it has left
                poses, creeps = poses[is_moving(creeps)], creeps[is_moving(creeps)]
            if len(poses):
                found.append(poses)
                decisions.append(self.confirmer.decide(*patches_in_context(scene, poses, creeps, coarse)))
                if coarse:  # the gate minds the motion alone, which carries over to other cameras
                    decisions[-1] += _GATE_WEIGHT * self.proposer.gate(salience(scene, poses))[:, 0]
        poses, decision = np.vstack(found), np.concatenate(decisions)
        kept = distinct(poses, decision, reach=0.8 if coarse else 0.5)
        kept = kept[scene.on_data(poses[kept])]
        return poses[kept], decision[kept]

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        settings: ConfirmerSettings,
        random: np.random.Generator,
        progress: Progress,
        coarse: bool = False,
    ) -> "MovingFinder":
        progress("learning to centre candidates", 0)
        proposer = Proposer.fit(examples, random, coarse)
        progress("cutting candidates", 0.3)
        patches, context, is_vehicle = _label_proposals(proposer, examples, random)
        require(is_vehicle.sum(), "candidates on labelled vehicles", "Check that the boxes fit the frames")
        require((~is_vehicle).sum(), "candidates off the vehicles", "Add clips with more varied ground")
        progress = part_of(progress, "", 0.4, 1)
        return cls(proposer, Confirmer.fit(patches, context, is_vehicle, settings, random, progress))

    def get_state(self) -> State:
        return {"proposer": self.proposer.get_state(), "confirmer": self.confirmer.get_state()}

    @classmethod
    def from_state(cls, state: State) -> "MovingFinder":
        return cls(Proposer.from_state(state["proposer"]), Confirmer.from_state(state["confirmer"]))


def _label_proposals(
    proposer: Proposer, examples: Sequence[Example], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The confirmer learns from the very poses that the stages before it make."""
    coarse = proposer.coarse
    near, far, degrees = (1.0, 1.6, 90) if coarse else (0.5, 1.0, 30)
    patches, contexts, labels = [], [], []
    for example in examples:
        # The gate knows these scenes, so it would pass fewer false alarms than it will on new ones.
        poses = proposer.propose(
            example.scene, example.candidates, waived=random.random(len(example.candidates)) < 0.03
        )
        vehicle, distance = example.nearest(poses)
        positive = (distance < near) & example.is_aligned(poses, vehicle, degrees)
        positive[positive] = example.moving[vehicle[positive]]
        standing = coarse & ~example.moving[vehicle]
        if standing.any():
            standing &= ~is_moving(creep(example.scene, poses))
        used = positive | (((distance > far) | standing) & example.away_from_edge(poses))
        if used.any():
            poses = half_turns(poses[used], random)
            patch, context = patches_in_context(example.scene, poses, creep(example.scene, poses), coarse)
            patches.append(patch)
            contexts.append(context)
            labels.append(positive[used])
    return np.concatenate(patches), np.vstack(contexts), np.concatenate(labels)
