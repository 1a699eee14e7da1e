from contextlib import nullcontext

import numpy as np
import pytest

from kernelsight import Detections, Frame, FrameResult, InputError, detect_into
from kernelsight.analysis.detector import Detector
from kernelsight.analysis.tracking import Tracker

WIDTH, HEIGHT = 400, 200


class Script(Detector):
    """Every tenth frame a vehicle enters at the left of a lane at y = 50, and drives 20 px a frame."""

    scene = "traffic"

    def __init__(self, label, journal):
        self.label, self.journal, self._tracker = label, journal, Tracker()
        self.source, self.options = {}, {"adapt": bool(journal)}

    def save(self, path):
        pass

    def get_state(self, with_model=True):
        return {}

    def set_state(self, state, frames=()):
        pass

    def _search_next(self, frame):
        try:
            frame.read()
        except InputError as error:
            return [FrameResult(frame.index, frame.time, Detections(), problem=str(error))]
        ages = [age for age in range(frame.index % 10, 18, 10) if age <= frame.index]
        boxes = [(10 + 20 * age, 40, 50 + 20 * age, 60) for age in ages] if self.label else []
        found = Detections(boxes, frame=frame.index, class_names=[self.label or "vehicle"])
        return [FrameResult(frame.index, frame.time, found, np.eye(3), (WIDTH, HEIGHT))]

    def _search_all(self, frames):
        for frame in frames:
            yield from self._search_next(frame)

    def _search_rest(self):
        return []


class Listed(list):
    files, live, given_fps, frame_count = (), False, None, None


@pytest.fixture
def make_run(tmp_path):
    """Writes a run of `Script`, over frames whose grey level is their index."""

    def make(frames=60, fps=5, label="car", name="out", broken=(), journal=None):
        def load(index):
            if index in broken:
                raise InputError(f"{name} is damaged")
            return np.full((HEIGHT, WIDTH), index % 256, np.uint8)

        footage = [Frame(i, fps and i / fps, "", lambda *_, i=i: load(i)) for i in range(frames)]
        footage = Listed(footage)
        footage.inputs = (f"{name}.mp4",)
        with pytest.raises(InputError, match="No frame") if len(broken) == frames else nullcontext():
            detect_into(tmp_path / name, Script(label, journal), footage, overwrite=True)
        return tmp_path / name

    return make
