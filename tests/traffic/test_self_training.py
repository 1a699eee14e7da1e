"""One long run at the junction, with a picture of a car on a hoarding and a spy on what is taught."""

from types import SimpleNamespace

import numpy as np
import pytest

from kernelsight.detections import Detections
from kernelsight.frame import Frame
from kernelsight.simulation.junction import Junction
from kernelsight.traffic import boxes as xyxy
from kernelsight.traffic.detector import TrafficDetector
from kernelsight.traffic.journal import Journal
from kernelsight.traffic.samples import cut_crops

JUNCTION = Junction(seed=1, frames=240, size=(480, 360), light="day")


@pytest.fixture(scope="module")
def run(model):
    first, truth = next(iter(JUNCTION)).read(), JUNCTION.truth
    detector = TrafficDetector(model, min_height=24)
    seen = TrafficDetector(model, False, min_height=24).detect([Frame.from_array(first, 0)])
    left, top, right, bottom = seen.xyxy[seen.confidence.argmax()].astype(int) + np.array([-6, -6, 6, 6])
    poster = first[max(top, 0) : bottom, max(left, 0) : right]
    height, width = poster.shape[:2]

    def frames():
        for frame in JUNCTION:
            image = frame.read()
            image[10 : 10 + height, -10 - width : -10] = poster
            yield Frame.from_array(image, frame.index, frame.time)

    samples, chosen = [], []

    def cut(scene, boxes):
        chosen.append(boxes)
        return cut_crops(scene, boxes)

    def note(journal, frame, labels, crops):
        boxes = chosen.pop()
        is_vehicle = [label != "background" for label in labels]
        samples.append(Detections(boxes, frame=frame, class_id=is_vehicle, class_names=["background", "any"]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernelsight.traffic.learner.cut_crops", cut)
        patch.setattr(Journal, "note_patches", note)
        found = detector.detect(frames())
    taught, parked = Detections.concatenate(samples), truth.tracker_id < 2
    large = truth.size.min(1) >= 24
    return SimpleNamespace(
        found=found,
        vehicles=taught[taught.label != "background"],
        background=taught[taught.label == "background"],
        poster=np.array([[476 - width, 16, 464, 4 + height]], float),
        parked=truth[parked & large],
        queued=truth[~parked & large & (truth.moving == 0)],
    )


def overlaps(boxes, others):
    """Each box's best IoU with the others of its frame."""
    return np.concatenate(
        [
            xyxy.best_overlap(boxes.xyxy[boxes.frame == frame], others.xyxy[others.frame == frame])[1]
            for frame in np.unique(boxes.frame)
        ]
    )


@pytest.mark.parametrize("kind", ["queued", "parked"])
def test_standing_vehicles_never_become_background(run, kind):
    assert len(run.background) > 60
    assert (overlaps(getattr(run, kind), run.background) > 0.5).sum() == 0


@pytest.mark.parametrize("kind", ["queued", "parked"])
def test_standing_vehicles_are_still_found_late_in_the_run(run, kind):
    standing = getattr(run, kind)
    assert np.mean(overlaps(standing[standing.frame >= 170], run.found) > 0.5) > 0.7


def test_a_steady_false_alarm_never_becomes_a_vehicle(run):
    assert xyxy.best_overlap(run.poster, run.found.xyxy)[1] > 0.5
    assert xyxy.best_overlap(run.poster, run.vehicles.xyxy)[1] < 0.1


def test_self_taught_vehicles_are_real(run):
    assert len(run.vehicles) > 100 and np.mean(overlaps(run.vehicles, JUNCTION.truth) > 0.5) > 0.9
