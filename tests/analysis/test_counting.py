import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from kernelsight import Detections, FrameResult, InputError, Line, Run, count, write_report, write_run
from kernelsight.simulation.flight import Flight
from kernelsight.simulation.junction import Junction

SIZE = (640, 480)
ROAD = "road:0,200,640,200"


def drive(ys, x=100, start=0, track=1, half=10, **columns):
    centres = np.column_stack(np.broadcast_arrays(x, np.array(ys, float)))
    frame = start + np.arange(len(centres))
    boxes = Detections(np.hstack([centres - half, centres + half]), frame=frame, tracker_id=track, **columns)
    return boxes[np.isfinite(centres).all(1)]


def save(out, *parts, frames=60, fps=5, transforms=None, size=SIZE, scene="traffic", **options):
    boxes, transforms = (
        Detections.concatenate(parts),
        [np.eye(3)] * frames if transforms is None else transforms,
    )
    results = (
        FrameResult(i, fps and i / fps, boxes[boxes.frame == i], transform, size)
        for i, transform in enumerate(transforms)
    )
    write_run(out, results, scene=scene, inputs=["clip"], model={}, options={}, **options)
    return out


def totals(counted, *keys):
    sums = counted.counts.groupby(list(keys) if keys else "direction")["count"].sum()
    return sums[sums > 0].to_dict()


@pytest.mark.parametrize(
    ("ys", "expected"),
    [
        ([150, 180, 210, 240], {"down": 1}),
        ([240, 220, 200, 180], {"up": 1}),
        ([150, 180, *[197, 203] * 9, 220, 250], {"down": 1}),
        ([150, 180, *[203, 197] * 9], {"down": 1}),
        ([*[203, 197] * 9, 220, 250], {"down": 1}),
        ([197, 203] * 9, {}),
        ([150, 180, 202, 180, 150], {}),
        ([150, 180, 210, 230, 210, 180, 150], {"down": 1, "up": 1}),
        ([150, 170, np.nan, np.nan, np.nan, 250], {"down": 1}),
        ([120, 140, 160, 180], {}),
        ([200], {}),
    ],
)
def test_what_counts_as_crossing(tmp_path, ys, expected):
    assert totals(count(save(tmp_path, drive(ys, start=3)), ROAD)) == expected


def test_only_the_stretch_between_the_ends_counts_whichever_comes_first(tmp_path):
    save(tmp_path, drive([150, 250]), drive(400, x=[350, 250], track=2))
    counted = count(tmp_path, ["a:0,200,150,200", "b:150,200,0,200", "c:150,200,280,200", "d:300,480,300,0"])
    assert totals(counted, "line", "direction") == {("a", "down"): 1, ("b", "down"): 1, ("d", "left"): 1}


@pytest.mark.parametrize(
    ("y", "start", "expected"), [(3, 5, 1), (477, 5, 1), (3, 0, 0), (477, 48, 0), (490, 5, 0)]
)
def test_a_line_at_the_edge_counts_unless_the_recording_ends_first(tmp_path, y, start, expected):
    save(tmp_path, drive(np.arange(20, 470, 40), start=start))
    assert totals(count(tmp_path, Line("edge", 0, y, 640, y))) == ({"down": 1} if expected else {})


def test_the_edges_are_those_of_each_frame_after_a_change_of_resolution(tmp_path):
    boxes = drive(np.arange(40, 940, 80), x=1000, start=5, half=20)
    results = [FrameResult(0, 0, Detections(), np.eye(3), SIZE)] + [
        FrameResult(i, i / 5, boxes[boxes.frame == i], np.diag([0.5, 0.5, 1]), (1280, 960))
        for i in range(1, 30)
    ]
    write_run(tmp_path, results, scene="traffic", inputs=[], model={}, options={})
    counted = count(tmp_path, "edge:0,477,640,477", ground_resolution=0.05)
    assert totals(counted) == {"down": 1} and counted.tracks["speed_kmh"].tolist() == [36]


def test_a_second_track_on_a_part_is_not_counted_but_a_labelled_one_is(tmp_path):
    ys = np.arange(100, 300, 20)
    for score, expected in (0.7, 1), (0.9, 2):
        lorry, cab = drive(ys, half=40, confidence=0.9), drive(ys + 20, track=2, confidence=score)
        assert totals(count(save(tmp_path / str(score), lorry, cab), ROAD)) == {"down": expected}


def test_intervals_follow_the_clock_over_midnight(tmp_path):
    save(tmp_path, drive([150, 250]), drive([150, 250], start=40, track=2), fps=1 / 60)
    count(tmp_path, ROAD, start_time="2026-12-31 23:50")
    table = Run.open(tmp_path).counts()
    assert list(table) == ["start", "end", "line", "direction", "label", "count"]
    down = table[table.direction == "down"]
    assert down["count"].tolist() == [1, 0, 0, 1, 0]
    assert down.iloc[0, :2].tolist() == ["2026-12-31 23:45:00", "2027-01-01 00:00:00"]
    by_hour = count(tmp_path, ROAD, start_time="23:50", interval="1h").counts
    assert by_hour.start.unique().tolist() == ["23:00:00", "00:00:00"]
    assert count(tmp_path, ROAD, interval=1800).counts.end.unique().tolist() == ["1800", "3600"]


