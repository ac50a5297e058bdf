"""A Dask scheduler that is already running."""

import time
from contextlib import ExitStack, suppress
from typing import Any

from curate.engine.cluster.options import Cluster
from curate.engine.cluster.pool import Lane, Pool, quiet_dask
from curate.engine.cluster.shipping import Needs, ship
from curate.engine.tasks import Progress
from curate.errors import CurateError, PipelineError
from curate.models.files import unload

GPU = "GPU"
"""The Dask resource by which a worker says how many it has."""

_WAIT_SECONDS, _LOOK_SECONDS = 600, 2


class Remote(Pool):
    """Its workers may come and go."""

    def __init__(self, options: Cluster, needs: Needs, progress: Progress) -> None:
        self._options, self._needs, self._progress = options, needs, progress
        self._workers: dict[str, Any] = {}
        self._looked, self._idle_since = 0.0, time.monotonic()

    def connect(self, stack: ExitStack) -> None:
        quiet_dask(stack)
        self._open(stack)
        self.watch()
        if not self._workers:
            self._progress.note("Waiting for workers.")
        while not self._workers:
            time.sleep(0.2)
            self.watch()
        self._check_gpus()
        self.shipment = ship(self._needs, self.client)

    def threads(self) -> int:
        return max(sum(worker["nthreads"] for worker in self._workers.values()), 1)

    def lanes(self, stack: ExitStack, gpus_each: int, most: int, apart: bool) -> list[Lane]:
        stack.callback(self._unload)
        if not (counts := self._gpus(gpus_each)):
            return [{}] * min(len(self._workers) or 1, most)
        return [{"resources": {GPU: min(counts)}}] * min(len(counts), most)

    def watch(self) -> None:
        if (now := time.monotonic()) - self._looked < _LOOK_SECONDS and self._workers:
            return
        if self.client.status != "running":
            raise CurateError("the connection to the scheduler is lost. Finished work is stored: run again.")
        self._looked, self._workers = now, self.client.scheduler_info(-1)["workers"]
        self._idle_since = now if self._workers or self._is_queued() else self._idle_since
        if now - self._idle_since > _WAIT_SECONDS:
            raise CurateError(f"the cluster has had no worker for {_WAIT_SECONDS // 60} minutes.")

    def _is_queued(self) -> bool:
        return False

    def _open(self, stack: ExitStack) -> None:
        from distributed import Client, Security

        address, tls = self._options.address, self._options.tls
        files = {"tls_ca_file": tls.ca, "tls_client_cert": tls.cert, "tls_client_key": tls.key} if tls else {}
        try:
            self.client = stack.enter_context(
                Client(address, security=Security(**files), timeout=20, set_as_default=False)
            )
        except (OSError, TypeError, ValueError) as error:
            hint = "Check that it is running" + ", and `cluster.tls`" * str(address).startswith("tls")
            raise CurateError(
                f"cannot connect to the scheduler at {address}: {error.__cause__ or error}. {hint}."
            ) from None

    def _gpus(self, least: int) -> list[float]:
        return [count for worker in self._workers.values() if (count := worker["resources"].get(GPU, 0)) >= least]

    def _check_gpus(self) -> None:
        for place, count in self._needs.gpus.items():
            if not self._gpus(count):
                raise PipelineError(
                    f"{place}: vLLM needs a worker with {count} GPU(s), and the cluster has none. "
                    f"Start some with --resources {GPU}={count}, or set `llm.server`."
                )

    def _unload(self) -> None:
        with suppress(OSError):
            self.client.run(unload, on_error="ignore")
