"""Accuracy of the traffic detector by the reference scorer, with its speed and memory.

Every run is one pass with the default options, in a process of its own. Read speeds only at --jobs 1.
"""

import argparse
import multiprocessing
import resource
import runpy
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from common import OUTPUT, SHARED, print_table, timed
from traffic_clips import LONDON, NIGHT, NOON, TOLL_ROAD, generic_model

from kernelsight import TrafficDetector, read_frames, write_run

score = runpy.run_path(str(SHARED / "score.py"))["score"]
SECTIONS = ["tollroad", "london", "day-to-night"]
MODES = ["no-adapt", "adapt", "teacher"]
RSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Job(NamedTuple):
    """`before` is a clip that plays first in the same recording, and is not written."""

    clip: Path
    mode: str
    model: Path | None
    frames: int | None
    before: Path | None = None

    @property
    def out(self):
        after = f"-after-{self.before.name}" if self.before else ""
        return OUTPUT / "traffic" / self.mode / (self.clip.name + after)


def detect(job):
    """Write the run folder. Returns frames a second, and peak memory in MB."""
    TrafficDetector(job.model).detect(islice(read_frames(job.clip), 5))  # compiles
    teacher = job.clip / "teacher.csv" if job.mode == "teacher" else None
    detector = TrafficDetector(job.model, job.mode != "no-adapt", teacher)
    inputs = [job.before, job.clip] if job.before else [job.clip]
    skipped = sum(1 for _ in read_frames(job.before)) if job.before else 0
    results = detector.run(islice(read_frames(*inputs), job.frames and skipped + job.frames))
    results = (replace(result, index=result.index - skipped) for result in islice(results, skipped, None))
    about = {"scene": "traffic", "inputs": inputs, "model": detector.source, "options": detector.options}
    summary, seconds = timed(lambda: write_run(job.out, results, **about, min_score=0.01, overwrite=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_BYTES
    return round((skipped + summary.frames) / seconds, 1), round(peak / 1e6)


def figures(jobs, label=None):
    """Pooled over the jobs. With --frames, the truth after the last frame counts as missed."""
    return score(
        "traffic", [(job.out / "detections.csv", job.clip / "truth.csv") for job in jobs], label=label
    )


def report_clips(clips, model, options, pool):
    accuracy, details = [], []
    for mode in options.modes:
        jobs = [Job(clip, mode, model, options.frames) for clip in clips]
        speeds, peaks = zip(*pool.map(detect, jobs, chunksize=1), strict=True)
        aps, pooled = [figures([job])["ap"] for job in jobs], figures(jobs)
        accuracy.append([mode, *aps, round(mean(aps), 3)])
        by_class = [figures(jobs, label) for label in ("car", "bus")]
        details.append(
            [
                mode,
                *(f"{found['ap']} ({found['truths']})" for found in by_class),
                *map(pooled.get, ("precision", "recall")),
                f"{min(speeds)} to {max(speeds)}",
                max(peaks),
            ]
        )
    print_table(["AP", *(clip.name for clip in clips), "Mean"], accuracy)
    header = ["Pooled", "Car AP (truths)", "Bus AP (truths)", "Precision", "Recall", "Frames/s", "Peak MB"]
    print_table(header, details)


def report_day_to_night(model, options, pool):
    jobs = [Job(NIGHT, "adapt", model, options.frames, before) for before in (None, NOON)]
    costs = pool.map(detect, jobs, chunksize=1)
    print_table(
        ["Recording", "AP at night", "Frames/s", "Peak MB"],
        ([job.out.name, figures([job])["ap"], *cost] for job, cost in zip(jobs, costs, strict=True)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default all"
    )
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--jobs", type=int, default=1, help="clips to run at once")
    parser.add_argument("--frames", type=int, help="stop each clip early, to try the script; AP reads low")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=1) as pool:
        for section in options.sections or SECTIONS:
            print(f"{section}\n")
            if section == "london":
                report_clips(LONDON, None, options, pool)
            elif section == "tollroad":
                report_clips(TOLL_ROAD, pool.apply(generic_model), options, pool)
            else:
                report_day_to_night(pool.apply(generic_model), options, pool)
