import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from kernelsight import PHOG, PHOW, Descriptors, GeometricBlur
from kernelsight.features.crops import Batch
from kernelsight.features.phow import _hsv_cells
from kernelsight.io.model_file import load_model, write_model_file

PARTS = pytest.mark.parametrize("part", range(5), ids=["180", "360", "grey", "colour", "blur"], indirect=True)


def scenes(n, size=48, seed=0):
    random = np.random.default_rng(seed)
    coarse = random.integers(20, 200, (n, 7, 7, 3), np.uint8)
    return np.stack([cv2.resize(image, (size, size)) for image in coarse])


def overlap(first, second):
    return np.minimum(first, second).sum(axis=1)


def grid(descriptor, rows, level):
    return rows[:, descriptor.slices[level]].reshape(len(rows), 2**level, 2**level, -1)


@pytest.fixture(scope="module")
def descriptors():
    return Descriptors(random_state=0).fit(scenes(80, seed=1))


@pytest.fixture
def part(request, descriptors):
    return [PHOG(180), PHOG(360), *descriptors.word_pyramids_][request.param]


@PARTS
@pytest.mark.parametrize(
    "crops",
    [
        scenes(19),
        scenes(2, 100)[:, :30],
        scenes(2, 9)[..., 0],
        np.zeros((1, 48, 48, 3), np.uint8),
        np.full((1, 20, 60), 255, np.uint8),
    ],
    ids=["colour", "wide", "tiny grey", "black", "white"],
)
def test_levels_sum_to_one_and_nest(part, crops):
    rows = part.transform(crops)
    assert rows.dtype == np.float32
    assert rows.shape == (len(crops), part.slices[-1].stop)
    assert rows.min() >= 0
    np.testing.assert_allclose(rows[:, part.slices[0]].sum(axis=1), 1, atol=1e-5)
    for level in range(len(part.slices) - 1):
        merged = grid(part, rows, level + 1).reshape(len(rows), 2**level, 2, 2**level, 2, -1).sum(axis=(2, 4))
        np.testing.assert_allclose(merged, grid(part, rows, level), atol=1e-5)


@PARTS
def test_a_shifted_or_resized_crop_is_nearest_to_itself(part):
    large = scenes(12, 100)
    rows = part.transform(large[:, :96, :96])[:, part.slices[2]]
    for changed in (large[:, 2:98, 2:98], large[:, :96:2, :96:2]):
        distances = cdist(part.transform(changed)[:, part.slices[2]], rows, "cityblock")
        assert distances.argmin(axis=1).tolist() == list(range(12))


@PARTS
def test_brightness_matters_little(part):
    crops = np.repeat(scenes(8)[..., :1], 3, axis=3)
    level = part.slices[-1]
    assert overlap(part.transform(crops)[:, level], part.transform(crops + 40)[:, level]).min() > 0.95


@PARTS
def test_faint_noise_looks_flat(part):
    noise = np.random.default_rng(0).integers(100, 102, (4, 48, 48, 3), np.uint8)
    if isinstance(part, PHOG):
        flat, noisy = (part.transform(x)[:, part.slices[-1]] for x in (np.full_like(noise, 100), noise))
        assert overlap(flat, noisy).min() > 0.9
    else:
        noisy, textured = ((part.local_descriptors(Batch(x)) ** 2).sum(axis=2) for x in (noise, scenes(4)))
        assert noisy.mean() < textured.mean() / 2


@PARTS
def test_state_and_clone_give_the_same_values(part):
    crops = scenes(3)
    expected = part.transform(crops)
    np.testing.assert_array_equal(type(part).from_state(part.get_state()).transform(crops), expected)
    refitted = clone(part).fit(scenes(80, seed=1)).transform(crops)
    assert overlap(refitted, expected).min() > 0.9 * len(part.slices)


@pytest.mark.parametrize("degrees", [180, 360])
def test_phog_agrees_with_numpy(degrees):
    crops = scenes(3)[..., 0]
    pixels, n_bins = crops.astype(float), degrees * 16 // 360
    dx, dy = np.zeros((2, *pixels.shape))
    dx[:, :, 1:-1] = pixels[:, :, 2:] - pixels[:, :, :-2]
    dy[:, 1:-1] = pixels[:, :-2] - pixels[:, 2:]
    offsets = np.degrees(np.arctan2(dy, dx))[..., None] / 22.5 - np.arange(n_bins)
    shares = np.maximum(1 - np.abs((offsets + n_bins / 2) % n_bins - n_bins / 2), 0)
    tents = np.maximum(1 - np.abs((np.arange(48) + 0.5) / 6 - 0.5 - np.arange(8)[:, None]), 0) / 6
    cells = np.einsum("nyx,nyxb,ry,cx->nrcb", np.hypot(dx, dy), shares, tents, tents, optimize=True)
    cells += 4 / n_bins
    phog = PHOG(degrees)
    expected = cells / cells.sum(axis=(1, 2, 3), keepdims=True)
    np.testing.assert_allclose(grid(phog, phog.transform(crops), 3), expected, atol=3e-5)


