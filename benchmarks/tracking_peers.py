"""ByteTrack and TrackEval for tracking_accuracy.py, which runs this in their own environment.

Reads a JSON list of cases and writes their scores. A case has `truth`, `found` (rows of frame, id and
xyxy), `fps`, and `baseline`: whether to run ByteTrack on the true boxes too.
"""

import json
import sys
from contextlib import redirect_stdout

import numpy as np
import supervision as sv

with redirect_stdout(sys.stderr):
    from trackeval.metrics import HOTA, Identity


def score(truth, found):
    truth, found = truth.copy(), found.copy()
    data = {}
    frames = range(int(max(truth[:, 0].max(), found[:, 0].max(initial=0))) + 1)
    for name, rows in ("gt", truth), ("tracker", found):
        ids, rows[:, 1] = np.unique(rows[:, 1], return_inverse=True)
        data[f"num_{name}_ids"], data[f"num_{name}_dets"] = len(ids), len(rows)
        data[f"{name}_ids"] = [rows[rows[:, 0] == frame, 1].astype(int) for frame in frames]
    data["similarity_scores"] = [
        sv.box_iou_batch(truth[truth[:, 0] == frame, 2:], found[found[:, 0] == frame, 2:]) for frame in frames
    ]
    identity = Identity({"PRINT_CONFIG": False}).eval_sequence(data)
    return [float(identity["IDF1"]), float(HOTA().eval_sequence(data)["HOTA"].mean())]


def byte_track(truth, fps):
    tracker, rows = sv.ByteTrack(frame_rate=fps), []
    for frame in range(int(truth[:, 0].max()) + 1):
        boxes = truth[truth[:, 0] == frame, 2:]
        tracked = tracker.update_with_detections(sv.Detections(boxes, confidence=np.ones(len(boxes))))
        rows += [[frame, number, *box] for number, box in zip(tracked.tracker_id, tracked.xyxy, strict=True)]
    return np.reshape(rows, (-1, 6))


def scores(case):
    truth = np.array(case["truth"])
    ours = score(truth, np.reshape(case["found"], (-1, 6)))
    return ours + (score(truth, byte_track(truth, case["fps"])) if case["baseline"] else [])


if __name__ == "__main__":
    json.dump([scores(case) for case in json.load(sys.stdin)], sys.stdout)
