import cv2
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates, uniform_filter

from kernelsight.features.channels import BOX_PX, CHANNELS, MOTION, WINDOW_VALUES, Pyramid, without_motion


def picture(width=96, height=72, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 3, width // 3, 3), np.uint8)
    return cv2.resize(coarse, (width, height))


def grey(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def pyramid_of(image, background=None):
    return Pyramid.of(image, grey(image), None if background is None else grey(background))


def padded_level(pyramid, level):
    start, rows, columns = pyramid.layout[level]
    return pyramid.cells[start : start + rows * columns].reshape(rows, columns, CHANNELS)


def cell_means(values):
    return values.reshape(len(values) // 4, 4, -1, 4).mean((1, 3))


def gradients(values):
    padded = np.pad(values, ((1, 1), (0, 0)), mode="edge")
    return np.pad(values[:, 2:] - values[:, :-2], ((0, 0), (1, 1))) + 1j * (padded[2:] - padded[:-2])


def test_the_finest_level_equals_plain_numpy():
    image, behind = picture(), picture(seed=1)
    own, old = grey(image).astype(float), grey(behind).astype(float)
    edges, old_edges = gradients(own), gradients(old)
    colour = image.transpose(2, 0, 1).astype(int)
    for _ in range(2):
        colour = (colour.reshape(3, colour.shape[1] // 2, 2, -1, 2).sum((2, 4)) + 2) // 4
    cast = colour.mean((1, 2), keepdims=True)
    floor, light = 2 + 0.025 * cast.mean(), cell_means(own)
    unit = 1 / (uniform_filter(cell_means(abs(edges)), 5, mode="mirror") + floor)

    def strength(values, gain):
        value = cell_means(np.maximum(values, 0)) * unit * gain
        return 2 * value / (1 + value)

    along = [abs((edges * np.exp(-1j * angle)).real) for angle in np.radians(range(0, 180, 30))]
    step = (light - uniform_filter(light, 9, mode="mirror")) * unit
    red, green, blue = colour - cast
    warm, leafy = red - blue, green - (red + blue) / 2
    changed = (own - old) ** 2 / ((own - old) ** 2 + 200)
    kept = np.maximum(1.5 * (edges * old_edges.conj()).real / (abs(edges) + 1), 0) + 2
    expected = [
        *(strength(part - 0.866 * abs(edges), 10) for part in along),
        strength(abs(edges), 1),
        1 - 2 * floor * unit,
        1.5 * step / (1 + abs(step)),
        cell_means(np.maximum(own - 200, 0)) / 55,
        warm / (40 + abs(warm)),
        leafy / (20 + abs(leafy)),
        1.5 * cell_means(changed),
        cell_means(changed * np.sign(own - old)),
        strength(abs(edges) - kept, 2),
        strength(abs(old_edges) - kept, 1),
    ]
    cells = padded_level(pyramid_of(image, behind), 0)
    assert_allclose(cells, np.pad(np.dstack(expected), ((3, 3), (3, 3), (0, 0))), atol=1e-4)


def test_levels_are_half_an_octave_apart_and_reach_the_whole_height():
    pyramid = pyramid_of(picture(640, 480))
    assert_allclose(pyramid.steps[1:] / pyramid.steps[:-1], 2**0.5, rtol=0.08)
    assert 480 / 2**0.5 < 6 * pyramid.steps[-1, 1] <= 480


def test_a_coarser_level_is_like_the_finest_of_a_smaller_picture():
    image = cv2.resize(picture(), None, fx=4, fy=4)
    halved = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    coarse, fine = padded_level(pyramid_of(image), 2), padded_level(pyramid_of(halved), 0)
    assert np.corrcoef(coarse.ravel(), fine.ravel())[0, 1] > 0.9995


def test_windows_equal_bilinear_sampling_inside_and_outside_the_picture():
    pyramid, random = pyramid_of(picture(), picture(seed=1)), np.random.default_rng(0)
    corners = random.uniform(-60, 130, (200, 2))
    boxes = np.hstack([corners, corners + np.exp(random.uniform(0.5, 5.5, (200, 2)))])
    for box, window in zip(boxes, pyramid.windows(boxes), strict=True):
        size = box[2:] - box[:2]
        level = np.clip(round(np.log2(size.prod() / BOX_PX**2)), 0, len(pyramid.layout) - 1)
        x, y = ((box[:2] + (np.arange(8)[:, None] - 0.5) * size / 6) / pyramid.steps[level] + 2.5).T
        places = np.meshgrid(y, x, np.arange(CHANNELS), indexing="ij")
        expected = map_coordinates(padded_level(pyramid, level), places, order=1, mode="nearest")
        assert_allclose(window, expected.ravel(), atol=1e-5)


def test_the_scan_gives_the_highest_peaks_of_a_plain_correlation():
    pyramid = pyramid_of(picture(), picture(seed=1))
    template = np.random.default_rng(0).normal(size=(8, 8, CHANNELS)).astype(np.float32)
    templates, peaks = np.array([template.ravel(), template.ravel()[::-1]]), []
    for level in range(len(pyramid.layout)):
        windows = sliding_window_view(padded_level(pyramid, level), template.shape)[:, :, 0]
        scores = np.tensordot(windows, template, 3)
        around = np.pad(scores, 1, constant_values=-np.inf)
        rivals = np.max([around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]], axis=0)
        peaks += scores[scores > rivals].tolist()
    for count in 10, 10_000:
        squares, responses = pyramid.scan(templates, count)
        assert_allclose(responses, pyramid.windows(squares) @ templates.T, atol=1e-3)
        assert_allclose(np.sort(responses[:, 0]), np.sort(peaks)[-count:], atol=1e-3)
    ranked = np.sort(peaks)[::-1]
    assert [len(pyramid.scan(templates, 20, ranked[rank] + 1e-3)[0]) for rank in (3, 14, 30)] == [10, 14, 20]


def test_motion_changes_only_its_own_channels_and_only_where_it_is():
    behind = picture()
    image = behind.copy()
    image[24:48, 32:64] = 255
    boxes, moving = np.array([[32.0, 24, 64, 48]]), pyramid_of(image, behind)
    assert_array_equal(without_motion(moving.windows(boxes)), pyramid_of(image).windows(boxes))
    assert not pyramid_of(image).cells[:, MOTION].any()
    change = moving.change()
    assert change[6:12, 8:16].min() > 0.8
    change[5:13, 7:17] = 0
    assert change.max() < 0.02


@pytest.mark.parametrize("size", [(4, 4), (32, 32), (37, 53), (301, 9)])
@pytest.mark.parametrize("value", [0, 255])
def test_flat_pictures_of_any_size_give_finite_windows(size, value):
    image = np.full((*size, 3), value, np.uint8)
    pyramid = pyramid_of(image, image)
    windows = pyramid.windows(pyramid.scan(np.ones((1, WINDOW_VALUES)), 5)[0])
    assert np.isfinite(pyramid.cells).all() and np.isfinite(windows).all()
    assert pyramid.windows(np.empty((0, 4))).shape == (0, WINDOW_VALUES)


def test_the_pyramid_does_not_depend_on_where_memory_lies():
    random = np.random.default_rng(0)
    image = random.integers(0, 256, (120, 160, 3), dtype=np.uint8)
    grey, background = image[:, :, 0].copy(), image[:, :, 1].copy()
    held, results = [], set()
    for _ in range(300):
        held = held[::2] + [np.empty(size, np.uint8) for size in random.integers(1, 3000, 40)]
        results.add(Pyramid.of(image, grey, background).cells.tobytes())
    assert len(results) == 1
