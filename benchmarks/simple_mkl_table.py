"""Table 1 of Rakotomamonjy et al., "SimpleMKL", JMLR 9 (2008): 20 splits of 70/30 at C = 100."""

import numpy as np
from common import print_table
from mkl_baseline import uci
from sklearn.model_selection import ShuffleSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelsight import SimpleMKLClassifier, kernel_family

# Kernels kept, and accuracy in percent.
PUBLISHED = {
    "liver": (11.2, 65.9),
    "pima": (14.7, 76.5),
    "ionosphere": (23.6, 91.5),
    "wpbc": (15.8, 76.7),
    "sonar": (36.7, 80.6),
}


def measure(name: str) -> list[object]:
    X, y = uci(name)
    kernels = kernel_family([None, *range(X.shape[1])])
    model = make_pipeline(StandardScaler(), SimpleMKLClassifier(kernels, C=100))
    splits = ShuffleSplit(20, test_size=0.3, random_state=0)
    runs = cross_validate(model, X, y, cv=splits, return_estimator=True, error_score="raise")
    fits = [pipeline[-1] for pipeline in runs["estimator"]]
    kept = np.mean([np.count_nonzero(fit.kernel_weights_) for fit in fits])
    gap = max(fit.duality_gap_[0] for fit in fits)
    return [
        name,
        len(kernels),
        kept,
        100 * runs["test_score"].mean(),
        *PUBLISHED[name],
        runs["fit_time"].mean(),
        gap,
    ]


if __name__ == "__main__":
    header = ["Set", "Kernels", "Kept", "Accuracy %", "Published kept", "Published %", "Fit, s", "Worst gap"]
    print_table(header, map(measure, PUBLISHED))
