"""Every feature beside its peer, at a usual size and a large one, in one table. Run it on an idle machine.

Peers that must not share our environment are named by variables: see docs/figures.md.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

from common import print_table

GROUPS = ["traffic", "aerial", "commands", "descriptors", "learning"]
HEADER = ["Work", "Through", "Sizes", "Ours", "Growth", "Peak MB", "Peer", "Its time", "Ratio", "Floor"]


def row(case):
    timings = []
    for size in case.sizes:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            timings.append(process.submit(case.measure, size).result())
    compared = [each for each in timings if each.peer]
    ratios = [each.peer / each.ours for each in compared]
    missed = case.floor and min(ratios, default=case.floor) < case.floor
    return [
        case.work,
        case.through,
        "; ".join(each.size for each in timings),
        "; ".join(duration(each.ours) for each in timings),
        f"{timings[-1].ours / timings[0].ours:.1f}x" if len(timings) > 1 else "",
        "; ".join(f"{each.peak_mb:.0f}" for each in timings),
        case.peer,
        "; ".join(duration(each.peer) for each in compared) or ("not run" if case.peer else ""),
        "; ".join(f"{ratio:.3g}x" if ratio < 100 else f"{ratio:.0f}x" for ratio in ratios),
        f"{case.floor:.3g}x{', missed' if missed else ''}" if case.floor else "",
    ]


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=f"of {', '.join(GROUPS)}; default all")
    parser.add_argument("--only", default="", help="rows whose work has this text")
    options = parser.parse_args()
    cases = [case for group in options.groups for case in import_module(f"speed_cases.{group}").CASES]
    print_table(HEADER, (row(case) for case in cases if options.only.lower() in case.work.lower()))
