import socket
import sys

import numba
import pytest

import kernelsight
from kernelsight import InputError, cluster
from kernelsight.parallel import one_core


def test_a_task_keeps_to_one_core(scheduler):
    def threads():
        import cv2

        with one_core():
            return numba.get_num_threads(), cv2.getNumThreads()

    with cluster.connect(scheduler.address) as client:
        assert cluster.task_slots(client) == 2
        assert client.submit(threads).result() == (1, 1)


def test_another_version_is_named(scheduler, monkeypatch):
    monkeypatch.setattr(kernelsight, "__version__", "99")
    with pytest.raises(InputError, match=r"worker tcp.*but this is 99"), cluster.connect(scheduler.address):
        pass


def test_a_scheduler_without_workers_is_named(scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 1)
    scheduler.kill_worker()
    scheduler.kill_worker()
    with pytest.raises(InputError, match="no workers"), cluster.connect(scheduler.address):
        pass


def test_a_missing_scheduler_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler"), cluster.connect(address):
            pass


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"\.\[cluster\]"), cluster.connect("unused"):
        pass


@pytest.mark.parametrize(
    ("address", "words"),
    [("foo://127.0.0.1:0", "scheme"), ("127.0.0.1:x", "HOST"), ("tls://127.0.0.1:0", "certificate")],
)
def test_an_unusable_address_is_refused_at_once(address, words):
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match=words), cluster.connect(address):
        pass
