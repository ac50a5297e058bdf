"""The embedded Dask cluster. It starts when the first task needs it, and listens on loopback only.

Kernels, Polars and Arrow release the GIL, so one worker with a thread a core is usually enough, and starts
at once. Work that holds the GIL gets a process a core instead, which takes a second or two.
"""

import logging
import os
import queue
import signal
import subprocess
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from curate.engine.store import R, Store
from curate.engine.tasks import Progress, reporter
from curate.errors import CurateError, PipelineError
from curate.kernels.jit import compiling_noted
from curate.models.files import unload
from curate.models.gpus import visible_gpus

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")

WORKER_OPTIONS: dict[str, Any] = {"memory_limit": 0, "dashboard_address": "127.0.0.1:0", "dashboard": False}
DASK_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # a library call may hold the GIL for minutes
    "distributed.comm.timeouts.connect": "600s",
    "distributed.admin.low-level-log-length": 100,
}
# Or glibc returns a page's memory to the system after each page parsed, and faults it in again for the next.
_KEEP_HEAP = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
}


class Executor:
    """Runs functions without arguments on the cluster, a bounded number at a time."""

    def __init__(self, workers: int, processes: bool, progress: Progress, model_workers: bool = False) -> None:
        self.workers, self._use_processes, self._progress = workers, processes, progress
        self._listens = processes or model_workers
        self._lanes: list[str | None] = []
        self._client: Client | None = None
        self._stack = ExitStack()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._events: queue.SimpleQueue[tuple[str, float | None, int]] = queue.SimpleQueue()
        self._passes = 0
        self.seconds: list[tuple[str, float]] = []
        """By the clock, of each stage so far."""
        self._running: dict[str, tuple[int, Any, str | None]] = {}
        self.keep_models = False

    def __enter__(self) -> "Executor":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_error: object) -> None:
        if kind is KeyboardInterrupt and self._client:  # a thread cannot be stopped, so give up on a busy one
            cluster: Any = self._client.cluster
            for worker in cluster.workers.values():
                cluster.sync(worker.close, timeout=2)
        self._stack.close()

    @contextmanager
    def stage(self, name: str, size: int, stored: float = 0) -> Iterator[None]:
        """Show what runs inside as one stage."""
        self._passes, began = 0, time.monotonic()
        self._progress.start(name, size)
        yield
        self.seconds.append((name, time.monotonic() - began))
        self._progress.finish(stored)

    def once(
        self,
        name: str,
        store: Store,
        kind: type[R],
        keys: Sequence[str],
        tasks: Sequence[Callable[[], R]],
        sizes: Sequence[int],
        model: bool = False,
    ) -> list[R]:
        """A stage whose tasks run only if the store has no result under their key. Without a name, it is not shown."""
        results = store.recall_all(keys, kind)
        todo = [index for index in range(len(keys)) if index not in results]
        left = [sizes[index] for index in todo]
        stored = 1 - (sum(left) + len(left)) / (sum(sizes) + len(sizes))
        with self.stage(name, sum(left), stored), self.models(1, len(todo)) if model and todo else nullcontext():
            fresh = self.map([partial(remembered, store, keys[index], tasks[index]) for index in todo], left)
        results.update(zip(todo, fresh, strict=True))
        return [results[index] for index in range(len(keys))]

    @contextmanager
    def models(self, gpus_each: int, most: int, apart: bool = False) -> Iterator[int]:
        """Inside, tasks run one at a time on each of some workers that load a model. Yields how many there are.

        Each GPU, or group of `gpus_each`, gets a process, which ends afterwards: nothing else frees one for certain.
        With `apart`, so does a model on the CPU. With no GPUs each, the model is on a server.
        """
        client, gpus = self._start(), visible_gpus() if gpus_each else []
        groups = [gpus[start : start + gpus_each] for start in range(0, len(gpus) - gpus_each + 1, gpus_each or 1)]
        if gpus and not groups:
            raise PipelineError(f"the model is to be spread over {gpus_each} GPUs, and {len(gpus)} can be seen.")
        with ExitStack() as stack:
            if gpus or apart or (gpus_each and self._use_processes):
                for group in groups[:most] or [[]]:
                    self._lanes.append(self._spawn(stack, {"CUDA_VISIBLE_DEVICES": ",".join(group)}))
            else:
                self._lanes.append(None)
                stack.callback(lambda: self.keep_models or client.run(unload))
            stack.callback(self._lanes.clear)
            yield len(self._lanes)

    def map(self, tasks: Sequence[Callable[[], T]], sizes: Sequence[int] | None = None) -> list[T]:
        """The tasks' results, in order."""
        if not tasks:
            return []
        client, weights = self._start(), [max(size, 1) for size in sizes or [1] * len(tasks)]
        self._passes += 1
        detail, total, done = "" if sizes else f"pass {self._passes}", sum(weights), 0
        todo = deque(sorted(range(len(tasks)), key=lambda index: -weights[index]))  # a long task must not start last
        free: list[str | None] = [*self._lanes] or [None] * (2 * self.workers + 1)
        results: list[Any] = [None] * len(tasks)
        running = self._running = {}
        partly, written = dict[str, float](), dict[str, int]()
        while todo or running:
            while todo and free:
                key, index, lane = f"task-{uuid.uuid4().hex}", todo.popleft(), free.pop()
                future = client.submit(
                    partial(_run, key, tasks[index]), key=key, workers=None if lane is None else [lane]
                )
                future.add_done_callback(lambda future: self._events.put((future.key, None, 0)))
                running[key] = index, future, lane
            key, share, tokens = self._next_event(0.5)
            if key in running and share is not None:
                partly[key] = share * weights[running[key][0]]
                written |= {key: tokens} if tokens else {}
            elif key in running:
                index, future, lane = running.pop(key)
                results[index] = future.result()
                if isinstance(results[index], CurateError):
                    raise results[index]
                done += weights[index]
                partly.pop(key, None)
                free.append(lane)
            self._progress.update((done + sum(partly.values())) / total, detail, sum(written.values()))
        return results

    def drain(self) -> None:
        """After a failure, wait for the tasks that were running beside the one that failed."""
        while not all(future.done() for _, future, _ in self._running.values()):
            self._next_event(0.1)

    def _next_event(self, seconds: float) -> tuple[str, float | None, int]:
        for process in self._processes:
            if process.poll() is not None:
                raise CurateError(
                    f"a worker died (status {process.returncode}), perhaps for lack of memory. "
                    "Finished work is stored: run again, with fewer --workers if need be."
                )
        try:
            return self._events.get(timeout=seconds)
        except queue.Empty:
            return "", None, 0

    def _start(self) -> "Client":
        if self._client:
            return self._client
        import dask
        from distributed import Client, LocalCluster

        self._stack.enter_context(dask.config.set(DASK_CONFIG))
        self._stack.callback(logging.getLogger("distributed").setLevel, logging.getLogger("distributed").level)
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we report each failure ourselves, once
        cluster = LocalCluster(
            n_workers=0 if self._use_processes else 1,
            threads_per_worker=self.workers,
            processes=False,
            **({"protocol": "tcp://", "host": "127.0.0.1"} if self._listens else {"protocol": "inproc://"}),
            silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard": False},
            worker_dashboard_address=WORKER_OPTIONS["dashboard_address"],
            **{key: WORKER_OPTIONS[key] for key in ("memory_limit", "dashboard_address")},
        )
        self._stack.enter_context(cluster)
        # As it closes, Dask abandons timers of its own, which asyncio would report on standard error.
        cast(Any, cluster.loop).asyncio_loop.set_exception_handler(lambda loop, context: None)
        self._client = self._stack.enter_context(Client(cluster, set_as_default=False))
        self._stack.enter_context(compiling_noted(self._progress.note))
        self._client.subscribe_topic("progress", lambda event: self._events.put(tuple(event[1])))
        for _ in range(self.workers if self._use_processes else 0):
            self._spawn(self._stack, {"OMP_NUM_THREADS": "1"})
        return self._client

    def _spawn(self, stack: ExitStack, settings: dict[str, str]) -> str:
        """Start a worker, and return its name. Not by multiprocessing, which would run the caller's script again."""
        pools = dict.fromkeys(("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        environment = pools | _KEEP_HEAP | dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)) | settings
        scheduler, name = cast(Any, self._client).scheduler.address, uuid.uuid4().hex
        command = [sys.executable, "-P", "-m", "curate.engine.worker", scheduler, name]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=environment, start_new_session=True)
        self._processes.append(process)
        stack.callback(_stop, process)
        stack.callback(self._processes.remove, process)
        return name


def remembered(store: Store, key: str, task: Callable[[], R]) -> R:
    """Run a task and store its result, so that it outlasts a run that dies."""
    return store.remember(key, task())


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError), process:
        os.killpg(process.pid, signal.SIGKILL)


def _run(key: str, task: Callable[[], T]) -> T | CurateError:
    from distributed import get_worker

    worker, last = get_worker(), time.monotonic()

    def report(share: float, tokens: int) -> None:
        nonlocal last
        if worker.status.name != "running":
            raise CurateError("the run has ended")
        if time.monotonic() - last > 0.25:
            last = time.monotonic()
            worker.log_event("progress", (key, float(share), tokens))

    reporter.set(report)
    try:
        return task()
    except CurateError as error:  # as a value, or Dask would dress it in a traceback
        return error
    except BaseException as error:
        if isinstance(error, Exception):
            raise
        raise RuntimeError(f"a task ended with {error!r}") from error  # an exit or a Rust panic would stop Dask itself