def test_flows_go_from_the_first_line_to_the_last(tmp_path):
    save(
        tmp_path,
        drive([150, 250, 350]),
        drive([150, 250, 150], x=300, track=2),
        drive([150, 250], x=400, track=3),
    )
    flows = count(tmp_path, [ROAD, "far:0,300,640,300"]).flows.set_index(["origin", "destination"])["count"]
    assert flows.to_dict() == {("road", "far"): 1, ("far", "road"): 0, ("road", "road"): 1}


def test_the_minimum_score_changes_neither_tracks_nor_counts(tmp_path):
    parts = (
        drive([150, 180, 210, 240], confidence=[0.9, 0.9, 0.6, 0.6]),
        drive([180, 220], 300, 0, 2, confidence=[0.9, 0.2]),
    )
    files = set()
    for min_score in 0.8, 0.01, 0.5:
        tracks = (save(tmp_path, *parts, min_score=min_score, overwrite=True) / "tracks.csv").read_text()
        assert Run.open(tmp_path).counts() is None
        assert totals(count(tmp_path, ROAD)) == {"down": 1}
        files.add((tracks, (tmp_path / "counts.csv").read_text()))
    assert len(files) == 1


def test_detect_and_count_write_the_same_tracks(tmp_path):
    parts = [drive(np.arange(20, 400, 20), start=17 * i, track=i + 1) for i in range(20)]
    streamed = Run.open(save(tmp_path, *parts, drive([50] * 400, x=500, track=99), frames=400)).tracks()
    count(tmp_path, ROAD)
    pd.testing.assert_frame_equal(streamed, Run.open(tmp_path).tracks())
    assert streamed.iloc[1, :-1].tolist() == [2, "vehicle", 17, 35, 3.4, 7, 19, 100, 20, 100, 380, "down"]
    assert streamed.iloc[-1][["boxes", "direction"]].tolist() == [400, ""]


def test_a_folder_made_by_hand_without_ids_or_times(tmp_path):
    rows = "".join(f"{i};90;{100 + 15 * i};20;20\n" for i in range(12))
    (tmp_path / "detections.csv").write_text("Frame;x;y;w;h\n" + rows)
    (tmp_path / "frames.csv").write_text("frame\n" + "\n".join(map(str, range(12))))
    (tmp_path / "run.json").write_text(json.dumps({"size": SIZE}))
    counted = count(tmp_path, ROAD)
    assert totals(counted) == {"down": 1}
    assert set(counted.counts.start) == {""}
    assert "--fps" in counted.notes[0]
    with pytest.raises(InputError, match="--fps"):
        count(tmp_path, ROAD, interval="15m")
    assert count(tmp_path, ROAD, fps=2, ground_resolution=0.5).tracks.speed_kmh.tolist() == [54]
    assert Run.open(tmp_path).times[-1] == 5.5


def test_unknown_transforms_and_idle_lines_are_reported(tmp_path):
    save(tmp_path, drive([150, 250], start=6), transforms=[np.eye(3)] * 5 + [None] * 5)
    counted = count(tmp_path, [ROAD, "away:700,0,700,400"], ground_resolution=1)
    assert not totals(counted)
    assert len(counted.tracks) == 1
    for note, words in zip(counted.notes, ["5 of 10 frames", "Nothing crosses", "outside"], strict=True):
        assert words in note


def test_a_run_without_boxes_counts_zeros(tmp_path):
    assert count(save(tmp_path), ROAD, ground_resolution=1).counts["count"].tolist() == [0, 0]


