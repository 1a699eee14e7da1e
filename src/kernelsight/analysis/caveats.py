"""What may make a count mislead, in words for its user."""

import cv2
import numpy as np
import pandas as pd

from kernelsight.analysis.crossings import Line
from kernelsight.analysis.intervals import Intervals
from kernelsight.analysis.paths import known_frames
from kernelsight.io import results
from kernelsight.io.run import Run

_OUTAGE_SECONDS, _OUTAGES_NAMED = 3.0, 10


def find_outages(run: Run, times: np.ndarray) -> np.ndarray:
    """The start and end of each stretch of left-out frames that is too long to follow a vehicle through."""
    ends = np.flatnonzero(np.diff(known_frames(run.transforms), prepend=True, append=True)).reshape(-1, 2)
    spans = times[np.clip(ends - [1, 0], 0, len(times) - 1)]
    return spans[spans[:, 1] - spans[:, 0] > _OUTAGE_SECONDS]


def note_on_outages(outages: np.ndarray, intervals: Intervals) -> str:
    lengths = outages[:, 1] - outages[:, 0]
    longest = outages[np.sort(np.argsort(-lengths, kind="stable")[:_OUTAGES_NAMED])]
    named = "; ".join(" to ".join(intervals.name(span)) for span in longest)
    others = f"; and {len(outages) - len(longest)} shorter times" if len(outages) > len(longest) else ""
    return (
        f"Nothing was seen for {lengths.sum():.0f} s in all: {named}{others}. Intervals wholly within those "
        "times have no count, and those partly within are too low."
    )


def notes_on_run(run: Run) -> list[str]:
    notes = []
    if not run.record["finished"]:
        notes.append(f"The run is not finished: only its first {len(run.times)} frames are counted.")
    if not np.isfinite(run.times).any():
        notes.append("The frames have no times, so these are totals. For intervals and speeds, give --fps.")
    elif len(untimed := np.flatnonzero(np.isnan(run.times) & known_frames(run.transforms))):
        notes.append(
            f"{len(untimed)} of {len(run.times)} frames, from frame {untimed[0]} to {untimed[-1]}, have no "
            "time, so their crossings may be in the wrong interval and their speeds wrong. Give --fps."
        )
    if run.record["scene"] == "aerial" and np.isnan(run.transforms).all():
        notes.append("No frame has a transform to frame 0, so the camera is taken to be fixed.")
    if cuts := run.record["options"].get("cuts"):
        notes.append(
            f"The view changed completely at frame {', '.join(map(str, cuts[:_OUTAGES_NAMED]))}. If the "
            "camera moved, the lines may no longer fit the road: count each part as a run of its own."
        )
    if len(unknown := np.flatnonzero(~known_frames(run.transforms))):
        notes.append(
            f"{len(unknown)} of {len(run.times)} frames, from frame {unknown[0]} to {unknown[-1]}, "
            f"were left out or have no transform to frame 0 (see {results.FRAMES_FILE}). "
            "Vehicles that cross then are missed, unless they were followed from before to after."
        )
    return notes


def notes_on_lines(lines: list[Line], crossings: pd.DataFrame, size: tuple[int, int]) -> list[str]:
    notes, crossed = [], set(crossings["line"])
    for line in lines:
        if line.name in crossed:
            continue
        ends = line.ends.clip(-(2**30), 2**30).astype(int).tolist()
        if cv2.clipLine((0, 0, size[0] + 1, size[1] + 1), *ends)[0]:
            notes.append(f"Nothing crosses the line {line.name!r}. Check that it lies across the road.")
        else:
            notes.append(
                f"The line {line.name!r} lies outside the frame, and nothing crosses it. "
                f"Give its ends in frame 0's pixels, within {size[0]} x {size[1]}."
            )
    return notes
