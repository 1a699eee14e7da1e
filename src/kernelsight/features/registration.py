"""The homography between two frames of a moving camera, with a check that it is real."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from kernelsight.features.no_data import filled, gaps, grow
from kernelsight.homography import project

MIN_MATCHES = 12
MIN_AGREEING_SHARE = 0.25
MAX_AREA_CHANGE = 2.0

_GRID = 12
_INLIER_PX = 1.0
_COARSE_PX = 160
_CORNER_SEARCH_PX = 320
_TRACK_WINDOW = (11, 11)
_TRACK_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02)


def register(image: np.ndarray, reference: np.ndarray, marked: bool = False) -> np.ndarray | None:
    """Return the homography from `image` to `reference`, or None if they share no view.

    Both are grey uint8 arrays of one shape, and pixel centres lie at whole numbers. A rough guess is
    refined by tracking corners from all over the frame, and stands if enough of them agree.
    With `marked`, their `NO_DATA` pixels are left out.
    """
    holes, reference_holes = (gaps(image), gaps(reference)) if marked else (None, None)
    image, reference = filled(image, holes), filled(reference, reference_holes)
    corners = spread_corners(reference, reference_holes)
    if len(corners) < MIN_MATCHES:
        return None
    for guess in _rough_guesses(image, reference):
        homography = _refine(image, reference, _clear_of(holes, corners, guess), guess)
        if homography is not None:
            return homography
    return None


def translation(offset: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1]])


def warp(image: np.ndarray, homography: np.ndarray) -> np.ndarray:
    return cv2.warpPerspective(image, homography, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def outline(shape: tuple[int, ...]) -> np.ndarray:
    """The centres of an image's corner pixels, clockwise."""
    return np.array([[0.0, 0.0], [1, 0], [1, 1], [0, 1]]) * (shape[1] - 1, shape[0] - 1)


def spread_corners(image: np.ndarray, holes: np.ndarray | None = None) -> np.ndarray:
    """The best corner in each cell of a grid, so that no busy roof outvotes the ground."""
    small, step = _shrink(image, _CORNER_SEARCH_PX)
    margin = _TRACK_WINDOW[0] // 2
    strength = cv2.cornerMinEigenVal(small, 3)
    if holes is not None:
        strength[grow(_shrink(holes, _CORNER_SEARCH_PX)[0], margin) > 0] = 0
    strength = strength[margin:-margin, margin:-margin]
    side = max(4, int(np.sqrt(strength.size) / _GRID))
    rows, columns = strength.shape[0] // side, strength.shape[1] // side
    blocks = strength[: rows * side, : columns * side].reshape(rows, side, columns, side).swapaxes(1, 2)
    cells = blocks.reshape(rows * columns, side * side)
    row, column = np.divmod(np.arange(rows * columns), max(columns, 1))
    down, right = np.divmod(cells.argmax(1), side)
    points = np.column_stack([column * side + right, row * side + down]) + margin
    return ((points + 0.5) * step - 0.5)[cells.max(1) > 1e-7].astype(np.float32)


