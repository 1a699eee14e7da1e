import numpy as np
import pytest

from kernelsight.analysis.tracking import Tracker, track
from kernelsight.detections import Detections, FrameResult
from kernelsight.io.model_file import read_model_file, write_model_file
from kernelsight.simulation.flight import Flight
from kernelsight.simulation.junction import Junction


def car(frames, speed=30, start=0, y=0, **columns):
    frames = np.asarray(frames)
    x = start + speed * frames
    return Detections(np.column_stack([x, 0 * x + y, x + 20, 0 * x + y + 20]), frame=frames, **columns)


def clutter(seed, frames):
    random = np.random.default_rng(seed)
    for index in range(frames):
        count = random.integers(12)
        corner = random.uniform(0, 150, (count, 2))
        boxes = Detections(
            np.hstack([corner, corner + random.uniform(15, 25, (count, 2))]),
            frame=index,
            confidence=random.random(count),
            class_id=random.integers(2, size=count),
            class_names=("car", "bus"),
        )
        yield FrameResult(index, index / 5, boxes, np.eye(3), (200, 200))


def run(tracker, results):
    return [done for result in results for done in tracker.push(result)] + tracker.finish()


def test_a_platoon_is_followed_where_the_nearest_box_is_always_wrong():
    starts = [0, 44, 95, 140, 193, 235]
    boxes = Detections.concatenate([car(range(15), start=start) for start in starts])
    assert track(boxes).tracker_id.tolist() == np.repeat(np.arange(1, 7), 15).tolist()


def test_a_track_outlasts_an_occlusion_longer_than_the_lag():
    boxes = car([*range(10), *range(21, 30)], speed=5)
    assert set(track(boxes, np.arange(30) / 5).tracker_id) == {1}


def test_a_simulated_flight_keeps_its_identities():
    flight = Flight(seed=5, frames=20)
    truth = flight.truth
    found = track(truth.replace(tracker_id=-1), np.arange(20) / flight.fps, flight.transforms)
    pairs = np.zeros((truth.tracker_id.max() + 1, found.tracker_id.max() + 1))
    np.add.at(pairs, (truth.tracker_id, found.tracker_id), 1)
    assert min(pairs.max(0).sum(), pairs.max(1).sum()) > 0.97 * len(truth)


def test_class_is_a_vote_weighted_by_score():
    columns = {"class_id": [0, 0, 0, 1, 1], "confidence": [0.5, 0.5, 0.5, 0.9, 0.9]}
    assert set(track(car(range(5), class_names=("car", "bus"), **columns)).label) == {"bus"}


def test_motion_and_heading_are_filled_in_from_the_first_box():
    leftwards, parked = car(range(6), speed=-30, angle=5), car(range(6), speed=0, y=200, angle=5)
    tracked = track(Detections.concatenate([leftwards, parked]))
    assert tracked.moving.tolist() == [1] * 6 + [0] * 6
    assert tracked.angle.tolist() == [185] * 6 + [5] * 6
    assert set(track(parked.replace(moving=1)).moving) == {1}


def test_a_bad_frame_is_bridged_and_a_cut_is_not():
    results = [FrameResult(i, None, car([i]), np.eye(3) if i < 6 else None) for i in range(10)]
    results[3] = FrameResult(3, None, Detections(), problem="unreadable")
    done = run(Tracker(), results)
    assert [each.detections.tracker_id.tolist() for each in done] == [[1]] * 3 + [[]] + [[1]] * 2 + [[2]] * 4
    assert done[3].problem == "unreadable"


@pytest.mark.parametrize("seed", range(3))
def test_promises_hold_in_clutter(seed):
    tracker, given, done = Tracker(), list(clutter(seed, 60)), []
    for result in given:
        done += tracker.push(result)
        assert result.index + 1 - len(done) <= 8
    done += tracker.finish()
    before, after = (Detections.concatenate([each.detections for each in side]) for side in (given, done))
    assert set(before.tracker_id) == {-1}
    for name in "xyxy", "confidence", "frame":
        np.testing.assert_array_equal(getattr(before, name), getattr(after, name))
    strong = set(after.tracker_id[after.confidence >= 0.5])
    assert strong == set(after.tracker_id) - {-1} == set(range(1, len(strong) + 1))
    for number in strong:
        boxes = after[after.tracker_id == number]
        assert len(set(boxes.class_id)) == 1
        assert len(set(boxes.frame)) == len(boxes)


@pytest.mark.parametrize("stop", [0, 3, 25])
def test_a_restored_tracker_goes_on_exactly(stop, tmp_path):
    tracker, results = Tracker(), list(clutter(0, 45))
    for result in results[:stop]:
        tracker.push(result)
    write_model_file(tmp_path / "state", "tracker", tracker.get_state())
    restored = Tracker.from_state(read_model_file(tmp_path / "state", "tracker"))
    for first, second in zip(run(tracker, results[stop:]), run(restored, results[stop:]), strict=True):
        assert first.size == second.size
        np.testing.assert_equal(first.detections.columns(), second.detections.columns())


def test_memory_stays_flat():
    tracker = Tracker()
    for result in clutter(0, 1000):
        tracker.push(result)
    state = tracker.get_state()
    assert state["last_id"] > 300
    assert len(state["settled"]) < 100
    assert len(state["linker"]["chosen"]) < 1000


def test_too_few_times_are_refused():
    with pytest.raises(ValueError, match="times has 2 entries"):
        track(car(range(3)), times=[0, 1])


def test_lorries_that_enter_at_the_edge_keep_their_ids():
    truth = Junction(seed=1, frames=100).truth
    found = track(truth.replace(tracker_id=-1), np.arange(100) / 5)
    large = truth.size.min(axis=1) > 150
    pairs = set(zip(truth.tracker_id[large], found.tracker_id[large], strict=True))
    assert len(pairs) == len(set(truth.tracker_id[large])) > 0


def test_frames_may_name_their_classes_differently():
    tracker, results = Tracker(), []
    for index in range(12):
        names = ["car"] if index < 2 else ["van", "car"]
        boxes = Detections([index, 0, index + 30, 20], frame=index, class_names=names)
        results += tracker.push(FrameResult(index, index / 5, boxes))
    assert [result.detections.label.tolist() for result in results + tracker.finish()] == [["van"]] * 12
