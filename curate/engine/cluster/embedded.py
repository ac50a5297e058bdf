"""The cluster on this machine, which listens on loopback only.

Kernels, Polars and Arrow release the GIL, so one worker with a thread a core is usually enough, and starts
at once. Work that holds the GIL gets a process a core instead, which takes a second or two.
"""

import logging
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, suppress
from typing import Any

from curate.engine.cluster.pool import NO_DASHBOARD, ONE_CORE, Lane, Pool, quiet_dask
from curate.errors import CurateError, PipelineError
from curate.models.files import unload
from curate.models.gpus import visible_gpus

_MOST_DEATHS, _WITHIN_SECONDS = 12, 120  # of one worker


def cores() -> int:
    """As many as affinity and a container's limit allow."""
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)


class Embedded(Pool):
    """`model_workers` says that a stage may need processes for its model. With `keep_models`, none is unloaded."""

    _cluster: Any

    def __init__(self, workers: int, processes: bool, model_workers: bool, keep_models: bool = False) -> None:
        self._workers, self._use_processes, self._listens = workers, processes, processes or model_workers
        self._keep_models, self._processes = keep_models, list[_Process]()

    def connect(self, stack: ExitStack) -> None:
        quiet_dask(stack)
        from distributed import Client, LocalCluster

        self._cluster = LocalCluster(
            n_workers=0 if self._use_processes else 1,
            threads_per_worker=self._workers,
            processes=False,
            **({"protocol": "tcp://", "host": "127.0.0.1"} if self._listens else {"protocol": "inproc://"}),
            silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard": False},
            dashboard_address=NO_DASHBOARD["dashboard_address"],
            worker_dashboard_address=NO_DASHBOARD["dashboard_address"],
            memory_limit=0,
        )
        stack.enter_context(self._cluster)
        # As it closes, Dask abandons timers of its own, which asyncio would report on standard error.
        self._cluster.loop.asyncio_loop.set_exception_handler(lambda loop, context: None)
        self.client = stack.enter_context(Client(self._cluster, set_as_default=False))
        for _ in range(self._workers if self._use_processes else 0):
            self._spawn(stack, {"OMP_NUM_THREADS": "1"})

    def threads(self) -> int:
        return self._workers

    def lanes(self, stack: ExitStack, gpus_each: int, most: int, apart: bool) -> list[Lane]:
        """Each GPU, or group of them, gets a process that ends afterwards: nothing else frees one for certain."""
        gpus = visible_gpus()
        groups = [gpus[start : start + gpus_each] for start in range(0, len(gpus) - gpus_each + 1, gpus_each)]
        if gpus and not groups:
            raise PipelineError(f"the model is to be spread over {gpus_each} GPUs, and {len(gpus)} can be seen.")
        if gpus or apart or self._use_processes:
            names = [self._spawn(stack, {"CUDA_VISIBLE_DEVICES": ",".join(group)}) for group in groups[:most] or [[]]]
            return [{"resources": {name: 1}} for name in names]
        if not self._keep_models:
            stack.callback(unload)
        return [{}]

    def watch(self) -> None:
        for process in self._processes:
            process.revive()

    def interrupt(self) -> None:
        for worker in self._cluster.workers.values():  # a thread cannot be stopped, so give up on a busy one
            self._cluster.sync(worker.close, timeout=2)

    def _spawn(self, stack: ExitStack, settings: dict[str, str]) -> str:
        self._processes.append(process := _Process(self._cluster.scheduler_address, settings))
        stack.callback(process.stop)
        stack.callback(self._processes.remove, process)
        return process.name


class _Process:
    """A worker. Not by multiprocessing, which would run the caller's script again in each."""

    def __init__(self, scheduler: str, settings: dict[str, str]) -> None:
        self.name, self._deaths = uuid.uuid4().hex, list[float]()
        self._command = [sys.executable, "-P", "-m", "curate.engine.cluster.worker", scheduler, self.name]
        self._environment = ONE_CORE | dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)) | settings
        self._start()

    def revive(self) -> None:
        if (status := self._process.poll()) is not None:
            self._deaths = [*(at for at in self._deaths if at > time.monotonic() - _WITHIN_SECONDS), time.monotonic()]
            if len(self._deaths) > _MOST_DEATHS:
                raise CurateError(f"a worker keeps dying (status {status}). Finished work is stored.")
            self.stop()
            self._start()

    def stop(self) -> None:
        with suppress(ProcessLookupError), self._process:
            os.killpg(self._process.pid, signal.SIGKILL)

    def _start(self) -> None:
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=2, env=self._environment, start_new_session=True
        )