def _clear_of(holes: np.ndarray | None, corners: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The corners that should be seen in an image with these holes."""
    if holes is None:
        return corners
    x, y = np.clip(project(np.linalg.inv(guess), corners), 0, outline(holes.shape)[2]).astype(int).T
    return corners[grow(holes, _TRACK_WINDOW[0] // 2)[y, x] == 0]


def _shrink(image: np.ndarray, side: int) -> tuple[np.ndarray, int]:
    step = max(1, round(np.sqrt(image.size) / side))
    whole = image[: image.shape[0] // step * step, : image.shape[1] // step * step]
    return cv2.resize(whole, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA), step


def _rough_guesses(image: np.ndarray, reference: np.ndarray) -> Iterator[np.ndarray]:
    """A shift, which is cheap; then matched keypoints, which also follow a turn or a zoom."""
    (first, step), (second, _) = _shrink(image, _COARSE_PX), _shrink(reference, _COARSE_PX)
    taper = cv2.createHanningWindow(first.shape[::-1], cv2.CV_32F)
    (right, down), _ = cv2.phaseCorrelate(first.astype(np.float32), second.astype(np.float32), taper)
    yield translation((right * step, down * step))

    orb = cv2.ORB.create(1500, edgeThreshold=15, fastThreshold=10)
    points, codes = orb.detectAndCompute(cv2.equalizeHist(image), None)
    targets, target_codes = orb.detectAndCompute(cv2.equalizeHist(reference), None)
    if min(len(points), len(targets)) < MIN_MATCHES:
        return
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(codes, target_codes)
    guess = _robust_homography(
        np.array([points[pair.queryIdx].pt for pair in pairs]),
        np.array([targets[pair.trainIdx].pt for pair in pairs]),
        tolerance=3.0,
        required=MIN_MATCHES,
    )
    if guess is not None and _is_plausible(guess, image.shape):
        yield guess


def _refine(
    image: np.ndarray, reference: np.ndarray, corners: np.ndarray, guess: np.ndarray
) -> np.ndarray | None:
    back = np.linalg.inv(guess)
    expected = project(back, corners)
    corners = corners[((expected > 3) & (expected < outline(image.shape)[2] - 3)).all(1)]
    if len(corners) < MIN_MATCHES:
        return None
    # The tracker assumes equal brightness.
    moved = warp(image, guess)
    (mean, deviation), (goal_mean, goal_deviation) = cv2.meanStdDev(moved), cv2.meanStdDev(reference)
    gain = goal_deviation.item() / max(deviation.item(), 1e-3)
    moved = cv2.addWeighted(moved, gain, moved, 0, goal_mean.item() - gain * mean.item())
    tracked, status, _ = cv2.calcOpticalFlowPyrLK(
        reference,
        moved,
        corners,
        corners.copy(),
        winSize=_TRACK_WINDOW,
        maxLevel=2,
        criteria=_TRACK_STOP,
        minEigThreshold=1e-6,
    )
    kept = status.ravel() == 1
    homography = _robust_homography(
        project(back, tracked[kept]),
        corners[kept],
        tolerance=_INLIER_PX * max(1.0, np.sqrt(image.size) / 800),
        required=max(MIN_MATCHES, MIN_AGREEING_SHARE * len(corners)),
    )
    if homography is None or not _is_plausible(homography, image.shape):
        return None
    return homography if _correlation(image, homography, reference, corners) > 0.5 else None


def _robust_homography(
    points: np.ndarray, targets: np.ndarray, tolerance: float, required: float
) -> np.ndarray | None:
    if len(points) < required:
        return None
    homography, agreeing = cv2.findHomography(points, targets, cv2.USAC_ACCURATE, tolerance)
    return homography if homography is not None and agreeing.sum() >= required else None


def _is_plausible(homography: np.ndarray, shape: tuple[int, ...]) -> bool:
    """No fold, mirror or sudden zoom."""
    before = outline(shape).astype(np.float32)
    after = project(homography, before).astype(np.float32)
    change = cv2.contourArea(after, oriented=True) / cv2.contourArea(before, oriented=True)
    return cv2.isContourConvex(after) and 1 / MAX_AREA_CHANGE < change < MAX_AREA_CHANGE


def _correlation(
    image: np.ndarray, homography: np.ndarray, reference: np.ndarray, corners: np.ndarray
) -> float:
    """Median correlation of the pixels around the corners: a tracker also settles on mere noise."""
    x, y = corners.astype(int).T[:, :, None]
    down, right = np.mgrid[-4:5:2, -4:5:2].reshape(2, -1)
    points = np.stack([x + right, y + down], -1)
    places = (
        project(np.linalg.inv(homography), points.reshape(-1, 2)).reshape(points.shape).astype(np.float32)
    )
    seen = cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    a, b = seen.astype(np.float32), reference[y + down, x + right].astype(np.float32)
    a, b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True)
    return float(np.median((a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1) + 1e-6)))
