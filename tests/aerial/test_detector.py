import runpy
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from kernelsight import AerialDetector, Frame, InputError, InputWarning, evaluate, read_frames, write_run
from kernelsight.analysis.evaluation import AERIAL
from kernelsight.detections import gather
from kernelsight.frame import Header
from kernelsight.homography import project
from kernelsight.io.model_file import read_model_file, write_model_file
from kernelsight.simulation.flight import Flight


def as_frames(images):
    return [Frame.from_array(image, index) for index, image in enumerate(images)]


def problems(images):
    results = list(AerialDetector(vehicle_length=24).run(as_frames(images)))
    assert [result.index for result in results] == list(range(len(images)))
    return {result.index: result.problem for result in results if result.problem}


def test_finds_the_moving_vehicles_and_the_camera_motion(flight):
    detector = AerialDetector()
    results = list(detector.run(iter(flight.frames)))
    score = evaluate(gather(results), flight.truth, AERIAL, flight.size)
    assert score.f1 > 0.85 and score.iou > 0.65 and score.moving_right > 0.95
    assert detector.vehicle_length == pytest.approx(24, rel=0.15)
    points = np.array([[100.0, 100], [400, 300]])
    for result, true in zip(results, flight.transforms, strict=True):
        assert project(result.transform, points) == pytest.approx(project(true, points), abs=1)


@pytest.mark.parametrize(("timed", "length"), [(True, None), (False, None), (False, 24)])
def test_fast_video_is_searched_against_frames_further_apart(timed, length):
    flight = Flight(seed=1, frames=60, size=(400, 300), vehicle_length=24, fps=30)
    frames = [frame if timed else replace(frame, time=None) for frame in flight.frames]
    detector = AerialDetector(vehicle_length=length)
    assert evaluate(detector.detect(frames), flight.truth, AERIAL, flight.size).f1 > 0.8
    assert (detector.options["key_stride"] == 1) if timed else (detector.options["key_stride"] > 3)


def test_slow_frames_without_times_are_all_key_frames():
    flight, detector = Flight(seed=1, frames=30, size=(400, 300), vehicle_length=24), AerialDetector()
    detector.measure(replace(frame, time=None) for frame in flight.frames)
    assert detector.options["key_stride"] == 1


def test_vehicles_of_five_pixels():
    flight = Flight(seed=2, frames=5, size=(300, 240), vehicle_length=5, fps=1.25)
    truth = flight.truth.replace(xyxy=np.hstack([flight.truth.centre - 4, flight.truth.centre + 4]))
    assert (
        evaluate(AerialDetector(vehicle_length=5).detect(flight.frames), truth, AERIAL, flight.size).f1 > 0.8
    )


@pytest.mark.parametrize("stop", [1, 10])
def test_a_saved_detector_goes_on_as_an_unbroken_run(flight, tmp_path, stop):
    frames, detector = list(flight.frames), AerialDetector(vehicle_length=24)
    expected = detector.detect(frames, min_score=0)
    results = [result for frame in frames[:stop] for result in detector.push(frame)]
    write_model_file(tmp_path / "state", "detector", detector.get_state())
    detector = AerialDetector.from_state(read_model_file(tmp_path / "state", "detector"))
    results += [result for frame in frames[stop:] for result in detector.push(frame)] + detector.finish()
    found = gather(results, min_score=0)
    assert found.xyxy == pytest.approx(expected.xyxy, abs=1e-3)
    assert found.confidence == pytest.approx(expected.confidence, abs=1e-4)


@pytest.mark.parametrize("place", [0, 1, 5, 11])
@pytest.mark.parametrize(("fault", "words"), [("blank", "could not be registered"), ("size", "one size")])
def test_one_bad_frame_costs_only_itself(flight_images, place, fault, words):
    images = list(flight_images)
    images[place] = np.zeros_like(images[0]) if fault == "blank" else images[place][:200]
    found = problems(images)
    assert list(found) == [place]
    assert words in found[place] and f"frame {place}" in found[place]


def test_a_cut_starts_a_new_shot_with_no_way_back_to_frame_0(flight_images):
    images = flight_images[:6] + [image[::-1] for image in flight_images[6:]]
    results = list(AerialDetector(vehicle_length=24).run(as_frames(images)))
    assert not any(result.problem for result in results)
    assert [result.transform is None for result in results] == [False] * 6 + [True] * 6


def test_detect_warns_of_a_frame_left_out(flight_images):
    with pytest.warns(InputWarning, match="frame 4"):
        AerialDetector(vehicle_length=24).detect(as_frames([*flight_images[:4], flight_images[4] * 0]))


def test_asks_for_the_length_where_nothing_moves(flight_images):
    with pytest.raises(InputError, match="--vehicle-length"):
        AerialDetector().detect(as_frames(flight_images[:1] * 5))


def test_memory_does_not_grow_with_the_frames(flight_images):
    detector = AerialDetector(vehicle_length=24)
    held = []
    tracemalloc.start()
    for index in range(60):
        detector.push(Frame.from_array(flight_images[abs(index % 22 - 11)], index))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[20] < 3 * flight_images[0].nbytes


def test_accuracy_on_real_footage(shared, tmp_path):
    pairs = []
    for folder in (shared / "data/aerial/kit/test").iterdir():
        results = AerialDetector().run(read_frames(folder))
        write_run(tmp_path / folder.name, results, inputs=[folder], model={}, options={})
        pairs.append((tmp_path / folder.name / "detections.csv", folder / "truth.csv"))
    figures = runpy.run_path(str(shared / "score.py"))["score"]("aerial", pairs)
    assert figures["f1"] >= 0.93 and figures["iou"] >= 0.7


def test_the_run_takes_over_the_frames_that_the_survey_decoded(flight):
    reads = []

    def counted(frame):
        def load(window, grey):
            reads.append(frame.index)
            return frame.load(window, grey)

        return replace(frame, load=load, peek=lambda: Header(flight.size))

    AerialDetector().detect([counted(frame) for frame in flight.frames])
    assert sorted(reads) == list(range(flight.frame_count))


def test_detection_does_without_scikit_learn():
    script = """if True:
        import sys
        from kernelsight import AerialDetector, detect_into
        from kernelsight.simulation.flight import Flight
        assert len(AerialDetector(vehicle_length=24, parked=True).detect(Flight(0, 3, (320, 240), 24)))
        assert "sklearn" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)