def test_names_stay_text(tmp_path):
    names = ["=1+1", 'A1: north, "fast"', "007", "NA"]
    count(
        save(tmp_path, drive([150, 250], class_names=["@car"])), [f"{name}:0,200,640,200" for name in names]
    )
    assert Run.open(tmp_path).counts().line.unique().tolist() == names
    for name in "counts.csv", "flows.csv", "crossings.csv", "tracks.csv":
        text = (tmp_path / name).read_text()
        assert "'@car" in text
        assert ",=" not in text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lines": "0,1,2,3"}, "NAME:X1"),
        ({"lines": "a:0,1,2"}, "NAME:X1"),
        ({"lines": "a:1,1,1,1"}, "no length"),
        ({"lines": "a:nan,1,1,1"}, "no length"),
        ({"lines": [ROAD, ROAD]}, "Two lines"),
        ({"interval": "15"}, "unit"),
        ({"interval": "0m"}, "unit"),
        ({"start_time": "5/4/26 7:30"}, "24-hour"),
        ({"start_time": "7:30", "fps": 1e-4}, "Add a date"),
        ({"fps": 0}, "above 0"),
        ({"ground_resolution": -1}, "metres in a pixel"),
        ({"ground_points": [[0, 0, 0, 0]]}, "four times"),
        ({"ground_points": [[0, 0, 0, 0], [1, 0, 1, 0], [2, 0, 1, 1], [0, 1, 0, 1]]}, "in a line"),
        ({"ground_points": [[0, 0, 0, 0], [9, 0, 1, 0], [9, 9, 0, 1], [0, 9, 1, 1]]}, "swapped"),
    ],
)
def test_bad_options_leave_earlier_counts(tmp_path, options, words):
    count(save(tmp_path, drive([150, 250]), frames=20), ROAD)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=words):
        count(tmp_path, **{"lines": ROAD} | options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def passages(boxes, place, level, names):
    """Vehicles that begin on one side of a level and end on the other."""
    found = Counter()
    for track in np.unique(boxes.tracker_id):
        first, last = np.flatnonzero(boxes.tracker_id == track)[[0, -1]]
        if (place[first] < level) != (place[last] < level):
            found[names[int(place[first] < level)], boxes.label[first]] += 1
    return dict(found)


@pytest.mark.parametrize(("seed", "ids"), [(1, True), (0, False)])
def test_junction_counts_are_exact_and_speeds_within_3_percent_unless_turning(tmp_path, seed, ids):
    scene = Junction(seed=seed, frames=300)
    truth = scene.truth
    save(tmp_path, truth if ids else truth.replace(tracker_id=-1), frames=300)
    counted = count(
        tmp_path, "road:0,240,640,240", ground_points=np.hstack([scene.image_points, scene.ground_points])
    )
    assert totals(counted, "direction", "label") == passages(truth, truth.centre[:, 1], 240, ("up", "down"))
    if ids:
        tracks = counted.tracks[counted.tracks.track_id.isin(counted.crossings.track_id)]
        trips = [scene.trip(track) for track in tracks.track_id]
        error = np.abs(tracks.speed_kmh / 3.6 / [trip.speed for trip in trips] - 1).to_numpy()
        steady = np.array([not trip.queue for trip in trips])
        turning = np.array([trip.route in ("south-east", "east-north") for trip in trips])
        assert steady.sum() > 10
        assert (error < np.where(turning, 0.1, 0.03))[steady].all()


@pytest.mark.parametrize("ids", [True, False])
def test_flight_counts_are_exact_and_speeds_within_3_percent(tmp_path, ids):
    scene = Flight(seed=1, frames=60)
    truth = scene.truth
    boxes = truth if ids else truth.replace(tracker_id=-1)
    save(tmp_path, boxes, fps=scene.fps, transforms=scene.transforms, size=scene.size, scene="aerial")
    counted = count(tmp_path, "main:480,-500,480,1500", ground_resolution=0.125)
    place = np.einsum(
        "nij,nj->ni", scene.transforms[truth.frame], np.column_stack([truth.centre, np.ones(len(truth))])
    )
    place = place[:, :2] / place[:, 2:]
    assert totals(counted, "direction", "label") == passages(truth, place[:, 0], 480, ("left", "right"))
    means = counted.tracks.set_index("track_id").speed_kmh
    assert len(counted.crossings) > 10
    for crossing in counted.crossings.itertuples():
        near = np.hypot(*(place - (crossing.x, crossing.y)).T) + 1000 * np.abs(
            truth.frame - round(crossing.frame)
        )
        own = place[truth.tracker_id == truth.tracker_id[near.argmin()]]
        speed = np.median(np.hypot(*np.diff(own, axis=0).T)) * scene.fps * 0.125 * 3.6
        assert [crossing.speed_kmh, means[crossing.track_id]] == pytest.approx([speed] * 2, rel=0.03)


def test_images_after_a_video_are_named_for_their_missing_times(tmp_path):
    frames = pd.read_csv(save(tmp_path, drive([150, 250], start=6), frames=10) / "frames.csv")
    frames.assign(time=frames.time[:4]).to_csv(tmp_path / "frames.csv", index=False)
    (note,) = count(tmp_path, ROAD).notes
    assert "from frame 4 to 9, have no time" in note
    assert not count(tmp_path, ROAD, fps=5).notes


def test_an_interval_in_an_outage_has_no_count_rather_than_zero(tmp_path):
    transforms = [None if 20 <= index < 110 else np.eye(3) for index in range(150)]
    counted = count(save(tmp_path, drive(range(150, 250, 10)), transforms=transforms), ROAD, interval="5s")
    written = pd.read_csv(tmp_path / "counts.csv", dtype=str, keep_default_na=False)
    assert written[written.direction == "down"]["count"].tolist() == ["1", "", "", "", "0", "0"]
    assert "18 s in all: 3.8 to 22." in " ".join(counted.notes)
    assert "not seen" in write_report(tmp_path).read_text("utf-8")
