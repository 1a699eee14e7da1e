import cv2
import numpy as np
import pytest

from kernelsight.errors import InputError
from kernelsight.io.clips import find_clips


def make_clip(folder, labelled_frame=0):
    folder.mkdir()
    cv2.imwrite(str(folder / "0.png"), np.zeros((8, 8), np.uint8))
    (folder / "truth.csv").write_text(f"frame,x,y,w,h\n{labelled_frame},1,1,2,2\n")
    return folder


def test_finds_each_clip_once_in_natural_order(tmp_path):
    make_clip(tmp_path / "clip10")
    clips = find_clips(tmp_path, make_clip(tmp_path / "clip2"))
    assert [(c.name, c.frames.frame_count, len(c.truth)) for c in clips] == [
        ("clip2", 1, 1),
        ("clip10", 1, 1),
    ]


def test_explains_what_is_no_clip(tmp_path):
    with pytest.raises(InputError, match="holds no labels"):
        find_clips(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        find_clips(tmp_path / "gone")
    with pytest.raises(InputError, match="Number the frames from 0"):
        find_clips(make_clip(tmp_path / "from-one", labelled_frame=1))
