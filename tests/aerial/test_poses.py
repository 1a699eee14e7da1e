import numpy as np
import pytest

from kernelsight.aerial import poses as oriented
from kernelsight.aerial.labels import labelled_poses


def random_poses(seed, count=200):
    return np.random.default_rng(seed).uniform((0, 0, -3, 12, 6), (150, 150, 3, 50, 14), (count, 5))


def test_corrections_lead_to_the_goal():
    starts, goals = random_poses(0), random_poses(1)
    reached = oriented.corrected(starts, oriented.corrections(starts, goals))
    assert oriented.bounding_boxes(reached) == pytest.approx(oriented.bounding_boxes(goals))


@pytest.mark.parametrize("seed", range(3))
def test_distinct_equals_plain_greedy_suppression(seed):
    poses, scores = random_poses(seed), np.random.default_rng(seed).random(200)
    covers = np.abs(oriented.offsets(poses[:, None], poses[None])).max(-1) < 0.5
    kept = []
    for index in np.argsort(-scores):
        if not (covers | covers.T)[index, kept].any():
            kept.append(index)
    assert oriented.distinct(poses, scores, 0.5).tolist() == kept


def test_poses_are_apart_from_others_but_not_from_each_other():
    poses, others = random_poses(0), random_poses(1, 20)
    others = others[oriented.distinct(others, np.zeros(20), 0.5)]
    near = [
        np.abs(oriented.offsets(a[:, None], b[None])).max(-1) < 0.5
        for a, b in ((poses, others), (others, poses))
    ]
    assert (
        oriented.apart(poses, others, 0.5).tolist() == np.flatnonzero(~(near[0] | near[1].T).any(1)).tolist()
    )
    assert len(oriented.apart(poses, others[:0], 0.5)) == len(poses)


def test_a_patch_shows_its_vehicle_upright():
    image = np.zeros((80, 80), np.uint8)
    image[35:46, 30:51] = 200
    rows, columns = np.nonzero(oriented.cut_patches(image, np.array([[40.0, 40, 0, 21, 11]]))[0] > 150)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (6, 25, 7, 16)


def test_angles_are_recovered_from_plain_boxes(flight, flight_images):
    truth = flight.truth[flight.truth.frame == 0]
    angles = np.degrees(labelled_poses(flight_images[0], truth.replace(angle=np.nan))[:, oriented.ANGLE])
    assert np.median(np.abs((angles - truth.angle + 90) % 180 - 90)) < 5
