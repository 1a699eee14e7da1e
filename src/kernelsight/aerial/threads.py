"""The threads that share out frames and fits."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import cv2

from kernelsight.parallel import worker_threads


@contextmanager
def image_threads() -> Iterator[Executor]:
    """`worker_threads`, while OpenCV adds none of its own."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with worker_threads() as pool:
            yield pool
    finally:
        cv2.setNumThreads(before)
