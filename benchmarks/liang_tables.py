"""Tables IV-VI and the ROC figure of Liang et al., on `aerial/patches.npz`, by the paper's protocol."""

import resource

import matplotlib.pyplot as plt
import numpy as np
from common import DATA, OUTPUT, print_table, timed
from sklearn.metrics import roc_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelsight import HOG, CascadeClassifier, GMKLClassifier, Haar
from kernelsight.aerial.confirmer import Confirmer, ConfirmerSettings

PAPER_FALSE_POSITIVE_RATE = 0.1442
FUSED, CASCADE = "GMKL (HOG + Haar)", "Cascade"

data = np.load(DATA / "aerial/patches.npz")
train_x, test_x = data["train_x"], data["test_x"]
train_y, test_y = data["train_y"] > 0, data["test_y"] > 0
random = np.random.default_rng(0)


def rates(predicted):
    """False and true positive rates."""
    return predicted[~test_y].mean(), predicted[test_y].mean()


def accuracy(false_rate, true_rate):
    return test_y.mean() * true_rate + (1 - test_y.mean()) * (1 - false_rate)


def table(title, points):
    print(title)
    rows = [[name, true, 1 - false, accuracy(false, true)] for name, (false, true) in points.items()]
    print_table(["Classifier", "True positive rate", "True negative rate", "Accuracy"], rows)


cascade, cascade_seconds = timed(lambda: CascadeClassifier(features=Haar()).fit(train_x, train_y))
balanced = np.concatenate(
    [np.flatnonzero(train_y), random.choice(np.flatnonzero(~train_y), train_y.sum(), replace=False)]
)
descriptors = {"GMKL (HOG)": [HOG()], "GMKL (Haar)": [cascade], FUSED: [HOG(), cascade]}
defaults, curves, seconds = {}, {}, {}
for name, parts in descriptors.items():
    train, test = (np.hstack([part.transform(x) for part in parts]) for x in (train_x[balanced], test_x))
    model = make_pipeline(StandardScaler(), GMKLClassifier())
    _, seconds[name] = timed(lambda model=model, train=train: model.fit(train, train_y[balanced]))
    decisions = model.decision_function(test)
    defaults[name], curves[name] = rates(decisions > 0), roc_curve(test_y, decisions)[:2]
by_stages = [rates(cascade.predict(test_x, stages)) for stages in range(len(cascade.stages_), 0, -1)]
defaults[CASCADE], curves[CASCADE] = by_stages[0], np.transpose(by_stages)
gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

print(f"Cascade: {len(cascade.stages_)} stages, {len(cascade.selected_)} features, {cascade_seconds:.0f} s.")
print(f"Cascade plus fused GMKL: {cascade_seconds + seconds[FUSED]:.0f} s, at most {gigabytes:.2f} GB.\n")
table("Table IV: as trained", defaults)
rate = PAPER_FALSE_POSITIVE_RATE
table("Table V", {name: (rate, np.interp(rate, *curve)) for name, curve in curves.items()})
table(
    "Table VI: best", {name: np.array(curve)[:, accuracy(*curve).argmax()] for name, curve in curves.items()}
)

# The detector's own recipe: mirrored and turned copies, all the negatives, and mining.
copies = np.concatenate([train_x, train_x[:, ::-1], train_x[:, :, ::-1], train_x[:, ::-1, ::-1]])
product = Confirmer.fit(copies, np.empty((len(copies), 0)), np.tile(train_y, 4), ConfirmerSettings(), random)
decisions = product.decide(test_x, np.empty((len(test_x), 0)))
table("With the product's training settings", {FUSED: rates(decisions > 0)})
curves[f"{FUSED}, product settings"] = roc_curve(test_y, decisions)[:2]

for name, curve in curves.items():
    plt.plot(*curve, label=name, marker="o" if name == CASCADE else None)
plt.gca().set(xlim=(0, 0.3), ylim=(0.6, 1), xlabel="False positive rate", ylabel="True positive rate")
plt.legend(loc="lower right")
plt.grid(alpha=0.3)
OUTPUT.mkdir(exist_ok=True)
plt.savefig(OUTPUT / "liang_roc.png", dpi=110, bbox_inches="tight")
