"""Training an aerial model on labelled clips."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelsight.aerial.confirmer import Confirmer, ConfirmerSettings
from kernelsight.aerial.evidence import patches_in_context
from kernelsight.aerial.examples import AS_FILMED, Example, cut_examples, labelled_length
from kernelsight.aerial.model import AerialModel
from kernelsight.aerial.poses import bounding_boxes
from kernelsight.aerial.proposer import Proposer, half_turns
from kernelsight.analysis.evaluation import AERIAL, evaluate
from kernelsight.analysis.matching import NO_MATCH, match_boxes
from kernelsight.detections import Detections
from kernelsight.errors import InputError, InputWarning
from kernelsight.io.clips import Clip, find_clips
from kernelsight.learning.calibration import fit_sigmoid
from kernelsight.progress import Progress, part_of, silent

FOLDS = 3
MAX_FRAMES = 200
MIN_EXAMPLES = 10


@dataclass(frozen=True)
class _Verdicts:
    """What a model that never saw an example found in it."""

    example: Example
    poses: np.ndarray
    decisions: np.ndarray

    def boxes(self, model: AerialModel) -> tuple[Detections, Detections]:
        """Found and true boxes, less the false alarms at the edge."""
        example = self.example
        truth = Detections(bounding_boxes(example.vehicles), moving=example.moving)
        found = Detections(bounding_boxes(self.poses), confidence=model.probability(self.decisions), moving=1)
        hit = match_boxes(found, truth, AERIAL.match) != NO_MATCH
        return found[hit | example.away_from_edge(self.poses)], truth

    def labelled_decisions(self) -> tuple[np.ndarray, np.ndarray]:
        example = self.example
        found = Detections(bounding_boxes(self.poses), confidence=self.decisions)
        hit = match_boxes(found, Detections(bounding_boxes(example.vehicles)), AERIAL.match) != NO_MATCH
        judged = example.away_from_edge(self.poses)
        return self.decisions[judged], hit[judged]


def train_aerial(
    *data: str | Path | Clip,
    seed: int = 0,
    settings: ConfirmerSettings | None = None,
    progress: Progress = silent,
) -> AerialModel:
    """Train on labelled clips, or folders of them. The model's `card["validation"]` has its figures.

    A model is first trained without each of up to three groups of clips (or halves of a single clip),
    and run on that group. Those runs calibrate the score and give the figures. The result is then
    trained on everything. Frames without any box are taken to be unlabelled.
    """
    clips = [item for item in data if isinstance(item, Clip)]
    clips += find_clips(*(item for item in data if not isinstance(item, Clip)))
    if not clips:
        raise InputError("There is nothing to train on. Give at least one labelled clip.")
    settings, random = settings or ConfirmerSettings(), np.random.default_rng(seed)
    by_clip = _cut_all(clips, part_of(progress, "", 0, 0.05))
    folds = _split(clips, by_clip)
    starts = np.linspace(0.05, 1, len(folds) + 2)
    verdicts: dict[str, list[_Verdicts]] = {}
    for number, (name, left_out) in enumerate(folds.items()):
        others = [example for fold in folds.values() if fold is not left_out for example in fold]
        report = part_of(progress, f"Without {name}: ", *starts[number : number + 2])
        model = _fit(others, settings, random, report)
        verdicts[name] = [
            _Verdicts(example, *model.decide(example.scene, example.candidates))
            for example in left_out
            if example.camera == AS_FILMED
        ]
    pooled = [verdict for fold in verdicts.values() for verdict in fold]
    calibration = fit_sigmoid(
        *map(np.concatenate, zip(*(v.labelled_decisions() for v in pooled), strict=True))
    )
    everything = [example for examples in by_clip for example in examples]
    model = _fit(everything, settings, random, part_of(progress, "On everything: ", *starts[-2:]))
    model = replace(model, calibration=calibration)
    validation = [{"left_out": name} | _figures(fold, model) for name, fold in verdicts.items()]
    card = {
        "clips": [clip.name for clip in clips],
        "frames": len(pooled),
        "seed": seed,
        "haar_features": len(model.confirmer.haar.rectangles()),
        "kernels_kept": int(np.count_nonzero(model.confirmer.gmkl.kernel_weights_)),
        "support_vectors": int(model.confirmer.gmkl.n_support_.sum()),
        "validation": [*validation, {"left_out": "pooled"} | _figures(pooled, model)],
    }
    return replace(model, card=card)


def _cut_all(clips: Sequence[Clip], progress: Progress) -> list[list[Example]]:
    labelled = [np.unique(clip.truth.frame) for clip in clips]
    step = -(-sum(map(len, labelled)) // MAX_FRAMES) or 1
    by_clip = []
    for number, (clip, frames) in enumerate(zip(clips, labelled, strict=True)):
        progress(f"Cutting patches from {clip.name}", number / len(clips))
        problems: list[str] = []
        by_clip.append(
            list(cut_examples(clip, labelled_length(clip), set(frames[::step].tolist()), problems))
        )
        if not by_clip[-1]:
            raise InputError(f"No labelled frame of {clip.name} can be used. {' '.join(problems[:1])}")
        for problem in problems:
            warnings.warn(problem, InputWarning, stacklevel=3)
    return by_clip


def _split(clips: Sequence[Clip], by_clip: list[list[Example]]) -> dict[str, list[Example]]:
    """One vehicle recurs in many frames, so whole clips are left out wherever there are several."""
    if len(clips) == 1:
        middle = np.median([example.index for example in by_clip[0]])
        return {
            "the first half": [example for example in by_clip[0] if example.index <= middle],
            "the second half": [example for example in by_clip[0] if example.index > middle],
        }
    folds: dict[str, list[Example]] = {}
    for fold in range(min(FOLDS, len(clips))):
        name = ", ".join(clip.name for clip in clips[fold::FOLDS])
        name = f"{name} ({fold + 1})" if name in folds else name
        folds[name] = [example for examples in by_clip[fold::FOLDS] for example in examples]
    return folds


def _fit(
    examples: Sequence[Example], settings: ConfirmerSettings, random: np.random.Generator, progress: Progress
) -> AerialModel:
    moving = sum(example.moving.sum() for example in examples if example.camera == AS_FILMED)
    _require(moving, "labelled moving vehicles", "Label more frames")
    progress("learning to centre candidates", 0)
    proposer = Proposer.fit(examples, random)
    progress("cutting candidates", 0.3)
    patches, context, is_vehicle = _label_proposals(proposer, examples, random)
    _require(is_vehicle.sum(), "candidates on labelled vehicles", "Check that the boxes fit the frames")
    _require((~is_vehicle).sum(), "candidates off the vehicles", "Add clips with more varied ground")
    confirmer = Confirmer.fit(patches, context, is_vehicle, settings, random, part_of(progress, "", 0.4, 1))
    return AerialModel(proposer, confirmer)


def _require(count: int, what: str, fix: str) -> None:
    if count < MIN_EXAMPLES:
        raise InputError(
            f"With a part left out for validation there are {count} {what}, and training needs "
            f"{MIN_EXAMPLES}. {fix}."
        )


def _label_proposals(
    proposer: Proposer, examples: Sequence[Example], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The confirmer learns from the very poses that the stages before it make."""
    patches, contexts, labels = [], [], []
    for example in examples:
        # The gate knows these scenes, so it would pass fewer false alarms than it will on new ones.
        poses = proposer.propose(
            example.scene, example.candidates, waived=random.random(len(example.candidates)) < 0.03
        )
        vehicle, distance = example.nearest(poses)
        positive = (distance < 0.5) & example.is_aligned(poses, vehicle, 30)
        positive[positive] = example.moving[vehicle[positive]]
        used = positive | ((distance > 1.0) & example.away_from_edge(poses))
        if used.any():
            patch, context = patches_in_context(example.scene, half_turns(poses[used], random))
            patches.append(patch)
            contexts.append(context)
            labels.append(positive[used])
    return np.concatenate(patches), np.vstack(contexts), np.concatenate(labels)


def _figures(verdicts: Sequence[_Verdicts], model: AerialModel) -> dict[str, Any]:
    found, truth = zip(*(verdict.boxes(model) for verdict in verdicts), strict=True)
    if not any(boxes.moving.any() for boxes in truth):
        return {"truths": 0}
    return evaluate(found, truth, replace(AERIAL, edge_margin=0)).figures()
