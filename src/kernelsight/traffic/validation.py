"""How a newly trained classifier fares on the crops that were left out."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from kernelsight.analysis.evaluation import Review, Trial
from kernelsight.detections import Detections
from kernelsight.frame import Frame
from kernelsight.traffic.photos import BACKGROUND


def review_of(
    crops: np.ndarray, labels: np.ndarray, odds: np.ndarray, by_class: np.ndarray, classes: list[str]
) -> Review:
    """Each crop is a frame with one box, which is true if it shows a vehicle."""
    height, width = crops.shape[1:3]
    boxes = Detections(np.tile([0, 0, width, height], (len(odds), 1)), frame=np.arange(len(odds)))
    found = boxes.replace(confidence=expit(odds), class_id=by_class.argmax(1), class_names=classes)
    names, class_id = np.unique(labels, return_inverse=True)
    truth = boxes.replace(class_id=class_id, class_names=names.tolist())[labels != BACKGROUND]
    frames = [Frame.from_array(crop, index) for index, crop in enumerate(crops)]
    note = (
        "These figures are of the classifier, on boxes that the scan proposed in the left-out data. "
        "Their light and colours were varied, as in training. To judge the whole detector, run it on a "
        "labelled clip and use kernelsight evaluate --report."
    )
    return Review([Trial("Crops left out of training", found, truth, frames, of_crops=True)], notes=[note])


def figures_of(
    labels: np.ndarray, odds: np.ndarray, by_class: np.ndarray, classes: list[str]
) -> list[dict[str, Any]]:
    """Of the classifier, on the boxes that the cheap stage proposes."""
    predicted = np.where(odds > 0, np.array(classes)[by_class.argmax(1)], BACKGROUND)
    problems = {name: (labels == name, predicted == name, by_class[:, k]) for k, name in enumerate(classes)}
    rows = []
    for name, (true, found, score) in (
        problems | {"any vehicle": (labels != BACKGROUND, odds > 0, odds)}
    ).items():
        row = {"left_out": name, "truths": int(true.sum())}
        if true.any():
            figures = precision_recall_fscore_support(true, found, average="binary", zero_division=0)[:3]
            named = zip(
                ("precision", "recall", "f1", "ap"),
                (*figures, average_precision_score(true, score)),
                strict=True,
            )
            row |= {figure: round(float(value), 3) for figure, value in named}
        rows.append(row)
    return rows
