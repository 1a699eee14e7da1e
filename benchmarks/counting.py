"""Counts on the toll road against the reference, and the time to count a day's run.

The toll-road runs are those that traffic_accuracy.py leaves in output/.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import OUTPUT, print_table, timed

from kernelsight import count
from kernelsight.io.boxes import DETECTION_COLUMNS
from kernelsight.io.rows import FRAME_COLUMNS

REFERENCE = {"day-morning": (78, 128), "day-noon": (62, 70)}
CARRIAGEWAYS = ("left:0,280,300,280", "right:300,280,640,280")
FPS, FRAMES, VEHICLES, BOXES_EACH = 5, 432_000, 125_000, 40


def toll_road(scratch: Path) -> None:
    rows = []
    for mode in "teacher", "adapt":
        for clip, reference in REFERENCE.items():
            if (run := OUTPUT / "traffic" / mode / clip).exists():
                counts = count(shutil.copytree(run, scratch / mode / clip), CARRIAGEWAYS).counts
                rows.append([mode, clip, *counts.groupby("line")["count"].sum(), *reference])
    print_table(["Run", "Clip", "Left", "Right", "Reference left", "Reference right"], rows)


def write_day(out: Path) -> None:
    """Vehicles that all drive through the frame, in eight lanes."""
    rng = np.random.default_rng(0)
    track, step = np.divmod(np.arange(VEHICLES * BOXES_EACH), BOXES_EACH)
    frame, lane = track * (FRAMES - BOXES_EACH) // VEHICLES + step, track % 8
    y = 10 + 11 * np.where(lane < 4, step, BOXES_EACH - 1 - step) + rng.normal(0, 1, len(step))
    label = pd.Categorical.from_codes(track % 3, ["car", "bus", "truck"])
    score = rng.uniform(0.5, 1, len(step)).round(6)
    columns = [
        frame,
        frame / FPS,
        40.25 + 70 * lane,
        y.round(2),
        36.25,
        30.75,
        label,
        score,
        track + 1,
        1,
        "",
    ]
    boxes = pd.DataFrame(dict(zip(DETECTION_COLUMNS, columns, strict=True)))
    boxes.sort_values("frame").to_csv(out / "detections.csv", index=False)
    columns = [np.arange(FRAMES), np.arange(FRAMES) / FPS, *np.eye(3, dtype=int).flat, ""]
    pd.DataFrame(dict(zip(FRAME_COLUMNS, columns, strict=True))).to_csv(out / "frames.csv", index=False)
    (out / "run.json").write_text(json.dumps({"scene": "traffic", "size": [640, 480]}))


def day(out: Path) -> None:
    write_day(out)
    command = [sys.executable, "-m", "kernelsight", "count", str(out), "--ground-resolution", "0.2"]
    command += [f"--line={line}" for line in CARRIAGEWAYS]
    _, seconds = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
    counted = pd.read_csv(out / "counts.csv")["count"].sum()
    print_table(
        ["Boxes", "Vehicles", "Counted", "Seconds, with the report"],
        [[VEHICLES * BOXES_EACH, VEHICLES, counted, seconds]],
    )


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        toll_road(Path(folder))
        day(Path(folder))
