import runpy
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest

from kernelsight.analysis.evaluation import AERIAL, TRAFFIC, Rules, evaluate
from kernelsight.detections import Detections
from kernelsight.errors import InputError
from kernelsight.io.boxes import read_boxes

SIZE = (160, 120)


def boxes(*lefts, **columns):
    return Detections([[left, 40, left + 30, 70] for left in lefts], **columns)


def test_figures_of_a_worked_example():
    found = boxes(0, 1, 106, 200, confidence=[0.9, 0.8, 0.7, 0.2], moving=[1, 1, 0, 1])
    result = evaluate(found, boxes(0, 100, 200, 300, moving=1))
    assert (result.hits, result.false_alarms, result.truths) == (2, 1, 4)
    assert (result.precision, result.recall, result.f1) == pytest.approx((2 / 3, 1 / 2, 4 / 7))
    assert (result.ap, result.best_f1) == pytest.approx(((1 + 0.75 + 0.75) / 4, 0.75))
    assert (result.iou, result.moving_right) == pytest.approx(((1 + 24 / 36) / 2, 0.5))
    assert result.curve.recall.tolist() == [0.25, 0.25, 0.5, 0.75]


def test_no_detections_score_zero():
    result = evaluate(Detections(), boxes(0), AERIAL, SIZE)
    assert (result.ap, result.f1, result.best_f1, result.truths) == (0, 0, 0, 1)


def test_any_label_can_be_scored():
    truth = boxes(0, 100, class_id=[0, 1], class_names=["Tuk-tuk", "motorbike"], frame=100)
    assert evaluate(truth, truth, Rules(label="tuk-TUK")).hits == 1
    assert evaluate(truth, truth, replace(TRAFFIC, label="motorbike")).hits == 1


@pytest.mark.parametrize(
    ("rules", "fix"),
    [
        (TRAFFIC, "--first-frame"),
        (AERIAL, "--parked"),
        (Rules(label="bus"), "--label"),
        (Rules(min_side=50), "50"),
    ],
)
def test_scoring_nothing_is_an_error(rules, fix):
    with pytest.raises(InputError, match=f"nothing to score.*{fix}"):
        evaluate(boxes(0), boxes(0, moving=0), rules, SIZE)


def write_crowded_pair(folder, rng, decimals):
    count, labels = 200, ["car", "Van", "truck", "bus", "vehicle", "motorbike", "undefined"]
    truth = pd.DataFrame(
        rng.uniform((-10, -10, 12, 12), (140, 100, 45, 45), (count, 4)), columns=list("xywh")
    )
    truth["frame"] = rng.choice([90, 100, 105, 110, 120], count)
    truth["label"], truth["moving"] = rng.choice(labels, count), rng.integers(0, 2, count)
    found = truth.sample(2 * count, replace=True, random_state=rng)
    found[list("xywh")] += rng.uniform(-7, 7, (2 * count, 4))
    found["label"] = np.where(rng.random(2 * count) < 0.2, "car", found["label"])
    found["moving"] = rng.integers(0, 2, 2 * count)
    folder.mkdir()
    found.round(decimals).assign(score=rng.random(2 * count).round(2)).to_csv(
        folder / "found.csv", index=False
    )
    truth.round(decimals).to_csv(folder / "truth.csv", index=False)
    cv2.imwrite(str(folder / "0.png"), np.zeros(SIZE[::-1], np.uint8))
    return folder / "found.csv", folder / "truth.csv"


@pytest.mark.parametrize("seed", range(6))
def test_agrees_with_the_reference_scorer(shared, tmp_path, seed):
    reference = runpy.run_path(str(shared / "score.py"))["score"]
    rng = np.random.default_rng(seed)
    pairs = [write_crowded_pair(tmp_path / name, rng, decimals=seed % 3) for name in "ab"]
    found, truth = ([read_boxes(path) for path in paths] for paths in zip(*pairs, strict=True))
    for rules, expected in [
        (AERIAL, reference("aerial", pairs)),
        (replace(AERIAL, standing=True), reference("aerial", pairs, parked=True)),
        *((replace(TRAFFIC, label=n), reference("traffic", pairs, label=n)) for n in (None, "car", "bus")),
    ]:
        figures = evaluate(found, truth, rules, SIZE).figures()
        assert {name: figures[name] for name in expected} == expected


def test_a_heap_of_boxes_is_refused(monkeypatch):
    monkeypatch.setattr("kernelsight.analysis.matching.MAX_PAIRS", 1000)
    heap = Detections([[0, 0, 9, 9]] * 1500, frame=np.arange(1500) // 12)
    assert evaluate(heap[:120], heap[:120]).f1 == 1
    with pytest.raises(InputError, match="pairs of detections"):
        evaluate(heap, heap)
