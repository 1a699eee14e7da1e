"""What every benchmark needs: the data, a clock and a table."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

SHARED = Path(os.environ.get("KERNELSIGHT_SHARED", Path(__file__).resolve().parents[2] / "shared"))
DATA = SHARED / "data"
OUTPUT = Path(__file__).resolve().parent / "output"


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """Return the last result and the shortest time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, ready for the docs."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
