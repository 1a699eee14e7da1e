"""Figs. 5, 7b, 7c, 8 and 10 of Kembhavi et al. on the toll road, and what each part of adaptation gains.

The model has seen only photos. Tables are printed, and plots go to docs/.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import print_table
from kembhavi_runs import BACKGROUND_PHASE, GENERIC, IMKL, OPTIMOL, OURS, SETTINGS, SUM, WATCHED, Runs
from matplotlib.colors import PowerNorm
from scipy.stats import entropy
from traffic_clips import NIGHT, NOON, TOLL_ROAD

from kernelsight import evaluate
from kernelsight.analysis.evaluation import TRAFFIC
from kernelsight.traffic.samples import KERNEL_NAMES

DOCS = Path(__file__).resolve().parents[1] / "docs"
COMPARED = [GENERIC, OPTIMOL, SUM, IMKL, OURS]
CELL_EDGES = (np.arange(0, 481, 40), np.arange(0, 641, 40))
STRETCH = 50


def panels(rows, columns, size, **options):
    return plt.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]


def save(name):
    plt.savefig(DOCS / f"kembhavi_{name}.png", dpi=75)
    plt.close()


def additions(runs):
    def aps(method):
        found = [evaluate(runs.get(method, clip).found, runs.truth(clip), TRAFFIC).ap for clip in TOLL_ROAD]
        return np.append(found, np.mean(found))

    def row(method):
        own, base = aps(method), OURS if method.startswith(f"{OURS},") else IMKL
        return [method, *(f"{ap:.3f}" for ap in own), f"{own[-1] - aps(base)[-1]:+.3f} on {base}"]

    print_table(["AP", *(clip.name for clip in TOLL_ROAD), "Mean", "Gain"], map(row, SETTINGS))


def classes(runs):
    truths, rows = [runs.truth(clip) for clip in TOLL_ROAD], {method: [method] for method in COMPARED}
    for axes, label in zip(panels(1, 3, (12, 3.6), sharey=True), ("bus", "car", None), strict=True):
        for method in COMPARED:
            found = [runs.get(method, clip).found for clip in TOLL_ROAD]
            result = evaluate(found, truths, replace(TRAFFIC, label=label))
            axes.plot(result.curve.recall, result.curve.precision, label=method)
            rows[method].append(f"{result.ap:.3f}")
        title = f"{label or 'any vehicle'} ({result.truths} true boxes)"
        axes.set(title=title, xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(COMPARED))
    save("precision_recall")
    print_table(["AP, clips pooled", "Bus", "Car", "Any vehicle"], rows.values())


def coverage(runs):
    rows = []
    for line, method in zip(panels(2, len(TOLL_ROAD), (11, 4.4)), (f"{IMKL}, no entropy", IMKL), strict=True):
        rows.append([method])
        for axes, clip in zip(line, TOLL_ROAD, strict=True):
            counts = np.histogram2d(*runs.get(method, clip).places.T[::-1], CELL_EDGES)[0]
            image = axes.imshow(counts, cmap="magma", vmin=0, vmax=10)
            axes.set(title=f"{clip.name}: {method}", xticks=[], yticks=[])
            axes.title.set_size(9)
            rows[-1].append(f"{(counts > 0).mean():.0%}, {entropy(counts.ravel(), base=2):.2f} bits")
    axes.figure.colorbar(image, ax=axes.figure.axes, label="Background samples in a cell", extend="max")
    save("coverage")
    print_table(["40 px cells covered, and entropy", *(clip.name for clip in TOLL_ROAD)], rows)


def weights(runs):
    moments = {"start": 0, "background only": BACKGROUND_PHASE, "end of day": runs.frames, "end of night": -1}
    families, rows = np.array([name.split()[0] for name in KERNEL_NAMES]), []
    names = list(dict.fromkeys(families))
    grid = panels(2, 2, (11, 7.5), sharex=True, sharey=True)
    for axes, (method, name) in zip(grid.flat, product((IMKL, OURS), WATCHED), strict=True):
        history = runs.get(method, NOON, NIGHT).weights[:, WATCHED.index(name)]
        image = axes.imshow(history.T, "magma", PowerNorm(0.5, 0, 1), aspect="auto", interpolation="nearest")
        axes.set_yticks(range(len(KERNEL_NAMES)), KERNEL_NAMES)
        axes.set(title=f"{method}, {name} class")
        for frame in (BACKGROUND_PHASE, runs.frames):
            axes.axvline(frame, color="grey", linestyle=":")
        for moment, frame in moments.items():
            sums = (f"{history[frame, families == family].sum():.2f}" for family in names)
            rows.append([method, name, moment, *sums])
    axes.figure.supxlabel(f"Frame (background only to {BACKGROUND_PHASE}, night from {runs.frames})")
    axes.figure.colorbar(image, ax=grid, label="Kernel weight")
    save("weights")
    print_table(["Weights", "Class", "When", *names], rows)


def accuracy(runs):
    truth, starts, rows = runs.truth(NOON, NIGHT), np.arange(0, 2 * runs.frames, STRETCH), []
    rules = [
        replace(TRAFFIC, first_frame=start, last_frame=start + STRETCH - 1, frame_step=1) for start in starts
    ]
    axes = panels(1, 1, (9, 3.6))
    for method in COMPARED:
        found = runs.get(method, NOON, NIGHT).found
        aps = [evaluate(found, truth, stretch).ap for stretch in rules]
        axes.plot(starts + STRETCH / 2, aps, marker="o", label=method)
        rows.append([method, *(f"{ap:.2f}" for ap in aps)])
    axes.axvspan(runs.frames, 2 * runs.frames, color="0.9")
    axes.set(xlabel="Frame (night is shaded)", ylabel=f"AP over {STRETCH} frames", ylim=(0, 1))
    axes.figure.legend(loc="outside right center")
    save("over_time")
    print_table(["AP from frame", *map(str, starts)], rows)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (additions, classes, coverage, weights, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=list(sections), default=list(sections))
    parser.add_argument("--frames", type=int, default=250, help="of each clip: from 101 to 369")
    parser.add_argument("--reuse", action="store_true", help="take the runs saved last time")
    options = parser.parse_args()
    for name in options.sections:
        sections[name](Runs(options.frames, options.reuse))
