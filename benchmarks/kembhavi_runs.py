"""The runs that the experiments of Kembhavi et al. share: each method on the start of the toll-road clips."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import numpy as np
from common import OUTPUT
from kembhavi_kernels import generic_samples
from optimol import Optimol
from traffic_clips import generic_model

from kernelsight import Adaptation, Detections, TrafficDetector, read_boxes, read_frames
from kernelsight.traffic.photos import BACKGROUND
from kernelsight.traffic.settings import PAPER

GENERIC, OPTIMOL, SUM, IMKL, OURS = (
    "Generic",
    "OPTIMOL-style",
    "Incremental sum of kernels",
    "IMKL",
    "kernelsight",
)
ADDITIONS = ["motion", "sizes", "tracks", "tune_scan"]
SETTINGS = {
    GENERIC: False,
    SUM: replace(PAPER, weighting="uniform"),
    IMKL: PAPER,
    f"{IMKL}, no entropy": replace(PAPER, entropy=False),
    **{f"{IMKL} + {addition}": replace(PAPER, **{addition: True}) for addition in ADDITIONS},
    OURS: Adaptation(),
    f"{OURS}, local classifier frozen": Adaptation(learn_vehicles=False, learn_background=False),
    f"{OURS}, kernel weights fixed": Adaptation(weighting="fixed"),
}
# In a recording of several clips, these first frames update only the background class.
BACKGROUND_PHASE = 50
# A box's score is its distance from the background class, so those weights matter most.
WATCHED = ["car", BACKGROUND]


@dataclass(frozen=True)
class Run:
    """`weights` are by frame, `WATCHED` class and kernel. `places` are of the last background samples."""

    found: Detections
    weights: np.ndarray
    places: np.ndarray


@dataclass(frozen=True)
class Runs:
    """`frames` of each clip. With `reuse`, a run that was saved before is not made again."""

    frames: int
    reuse: bool

    def truth(self, *clips):
        parts = [read_boxes(clip / "truth.csv") for clip in clips]
        parts = [part[part.frame < self.frames] for part in parts]
        return Detections.concatenate(
            [part.replace(frame=part.frame + k * self.frames) for k, part in enumerate(parts)]
        )

    def get(self, method, *clips):
        """The clips play as one recording."""
        path = OUTPUT / "kembhavi" / f"{method} {'+'.join(clip.name for clip in clips)} {self.frames}.npz"
        if not (path.exists() and (self.reuse or path in _made)):
            run = self._make(method, clips)
            path.parent.mkdir(parents=True, exist_ok=True)
            columns = {name: getattr(run.found, name) for name in _COLUMNS}
            np.savez(path, weights=run.weights, places=run.places, **columns)
            _made.add(path)
        with np.load(path) as saved:
            columns = {name: saved[name] for name in _COLUMNS} | {
                "class_names": saved["class_names"].tolist()
            }
            return Run(Detections(**columns), saved["weights"], saved["places"])

    def _play(self, clips):
        for number, clip in enumerate(clips):
            for frame in islice(read_frames(clip), self.frames):
                index = number * self.frames + frame.index
                yield replace(frame, index=index, time=index / _FPS)

    def _make(self, method, clips):
        frames, nothing = self._play(clips), np.empty(0)
        if method == OPTIMOL:
            return Run(Optimol(_model(), *_samples()).detect(frames), nothing, nothing)
        settings, weights = SETTINGS[method], []
        detector = TrafficDetector(_model(), settings)
        if (learner := detector.learner) is None:
            return Run(detector.detect(frames, _LEAST_SCORE), nothing, nothing)
        results = []
        for frame in frames:
            waiting = len(clips) > 1 and frame.index < BACKGROUND_PHASE
            learner.settings = replace(settings, learn_vehicles=False) if waiting else settings
            mkl = learner.local.mkl
            weights.append(mkl.kernel_weights_[[mkl.classes_.tolist().index(name) for name in WATCHED]])
            results += detector.push(frame)
        found = Detections.concatenate([result.detections for result in results + detector.finish()])
        places = learner.local.places[learner.local.labels == BACKGROUND]
        return Run(
            found[found.confidence >= _LEAST_SCORE], np.array(weights), places[~np.isnan(places[:, 0])]
        )


_FPS, _LEAST_SCORE = 5, 0.01
_COLUMNS = ("xyxy", "confidence", "class_id", "frame", "class_names")
_made = set()


@cache
def _model():
    return TrafficDetector(generic_model(), adapt=False).model


@cache
def _samples():
    return generic_samples(_model())
