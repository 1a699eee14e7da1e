"""Aerial detection and training. Detection is timed for one megapixel on one thread, from files to report.

The frames, of 4.3 megapixels, are mosaics of a simulated flight or of the KIT training clips under a moving
camera. The peer's time for a megapixel is the same for any number of frames, so it sees the first twelve.
"""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice, pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import aerial_peer
import cv2
import numba
import numpy as np
from common import DATA, OUTPUT, timed

from kernelsight import AerialDetector, detect_into, read_frames, train_aerial
from kernelsight.aerial.confirmer import ConfirmerSettings
from kernelsight.features.registration import register
from kernelsight.io.clips import Clip
from kernelsight.simulation.flight import Flight
from speed_cases import Case, Timing, against_one_thread, command, peak_mb

WIDTH, HEIGHT, MARGIN = 2400, 1800, 300
FRAMES, SOURCE_LENGTH = 12, 37


class Footage(NamedTuple):
    ground: str
    length: int = SOURCE_LENGTH
    format: str = "jpg"
    frames: int = FRAMES

    def __str__(self):
        return f"{self.frames} {self.format}, {self.ground}, cars {self.length} px"

    @property
    def megapixels(self):
        return self.frames * WIDTH * HEIGHT / 1e6

    def folder(self):
        folder = OUTPUT / "aerial-speed" / "-".join(map(str, self))
        if not (folder / f"{self.frames - 1:03}.{self.format}").exists():
            # In a process of its own, or it would count towards the peak memory.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                process.submit(self._write, folder).result()
        return folder

    def _write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        grounds = list(self._grounds())
        for index in range(self.frames):
            # Time and the camera both run back and forth.
            moment = FRAMES - 1 - abs(index % (2 * FRAMES - 2) - FRAMES + 1)
            camera = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), 0.2 * moment, 1)
            camera[:, 2] += np.multiply(moment, (11.3, 4.7)) - MARGIN
            frame = cv2.warpAffine(grounds[moment], camera, (WIDTH, HEIGHT), flags=cv2.INTER_CUBIC)
            cv2.imwrite(str(folder / f"{index:03}.{self.format}"), frame[..., ::-1])

    def _grounds(self):
        """Rows of each clip's mirror images."""
        if self.ground == "KIT":
            clips = map(read_frames, sorted((DATA / "aerial/kit/train").iterdir()))
        else:
            clips = [Flight(seed, FRAMES, (900, 700), SOURCE_LENGTH) for seed in range(3)]
        zoom, width = self.length / SOURCE_LENGTH, WIDTH + 2 * MARGIN
        for images in zip(*map(stabilised, clips), strict=True):
            images = [
                cv2.resize(each, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA) for each in images
            ]
            pads = (
                np.pad(each, ((0, 0), (137 * k, width), (0, 0)), "symmetric")
                for k, each in enumerate(5 * images)
            )
            yield np.vstack([each[:, :width] for each in pads])[: HEIGHT + 2 * MARGIN].copy()


def stabilised(clip):
    images, placement = [frame.read() for frame in islice(clip, FRAMES)], np.eye(3)
    yield images[0][30:-30, 30:-30]
    for pair in pairwise(images):
        previous, image = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in pair)
        placement = placement @ register(image, previous)
        options = {"flags": cv2.INTER_CUBIC, "borderMode": cv2.BORDER_REFLECT}
        yield cv2.warpPerspective(pair[1], placement, image.shape[::-1], **options)[30:-30, 30:-30]


def ours(footage, parked=False, threads=1):
    """Warm. One thread is timed by its CPU time, which would show any other that helped."""
    numba.set_num_threads(threads)
    frames, clock = read_frames(footage.folder()), time.process_time if threads == 1 else time.perf_counter
    with tempfile.TemporaryDirectory() as out:
        detect_into(Path(out, "warm"), AerialDetector(parked=parked), read_frames(*frames.files[:3]))
        detector, start = AerialDetector(parked=parked), clock()
        detect_into(Path(out, "timed"), detector, frames)
        return (clock() - start) / footage.megapixels


def peer(footage):
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        aerial_peer.detect(sorted(footage.folder().iterdir())[:FRAMES], Path(out, "boxes.csv"))
        return (time.process_time() - start) / footage._replace(frames=FRAMES).megapixels


def through_api(footage):
    seconds, peak = ours(footage), peak_mb()
    return Timing(str(footage), seconds, peer(footage), peak)


def through_command(footage):
    with tempfile.TemporaryDirectory() as out:
        seconds, peak = command("detect", "aerial", footage.folder(), "-o", out, NUMBA_NUM_THREADS="1")
    return Timing(str(footage), seconds / footage.megapixels, peer(footage), peak)


def with_parked(footage):
    return Timing(str(footage), ours(footage, parked=True), ours(footage), peak_mb())


def on_two_threads(footage):
    return against_one_thread(str(footage), lambda: ours(footage, threads=numba.get_num_threads()))


def training(frames):
    flight = Flight(4, frames, (480, 360), 24)
    clip = Clip("flight", flight, flight.truth)
    train = partial(train_aerial, clip, settings=ConfirmerSettings(100, 600, 200))
    return against_one_thread(f"{frames} frames", lambda: timed(train)[1])


def short_and_long(footage):
    """The second spreads the survey and the report, which the peer does without."""
    return footage, footage._replace(frames=10 * FRAMES)


PEER, ONE_THREAD = "OpenCV and NumPy", "ours on one thread"
USUAL = short_and_long(Footage("KIT"))
CASES = [
    Case("Aerial, a megapixel", "API", through_api, USUAL, PEER, 4),
    Case("Aerial, a megapixel", "command", through_command, USUAL, PEER, 4),
    *(
        Case(f"Aerial, a megapixel, {name}", "API", through_api, short_and_long(footage), PEER, 4)
        for name, footage in (
            ("PNG", Footage("KIT", format="png")),
            ("large cars", Footage("simulated", 60, "tif")),
            ("smaller cars", Footage("simulated", 20)),
            ("small cars", Footage("simulated", 12)),
            ("dense city", Footage("KIT", 20)),
        )
    ),
    Case(
        "Aerial --parked, a megapixel", "API", with_parked, (Footage("simulated", 20),), "ours without", 1 / 8
    ),
    Case("Aerial, two threads", "API", on_two_threads, USUAL[1:], ONE_THREAD, 1.6),
    Case("Aerial training, two threads", "API", training, (8,), ONE_THREAD, 1.6),
]
