from dataclasses import replace

import cv2
import numpy as np
import pytest

from kernelsight import AerialDetector, Frame, evaluate
from kernelsight.aerial.background import still_scene
from kernelsight.analysis.evaluation import AERIAL
from kernelsight.detections import gather
from kernelsight.features.no_data import mark_no_data
from kernelsight.homography import project


def footprint(index, shape):
    """A slanted patch of data that turns and wanders."""
    box = cv2.boxPoints(((450 + 9 * index, 350 - 5 * index), (640, 520), 20 + 2 * index))
    return cv2.fillConvexPoly(np.zeros(shape, np.uint8), box.astype(np.int32), 1)


def bordered(image, index, quality):
    image = image * footprint(index, image.shape)
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0)


@pytest.mark.parametrize(("tiled", "parked"), [(False, False), (False, True), (True, False)])
def test_a_moving_border_causes_no_detections(wide_flight, wide_images, request, tiled, parked):
    if tiled:
        request.getfixturevalue("small_tiles")
    frames = [Frame.from_array(bordered(image, k, 75), k) for k, image in enumerate(wide_images)]
    detector = AerialDetector(parked=parked)
    results = list(detector.run(frames))
    assert detector.vehicle_length == pytest.approx(24, rel=0.15)
    points = np.array([[300.0, 250], [600, 450]])
    for result, true in zip(results, wide_flight.transforms, strict=True):
        assert project(result.transform, points) == pytest.approx(
            project(true, points), abs=2 if tiled else 1
        )

    depths = np.array([cv2.distanceTransform(footprint(k, (700, 900)), cv2.DIST_L2, 3) for k in range(10)])

    def depth(boxes):
        return depths[boxes.frame, *boxes.centre.astype(int).T[::-1]]

    found, truth = gather(results), wide_flight.truth
    assert depth(found).min() > 0
    at_border = found[depth(found) < (12 if parked else 24)]  # --parked errs on some lawns anyway
    for frame, centre in zip(at_border.frame, at_border.centre, strict=True):
        assert np.hypot(*(truth.centre[truth.frame == frame] - centre).T).min() < 20
    protocol = replace(AERIAL, standing=parked)
    assert evaluate(found[depth(found) > 24], truth[depth(truth) > 24], protocol, (900, 700)).ap > 0.93


@pytest.mark.parametrize("quality", [50, 75, 95])
def test_the_mark_covers_the_ringing_and_little_else(wide_images, quality):
    marked, inside = mark_no_data(bordered(wide_images[0], 0, quality)), footprint(0, (700, 900))
    # A thin wedge may keep its tip, at the frame's edge.
    assert not marked[4:-4][inside[4:-4] == 0].any()
    assert marked[cv2.erode(inside, np.ones((27, 27))) > 0].all()
    contrast = still_scene(marked, 24).contrast
    assert contrast == pytest.approx(wide_images[0][inside > 0].std(), rel=0.05)


def test_a_thin_border_and_a_hole_are_marked_but_a_black_lorry_is_not():
    image = np.full((200, 300), 120, np.uint8)
    image[:, :2] = image[20:70, 200:260] = image[150:164, 100:190] = 0
    marked = mark_no_data(image)
    assert not marked[:, :2].any() and not marked[20:70, 200:260].any() and marked[100:, 10:].all()
