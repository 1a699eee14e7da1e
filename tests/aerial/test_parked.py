from dataclasses import replace

import numpy as np
import pytest

from kernelsight import AerialDetector, AerialModel, CascadeClassifier, Frame, Haar, InputError, evaluate
from kernelsight.aerial.background import still_scene
from kernelsight.aerial.poses import offsets
from kernelsight.aerial.scan import scan_patches
from kernelsight.analysis.evaluation import AERIAL
from kernelsight.detections import UNKNOWN, gather
from kernelsight.simulation.flight import Flight

EVERY_VEHICLE = replace(AERIAL, standing=True)


def test_the_scan_keeps_what_the_cascades_accept(flight_images):
    scanner, scene = AerialModel.load().parked.finder.scanner, still_scene(flight_images[0], 24)
    poses = scanner.scan(scene)
    shifted = poses + np.array([7, 7, 1, 0, 0])
    cascades = [CascadeClassifier.from_state(state, Haar) for state in scanner.cascades]
    accepted = [
        np.all([cascade.predict(scan_patches(scene, each)) for cascade in cascades], axis=0).mean()
        for each in (poses, shifted)
    ]
    assert len(poses) > 50 and accepted[0] > 0.9 and accepted[1] < 0.1
    assert (np.abs(offsets(poses[:, None], poses[None])).max(-1) < 0.25).sum() == len(poses)


def test_standing_vehicles_are_added_and_flagged(flight):
    plain, parked = (
        evaluate(
            AerialDetector(None, 24, parked).detect(flight.frames), flight.truth, EVERY_VEHICLE, flight.size
        )
        for parked in (False, True)
    )
    assert parked.recall > plain.recall + 0.1 and parked.f1 > 0.8 and parked.moving_right > 0.9


def test_a_single_still_needs_no_option(flight, flight_images):
    detector, frame = AerialDetector(), Frame.from_array(flight_images[0], 0)
    found = detector.detect([frame])
    assert detector.options["parked"] and detector.vehicle_length == pytest.approx(24, rel=0.2)
    assert (found.moving == UNKNOWN).all()
    assert evaluate(found, flight.truth[flight.truth.frame == 0], EVERY_VEHICLE, flight.size).f1 > 0.7
    assert gather(detector.push(frame) + detector.finish()).xyxy == pytest.approx(found.xyxy)


def test_an_empty_still_asks_for_the_length():
    with pytest.raises(InputError, match="--vehicle-length"):
        AerialDetector().detect([Frame.from_array(np.full((200, 200), 90, np.uint8), 0)])


def test_unrelated_stills_are_searched_alone_and_share_no_track():
    places = [next(iter(Flight(seed, 1, (320, 240), 24))).read(grey=True) for seed in range(2)]
    images = [places[index % 2][index:] for index in range(24)]
    detector = AerialDetector(vehicle_length=24, parked=True)
    results = [done for pair in enumerate(images) for done in detector.push(Frame.from_array(*pair[::-1]))]
    assert results, "stills must not pile up until the end"
    found = gather(results + detector.finish())
    assert len(set(found.tracker_id)) == len(found) > 0
    for index in (0, 1, 23):
        alone = detector.detect([Frame.from_array(images[index], 0)])
        assert found[found.frame == index].xyxy == pytest.approx(alone.xyxy)
