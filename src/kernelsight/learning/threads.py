"""Threads for training. Work is cut the same way for any number of them, so the results are the same."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numba

from kernelsight.parallel import one_blas_thread

T = TypeVar("T")
R = TypeVar("R")

# A part is worth handing to a thread from about this many nanoseconds.
_GRAIN = 400_000
_MAX_PARTS = 16
# With fewer samples, a solver spends its time in Python, where threads only queue.
_SIDE_BY_SIDE_FROM = 1500
_SIDE_BY_SIDE_BYTES = 4 << 30

# The pool and its size. Its own threads do not inherit it, so what they share out in turn stays with them.
_pool: ContextVar[tuple[Executor, int] | None] = ContextVar("pool", default=None)


def thread_count() -> int:
    """Numba's, which joblib lowers in its workers, or OpenMP's, which Dask lowers too."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    count = numba.get_num_threads()
    return max(1, min(count, int(limit))) if limit.isdecimal() else count


@contextmanager
def training_threads() -> Iterator[None]:
    """Let `share` use threads, in place of BLAS's own."""
    others = thread_count() - 1
    with one_blas_thread(), ThreadPoolExecutor(max(others, 1)) as pool:
        token = _pool.set((pool, others) if others else None)
        try:
            yield
        finally:
            _pool.reset(token)


def share(work: Callable[[T], R], items: Sequence[T], cost: float = float("inf")) -> list[R]:
    """`work` for each item, with the results in order. `cost` is roughly the nanoseconds for them all."""
    available = _pool.get()
    if available is None or len(items) < 2 or cost < 2 * _GRAIN:
        return [work(item) for item in items]
    waiting = deque(enumerate(items))
    results: list[Any] = [None] * len(items)

    def take_turns() -> None:
        try:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = work(item)
        finally:
            waiting.clear()  # An error stops the other threads too.

    # The caller works too. Were it to sleep, two threads that it woke could queue on one core.
    pool, size = available
    others = [pool.submit(take_turns) for _ in range(min(size, len(items) - 1))]
    token = _pool.set(None)
    try:
        take_turns()
    finally:
        _pool.reset(token)
        started = [other for other in others if not other.cancel()]
        wait(started)
    for other in started:
        other.result()
    return results


def share_range(work: Callable[[slice], object], length: int, cost: float, multiple: int = 1) -> None:
    """Call `work` on even parts of a range, at `cost` nanoseconds an item. They start at a `multiple`."""
    if count := min(_MAX_PARTS, int(length * cost / _GRAIN) // 2 * 2):
        share(work, parts(length, -(-length // (count * multiple)) * multiple))
    else:
        work(slice(0, length))


def share_problems(solve: Callable[[T], R], problems: Sequence[T], n_samples: int) -> list[R]:
    """Solve side by side if the row caches fit in memory together, or else in turn, with all the threads."""
    fits = 8 * n_samples**2 * min(thread_count(), len(problems)) <= _SIDE_BY_SIDE_BYTES
    return share(solve, problems) if fits and n_samples >= _SIDE_BY_SIDE_FROM else list(map(solve, problems))


def parts(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
