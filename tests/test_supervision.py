import numpy as np
import pytest
import supervision as sv

from kernelsight import Detections, InputError, TrafficDetector
from kernelsight.simulation.junction import Junction

BOXES = Detections(
    [[1, 2, 3, 4], [5, 6, 7, 8]],
    frame=[3, 4],
    confidence=[0.2, 0.9],
    class_id=[2, 0],
    class_names=["car", "van", "bus"],
    tracker_id=[-1, 7],
    moving=[-1, 1],
    angle=[np.nan, 30],
)


@pytest.mark.parametrize("boxes", [BOXES, BOXES[:0]])
def test_round_trip(boxes):
    np.testing.assert_equal(Detections.from_supervision(boxes.to_supervision()).columns(), boxes.columns())


def test_conversions_can_be_merged_and_filtered():
    merged = sv.Detections.merge([BOXES.to_supervision(), BOXES.to_supervision()])
    assert Detections.from_supervision(merged[merged.confidence < 0.5]).label.tolist() == ["bus", "bus"]


def test_labels_of_bare_boxes():
    bare = sv.Detections(BOXES.xyxy, class_id=np.array([1, 0]))
    assert Detections.from_supervision(bare).label.tolist() == ["vehicle", "vehicle"]
    assert Detections.from_supervision(bare, ["car", "bus"]).label.tolist() == ["bus", "car"]
    assert len(Detections.from_supervision(sv.Detections.empty())) == 0
    with pytest.raises(InputError, match="class names"):
        Detections.from_supervision(bare, ["car"])


def test_a_teacher_may_return_supervision_detections():
    junction = Junction(frames=2, size=(480, 360))
    told = junction.truth[junction.truth.frame == 0]
    ours, theirs = (
        list(TrafficDetector(teacher=lambda _, boxes=boxes: boxes).run(junction.frames))[-1].detections
        for boxes in (told, told.to_supervision())
    )
    assert len(ours)
    np.testing.assert_equal(theirs.columns(), ours.columns())
