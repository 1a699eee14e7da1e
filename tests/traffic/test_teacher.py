import os
import sys

import numpy as np
import pytest

from kernelsight import Detections, InputError, InputWarning, TrafficDetector, evaluate
from kernelsight.analysis.rules import Rules
from kernelsight.io.model_file import read_model_file, write_model_file
from kernelsight.simulation.junction import Junction
from kernelsight.traffic.teacher import BURST_CALLS, FRAMES_A_CALL, Budget, open_teacher

LATE = Rules(first_frame=70, min_side=24)


@pytest.fixture(scope="module")
def junction():
    return Junction(seed=2, frames=100, light="day")


@pytest.fixture(scope="module")
def frames(junction):
    return list(junction.frames)


def test_the_student_learns_the_classes_and_drops_a_steady_false_alarm(junction, frames):
    taught = np.arange(5, 100, 10)
    truth = junction.truth[np.isin(junction.truth.frame, taught)].replace(class_id=0, class_names=["Auto"])
    wrong = np.array([20.0, 20, 80, 70])
    alarms = Detections([wrong] * 10, frame=taught, confidence=0.8, class_names=["Auto"])
    people = Detections([wrong + 300] * 10, frame=taught, class_names=["person"])
    found = TrafficDetector(teacher=Detections.concatenate([truth, alarms, people])).detect(frames)
    late = found[found.frame >= 70]
    assert evaluate(found, junction.truth, LATE).f1 > 0.75
    assert np.mean(late.label == "auto") > 0.8 and "person" not in found.class_names
    assert not (np.abs(late.xyxy - wrong).max(1) < 15).any()


def test_a_callable_teacher_is_asked_early_and_resumes_exactly(junction, frames, tmp_path):
    pixels = {frame.read()[::40, ::40].tobytes(): frame.index for frame in frames[:40]}
    asked = []

    def teacher(image):
        asked.append(pixels[image[::40, ::40].tobytes()])
        return junction.truth_at(asked[-1])

    detector = TrafficDetector(teacher=teacher)
    for frame in frames[:20]:
        detector.push(frame)
    write_model_file(tmp_path / "state", "detector", detector.get_state())
    restored = TrafficDetector.from_state(read_model_file(tmp_path / "state", "detector"), teacher)
    assert asked[0] == 0 and len(asked) <= 3
    for frame in frames[20:40]:
        for ours, theirs in zip(detector.push(frame), restored.push(frame), strict=True):
            assert np.array_equal(ours.detections.confidence, theirs.detections.confidence)


@pytest.mark.parametrize(
    ("agreement", "fewest", "most"), [(0.0, 200, BURST_CALLS + 10_000 // FRAMES_A_CALL), (1.0, 5, 30)]
)
def test_the_budget_holds(agreement, fewest, most):
    budget = Budget()
    for _ in range(10_000):
        if budget.is_due():
            budget.note_agreement(agreement)
    assert fewest <= budget.calls <= most


def test_a_new_scene_brings_the_teacher_back():
    budget = Budget()
    assert budget.is_due()
    budget.note_agreement(1.0)
    assert not budget.is_due()
    budget.note_new_scene()
    assert budget.is_due()


def test_bad_teachers_get_a_message(monkeypatch, frames, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install '\.\[teacher\]'"):
        open_teacher("facebook/detr-resnet-50")
    with pytest.raises(InputError, match=r"boxes\.csv"):
        open_teacher(tmp_path / "boxes.csv")
    (tmp_path / "boxes.csv").write_text("frame,x,y,w,h\n0,0.4,0.5,0.1,0.08\n")
    with pytest.raises(InputError, match="Give pixels"):
        open_teacher(tmp_path / "boxes.csv")
    with pytest.raises(InputError, match=r"Return kernelsight\.Detections"):
        TrafficDetector(teacher=lambda image: []).push(frames[0])


@pytest.mark.parametrize(("left", "frame"), [(100, 900), (5000, 0)], ids=["too late", "outside"])
def test_a_teacher_that_taught_nothing_is_named(frames, left, frame):
    boxes = Detections([[left, 100, left + 80, 160]], frame=frame)
    with pytest.warns(InputWarning, match="no box to learn from"):
        TrafficDetector(teacher=boxes).detect(frames[:2])


@pytest.mark.skipif("KERNELSIGHT_TEACHER" not in os.environ, reason="downloads and runs a neural detector")
@pytest.mark.filterwarnings("ignore")
def test_a_hugging_face_teacher(junction, frames):
    told = open_teacher(os.environ["KERNELSIGHT_TEACHER"])(frames[50].read())
    assert evaluate(told.replace(frame=50), junction.truth_at(50), Rules(min_side=24)).recall > 0.5
