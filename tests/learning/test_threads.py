import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification

from kernelsight import (
    GMKLClassifier,
    IncrementalMKLClassifier,
    Kernel,
    SimpleMKLClassifier,
    SimpleMKLRegressor,
)
from kernelsight.learning import threads

MIXED = [Kernel("rbf"), Kernel("polynomial", normalize="diagonal")]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        SimpleMKLClassifier(),
        SimpleMKLClassifier(MIXED),
        SimpleMKLRegressor(C=0.1),
        GMKLClassifier(1, tol=0.1),
    ],
)
def test_threads_do_not_change_a_fit(model, n_classes, monkeypatch):
    X, y = make_classification(1100, 12, n_informative=6, n_classes=n_classes, random_state=0)
    monkeypatch.setattr(threads, "_SIDE_BY_SIDE_FROM", 0)
    results = []
    for count in 1, 3:
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        fitted = clone(model).fit(X, y)
        results.append(np.r_[fitted.kernel_weights_.ravel(), fitted.objective_])
    np.testing.assert_array_equal(*results)


def test_work_is_shared_once_and_only_in_training(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    both = threading.Barrier(2, timeout=30)

    def whose():
        return set(threads.share(lambda _: threading.get_ident(), range(4)))

    def outer(_):
        both.wait()
        return whose() == {threading.get_ident()}

    with threads.training_threads():
        assert threads.share(outer, range(2)) == [True, True]
    assert whose() == {threading.get_ident()}


def test_the_limit_that_dask_gives_its_workers_holds(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_count() == 1


def test_joblib_workers_do_not_oversubscribe():
    # In a new process, so that no worker outlives the test.
    script = """
from joblib import Parallel, cpu_count, delayed
from kernelsight.learning.threads import thread_count
print(max(1, cpu_count() // 2), *Parallel(2)(delayed(thread_count)() for _ in range(2)))
"""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, timeout=120)
    share, *counts = map(int, output.split())
    assert counts == [share, share]


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_on_any_thread_reaches_the_caller(in_caller, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    both, caller = threading.Barrier(2, timeout=30), threading.get_ident()

    def work(_):
        both.wait()
        if (threading.get_ident() == caller) == in_caller:
            raise ValueError("failed")

    with threads.training_threads():
        with pytest.raises(ValueError, match="failed"):
            threads.share(work, range(2))
        assert threads.share(lambda item: -item, range(50)) == list(range(0, -50, -1))


def test_threads_do_not_change_an_update(monkeypatch):
    X, y = make_classification(420, 12, flip_y=0.3, random_state=0)
    monkeypatch.setattr(threads, "_GRAIN", 1000)
    results = []
    for count in 1, 3:
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        model = IncrementalMKLClassifier().fit(X[:400], y[:400])
        results.append(model.partial_fit(X[400:], y[400:], forget=range(20)).dual_coef_)
    np.testing.assert_array_equal(*results)
