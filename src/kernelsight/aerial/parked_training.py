"""Training the search for standing vehicles. Every labelled vehicle is an example, moving or not."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from kernelsight.aerial.background import still_scene
from kernelsight.aerial.confirmer import Confirmer, ConfirmerSettings
from kernelsight.aerial.evidence import looks, patches_alone
from kernelsight.aerial.examples import Example, require
from kernelsight.aerial.parked import ParkedFinder, centre
from kernelsight.aerial.poses import ANGLE, LENGTH, car_poses, corrected, corrections, rescale
from kernelsight.aerial.proposer import half_turns
from kernelsight.aerial.scan import ANGLES, WINDOW_SHAPE, Scanner, scan_patches
from kernelsight.features.haar import Haar
from kernelsight.features.haar_pool import SHAPES
from kernelsight.learning.cascade import CascadeClassifier
from kernelsight.learning.perceptron import Perceptron
from kernelsight.learning.perceptron_training import fit_perceptron
from kernelsight.progress import Progress, part_of

_SCANNED_SCENES = 60
_POOL_SIZE = 2500
_CASCADE_STAGES = (4, 3)
_NEEDS_GROUND = ("windows off the vehicles", "Add clips with more varied ground")


def fit_parked(
    examples: Sequence[Example], settings: ConfirmerSettings, random: np.random.Generator, progress: Progress
) -> ParkedFinder:
    scanned = [examples[i] for i in random.permutation(len(examples))[:_SCANNED_SCENES]]
    scanned += [_decoy(example, random) for example in scanned]
    progress("training the scan", 0)
    scanner = _fit_scanner(examples, scanned, 2 * settings.cascade_samples, random)
    progress("learning to centre its survivors", 0.25)
    survivors = [scanner.scan(example.scene) for example in scanned]
    stepper = _fit_stepper(examples, scanned, survivors, 10 * settings.first_samples, random)
    progress("cutting survivors", 0.5)
    samples = _label_survivors(stepper, examples, scanned, survivors, settings.first_samples, random)
    require((~samples[2]).sum(), *_NEEDS_GROUND)
    settings = replace(settings, cascade_samples=settings.cascade_samples // 3)
    return ParkedFinder(
        scanner, stepper, Confirmer.fit(*samples, settings, random, part_of(progress, "", 0.6, 1))
    )


def _decoy(example: Example, random: np.random.Generator) -> Example:
    """The same ground at another scale, maybe in negative: new things that are no vehicles."""
    zoom = random.choice([0.55, 0.75, 1.3])
    image = cv2.resize(example.scene.image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    scene = still_scene(255 - image if random.random() < 0.4 else image, example.scene.vehicle_length)
    return replace(example, scene=scene, vehicles=rescale(example.vehicles, np.diag([zoom, zoom, 1])))


def _clear(example: Example, poses: np.ndarray) -> np.ndarray:
    return poses[(example.nearest(poses)[1] > 1.1) & example.away_from_edge(poses)]


def _some(poses: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    return poses[random.permutation(len(poses))[:count]]


def _near_vehicles(example: Example, count: int, error: float, random: np.random.Generator) -> np.ndarray:
    """Labelled poses, moved, turned and resized by about `error` times what the scan leaves."""
    way = random.normal(0, error * np.array([0.35, 0.25, 0.45, 0, 0.4, 0.35]), (count, 6))
    way[:, 2], way[:, 3] = np.sin(way[:, 2]), np.cos(way[:, 2]) - 1
    return half_turns(corrected(random.choice(example.vehicles, count), way), random)


def _as_cars(example: Example, poses: np.ndarray) -> np.ndarray:
    return car_poses(poses[:, :2], poses[:, ANGLE], example.scene.vehicle_length)


def _scan_pool(random: np.random.Generator) -> Haar:
    """A sample of the upright features with one marked rectangle, which is all that the scan computes."""
    pool = Haar(pool="whole", patch_shape=WINDOW_SHAPE, normalize=False)
    simple = np.array([not shape.tilted and not any(shape.also_marked) for shape in SHAPES])
    return pool.select(random.choice(np.flatnonzero(simple[pool.rectangles()[:, 0]]), _POOL_SIZE, False))


def _fit_scanner(
    examples: Sequence[Example], scanned: Sequence[Example], count: int, random: np.random.Generator
) -> Scanner:
    """The first cascade learns from random windows, and the next from those that it lets through."""
    scanner = Scanner([])
    for stages in _CASCADE_STAGES:
        positives, negatives = [], []
        for example in examples:
            poses = _near_vehicles(example, count // len(examples) + 1, 0.5, random)
            poses = poses[poses[:, LENGTH] < 1.7 * example.scene.vehicle_length]
            positives.append(scan_patches(example.scene, _as_cars(example, poses)))
        share = 3 * count // len(scanned) + 1
        for example in scanned:
            scene = example.scene
            if scanner.cascades:
                poses = _some(scanner.scan(scene), share, random)
            else:
                centres = random.uniform(0, scene.image.shape[::-1], (share, 2))
                poses = car_poses(centres, random.choice(ANGLES, share), scene.vehicle_length)
            negatives.append(scan_patches(scene, _clear(example, poses)))
        patches, vehicles = np.concatenate(positives + negatives), sum(map(len, positives))
        require(len(patches) - vehicles, *_NEEDS_GROUND)
        cascade = CascadeClassifier(stages, 0.985, 0.4, 80, _scan_pool(random))
        cascade.fit(patches, np.arange(len(patches)) < vehicles)
        scanner = Scanner([*scanner.cascades, cascade.get_state()])
    return scanner


def _fit_stepper(
    examples: Sequence[Example],
    scanned: Sequence[Example],
    survivors: Sequence[np.ndarray],
    count: int,
    random: np.random.Generator,
) -> Perceptron:
    rows, targets = [], []
    share = min(count // (3 * len(examples)) + 1, 200)
    for example in examples:
        rough = _as_cars(example, _near_vehicles(example, share, 1.5, random))
        poses = np.vstack([rough, *(_near_vehicles(example, share, error, random) for error in (0.5, 1))])
        vehicle, distance = example.nearest(poses)
        on = (distance < 0.7) & example.is_aligned(poses, vehicle, 35)
        steps = np.clip(corrections(poses, example.vehicles[vehicle]), -2.5, 2.5)
        rows.append(looks(example.scene, poses))
        targets.append(np.column_stack([np.where(on, 1, np.nan), steps]))
    for example, poses in zip(scanned, survivors, strict=True):
        poses = _some(_clear(example, poses[: 2 * count // len(scanned)]), count // len(scanned), random)
        # Sizes vary as those of the vehicles do, or size alone would tell them apart.
        varied = random.random(len(poses)) < 2 / 3
        sizes = _near_vehicles(example, varied.sum(), 0.75, random)[:, LENGTH:]
        poses[varied, LENGTH:] = sizes / np.median(example.vehicles[:, LENGTH]) * example.scene.vehicle_length
        if len(poses):
            rows.append(looks(example.scene, half_turns(poses, random)))
            targets.append(np.tile([0.0, *[np.nan] * 6], (len(poses), 1)))
    return fit_perceptron(np.vstack(rows), np.vstack(targets), (192, 64), random, n_logistic=1, steps=4000)


def _label_survivors(
    stepper: Perceptron,
    examples: Sequence[Example],
    scanned: Sequence[Example],
    survivors: Sequence[np.ndarray],
    count: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Patches, contexts and labels of the poses that the stepper makes, on and off the vehicles."""
    groups = []
    for example in examples:
        starts = _near_vehicles(example, min(2 * count // len(examples) + 1, 40), 1, random)
        poses, _ = centre(stepper, example.scene, _as_cars(example, starts), waived=True)
        vehicle, distance = example.nearest(poses)
        groups.append((example, poses[(distance < 0.5) & example.is_aligned(poses, vehicle, 30)], True))
    for example, starts in zip(scanned, survivors, strict=True):
        # The stepper knows these scenes, so it would pass fewer false alarms than it will on new ones.
        poses, _ = centre(stepper, example.scene, starts[:1000], np.arange(len(starts[:1000])) < 80)
        groups.append((example, _clear(example, poses), False))
    parts = [
        (*patches_alone(example.scene, half_turns(poses, random)), np.full(len(poses), label))
        for example, poses, label in groups
        if len(poses)
    ]
    patches, contexts, labels = map(np.concatenate, zip(*parts, strict=True))
    return patches, contexts, labels
