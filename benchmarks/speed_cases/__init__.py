"""The rows of `speed.py`. Each module has a list of `CASES`."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numba

THREADS = numba.get_num_threads()

_RSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Timing(NamedTuple):
    """Seconds for the same work on both sides. `peak_mb` is ours alone, so read it before the peer runs."""

    size: str
    ours: float
    peer: float | None
    peak_mb: float


class Case(NamedTuple):
    """`measure(size)` runs in a new process for each of `sizes`: a usual one, and most often ten times that.

    It must be a module's function, or a `partial` of one. `floor` is the least peer time over ours.
    """

    work: str
    through: str
    measure: Callable[[Any], Timing]
    sizes: tuple[Any, ...]
    peer: str = ""
    floor: float | None = None


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_BYTES / 1e6


def against_one_thread(size: str, seconds: Callable[[], float], rounds: int = 2) -> Timing:
    """All threads and one thread take turns, so that neither alone pays for a process's first run."""
    times: dict[int, list[float]] = {THREADS: [], 1: []}
    peak = 0.0
    for threads in [*times] * rounds:
        numba.set_num_threads(threads)
        times[threads].append(seconds())
        peak = peak or peak_mb()
    return Timing(size, min(times[THREADS]), min(times[1]), peak)


def command(*arguments: object, **environment: str) -> tuple[float, float]:
    """Run `kernelsight`. Returns its seconds and its peak memory."""
    start = time.perf_counter()
    words = [sys.executable, "-m", "kernelsight", *map(str, arguments)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, env=os.environ | environment, stdout=quiet, stderr=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"Failed: {' '.join(words)}")
    return time.perf_counter() - start, usage.ru_maxrss * _RSS_BYTES / 1e6
