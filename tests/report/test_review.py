import numpy as np
import pytest

from kernelsight.analysis.evaluation import AERIAL, PLAIN, Review, Trial, evaluate, find_errors
from kernelsight.detections import Detections
from kernelsight.report.review import write_review

IMAGES = [np.full((100, 100), 90, np.uint8)] * 3
TRUTH = Detections([[10, 10, 30, 30], [60, 60, 80, 80]], frame=[0, 2], class_names=["<b>car"], moving=1)
FOUND = "frame,x,y,w,h,score\n0,10,10,20,20,0.9\n0,50,5,20,20,0.8\n1,50,5,20,20,0.7\n2,60,60,20,20,0.3\n"


@pytest.mark.parametrize("rules", [PLAIN, AERIAL])
def test_the_errors_are_those_that_evaluate_counts(rules):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 180, (300, 2))
    truth = Detections(
        np.hstack([corners, corners + 20]), frame=np.arange(300) // 10, moving=corners[:, 0] > 40
    )
    found = truth.replace(
        xyxy=truth.xyxy + np.tile(random.normal(0, 6, (300, 2)), 2), confidence=random.random(300)
    )
    result, errors = evaluate(found, truth, rules, (200, 200)), find_errors(found, truth, rules, (200, 200))
    assert len(errors.false_alarms) == result.false_alarms > 0
    assert len(errors.misses) == result.truths - result.hits > 0


def test_evaluate_writes_curves_and_crops(command, write_clip, tmp_path):
    clip, page = write_clip(IMAGES, TRUTH), tmp_path / "page.html"
    (tmp_path / "found.csv").write_text(FOUND)
    arguments = ("evaluate", tmp_path / "found.csv", clip, "--report", page)
    assert command(*arguments)[0] == 0
    html = page.read_text()
    assert html.count("<img") == html.count("<polyline") == 2
    assert "vehicle, score 0.80" in html and "1 more like it" in html
    assert "&lt;b&gt;car, score 0.30" in html and "<b>car" not in html
    assert "already exists" in command(*arguments)[1]

    for image in clip.glob("*.png"):
        image.unlink()
    assert "no crops" in command(*arguments, "--overwrite")[1]
    assert "no crops" in page.read_text() and "<img" not in page.read_text()


def test_a_page_for_no_detections(tmp_path):
    write_review(tmp_path / "page.html", Review([Trial("clip", Detections(), TRUTH)]))
    assert "Misses: 2 of 2" in (tmp_path / "page.html").read_text()
