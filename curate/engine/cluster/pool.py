"""What the executor needs of a cluster, and the settings of those that we start."""

import logging
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client

    from curate.engine.cluster.shipping import Shipment

Lane = dict[str, Any]
"""The arguments of `Client.submit` that send a task to a worker for a model."""

NO_DASHBOARD: dict[str, Any] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
DASK_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # a library call may hold the GIL for minutes
    "distributed.scheduler.allowed-failures": 2,
    "distributed.comm.timeouts.connect": "600s",
    "distributed.admin.low-level-log-length": 100,
}
ONE_CORE = {
    **dict.fromkeys(("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Or glibc returns a page's memory to the system after each page parsed, and faults it in again for the next.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
}


class Pool(ABC):
    """Workers. All that it starts ends with the stack that it is given."""

    client: "Client"
    shipment: "Shipment | None" = None
    """What workers on other machines must have before a task."""

    @abstractmethod
    def connect(self, stack: ExitStack) -> None:
        """Set `client`, once the cluster is known to be fit for the run."""

    @abstractmethod
    def threads(self) -> int:
        """How many tasks can run at once."""

    @abstractmethod
    def lanes(self, stack: ExitStack, gpus_each: int, most: int, apart: bool) -> list[Lane]:
        """Up to `most` places for a model, which is unloaded afterwards. With `apart`, it needs its own process."""

    @abstractmethod
    def watch(self) -> None:
        """Called often. Replaces workers that have died, or raises."""

    def interrupt(self) -> None:  # noqa: B027
        """The run has been stopped from outside."""


def quiet_dask(stack: ExitStack) -> None:
    """We report each failure ourselves, once."""
    import dask
    import distributed  # noqa: F401  (which sets its log levels as it is imported)

    stack.enter_context(dask.config.set(DASK_CONFIG))
    stack.callback(logging.getLogger("distributed").setLevel, logging.getLogger("distributed").level)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
