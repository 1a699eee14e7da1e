"""Tune C on kernel matrices of your own: here, one for each quarter of an image of a digit."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

from kernelsight import SimpleMKLClassifier

digits = load_digits(n_class=5)
images, y = digits.images / 16, digits.target
quarters = [images[:, top : top + 4, left : left + 4].reshape(-1, 16) for top in (0, 4) for left in (0, 4)]
K = np.stack([rbf_kernel(quarter, gamma=0.5) for quarter in quarters], axis=-1)

n = 400
search = GridSearchCV(SimpleMKLClassifier("precomputed"), {"C": [1, 10]}, cv=3).fit(K[:n, :n], y[:n])
print(f"Accuracy {search.score(K[n:, :n], y[n:]):.3f} with {search.best_params_}")
print("Each digit's weights on the quarters:", search.best_estimator_.kernel_weights_.round(2), sep="\n")
