"""From decision values to probabilities."""

import numpy as np
from sklearn.linear_model import LogisticRegression


def fit_sigmoid(decisions: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """Slope and offset of the log odds, for decisions on samples that the classifier was not fitted to.

    One made-up error on each margin keeps the fit finite where the classes separate or one is missing.
    """
    X = np.concatenate([decisions, [-1, -1, 1, 1]])[:, None]
    y = np.concatenate([positive, [False, True, False, True]])
    weights = np.concatenate([np.ones(len(decisions)), [2, 0.1, 0.1, 2]])
    fit = LogisticRegression(C=1e4).fit(X, y, sample_weight=weights)
    return float(fit.coef_.item()), float(fit.intercept_.item())
