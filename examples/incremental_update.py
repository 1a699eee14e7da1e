"""Watch new points move the sets L, S and E and the kernel weights (Fig. 3 of Kembhavi et al.).

Run as `python examples/incremental_update.py [PICTURE]`.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from kernelsight import IncrementalMKLClassifier, Kernel

C = 2
rng = np.random.default_rng(3)
# At first height alone tells the classes apart. The new points can be told apart only by x.
old = np.column_stack([rng.uniform(-2, 1.2, 50), np.repeat([0.9, -0.9], 25) + rng.normal(0, 0.55, 50)])
X = np.vstack([old, rng.normal([2.2, -1], 0.2, (8, 2))])
y = np.repeat([0, 1, 0], [25, 25, 8])
colours = np.array(["tab:orange", "tab:blue"])[y]

kernels = [Kernel("rbf", columns=[1], gamma=0.5), Kernel("rbf", columns=[0], gamma=0.5)]
model = IncrementalMKLClassifier(kernels, C=C)
figure, axes = plt.subplots(2, 3, figsize=(13, 5.8), height_ratios=[7, 1], layout="constrained")
grid = np.stack(np.meshgrid(np.linspace(-2.4, 3, 150), np.linspace(-2.7, 2.7, 150)), axis=-1)
stages = [("Before", 0, 50), ("After one new point", 50, 51), ("After seven more", 51, 58)]

for (plane, bars), (title, start, stop) in zip(axes.T, stages, strict=True):
    model.partial_fit(X[start:stop], y[start:stop])
    alpha, points, colour = np.abs(model.dual_coef_[0]), X[:stop], colours[:stop]
    L, S, E = alpha == 0, (alpha > 0) & (alpha < C), alpha == C
    decision = model.decision_function(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    plane.contour(grid[..., 0], grid[..., 1], decision, [-1, 0, 1], colors="grey", linestyles=[":", "-", ":"])
    plane.scatter(*points[L].T, c=colour[L], label="L: beyond the margin")
    plane.scatter(*points[S].T, c=colour[S], edgecolors="black", linewidths=2, s=60, label="S: on the margin")
    plane.scatter(
        *points[E].T, c="none", edgecolors=colour[E], linewidths=1.5, label="E: inside it, or wrong"
    )
    if start:
        plane.scatter(*points[start:].T, c="none", edgecolors="red", marker="s", s=150, label="New")
    plane.set(title=title, xticks=[], yticks=[])
    drawn = bars.barh(["Kernel on y", "Kernel on x"], model.kernel_weights_[0], color=["brown", "green"])
    bars.bar_label(drawn, fmt="%.2f", padding=3)
    bars.set(xlim=(0, 1.15), xticks=[])
    print(f"{title}: weights {model.kernel_weights_[0].round(3)}, L {L.sum()}, S {S.sum()}, E {E.sum()}")

figure.legend(*plane.get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "incremental_update.png", dpi=100)
