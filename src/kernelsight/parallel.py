"""Threads for work that releases the interpreter lock: OpenCV, BLAS and Numba."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


# Finding the libraries takes milliseconds, which is too long to do for every frame.
_libraries = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS rounds differently on other numbers of threads, and self-training magnifies that."""
    return _libraries().limit(limits=1, user_api="blas")


@contextmanager
def one_core() -> Iterator[None]:
    """For a Dask task, since a worker runs one for each of its cores.

    BLAS and OpenCV stay at one thread afterwards: their settings also hold for the worker's other tasks.
    """
    import cv2

    before = numba.get_num_threads()
    one_blas_thread()
    cv2.setNumThreads(1)
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(before)


@contextmanager
def worker_threads() -> Iterator[Executor]:
    """As many threads as Numba may use, which joblib lowers in its workers, with one BLAS thread each."""
    count = numba.get_num_threads()
    with one_blas_thread(), ThreadPoolExecutor(count, "", numba.set_num_threads, (count,)) as pool:
        yield pool


@contextmanager
def image_threads() -> Iterator[Executor]:
    """`worker_threads`, while OpenCV adds none of its own."""
    import cv2  # the estimators do without it

    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with worker_threads() as pool:
            yield pool
    finally:
        cv2.setNumThreads(before)


def map_ahead(pool: Executor, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, but works a few items ahead. `Executor.map` would take all the items at once."""
    running: deque[Future[R]] = deque()
    ahead = numba.get_num_threads() + 1
    for item in items:
        running.append(pool.submit(function, item))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def in_background(items: Iterable[T], ahead: int) -> Iterator[T]:
    """The same items, made in order by a thread of their own, `ahead` of the one that is in use."""
    if numba.get_num_threads() == 1:
        yield from items
        return
    end: Any = object()
    pool, source = ThreadPoolExecutor(1), iter(items)
    try:
        coming = deque(pool.submit(next, source, end) for _ in range(ahead))
        while True:
            # Before waiting, so that the thread goes straight on to the next.
            coming.append(pool.submit(next, source, end))
            if (item := coming.popleft().result()) is end:
                return
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
