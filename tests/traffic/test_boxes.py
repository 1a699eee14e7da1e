import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernelsight.detections import box_iou
from kernelsight.traffic import boxes as xyxy


def random_boxes(count, seed):
    random = np.random.default_rng(seed)
    return xyxy.around(random.uniform(0, 100, (count, 2)), random.uniform(20, 50, (count, 2)))


def test_corrections_lead_to_their_goals():
    boxes = random_boxes(100, 0)
    goals = xyxy.jittered(boxes, 0.1, np.random.default_rng(1))
    assert_allclose(xyxy.corrected(boxes, xyxy.corrections(boxes, goals)), goals)
    assert np.std((xyxy.centres(goals) - xyxy.centres(boxes)) / xyxy.sides(boxes)) == pytest.approx(0.1, 0.2)


def test_clipped_boxes_lie_inside_and_keep_an_area():
    boxes = np.array([[-9.0, -9, 20, 20], [200, 200, 300, 300], [-30, 5, -10, 9]])
    assert xyxy.clipped(boxes, (60, 80)).tolist() == [[0, 0, 20, 20], [78, 58, 80, 60], [0, 5, 2, 9]]
    assert xyxy.is_inside(np.array([[5, 5, 70, 50], [5, 5, 50, 70]]), (60, 80)).tolist() == [True, False]


def test_overlaps():
    boxes, others = np.array([[0.0, 0, 10, 10]]), np.array([[50.0, 50, 60, 60], [5, 0, 25, 10]])
    assert_allclose(xyxy.best_overlap(boxes, others), [[1], [0.2]])
    assert_allclose(xyxy.shares_inside(boxes, others), [[0, 0.5]])
    assert xyxy.best_overlap(boxes, others[:0])[1].tolist() == [0]


def test_only_the_less_likely_of_two_nested_boxes_is_discounted():
    boxes = np.array([[0.0, 0, 40, 40], [5, 5, 20, 20], [50, 0, 70, 20]])
    for odds, lowered in ([3.0, 2, 1], 1), ([2.0, 3, 1], 0):
        assert np.flatnonzero(xyxy.discount_nested(boxes, np.array(odds)) < odds).tolist() == [lowered]
    assert not len(xyxy.discount_nested(boxes[:0], np.empty(0)))


@pytest.mark.parametrize(("count", "most"), [(0, 5), (80, 5), (80, 100)])
def test_suppression_equals_a_plain_greedy_one(count, most):
    boxes, scores = random_boxes(count, 0), np.random.default_rng(1).random(count)
    groups = {}
    for i in np.argsort(-scores):
        owner = next((k for k in groups if box_iou(boxes[i], boxes[k]) > 0.4), i)
        groups.setdefault(owner, []).append(i)
    kept, merged = xyxy.suppress(boxes, scores, 0.4, most)
    assert_array_equal(kept, list(groups)[:most])
    for owner, box in zip(kept, merged, strict=True):
        members = groups[owner]
        weights = scores[members] * box_iou(boxes[members], boxes[owner]) ** 3
        assert_allclose(box, np.average(boxes[members], axis=0, weights=weights))
