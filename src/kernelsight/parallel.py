"""Threads for work that releases the interpreter lock: OpenCV, BLAS and Numba."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from threading import RLock
from typing import TypeVar

import numba
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


# Finding the libraries takes milliseconds, which is too long to do for every frame.
@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - it brings a BLAS of its own, which Numba calls

    return ThreadpoolController()


class _Shared:
    """A setting of the whole process, which holds while anyone needs it. Runs may overlap in any order."""

    def __init__(self, setting: Callable[[], AbstractContextManager[object]]) -> None:
        self._setting, self._held, self._users, self._lock = setting, ExitStack(), 0, RLock()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._held.enter_context(self._setting())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._held.close()


@contextmanager
def _limit_opencv() -> Iterator[None]:
    import cv2  # the estimators do without it

    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    yield
    cv2.setNumThreads(before)


_one_blas_thread = _Shared(lambda: _libraries().limit(limits=1, user_api="blas"))
_one_opencv_thread = _Shared(_limit_opencv)


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS rounds differently on other numbers of threads, and self-training magnifies that."""
    return _one_blas_thread


@contextmanager
def one_core() -> Iterator[None]:
    """For a Dask task, since a worker runs one for each of its cores."""
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        with _one_blas_thread, _one_opencv_thread:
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
    with _one_opencv_thread, worker_threads() as pool:
        yield pool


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
