"""The tracker beside ByteTrack on true boxes, its toll-road counts and its speed; or one run's tracks."""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
from common import DATA, print_table

from kernelsight import AerialDetector, read_frames
from kernelsight.analysis.tracking import track
from kernelsight.detections import UNKNOWN, WORKING_POINT, Detections
from kernelsight.io.boxes import read_boxes
from kernelsight.simulation.flight import Flight

LINE_Y, MEDIAN_X = 280, 310
REFERENCE_COUNTS = {"day-morning": (78, 128), "day-noon": (62, 70)}


def unlabelled(truth):
    """What a perfect detector knows: no ids, and an axis without its direction."""
    return truth.replace(tracker_id=UNKNOWN, moving=UNKNOWN, angle=truth.angle % 180)


def spoiled(boxes, seed=0):
    """Drop 15% of the boxes, and move each edge by 5% of the box's side."""
    random = np.random.default_rng(seed)
    boxes = boxes[random.random(len(boxes)) >= 0.15]
    return boxes.replace(xyxy=boxes.xyxy + random.normal(0, 0.05, (len(boxes), 4)) * np.tile(boxes.size, 2))


def sequences():
    """Name, true boxes, frames a second where known, and transforms."""
    for folder in sorted(DATA.glob("aerial/kit/*/*")):
        truth = read_boxes(folder / "truth.csv")
        if (truth.tracker_id != UNKNOWN).any():
            transforms = [result.transform for result in AerialDetector().run(read_frames(folder))]
            yield f"{folder.parent.name}/{folder.name}", truth, None, transforms
    yield "wpafb", read_boxes(DATA / "aerial/wpafb/truth.csv"), None, None
    for folder in sorted(DATA.glob("traffic/london/*")):
        truth, stride = read_boxes(folder / "truth.csv"), round(read_frames(folder).fps / 5)
        truth = truth[truth.frame % stride == 0]
        yield folder.name, truth.replace(frame=truth.frame // stride), 5, None
    for fps in 1, 2:
        flight = Flight(frames=40, fps=fps)
        yield f"simulated flight, {fps} a second", flight.truth, fps, flight.transforms


def track_at(boxes, fps, transforms=None):
    return track(boxes, fps and np.arange(boxes.frame.max() + 1) / fps, transforms)


def case(truth, found, fps=None, baseline=False):
    truth, found = (np.column_stack([d.frame, d.tracker_id, d.xyxy]).tolist() for d in (truth, found))
    return {"truth": truth, "found": found, "fps": fps or 2.5, "baseline": baseline}


def peer_scores(python, cases):
    command = [python, Path(__file__).with_name("tracking_peers.py")]
    done = subprocess.run(command, input=json.dumps(cases), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


def crossings(tracked):
    """Tracks that end on the other side of the line, on the left and on the right carriageway."""
    counts = [0, 0]
    for number in np.unique(tracked.tracker_id):
        x, y = tracked.centre[tracked.tracker_id == number].T
        if (y[0] < LINE_Y) != (y[-1] < LINE_Y):
            counts[int(x[np.abs(y - LINE_Y).argmin()] > MEDIAN_X)] += 1
    return tuple(counts)


def count_rows():
    for name, reference in REFERENCE_COUNTS.items():
        truth = read_boxes(DATA / "traffic/tollroad" / name / "truth.csv")
        versions = [truth, *(spoiled(truth, seed) for seed in range(3))]
        yield [name, reference, *(crossings(track_at(boxes, 5)) for boxes in versions)]


def speed_rows():
    """Lanes of 20 px cars, 3 to 5 lengths apart, that move 30 px a frame."""
    random = np.random.default_rng(0)
    for count, frames in (30, 600), (3000, 40):
        lane, place = np.divmod(np.arange(count), round(count**0.5))
        frame = np.repeat(np.arange(frames), count)
        x = np.tile(place * 80 + random.uniform(0, 20, count), frames) + 30 * frame
        corner = np.column_stack([x, np.tile(lane * 40, frames)]) + random.normal(0, 0.5, (len(x), 2))
        boxes = Detections(np.hstack([corner, corner + 20]), frame=frame)
        start = time.process_time()
        tracked = track_at(boxes, 2.5)
        yield [count, int(tracked.tracker_id.max()), (time.process_time() - start) / frames * 1000]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="of an environment with `trackeval` and `supervision<0.28`")
    parser.add_argument("--run", nargs=2, type=Path, metavar=("OUT", "TRUTH_CSV"), help="score this run")
    arguments = parser.parse_args()
    if arguments.run:
        found, truth = read_boxes(arguments.run[0] / "detections.csv"), read_boxes(arguments.run[1])
        if (truth.tracker_id == UNKNOWN).any():
            parser.error(f"{arguments.run[1]} lacks track ids.")
        found = found[(found.confidence >= WORKING_POINT) & np.isin(found.frame, truth.frame)]
        print_table(["IDF1", "HOTA"], peer_scores(arguments.python, [case(truth, found)]))
    else:
        cases = {
            name: case(truth, track_at(unlabelled(truth), fps, transforms), fps, baseline=True)
            for name, truth, fps, transforms in sequences()
        }
        scores = peer_scores(arguments.python, list(cases.values()))
        header = ["Sequence", "IDF1", "HOTA", "ByteTrack IDF1", "ByteTrack HOTA"]
        print_table(header, ([name, *row] for name, row in zip(cases, scores, strict=True)))
        print_table(["Clip", "Reference", "True boxes", *["Spoiled boxes"] * 3], count_rows())
        print_table(["Vehicles", "Tracks", "CPU ms a frame"], speed_rows())
