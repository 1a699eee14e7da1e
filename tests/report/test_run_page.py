import re
import shutil

import numpy as np
import pytest

from kernelsight import count, write_report
from kernelsight.report import run_page
from kernelsight.traffic.journal import Journal
from kernelsight.traffic.samples import KERNEL_NAMES

LINES = ["west:100,0,100,200", "east:300,0,300,200"]


def read(out):
    """The report's words, by section."""
    html = re.sub(r"<(style|script)\b.*?</\1>", "", write_report(out).read_text("utf-8"), flags=re.S)
    parts = ["top", *re.split(r'<section id="([\w-]+)"[^>]*>', html)]
    words = [" ".join(re.sub(r"<[^>]*>|&nbsp;", " ", part).split()) for part in parts]
    return dict(zip(words[::2], words[1::2], strict=True))


def test_a_run_that_is_not_counted_yet(make_run):
    page = read(make_run())
    assert "6 tracks of moving vehicles" in page["top"] and "12 s recorded" in page["top"]
    assert list(page) == ["top", "tracks", "density", "samples", "about"]


def test_a_still_shows_what_it_found(make_run):
    assert "1 standing, or seen only briefly" in read(make_run(1))["top"]


def test_counts_flows_and_speeds(make_run):
    out = make_run()
    count(out, LINES, interval="5s", start_time="23:59:55", ground_resolution=0.1)
    page = read(out)
    assert "6 counted at west 5 counted at east" in page["top"]
    assert "west → right 6 6 36 36" in page["counts"] and "All crossings 11 11" in page["counts"]
    assert "23:59:55 \N{EN DASH} 00:00:00 0 3 0 2 5" in page["over-time"]
    assert "00:00:05 \N{EN DASH} 00:00:10 * 0 1 0 1 2" in page["over-time"]
    assert "From west 0 5 5 From east 0 0 0" in page["flows"]
    assert "All 6 36 36 36" in page["speeds"]


def test_the_busiest_hour_slides_over_quarters(make_run):
    out = make_run(120, fps=1 / 60)
    (out / "tracks.csv").unlink()
    rows = [
        f"{frame + step},{80 + 40 * step},40,20,20,{frame}"
        for frame in (5, 50, 65, 80, 95)
        for step in (0, 1)
    ]
    (out / "detections.csv").write_text("\n".join(["frame,x,y,w,h,track_id", *rows]))
    count(out, "gate:110,0,110,200", start_time="07:00")
    assert "4 crossings in the busiest 1 h, 07:45 to 08:45" in read(out)["top"]


@pytest.mark.parametrize("fps", [5, None])
@pytest.mark.parametrize(("frames", "label", "counted"), [(60, "car", 6), (60, None, 0), (1, "car", 0)])
def test_runs_without_times_or_vehicles(make_run, fps, frames, label, counted):
    out = make_run(frames, fps, label)
    assert ("No vehicles were tracked" in read(out)["top"]) == (label is None)
    count(out, LINES[0])
    page = read(out)
    assert f"{counted} counted at west" in page["top"]
    assert ("Time into the recording" if fps else "Frame") in page["over-time"]


@pytest.mark.parametrize(("broken", "listed"), [({7, 8}, 2), (range(60), 20)])
def test_frames_left_out_are_listed(make_run, broken, listed):
    page = read(make_run(broken=broken))
    assert f"{len(broken)} of 60 frames were left out" in page["top"]
    assert page["left-out"].count("out is damaged") == listed


def test_a_folder_made_by_hand(tmp_path):
    (tmp_path / "run.json").write_text('{"size": [400, 200]}')
    (tmp_path / "frames.csv").write_text("frame\n" + "\n".join(map(str, range(10))))
    rows = (f"{frame};{20 * frame};40;40;20" for frame in range(10))
    (tmp_path / "detections.csv").write_text("\n".join(["frame;x;y;w;h", *rows]))
    page = read(tmp_path)
    assert "1 track of a moving" in page["top"] and "no picture of the scene" in page["tracks"]


def test_adaptation_is_shown_from_the_folder_alone(make_run, tmp_path):
    journal = Journal()
    for frame in (5, 20):
        journal.note_weights(frame, ["background", "van"], np.full((1, len(KERNEL_NAMES)), 0.05))
        journal.note_patches(frame, ["van", "background"], np.zeros((2, 48, 48, 3), np.uint8))
    text = read(shutil.move(make_run(journal=journal), tmp_path / "moved"))["adaptation"]
    assert "Learned as vehicles van 5 van 20 Learned as background 5 20" in text
    assert "Kernel weights over time" in text and "Motion 0.050" in text


def test_a_long_run_is_drawn_from_excerpts(make_run, monkeypatch):
    out = make_run(300)
    monkeypatch.setattr(run_page, "_EXCERPTS", 3)
    monkeypatch.setattr(run_page, "_EXCERPT_BYTES", 1000)
    page = read(out)
    assert "30 tracks of moving" in page["top"] and "in 3 stretches" in page["density"]
    assert 3 <= int(re.search(r"(\d+) of 30 are drawn", page["tracks"])[1]) < 15
