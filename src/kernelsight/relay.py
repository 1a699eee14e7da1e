"""A pipeline of three stages on no more threads than there are cores.

With a thread for each stage on two cores, one displaces another while the second core stands idle.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Condition, Thread
from typing import Generic, TypeVar

import numba

T = TypeVar("T")
R = TypeVar("R")

_DRAWN_AHEAD = 4


def relay(step: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map(step, items)`, which steps one item ahead of the caller and no further.

    Whichever thread would have to wait, the caller's included, draws later items meanwhile.
    """
    helpers = min(numba.get_num_threads() - 1, 2)
    return _Relay(step, iter(items)).results(helpers) if helpers else map(step, items)


class _Relay(Generic[T, R]):
    """An error, and the end of the items too, passes down the queues in its turn."""

    def __init__(self, step: Callable[[T], R], items: Iterator[T]) -> None:
        self._step, self._items, self._change = step, items, Condition()
        self._drawn: deque[Future[T]] = deque()
        self._stepped: deque[Future[R]] = deque()  # the first is in the caller's hands
        self._may_draw, self._may_step, self._is_closed = True, True, False

    def results(self, helpers: int) -> Iterator[R]:
        threads = [Thread(target=self._help, daemon=True) for _ in range(helpers)]
        for thread in threads:
            thread.start()
        try:
            while True:
                self._draw_until(lambda: bool(self._stepped))
                if isinstance(self._stepped[0].exception(), StopIteration):
                    return
                yield self._stepped[0].result()
                with self._changing():
                    self._stepped.popleft()
        finally:
            with self._changing():
                self._is_closed = True
            for thread in threads:
                thread.join()

    def _help(self) -> None:
        while self._draw_until(self._claim_step):
            outcome = _outcome(lambda: self._step(self._drawn.popleft().result()))
            with self._changing():
                self._stepped.append(outcome)
                self._may_step = outcome.exception() is None

    def _claim_step(self) -> bool:
        if claimed := self._may_step and bool(self._drawn) and len(self._stepped) < 2:
            self._may_step = False
        return claimed

    def _draw_until(self, is_ready: Callable[[], bool]) -> bool:
        """False if the relay is closed first."""
        while True:
            with self._change:
                while not (self._is_closed or is_ready()):
                    if self._may_draw and len(self._drawn) < _DRAWN_AHEAD:
                        self._may_draw = False
                        break
                    self._change.wait()
                else:
                    return not self._is_closed
            outcome = _outcome(lambda: next(self._items))
            with self._changing():
                self._drawn.append(outcome)
                self._may_draw = outcome.exception() is None

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._change:
            yield
            self._change.notify_all()


def _outcome(work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)
    return outcome
