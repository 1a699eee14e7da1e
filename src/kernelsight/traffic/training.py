"""Training a traffic model on class folders of crops, on labelled clips, or on both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelsight.analysis.evaluation import Review
from kernelsight.errors import InputError
from kernelsight.features.descriptors import Descriptors
from kernelsight.io.boxes import TRUTH_FILE
from kernelsight.io.clips import Clip, find_clips
from kernelsight.io.labels.find import find_labels
from kernelsight.io.labels.stills import images_in
from kernelsight.learning.calibration import fit_sigmoid
from kernelsight.learning.simple_mkl import SimpleMKLClassifier
from kernelsight.parallel import image_threads
from kernelsight.progress import Progress, part_of, silent
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.clip_scenes import Shot, draw_from, read_shots
from kernelsight.traffic.model import TrafficModel
from kernelsight.traffic.montage import Montages, SideViews
from kernelsight.traffic.photos import BACKGROUND, Photo, holds_crops, read_photos
from kernelsight.traffic.proposer import Proposer
from kernelsight.traffic.proposer_training import SPARE_ROUNDS, ProposerTraining, SceneSource
from kernelsight.traffic.samples import GLOBAL_KERNELS, cut_crops, read_decisions, scan_view
from kernelsight.traffic.scenes import LabelledScene
from kernelsight.traffic.validation import figures_of, review_of

MAX_SHOTS = 800
MIN_EXAMPLES = 5

_HELD_OUT = 0.12
_MONTAGE_SHARE = 0.45


@dataclass(frozen=True)
class TrainingSettings:
    """How many scenes the cheap stage learns from, how many samples the MKL fits see, and their cost.

    `side_view` is for a camera that sees vehicles as the photos do, rather than from above the road.
    `fitting` multiplies the examples and the steps from which the cheap stage learns to fit boxes.
    """

    scenes: int = 9000
    samples: int = 4000
    seed_samples: int = 200
    C: float = 0.5
    side_view: bool = False
    fitting: int = 1


class Samples(NamedTuple):
    crops: np.ndarray
    windows: np.ndarray
    labels: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def rows(self, descriptors: Descriptors, proposer: Proposer) -> np.ndarray:
        with image_threads() as pool:
            parts = pool.map(descriptors.transform, np.array_split(self.crops, len(self.crops) // 256 + 1))
            return np.hstack([np.vstack(list(parts)), scan_view(proposer, self.windows)])


def train_traffic(
    *data: str | Path | Clip,
    seed: int = 0,
    settings: TrainingSettings | None = None,
    progress: Progress = silent,
    review: Callable[[Review], None] | None = None,
) -> TrafficModel:
    """Train on folders of class folders, on labelled clips, or on folders of clips.

    A share of the photos, and the end of each clip, is left out. It calibrates the score, and gives the
    figures in the model's `card["validation"]`. `review` is given the verdicts on those crops.
    """
    settings, random = settings or TrainingSettings(), np.random.default_rng(seed)
    progress("Reading", 0)
    names, photos, shots = _read(data)
    draw, draw_held_out = _split(photos, shots, SideViews if settings.side_view else Montages, random)
    with image_threads() as pool:
        training = ProposerTraining(draw, settings.scenes, settings.fitting, random, pool)
        training.mine(part_of(progress, "", 0.05, 0.65))
        progress("Collecting samples", 0.65)
        *parts, held_out = (
            training.beside(
                partial(collect_samples, source, training.proposer, settings.samples // 2, random)
            )
            for source in [draw] * (SPARE_ROUNDS - 1) + [draw_held_out]
        )
    samples, proposer = Samples.joined(parts), training.proposer
    del training, parts  # hundreds of megabytes
    progress("Learning the vocabularies", 0.75)
    descriptors = Descriptors(random_state=seed).fit(samples.crops)
    rows, labels = samples.rows(descriptors, proposer), samples.labels

    progress("Fitting SimpleMKL", 0.8)
    chosen = np.arange(min(settings.samples * 3 // 4, len(rows)))
    classifier = _fit(rows[chosen], labels[chosen], settings.C)
    progress("Mining false alarms", 0.85)
    margins = read_decisions(classifier, rows, [BACKGROUND])[0] * np.where(labels == BACKGROUND, -1, 1)
    doubted = np.flatnonzero((margins < 0.6) & (margins > -0.8))
    chosen = np.concatenate([chosen, doubted[doubted >= len(chosen)]])[: settings.samples]
    classifier = _fit(rows[chosen], labels[chosen], settings.C)

    classes = [name for name in classifier.classes_.tolist() if name != BACKGROUND]
    margins, by_class = read_decisions(classifier, held_out.rows(descriptors, proposer), classes)
    calibration = fit_sigmoid(margins, held_out.labels != BACKGROUND)
    odds = calibration[0] * margins + calibration[1]
    card = {
        "data": names,
        "seed": seed,
        "support_vectors": int(classifier.dual_coef_.any(0).sum()),
        "validation": figures_of(held_out.labels, odds, by_class, classes),
    }
    if review:
        review(review_of(held_out.crops, held_out.labels, odds, by_class, classes))
    seeds = slice(settings.seed_samples)
    return TrafficModel(proposer, descriptors, classifier, calibration, rows[seeds], labels[seeds], card)


def collect_samples(
    draw: SceneSource, proposer: Proposer, count: int, random: np.random.Generator
) -> Samples:
    """About `count` shuffled crops of the very boxes that the cheap stage proposes."""
    samples = Samples.joined([_samples_of(draw, proposer, each) for each in random.spawn(count // 5 + 1)])
    order = random.permutation(len(samples.labels))[:count]
    return Samples(*(column[order] for column in samples))


def _samples_of(draw: SceneSource, proposer: Proposer, random: np.random.Generator) -> Samples:
    example = draw(random)
    scene = example.scene
    proposals = proposer.propose(scene.pyramid, scene.shape, 20)
    # Early rounds stand in for the false alarms of a scene that the cheap stage has never seen.
    boxes = np.vstack([proposals.boxes, random.permutation(proposals.tried[1])[:2]])
    nearest, iou = xyxy.best_overlap(boxes, example.boxes)
    on = random.permutation(np.flatnonzero(iou > 0.65))[:3]
    off = random.permutation(np.flatnonzero((iou < 0.4) & example.is_judged(boxes)))[:4]
    labels = [example.labels[vehicle] for vehicle in nearest[on]] + [BACKGROUND] * len(off)
    boxes = boxes[np.concatenate([on, off])]
    return Samples(cut_crops(scene, boxes), scene.pyramid.windows(boxes), np.array(labels, str))


def _fit(rows: np.ndarray, labels: np.ndarray, cost: float) -> SimpleMKLClassifier:
    if len(set(labels)) < 2:
        raise InputError(
            "The scan finds none of the labelled vehicles. Check that the boxes fit the pictures."
        )
    return SimpleMKLClassifier(GLOBAL_KERNELS, C=cost, tol=1e-2).fit(rows, labels)


def _read(data: Sequence[str | Path | Clip]) -> tuple[list[str], list[Photo], list[list[Shot]]]:
    paths = [Path(item) for item in data if not isinstance(item, Clip)]
    collections = [path for path in paths if holds_crops(path)]
    clips = [item for item in data if isinstance(item, Clip)]
    for path in paths:
        if path not in collections and not find_labels(path) and images_in(path):
            raise InputError(
                f"{path} holds images but no labels. Add {TRUTH_FILE}, or COCO, YOLO, Pascal VOC or MOT "
                f"labels. For crops, give the folder above `car`, `{BACKGROUND}` and so on."
            )
    clips += find_clips(*(path for path in paths if path not in collections))
    photos = [photo for path in collections for photo in read_photos(path)]
    if not (photos or clips):
        raise InputError("There is nothing to train on. Give class folders of crops, or labelled clips.")
    backgrounds = sum(photo.label == BACKGROUND for photo in photos)
    for count, what in (
        (backgrounds, f"background crops. Add a `{BACKGROUND}` folder of crops without a vehicle"),
        (len(photos) - backgrounds, "vehicle crops. Add a folder such as `car`"),
    ):
        if photos and count < MIN_EXAMPLES:
            where = ", ".join(map(str, collections))
            raise InputError(f"{where} holds {count} {what}, with at least {MIN_EXAMPLES} pictures.")
    shots = [read_shots(clip, max(MAX_SHOTS // len(clips), MIN_EXAMPLES)) for clip in clips]
    for clip, usable in zip(clips, shots, strict=True):
        if len(usable) < MIN_EXAMPLES:
            raise InputError(f"{clip.name} has {len(usable)} labelled frames. Label at least {MIN_EXAMPLES}.")
    return [path.resolve().name for path in collections] + [clip.name for clip in clips], photos, shots


def _split(
    photos: list[Photo], shots: list[list[Shot]], montages: type[Montages], random: np.random.Generator
) -> list[SceneSource]:
    """Sources of scenes to learn from, and to validate on."""
    labels = sorted({photo.label for photo in photos})
    shuffled = [photos[index] for index in random.permutation(len(photos))]
    by_label = [[photo for photo in shuffled if photo.label == label] for label in labels]
    return [
        partial(_draw, montages(_side(by_label, held_out)) if photos else None, _side(shots, held_out))
        for held_out in (False, True)
    ]


def _side(groups: Sequence[list[Any]], held_out: bool) -> list[Any]:
    cuts = [max(int(len(group) * (1 - _HELD_OUT)), 1) for group in groups]
    return [
        item
        for group, cut in zip(groups, cuts, strict=True)
        for item in (group[cut:] if held_out else group[:cut])
    ]


def _draw(montages: Montages | None, shots: list[Shot], random: np.random.Generator) -> LabelledScene:
    if montages and (not shots or random.random() < _MONTAGE_SHARE):
        return montages.draw(random)
    return draw_from(shots, random)
