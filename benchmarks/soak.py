"""One long run through repeated days and nights, with checkpoints: memory, time and accuracy by cycle.

The traffic never repeats. Times include drawing the simulated frames, and leave out scoring.
"""

import argparse
import tempfile
import time

import numpy as np
import psutil
from common import print_table

from kernelsight import Detections, TrafficDetector, detect_into, evaluate
from kernelsight.analysis.evaluation import PLAIN
from kernelsight.simulation.junction import Junction

SCORED_EVERY = 10


class Meter:
    def __init__(self, footage, cycle):
        self.footage, self.cycle, self.rows, self.scored = footage, cycle, [], []
        self.wall, self.cpu = time.perf_counter(), time.process_time()

    def watch(self, result):
        if result.index % SCORED_EVERY == 0:
            self.scored.append(result)
        if (result.index + 1) % self.cycle == 0:
            spent = np.array([time.perf_counter() - self.wall, time.process_time() - self.cpu])
            memory = round(psutil.Process().memory_info().rss / 1e6)
            costs = (1000 * spent / self.cycle).round(1).tolist()
            self.rows.append([result.index + 1, memory, *costs, self.ap(day=True), self.ap(day=False)])
            print(*self.rows[-1], flush=True)
            self.scored, self.wall, self.cpu = [], time.perf_counter(), time.process_time()

    def ap(self, day):
        results = [each for each in self.scored if (self.footage.daylight(each.index) > 0.5) == day]
        found = Detections.concatenate([each.detections for each in results])
        truth = Detections.concatenate([self.footage.truth_at(each.index) for each in results])
        return round(evaluate(found, truth, PLAIN, self.footage.size).ap, 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--cycle", type=int, default=10_000, help="frames from one noon to the next")
    options = parser.parse_args()
    footage = Junction(frames=options.frames, light=options.cycle)
    meter = Meter(footage, options.cycle)
    with tempfile.TemporaryDirectory() as out:
        detect_into(out, TrafficDetector(), footage, watch=meter.watch)
    print_table(
        ["Frames", "Memory, MB", "ms a frame", "CPU ms a frame", "AP by day", "AP by night"], meter.rows
    )
