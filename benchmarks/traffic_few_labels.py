"""What a few labelled frames buy as `--teacher`, on the toll road with the generic model.

The labelled frames are spread over the first 100, and scoring starts after them.
"""

import argparse
import multiprocessing
from itertools import islice

import numpy as np
from common import print_table
from traffic_clips import TOLL_ROAD, generic_model

from kernelsight import TrafficDetector, evaluate, read_boxes, read_frames
from kernelsight.analysis.rules import TRAFFIC


def average_precision(clip, labelled, frames):
    truth = read_boxes(clip / "truth.csv")
    chosen = np.linspace(2, 92, labelled).astype(int)
    detector = TrafficDetector(
        generic_model(), teacher=truth[np.isin(truth.frame, chosen)] if labelled else None
    )
    found = detector.detect(islice(read_frames(clip), frames), min_score=0.01)
    return round(evaluate(found, truth[truth.frame < frames], TRAFFIC).ap, 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=300)
    frames = parser.parse_args().frames
    generic_model()
    with multiprocessing.get_context("spawn").Pool() as pool:
        aps = {
            n: pool.starmap(average_precision, [(clip, n, frames) for clip in TOLL_ROAD])
            for n in (0, 5, 10, 20)
        }
    rows = [[labelled, *row, round(float(np.mean(row)), 3)] for labelled, row in aps.items()]
    print_table(["Labelled frames", *(clip.name for clip in TOLL_ROAD), "Mean"], rows)
