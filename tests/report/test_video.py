import av
import cv2
import numpy as np
import pytest

from kernelsight.detections import Detections
from kernelsight.errors import InputError, InputWarning
from kernelsight.frame import Frame
from kernelsight.io.frames import read_frames
from kernelsight.report.video import write_annotated_video


def test_writes_boxes_into_a_video_that_browsers_play(tmp_path):
    path, pixels = tmp_path / "a.mp4", np.full((121, 161, 3), 100, np.uint8)
    frames = [Frame.from_array(pixels, index) for index in range(3)]
    write_annotated_video(path, frames, Detections([[40, 40, 90, 70]], frame=1), 2.5, "Simulated")
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.name, stream.pix_fmt, stream.width, stream.height) == ("h264", "yuv420p", 162, 122)
    written = list(read_frames(path))
    assert [frame.time for frame in written] == pytest.approx([0, 0.4, 0.8])
    assert [frame.read()[70, 60, 0] > 200 for frame in written] == [False, True, False]
    assert (pixels == 100).all()


def test_unreadable_frames_are_left_out(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.zeros((32, 32), np.uint8))
    (tmp_path / "0.png").touch()
    with pytest.warns(InputWarning, match=r"0\.png"):
        write_annotated_video(tmp_path / "a.mp4", read_frames(tmp_path), Detections(), 2)
    assert read_frames(tmp_path / "a.mp4").frame_count == 1
    with pytest.raises(InputError, match="no readable frame"):
        write_annotated_video(tmp_path / "a.mp4", [], Detections(), 2)
