"""Vehicles where something moved: candidates, a proposer that centres them, then GMKL."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelsight.aerial.background import Scene
from kernelsight.aerial.candidates import find_candidates
from kernelsight.aerial.confirmer import Confirmer, ConfirmerSettings
from kernelsight.aerial.evidence import patches_in_context, salience
from kernelsight.aerial.examples import Example, require
from kernelsight.aerial.poses import apart, distinct
from kernelsight.aerial.proposer import SAME_PLACE, Proposer, half_turns
from kernelsight.aerial.speed import creep, is_moving
from kernelsight.progress import Progress, part_of
from kernelsight.state import State

_CANDIDATES_AT_ONCE, _POSES_AT_ONCE = 4096, 256
_LEADS_APART = 0.7  # of a length and a width
_SURE, _STANDING = 0.5, -np.inf  # decisions
_GATE_WEIGHT = 0.2
# Of the candidates, in training. The second is for clips so short or plain that few false alarms remain.
_WAIVED_SHARES, _ENOUGH_FALSE_ALARMS = (0.03, 1.0), 100


@dataclass(frozen=True)
class MovingFinder:
    proposer: Proposer
    confirmer: Confirmer

    def decide(self, scene: Scene, budget: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Poses, none on top of another, and a decision for each. `budget` limits the candidates tried."""
        candidates, proposer, coarse = find_candidates(scene, budget), self.proposer, self.proposer.coarse
        batches = np.split(candidates, range(_CANDIDATES_AT_ONCE, len(candidates), _CANDIDATES_AT_ONCE))
        sifted = [proposer.sift(scene, each) for each in batches]
        starts, odds = map(np.concatenate, zip(*sifted, strict=True))
        # A vehicle has several candidates. The likeliest goes first, and the rest only if it leaves doubt.
        leads = np.full(len(starts), coarse)
        leads[distinct(starts, odds, _LEADS_APART)] = True
        poses = proposer.centre(scene, starts[leads], odds[leads])
        decision = self._confirm(scene, poses)
        settled = poses[(decision > _SURE) | (decision == _STANDING)]
        starts, odds = starts[~leads], odds[~leads]
        if len(doubtful := apart(starts, settled, 0.5)):
            more = proposer.centre(scene, starts[doubtful], odds[doubtful])
            more = more[apart(more, poses, SAME_PLACE)]
            more = more[apart(more, poses[decision > _SURE], 0.5)]
            poses, decision = np.vstack([poses, more]), np.append(decision, self._confirm(scene, more))
        poses, decision = poses[decision != _STANDING], decision[decision != _STANDING]
        kept = distinct(poses, decision, reach=0.8 if coarse else 0.5)
        kept = kept[scene.on_data(poses[kept])]
        return poses[kept], decision[kept]

    def _confirm(self, scene: Scene, poses: np.ndarray) -> np.ndarray:
        decision, coarse = np.full(len(poses), _STANDING), self.proposer.coarse
        for start in range(0, len(poses), _POSES_AT_ONCE):
            creeps = creep(scene, poses[start : start + _POSES_AT_ONCE])
            moves = is_moving(creeps) | coarse  # a speck matches the ground that it has left
            if len(rows := start + np.flatnonzero(moves)):
                evidence = patches_in_context(scene, poses[rows], creeps[moves], coarse)
                decision[rows] = self.confirmer.decide(*evidence)
        if coarse:  # the gate minds the motion alone, which carries over to other cameras
            decision += _GATE_WEIGHT * self.proposer.gate(salience(scene, poses))[:, 0]
        return decision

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
        for waived_share in _WAIVED_SHARES:
            patches, context, is_vehicle = _label_proposals(proposer, examples, waived_share, random)
            if (~is_vehicle).sum() >= _ENOUGH_FALSE_ALARMS:
                break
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
    proposer: Proposer, examples: Sequence[Example], waived_share: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The confirmer learns from the very poses that the stages before it make."""
    coarse = proposer.coarse
    near, far, degrees = (1.0, 1.6, 90) if coarse else (0.5, 1.0, 30)
    patches, contexts, labels = [], [], []
    for example in examples:
        # The gate knows these scenes, so it would pass fewer false alarms than it will on new ones.
        waived = random.random(len(example.candidates)) < waived_share
        poses = proposer.centre(example.scene, *proposer.sift(example.scene, example.candidates, waived))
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
