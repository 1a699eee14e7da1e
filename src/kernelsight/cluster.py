"""Running tasks on a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import kernelsight
from kernelsight.errors import InputError
from kernelsight.parallel import one_core

if TYPE_CHECKING:
    from distributed import Client, Future

WAIT_SECONDS = 10.0


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    """A client of the scheduler at `address`, whose workers all run this version of kernelsight."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("--scheduler needs Dask. In your clone, run: pip install '.[cluster]'") from error
    if address.startswith("tls://") and not distributed.Security().tls_client_cert:
        raise InputError(
            f"{address} needs a certificate. Name your files in DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY."
        )
    try:
        distributed.comm.get_address_host_port(address)  # a client that fails on this hangs as it closes
        client = distributed.Client(address, timeout=WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "and give the address that it prints, such as tcp://HOST:8786."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError as error:
            raise InputError(
                f"The scheduler at {address} has no workers. Start some with `dask worker {address}`."
            ) from error
        _check_versions(client)
        try:
            yield client
        except distributed.KilledWorker as error:
            raise InputError(
                f"Several workers of {address} died on one task. Read their logs: they may need more memory."
            ) from error


def task_slots(client: "Client") -> int:
    """How many tasks the cluster runs at once."""
    return max(1, sum(client.nthreads().values()))


def submit(client: "Client", task: Callable[..., Any], *inputs: "Future", priority: int = 0) -> "Future":
    """Run `task` on one core, with the results of `inputs` as its arguments. It may hold pixels."""
    import dask

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "4GB"}):
        return client.submit(partial(_on_one_core, task), *inputs, pure=False, priority=priority)


def _on_one_core(task: Callable[..., Any], *inputs: Any) -> Any:
    with one_core():
        return task(*inputs)


def _check_versions(client: "Client") -> None:
    # A lambda travels as code, so it also runs on a worker that lacks this package.
    versions = client.run(lambda: __import__("kernelsight").__version__, on_error="return")
    for worker, version in versions.items():
        if version != kernelsight.__version__ and not isinstance(version, OSError):  # or it just left
            has = f"kernelsight {version}" if isinstance(version, str) else "no working kernelsight"
            raise InputError(
                f"The worker {worker} has {has}, but this is {kernelsight.__version__}. "
                "Install the same version on every machine, and restart the workers."
            )
