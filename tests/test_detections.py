import numpy as np
import pytest

from kernelsight.detections import Detections, box_iou


def test_scalars_apply_to_every_box():
    boxes = Detections([[0, 0, 4, 2], [1, 1, 2, 5]], frame=3)
    assert boxes.frame.tolist() == [3, 3]
    assert boxes.centre.tolist() == [[2, 1], [1.5, 3]]
    assert boxes.size.tolist() == [[4, 2], [1, 4]]


@pytest.mark.parametrize("rows", [1, [1], slice(1, None), np.array([False, True])])
def test_selecting_rows_keeps_the_columns_together(rows):
    boxes = Detections([[0, 0, 1, 1], [2, 2, 3, 3]], tracker_id=[7, 8], class_id=[0, 1], class_names="ab")[
        rows
    ]
    assert (boxes.xyxy.tolist(), boxes.tracker_id.tolist(), boxes.label.tolist()) == (
        [[2, 2, 3, 3]],
        [8],
        ["b"],
    )


def test_concatenating_keeps_each_label():
    first = Detections([[0, 0, 1, 1]] * 2, class_id=[1, 0], class_names=["car", "bus"])
    second = Detections([[0, 0, 1, 1]], class_names=["bus"])
    assert Detections.concatenate([first, Detections(), second]).label.tolist() == ["bus", "car", "bus"]
    assert len(Detections.concatenate([])) == 0


def test_iou_equals_a_count_of_pixels():
    corners = np.sort(np.random.default_rng(0).integers(0, 12, (20, 2, 2)), axis=1)
    boxes = corners.reshape(-1, 4) + np.array([0, 0, 1, 1])
    masks = np.zeros((20, 12, 12), bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = True
    expected = (masks[:, None] & masks).sum((2, 3)) / (masks[:, None] | masks).sum((2, 3))
    np.testing.assert_allclose(box_iou(boxes[:, None], boxes), expected)
