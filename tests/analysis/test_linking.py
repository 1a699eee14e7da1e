import numpy as np
import pytest

from kernelsight.analysis.linking import Linker
from kernelsight.detections import Detections, box_iou


def squares(centres, size=20, **columns):
    centres = np.reshape(centres, (-1, 2))
    return Detections(np.hstack([centres - size / 2, centres + size / 2]), **columns)


def test_travel_tells_a_fast_car_from_a_steady_false_alarm():
    random, linker = np.random.default_rng(0), Linker()
    for frame in range(20):
        centres = [[30 * frame, 0], random.normal([300, 100], 1)]
        links = linker.link(squares(centres, confidence=[0.9, 0.6]), frame / 5)
    assert links.hits.tolist() == [20, 20]
    assert links.travel[0] == pytest.approx(19 * 1.5, rel=0.02)
    assert links.travel[1] < 0.2
    assert links.overlap[0] > 0.9


def test_weak_boxes_continue_tracks_but_start_none():
    linker = Linker(start_score=0.4)
    first = linker.link(squares([[0, 0], [200, 0]], confidence=[0.4, 0.39]), None)
    second = linker.link(squares([[0, 0], [200, 0]], confidence=[0.1, 0.39]), None)
    assert first.track.tolist() == second.track.tolist() == [0, -1]
    assert first.confidence[0] == 0
    assert second.confidence[0] == pytest.approx(0.4)


def test_prediction_follows_perspective():
    def approaching(frame):
        return squares(np.array([300, 600]) / (20 - frame), size=400 / (20 - frame))

    linker = Linker()
    for frame in range(15):
        linker.link(approaching(frame), frame / 5)
    ids, boxes = linker.predicted(3.0)
    assert ids.tolist() == [0]
    assert box_iou(boxes, approaching(15).xyxy) > 0.8


def test_a_parked_car_stands_still_under_a_moving_camera():
    linker = Linker()
    for frame in range(5):
        zoom = 1 + frame / 5
        boxes = squares(np.array([500 - 70 * frame, 50]) / zoom, size=20 / zoom)
        links = linker.link(boxes, None, np.array([[zoom, 0, 70 * frame], [0, zoom, 0], [0, 0, 1]]))
    assert (links.hits[0], links.travel[0]) == (5, pytest.approx(0, abs=1e-6))
    np.testing.assert_allclose(linker.predicted(None)[1], boxes.xyxy)


def test_reset_ends_tracks_and_reuses_no_id():
    linker = Linker()
    before = [linker.link(squares([0, 0]), None).track[0] for _ in range(4)]
    linker.reset()
    assert len(linker.predicted(None)[0]) == 0
    assert linker.link(squares([0, 0]), None).track[0] > max(before)


def test_boxes_without_area_get_no_track():
    boxes = Detections([[5, 5, 5, 9], [np.nan, 0, 1, 1], [0, 0, 9, 9]])
    assert Linker().link(boxes, 0).track.tolist() == [-1, -1, 0]