@pytest.mark.parametrize("degrees", [180, 360])
def test_mirroring_permutes_phog(degrees):
    phog, crops = PHOG(degrees), scenes(3)
    cells, mirrored = (grid(phog, phog.transform(x), 3) for x in (crops, crops[:, :, ::-1]))
    bins = (8 - np.arange(cells.shape[3])) % cells.shape[3]
    np.testing.assert_allclose(mirrored[:, :, ::-1][..., bins], cells, atol=1e-6)


def test_only_phog_360_sees_a_half_turn():
    ramp = np.tile(np.arange(48, dtype=np.uint8) * 5, (48, 1))
    crops = np.stack([ramp, ramp[::-1, ::-1], np.rot90(ramp)])
    assert PHOG(180).transform(crops)[:, :8].argmax(axis=1).tolist() == [0, 0, 4]
    assert PHOG(360).transform(crops)[:, :16].argmax(axis=1).tolist() == [0, 8, 4]


@pytest.mark.parametrize("part", [2, 3, 4], indirect=True)
def test_words_are_the_nearest_and_counted_where_they_lie(part):
    crops = scenes(3)
    points = part.local_descriptors(Batch(crops)).reshape(3 * 64, -1) @ part.components_
    votes = np.eye(300)[cdist(points, part.words_).argmin(axis=1)]
    expected = votes.reshape(3, 4, 2, 4, 2, 300).sum(axis=(2, 4)) / 64
    assert np.abs(grid(part, part.transform(crops), 2) - expected).sum() <= 2 / 64


@pytest.mark.parametrize("descriptor", [PHOW(), PHOW(color=True), GeometricBlur()])
def test_mirroring_permutes_local_descriptors(descriptor):
    crops = scenes(2)
    local, mirrored = (
        np.sort(descriptor.local_descriptors(Batch(x)).reshape(2, 8, 8, -1))
        for x in (crops, crops[:, :, ::-1].copy())
    )
    np.testing.assert_allclose(mirrored[:, :, ::-1], local, atol=2e-3)


def test_geometric_blur_ignores_polarity():
    crops = np.repeat(scenes(2)[..., :1], 3, axis=3)
    local, inverted = (GeometricBlur().local_descriptors(Batch(x)) for x in (crops, 255 - crops))
    np.testing.assert_allclose(inverted, local, atol=1e-3)


def test_hue_counts_by_its_short_arc_and_its_chroma():
    def strength(left, right):
        crop = np.full((1, 48, 48, 3), left, np.uint8)
        crop[:, :, 24:] = right
        return _hsv_cells(crop)[..., :4].sum()

    red_to_green = strength((200, 0, 0), (0, 200, 0))
    assert strength((200, 4, 0), (200, 0, 4)) < red_to_green / 20
    assert strength((101, 100, 100), (100, 101, 100)) < red_to_green / 100


def test_bytes_are_the_five_descriptors_scaled(descriptors):
    crops = scenes(20)
    rows = descriptors.transform(crops)
    parts = [PHOG(180), PHOG(360), *descriptors.word_pyramids_]
    levels = [part.transform(crops)[:, level] for part in parts for level in part.slices]
    assert rows.dtype == np.uint8
    assert len(set(descriptors.names)) == 17
    for columns, total, level in zip(descriptors.slices, descriptors.totals, levels, strict=True):
        np.testing.assert_allclose(rows[:, columns], np.minimum(level * total, 255), atol=0.501)
        np.testing.assert_allclose(rows[:, columns].sum(axis=1), total, rtol=0.03)


@pytest.mark.parametrize(("needed", "filled"), [([], []), ([5], range(4, 8)), ([13], range(11, 14))])
def test_skips_descriptors_that_are_not_needed(descriptors, needed, filled):
    crops = scenes(2)
    expected = descriptors.transform(crops)
    for kernel in set(range(17)) - set(filled):
        expected[:, descriptors.slices[kernel]] = 0
    np.testing.assert_array_equal(descriptors.transform(crops, np.isin(range(17), needed)), expected)


def test_survives_a_model_file(descriptors, tmp_path):
    path = tmp_path / "words.safetensors"
    write_model_file(path, "words", descriptors.get_state())
    loaded = load_model(path, "words", Descriptors.from_state, writer="this test")
    np.testing.assert_array_equal(loaded.transform(scenes(2)), descriptors.transform(scenes(2)))
    assert path.stat().st_size < 400_000


def test_takes_no_crops_and_learns_from_black_ones():
    black = np.zeros((5, 48, 48, 3), np.uint8)
    descriptors = Descriptors(random_state=0).fit(black)
    assert descriptors.transform(black[:0]).shape == (0, 20940)
    assert descriptors.transform(black)[0, descriptors.slices[16]].sum() == descriptors.totals[16]


def test_refuses_bad_input(descriptors):
    for call, message in [
        (lambda: PHOG(90).fit(scenes(1)), "180 or 360"),
        (lambda: PHOG().transform(scenes(1)[0]), r"crop\[None\]"),
        (lambda: PHOG().transform(scenes(1) / 255), "uint8"),
        (lambda: PHOW().fit(scenes(4)), "at least 5 crops"),
        (lambda: GeometricBlur(n_words=0).fit(scenes(4)), "n_words"),
        (lambda: descriptors.transform(scenes(1), [0, 3]), "mask of 17"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError):
        PHOW().transform(scenes(1))
