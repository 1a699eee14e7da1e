"""Speed, memory and accuracy on giant frames beside small ones, and the size of a cluster for a WAMI sensor.

The frames repeat one simulated suburb, under a drifting camera. Giants are bent by several pixels.
They are tiled, deflated GeoTIFFs without a georeference. Each row runs in a new process. Needs the geo extra.
"""

import argparse
import math
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import rasterio
from common import print_table
from scipy.spatial import KDTree

from kernelsight import AerialDetector, read_frames, write_run
from kernelsight.aerial.mesh import CELL, Mesh
from kernelsight.aerial.remote import SPAN
from kernelsight.aerial.view import TILE_SIDE, load_view, working_scale
from kernelsight.aerial.window import REACH, SlidingWindow
from kernelsight.analysis.tracking import Tracker
from kernelsight.detections import gather
from kernelsight.homography import project
from kernelsight.simulation.flight import Flight

FPS, SENSOR_MEGAPIXELS, SPARE = 1.25, 300, 1.25
SMALL_SIDE, SUBURB_IN_CARS, BAND = 2000, 64, 512


class Mosaic:
    def __init__(self, frames, length):
        self.frames, self.length, self.period = frames, length, round(SUBURB_IN_CARS * length)
        flight = Flight(1, frames, (round(1.4 * self.period),) * 2, length, FPS)
        places = (
            np.array([[1, 0, -0.2 * self.period], [0, 1, -0.2 * self.period], [0, 0, 1]]) @ flight.transforms
        )
        self.suburbs = [
            cv2.warpPerspective(frame.read(grey=True), place, (self.period,) * 2, flags=cv2.INTER_CUBIC)
            for frame, place in zip(flight, places, strict=True)
        ]
        truth = flight.truth
        self.cars = [
            (project(place, truth.centre[truth.frame == index]), truth.moving[truth.frame == index] == 1)
            for index, place in enumerate(places)
        ]

    def ground(self, index, side, x, y):
        """Where a frame's pixels lie on the endless suburb."""
        turn, drift = 0.002 * index, 0.9 * self.length * index
        bend = 3 * (side > SMALL_SIDE)  # a small frame is from one camera
        return (
            x + (drift - turn * y + bend * np.sin(y / 310 + 0.7 * index)),
            y + (drift / 2 + turn * x + bend * np.sin(x / 370 + 0.9 * index)),
        )

    def write(self, folder, side):
        folder.mkdir()
        layout = {"width": side, "height": side, "count": 1, "dtype": "uint8", "tiled": True}
        x = np.arange(side, dtype=np.float32)
        # Without this shade, registration could take one copy of the suburb for another.
        shade = np.random.default_rng(0).integers(0, 30, (128, 128), np.uint8)
        for index, suburb in enumerate(self.suburbs):
            path = folder / f"{index}.tif"
            with (
                warnings.catch_warnings(action="ignore"),
                rasterio.open(path, "w", **layout, compress="deflate", zlevel=1) as file,
            ):
                for top in range(0, side, BAND):
                    maps = self.ground(index, side, x, x[top : top + BAND, None])
                    band = cv2.remap(
                        suburb,
                        *(each % self.period for each in maps),
                        cv2.INTER_LINEAR,
                        None,
                        cv2.BORDER_WRAP,
                    )
                    spots = (each * (100 / max(side, 8000)) + 4 for each in maps)
                    band = cv2.subtract(band, cv2.remap(shade, *spots, cv2.INTER_LINEAR))
                    file.write(band, 1, window=((top, top + len(band)), (0, side)))
        return folder

    def score(self, found, side, count, parked):
        """Precision and recall by centres, away from where the suburb's copies and the frames end."""
        inset, hits, claimed, present = (
            4 * self.length + 0.9 * self.length * self.frames + 0.02 * side,
            0,
            0,
            0,
        )

        def judged(points):
            within = np.abs(points % self.period - self.period / 2) < self.period / 2 - 3 * self.length
            return points[(within & (points > inset) & (points < side - inset)).all(1)]

        copies = self.period * np.array(list(product(range(side // self.period + 1), repeat=2)))
        for index, (cars, moving) in enumerate(self.cars[:count]):
            cars = cars[((cars > 0) & (cars < self.period)).all(1) & (moving | parked)]
            truth = judged((cars + copies[:, None]).reshape(-1, 2))
            seen = judged(np.column_stack(self.ground(index, side, *found.centre[found.frame == index].T)))
            hits += (KDTree(seen).query(truth)[0] < max(self.length / 2, 4)).sum()
            claimed, present = claimed + len(seen), present + len(truth)
        return hits / claimed, hits / present


def cpu_seconds(work):
    start = time.process_time()
    return work(), time.process_time() - start


def run(path, warm_up, parked):
    """The results, the length, CPU seconds for the survey and from files to CSV, and the peak memory."""
    Mesh(blank := np.ones((CELL, CELL), np.uint8)).align(blank, np.eye(3), blank.copy())
    AerialDetector(parked=parked).detect(list(read_frames(warm_up))[:3])
    detector, frames, results = (
        AerialDetector(parked=parked),
        list(read_frames(path, fps=FPS))[: 3 if parked else None],
        [],
    )
    _, survey = cpu_seconds(lambda: detector.begin(frames))

    def recorded():
        results.extend([*detector.feed(frames), *detector.finish()])
        yield from results

    with tempfile.TemporaryDirectory() as out:
        _, seconds = cpu_seconds(
            lambda: write_run(Path(out), recorded(), inputs=[path], model={}, options={})
        )
    return (
        results,
        detector.vehicle_length,
        survey,
        seconds,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )


def sizing(folder, results, length, seconds, megapixels):
    """On a cluster, a frame is decoded for its overview, and again for each span and tile that needs it."""
    frames = list(read_frames(folder, fps=FPS))[:3]
    scale, window, tracker = working_scale(length), SlidingWindow(), Tracker()
    views, decoding = cpu_seconds(lambda: [load_view(each, scale, TILE_SIDE, keep=False) for each in frames])
    _, registering = cpu_seconds(lambda: [window.push(view) for view in views])
    with tempfile.TemporaryDirectory() as out:
        tracked = (
            done
            for result in (*results, None)
            for done in (tracker.push(result) if result else tracker.finish())
        )
        _, ending = cpu_seconds(lambda: write_run(Path(out), tracked, inputs=[folder], model={}, options={}))
    decoding, alone = decoding / len(views) / megapixels, seconds / len(results) / megapixels
    ending /= len(results) * megapixels
    rereads = (1 + 2 * REACH / SPAN) * (1 + 512 / TILE_SIDE) ** 2
    worker, rate = alone - ending + rereads * decoding, SENSOR_MEGAPIXELS * FPS
    yield "One process, CPU ms a megapixel", 1000 * alone
    yield "- of which decoding", 1000 * decoding
    yield "- of which tracking and writing", 1000 * ending
    yield "Times that a cluster decodes a pixel (estimated)", 1 + rereads
    yield "Workers, CPU ms a megapixel", 1000 * worker
    yield f"Worker cores for {rate:g} megapixels a second, times {SPARE}", math.ceil(SPARE * rate * worker)
    yield "Share of one core for the command itself", rate * ending + FPS * registering / (len(views) - 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=16000)
    parser.add_argument("--frames", type=int, default=9)
    parser.add_argument("--vehicle-length", type=float, default=20)
    parser.add_argument(
        "--parked", action="store_true", help="Also three frames with --parked, and one frame as a still."
    )
    options = parser.parse_args()
    mosaic, rows = Mosaic(options.frames, options.vehicle_length), []
    with tempfile.TemporaryDirectory() as scratch:
        small, giant = (
            mosaic.write(Path(scratch) / name, side)
            for name, side in (("small", SMALL_SIDE), ("giant", options.side))
        )
        cases = [("moving", "", False), *options.parked * [("--parked", "", True), ("still", "0.tif", True)]]
        for (name, file, parked), (folder, side) in product(
            cases, ((small, SMALL_SIDE), (giant, options.side))
        ):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results, length, survey, seconds, peak = process.submit(
                    run, folder / file, small, parked
                ).result()
            found, megapixels = gather(results), side**2 / 1e6
            accuracy = mosaic.score(found, side, len(results), parked)
            rate = len(results) * megapixels / seconds
            rows.append(
                [name, side, length, len(found) // len(results), *accuracy, survey, rate, peak / 2**20]
            )
            if folder == giant and not parked:
                costs = list(sizing(giant, results, length, seconds, megapixels))
    header = ["Search", "Side, px", "Car, px", "Vehicles a frame", "Precision", "Recall", "Survey, CPU s"]
    print_table([*header, "Megapixels a CPU second", "Peak memory, GB"], rows)
    print_table([f"{SENSOR_MEGAPIXELS} megapixels at {FPS} frames a second", ""], costs)
