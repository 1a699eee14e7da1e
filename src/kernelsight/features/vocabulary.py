"""Visual words: learning them, and counting them in a spatial pyramid."""

import warnings
from typing import Self

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from kernelsight.features.crops import POINTS, Batch, PyramidDescriptor, batches, check_crops, level_slices
from kernelsight.features.orientations import FAST
from kernelsight.features.patches import check_counts
from kernelsight.state import State

_LEVELS = 3
_COMPONENTS = 31
_SAMPLES_A_WORD = 50
_POINTS_A_CROP = 16
# The share of a crop's mean energy that is added to each point's, so its quiet parts stay short vectors.
_RELATIVE_FLOOR = 0.25


class WordPyramid(PyramidDescriptor):
    """Histograms of the words nearest to a subclass's local descriptors, in 1, 2x2 and 4x4 cells."""

    n_words: int
    random_state: int | np.random.RandomState | None

    def local_descriptors(self, batch: Batch) -> np.ndarray:
        """Float32 (n, POINTS * POINTS, n_values), row by row."""
        raise NotImplementedError

    @property
    def slices(self) -> list[slice]:
        return level_slices(self.n_words, _LEVELS)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the words by k-means on the principal components of a sample of the crops' points."""
        from sklearn.cluster import KMeans  # slow to import, and detection does without it

        check_counts(n_words=self.n_words)
        crops, random = check_crops(X), check_random_state(self.random_state)
        if len(crops) * POINTS**2 < self.n_words:
            raise ValueError(
                f"{self.n_words} words need at least {-(-self.n_words // POINTS**2)} crops, got {len(crops)}."
            )
        n_samples = _SAMPLES_A_WORD * self.n_words
        crops = crops[random.permutation(len(crops))[: n_samples // _POINTS_A_CROP]]
        samples = np.vstack([np.vstack(list(self.local_descriptors(batch))) for _, batch in batches(crops)])
        samples = samples[random.permutation(len(samples))[:n_samples]]
        axes = np.linalg.eigh(np.cov(samples, rowvar=False, bias=True))[1]
        self.components_ = np.ascontiguousarray(axes[:, : -_COMPONENTS - 1 : -1], dtype=np.float32)
        means = KMeans(self.n_words, init="random", n_init=1, max_iter=20, random_state=random)
        # On more threads, k-means would sum in another order.
        with warnings.catch_warnings(), threadpool_limits(1, "openmp"):
            # Plain crops have fewer distinct points than words, which only leaves some words unused.
            warnings.simplefilter("ignore", ConvergenceWarning)
            self.words_ = means.fit(samples @ self.components_).cluster_centers_
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        crops = check_crops(X)
        counts = np.zeros((len(crops), self.slices[-1].stop), np.uint8)
        for rows, batch in batches(crops):
            self.count(batch, counts[rows], 0)
        return counts / np.float32(POINTS**2)

    def count(self, batch: Batch, out: np.ndarray, start: int) -> None:
        """Add the pyramid's counts to uint8 `out`, from column `start` on."""
        local = self.local_descriptors(batch)
        points = np.ones((len(local), _COMPONENTS + 1, POINTS**2), np.float32)
        points[:, :-1] = (local @ self.components_).transpose(0, 2, 1)
        # The nearest word has the greatest p.w - |w|^2 / 2, and a row of ones brings in the second term.
        words = np.column_stack([self.words_, -0.5 * (self.words_**2).sum(axis=1)])
        _count(words @ points, out, start)

    def get_state(self) -> State:
        check_is_fitted(self)
        seed = int(self.random_state) if isinstance(self.random_state, int | np.integer) else None
        parameters = {**self.get_params(), "n_words": len(self.words_), "random_state": seed}
        return {"parameters": parameters, "components": self.components_, "words": self.words_}

    @classmethod
    def from_state(cls, state: State) -> Self:
        pyramid = cls(**state["parameters"])
        pyramid.components_, pyramid.words_ = state["components"], state["words"]
        if pyramid.words_.shape != (pyramid.n_words, _COMPONENTS):
            raise ValueError(f"Expected {pyramid.n_words} words, got an array of {pyramid.words_.shape}.")
        return pyramid


@njit(cache=True, nogil=True, fastmath=FAST, error_model="numpy")
def normalize_contrast(local: np.ndarray, floor: float) -> None:
    """Bring descriptors (n, points, n_values) to at most unit length.

    Those whose squared length is well under `floor` stay short, so noise is not stretched into texture.
    """
    n, n_points, n_values = local.shape
    energies = np.empty(n_points, np.float32)
    for i in range(n):
        total = np.float32(0)
        for p in range(n_points):
            energy = np.float32(0)
            for v in range(n_values):
                energy += local[i, p, v] * local[i, p, v]
            energies[p] = energy
            total += energy
        for p in range(n_points):
            scale = np.float32(1 / np.sqrt(energies[p] + floor + _RELATIVE_FLOOR * total / n_points))
            for v in range(n_values):
                local[i, p, v] *= scale


@njit(cache=True, nogil=True, fastmath=FAST)
def _count(scores: np.ndarray, out: np.ndarray, start: int) -> None:
    """Count each point's best word, from scores of shape (n, words, points)."""
    n, n_words, n_points = scores.shape
    best, nearest = np.empty(n_points, np.float32), np.empty(n_points, np.int32)
    for i in range(n):
        for p in range(n_points):
            best[p], nearest[p] = scores[i, 0, p], 0
        for word in range(1, n_words):
            for p in range(n_points):
                score, so_far = scores[i, word, p], best[p]
                nearest[p] = max(nearest[p], np.int32(word if score > so_far else 0))
                best[p] = max(score, so_far)
        first_cell = 0
        for level in range(_LEVELS):
            side = 1 << level
            for y in range(POINTS):
                for x in range(POINTS):
                    cell = first_cell + y * side // POINTS * side + x * side // POINTS
                    out[i, start + cell * n_words + nearest[y * POINTS + x]] += 1
            first_cell += side * side
