"""Fig. 7a of Kembhavi et al.: each kernel alone, against their sum and MKL.

Classifiers learn from montages of the generic photos. They are scored on the boxes that the cheap stage
proposes in the toll-road and London clips, and in montages of photos that the classifiers have not seen.
"""

from itertools import islice

import numpy as np
from common import print_table
from sklearn.metrics import average_precision_score
from traffic_clips import GENERIC_PHOTOS, LONDON, TOLL_ROAD, generic_model

from kernelsight import SimpleMKLClassifier, TrafficDetector, read_boxes, read_frames
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.montage import Montages
from kernelsight.traffic.photos import BACKGROUND, read_photos
from kernelsight.traffic.proposer import MOST_BOXES
from kernelsight.traffic.samples import GENERIC, GLOBAL_KERNELS, KERNEL_NAMES, cut_crops, read_decisions
from kernelsight.traffic.scenes import Scene, to_working_size
from kernelsight.traffic.training import TrainingSettings, collect_samples

PAPER_KERNELS = 17


def generic_samples(model, count=2000, held_out=False):
    """Rows and labels, from four photos in five or from the fifth."""
    photos = [photo for folder in GENERIC_PHOTOS for photo in read_photos(folder)]
    montages = Montages([photo for number, photo in enumerate(photos) if (number % 5 == 0) == held_out])
    samples = collect_samples(montages.draw, model.proposer, count, np.random.default_rng(held_out))
    return samples.rows(model.descriptors, model.proposer), samples.labels


def camera_samples(model, frames=250, step=20):
    rows, labels = [], []
    for clip in TOLL_ROAD + LONDON:
        truth = read_boxes(clip / "truth.csv")
        for frame in islice(read_frames(clip), 0, frames, step):
            image, scale = to_working_size(frame.read())
            scene, true = Scene(image), truth[truth.frame == frame.index]
            boxes = model.proposer.propose(scene.pyramid, scene.shape, MOST_BOXES).boxes
            nearest, iou = xyxy.best_overlap(boxes, true.xyxy * np.tile(scale, 2))
            named = np.where(iou >= 0.5, np.append(true.label, "")[nearest], BACKGROUND)
            clear = ((iou >= 0.5) | (iou < 0.3)) & np.isin(named, ["car", "van", "truck", "bus", BACKGROUND])
            appearance = model.descriptors.transform(cut_crops(scene, boxes[clear]))
            rows.append(np.hstack([appearance, model.cues(scene, boxes[clear])])[:, GENERIC])
            labels.append(named[clear])
    return np.vstack(rows), np.concatenate(labels)


def in_paper_classes(rows, labels):
    return rows, np.where(np.isin(labels, ["bus", BACKGROUND]), labels, "car")


def precisions(classifier, rows, labels):
    margins, by_class = read_decisions(classifier, rows, ["bus", "car"])
    problems = zip(
        (labels == "bus", labels == "car", labels != BACKGROUND), (*by_class.T, margins), strict=True
    )
    return [round(average_precision_score(*problem), 3) for problem in problems]


if __name__ == "__main__":
    model = TrafficDetector(generic_model(), adapt=False).model
    training = in_paper_classes(*generic_samples(model))
    tests = {
        "Cameras": in_paper_classes(*camera_samples(model)),
        "Photos": in_paper_classes(*generic_samples(model, 1000, held_out=True)),
    }
    for name, (_, labels) in tests.items():
        print(f"{name}:", *(f"{(labels == label).sum()} {label}" for label in np.unique(labels)), end="\n\n")
    methods = {KERNEL_NAMES[k]: ([GLOBAL_KERNELS[k]], "uniform") for k in range(PAPER_KERNELS + 1)} | {
        "Sum of the 17": (GLOBAL_KERNELS[:PAPER_KERNELS], "uniform"),
        "MKL on the 17": (GLOBAL_KERNELS[:PAPER_KERNELS], "learned"),
        "MKL on the 17 and Scan": (GLOBAL_KERNELS[: PAPER_KERNELS + 1], "learned"),
    }

    def row(name):
        kernels, weighting = methods[name]
        classifier = SimpleMKLClassifier(kernels, TrainingSettings.C, weighting=weighting, tol=1e-2).fit(
            *training
        )
        return [name, *(ap for test in tests.values() for ap in precisions(classifier, *test))]

    header = [f"{name}: {kind}" for name in tests for kind in ("bus", "car", "any")]
    print_table(["AP", *header], map(row, methods))
