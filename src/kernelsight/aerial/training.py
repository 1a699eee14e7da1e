"""Training an aerial model on labelled clips."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Lock, Semaphore
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kernelsight.aerial.confirmer import ConfirmerSettings
from kernelsight.aerial.examples import (
    AS_FILMED,
    CAMERAS,
    SMALL_PX,
    Example,
    cut_examples,
    labelled_length,
    require,
)
from kernelsight.aerial.model import AerialModel, Part
from kernelsight.aerial.moving import MovingFinder
from kernelsight.aerial.parked import ParkedFinder
from kernelsight.aerial.parked_training import fit_parked
from kernelsight.aerial.poses import bounding_boxes
from kernelsight.analysis.evaluation import AERIAL, Review, Trial, evaluate
from kernelsight.analysis.matching import NO_MATCH, match_boxes
from kernelsight.detections import Detections
from kernelsight.errors import InputError, InputWarning
from kernelsight.frame import Frame
from kernelsight.io.clips import Clip, find_clips
from kernelsight.learning.calibration import fit_sigmoid
from kernelsight.parallel import image_threads
from kernelsight.progress import Progress, part_of, silent

FOLDS = 3
MAX_FRAMES = 200

_MOST_FITS_AT_ONCE = 4  # each takes about a gigabyte


@dataclass(frozen=True)
class _Recipe:
    """How one part of a model is fitted, on which examples, and which of them judge it when left out."""

    title: str
    fit: Callable[..., MovingFinder | ParkedFinder]
    learns_from: Callable[[Example], bool]
    judged_on: Callable[[Example], bool]
    thrift: int = 1
    standing: bool = False


def _is_as_filmed(example: Example) -> bool:
    return example.camera == AS_FILMED


def _is_small(example: Example) -> bool:
    return example.scene.vehicle_length < SMALL_PX


_RECIPES = {
    "moving": _Recipe("Moving", MovingFinder.fit, lambda each: each.camera in CAMERAS, _is_as_filmed),
    "small": _Recipe("Small", partial(MovingFinder.fit, coarse=True), _is_small, _is_small, thrift=2),
    # A few pixels show that something moves, but not what it is.
    "parked": _Recipe(
        "Parked", fit_parked, lambda each: each.camera.car_pixels > SMALL_PX, _is_as_filmed, standing=True
    ),
}


@dataclass(frozen=True)
class _Verdicts:
    """What a finder that never saw an example found in it."""

    example: Example
    poses: np.ndarray
    decisions: np.ndarray

    def boxes(self, part: Part) -> tuple[Detections, Detections]:
        """Found and true boxes, less the false alarms at the edge."""
        example = self.example
        truth = Detections(bounding_boxes(example.vehicles), moving=example.moving)
        found = Detections(bounding_boxes(self.poses), confidence=part.probability(self.decisions), moving=1)
        hit = match_boxes(found, truth, AERIAL.match) != NO_MATCH
        return found[hit | example.away_from_edge(self.poses)], truth

    def trial(self, part: Part) -> Trial:
        example = self.example
        found, truth = (boxes.replace(frame=example.index) for boxes in self.boxes(part))
        return Trial(example.clip, found, truth, [Frame.from_array(example.scene.image, example.index)])

    def labelled_decisions(self) -> tuple[np.ndarray, np.ndarray]:
        example = self.example
        found = Detections(bounding_boxes(self.poses), confidence=self.decisions)
        hit = match_boxes(found, Detections(bounding_boxes(example.vehicles)), AERIAL.match) != NO_MATCH
        judged = example.away_from_edge(self.poses)
        return self.decisions[judged], hit[judged]


_Fit = tuple[MovingFinder | ParkedFinder, list[_Verdicts]]


def train_aerial(
    *data: str | Path | Clip,
    seed: int = 0,
    settings: ConfirmerSettings | None = None,
    progress: Progress = silent,
    review: Callable[[Review], None] | None = None,
) -> AerialModel:
    """Train on labelled clips, or folders of them. The model's `card["validation"]` has its figures.

    Each part is first trained without each of up to three groups of clips (or halves of a single clip),
    and run on that group. Those runs calibrate the score and give the figures. The result is then
    trained on everything. Frames without any box are taken to be unlabelled. `review` is given the
    left-out runs of the part for moving vehicles.
    """
    clips = [item for item in data if isinstance(item, Clip)]
    clips += find_clips(*(item for item in data if not isinstance(item, Clip)))
    if not clips:
        raise InputError("There is nothing to train on. Give at least one labelled clip.")
    folds = _split(clips, _cut_all(clips, part_of(progress, "", 0, 0.04)))
    films = {name: [each for each in fold if not each.is_still] for name, fold in folds.items()}
    if sum(map(bool, films.values())) == 1:  # a single clip among stills is split in half
        films = _split(clips[:1], [_without(None, films)])
    films = {name: fold for name, fold in films.items() if fold}
    for left_out in films.values():
        seen = filter(_is_as_filmed, _without(left_out, films))
        require(sum(each.moving.sum() for each in seen), "labelled moving vehicles", "Label more frames")
    parts, cards = {}, {}
    recipes = {name: recipe for name, recipe in _RECIPES.items() if films or recipe.standing}
    if not films:
        message = "Stills show no motion: they train --parked, and the rest is taken from the bundled model."
        warnings.warn(message, InputWarning, stacklevel=2)
        bundled = AerialModel.load()
        parts = {"moving": bundled.moving, "small": bundled.small}
    shown = next(iter(recipes))
    folds_of = {name: folds if recipe.standing else films for name, recipe in recipes.items()}
    fits = _fit_all(folds_of, settings or ConfirmerSettings(), seed, part_of(progress, "", 0.04, 1))
    for name, recipe in recipes.items():
        parts[name], cards[name], verdicts = _calibrate(recipe, list(folds_of[name]), fits[name])
        if review and name == shown:
            trials = [verdict.trial(parts[name]) for verdict in verdicts]
            note = f"These are {name} vehicles. Pictures and positions are at the detector's working scale."
            review(Review(trials, replace(AERIAL, edge_margin=0, standing=recipe.standing), [note]))
    frames = sum(map(_is_as_filmed, _without(None, folds)))
    card = {"clips": [clip.name for clip in clips], "frames": frames, "seed": seed}
    model = AerialModel(**parts, card=card | cards.pop("moving", cards["parked"]) | cards, source={})
    return AerialModel.from_state(model.get_state())  # at the precision of its file


def _fit_all(
    folds_of: dict[str, dict[str, list[Example]]], settings: ConfirmerSettings, seed: int, progress: Progress
) -> dict[str, list[_Fit]]:
    """Fit each part on everything, and without each of its folds.

    The fits run side by side, the largest first, each with its own generator.
    """
    jobs = [(name, job) for job in range(FOLDS + 1) for name in folds_of if job <= len(folds_of[name])]
    done, lock, memory = dict.fromkeys(jobs, 0.0), Lock(), Semaphore(_MOST_FITS_AT_ONCE)

    def fit(name: str, job: int) -> _Fit:
        def report(step: str, share: float) -> None:
            with lock:
                done[name, job] = share
                progress(f"{recipe.title} vehicles: {step}", sum(done.values()) / len(done))

        recipe, left_out = _RECIPES[name], [None, *folds_of[name].values()][job]
        counts = ("cascade_samples", "first_samples", "mined_samples")
        own = replace(settings, **{each: getattr(settings, each) // recipe.thrift for each in counts})
        examples = list(filter(recipe.learns_from, _without(left_out, folds_of[name])))
        with memory:
            finder = recipe.fit(examples, own, np.random.default_rng([seed, job]), report)
        report("validating", 1)
        return finder, [
            _Verdicts(each, *finder.decide(each.scene)) for each in filter(recipe.judged_on, left_out or [])
        ]

    # Warning filters are shared by all threads, so the fits cannot each restore their own.
    with warnings.catch_warnings(), image_threads() as pool:
        warnings.simplefilter("ignore", ConvergenceWarning)
        fits = list(pool.map(fit, *zip(*jobs, strict=True)))
    return {name: [fit for job, fit in zip(jobs, fits, strict=True) if job[0] == name] for name in folds_of}


def _calibrate(
    recipe: _Recipe, folds: Sequence[str], fits: Sequence[_Fit]
) -> tuple[Part, dict[str, Any], list[_Verdicts]]:
    """The part that learnt from everything, its card, and the left-out runs behind both."""
    (finder, *_), (_, *verdicts) = zip(*fits, strict=True)
    pooled = [verdict for fold in verdicts for verdict in fold]
    decisions, hits = map(np.concatenate, zip(*(each.labelled_decisions() for each in pooled), strict=True))
    part = Part(finder, fit_sigmoid(decisions, hits))
    card = {
        "haar_features": len(finder.confirmer.haar["features"]),
        "kernels_kept": int(np.count_nonzero(finder.confirmer.machine.weights)),
        "support_vectors": len(finder.confirmer.machine.vectors),
        "validation": [
            {"left_out": name} | _figures(fold, part, recipe.standing)
            for name, fold in zip([*folds, "pooled"], [*verdicts, pooled], strict=True)
        ],
    }
    return part, card, pooled


def _without(left_out: list[Example] | None, folds: dict[str, list[Example]]) -> list[Example]:
    return [example for fold in folds.values() if fold is not left_out for example in fold]


def _cut_all(clips: Sequence[Clip], progress: Progress) -> list[list[Example]]:
    labelled = [np.unique(clip.truth.frame) for clip in clips]
    step = -(-sum(map(len, labelled)) // MAX_FRAMES) or 1
    by_clip = []
    for number, (clip, frames) in enumerate(zip(clips, labelled, strict=True)):
        progress(f"Cutting patches from {clip.name}", number / len(clips))
        problems: list[str] = []
        with image_threads() as pool:
            wanted = set(frames[::step].tolist())
            by_clip.append(list(cut_examples(clip, labelled_length(clip), wanted, problems, pool)))
        if not any(map(_is_as_filmed, by_clip[-1])):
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


def _figures(verdicts: Sequence[_Verdicts], part: Part, standing: bool) -> dict[str, Any]:
    if not any(standing or verdict.example.moving.any() for verdict in verdicts):
        return {"truths": 0}
    found, truth = zip(*(verdict.boxes(part) for verdict in verdicts), strict=True)
    figures = evaluate(found, truth, replace(AERIAL, edge_margin=0, standing=standing)).figures()
    return {name: value for name, value in figures.items() if name != "moving_right"}
