"""Running tasks on a cluster, a bounded number at a time. It is started when the first one needs it."""

import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from curate.engine.cluster.pool import Lane, Pool
from curate.engine.cluster.shipping import Shipment
from curate.engine.store import SCRATCH, R, Store
from curate.engine.tasks import Progress, reporter, witness
from curate.errors import CurateError
from curate.kernels.jit import compiling_noted

T = TypeVar("T")

_BUNDLE, _BUNDLES_EACH = 16, 64


class _Running(NamedTuple):
    number: int
    future: Any
    lane: Lane | None
    watched: bool


class Executor:
    """A task is a function without arguments."""

    def __init__(self, pool: Pool, store: Store, progress: Progress) -> None:
        self._pool, self._store, self._progress = pool, store, progress
        self._stack, self._started, self._topic = ExitStack(), False, f"curate-{uuid.uuid4().hex}"
        self._events: queue.SimpleQueue[tuple[str, float | None, int]] = queue.SimpleQueue()
        self._lanes, self._running, self._passes = list[Lane](), dict[str, _Running](), 0
        self.seconds: list[tuple[str, float]] = []
        """By the clock, of each stage so far."""

    def __enter__(self) -> "Executor":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_error: object) -> None:
        with self._stack:
            if kind and issubclass(kind, KeyboardInterrupt) and self._started:
                self._pool.interrupt()

    @property
    def workers(self) -> int:
        """How many tasks can run at once."""
        return self.start().threads()

    def start(self) -> Pool:
        """Now, if it has not been."""
        if not self._started:
            self._pool.connect(self._stack)
            self._started = True
            self._stack.enter_context(compiling_noted(self._progress.note))
            self._pool.client.subscribe_topic(self._topic, lambda event: self._events.put(tuple(event[1])))
        return self._pool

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
        kind: type[R],
        keys: Sequence[str],
        tasks: Sequence[Callable[[], R]],
        sizes: Sequence[int],
        model: bool,
    ) -> list[R]:
        """A stage whose tasks run only if the store has no result under their key. Without a name, it is not shown."""
        results = self._store.recall_all(keys, kind)
        todo = [index for index in range(len(keys)) if index not in results]
        left = [sizes[index] for index in todo]
        stored = 1 - (sum(left) + len(left)) / (sum(sizes) + len(sizes))
        with self.stage(name, sum(left), stored), self.models(1, len(todo)) if model and todo else nullcontext():
            fresh = self.map([partial(remembered, self._store, keys[index], tasks[index]) for index in todo], left)
        results.update(zip(todo, fresh, strict=True))
        return [results[index] for index in range(len(keys))]

    @contextmanager
    def models(self, gpus_each: int, most: int, apart: bool = False) -> Iterator[int]:
        """Inside, tasks run one at a time on each of some workers that load a model. Yields how many there are."""
        with ExitStack() as stack:
            self._lanes = self.start().lanes(stack, gpus_each, most, apart)
            stack.callback(self._lanes.clear)
            yield len(self._lanes)

    def map(self, tasks: Sequence[Callable[[], T]], sizes: Sequence[int] | None = None) -> list[T]:
        """The tasks' results, in order. Where they are very many, several share one of Dask's, which cost
        milliseconds."""
        if not tasks:
            return []
        weights, self._passes = [max(size, 1) for size in sizes or [1] * len(tasks)], self._passes + 1
        order = sorted(range(len(tasks)), key=lambda index: -weights[index])  # a long task must not start last
        count = len(tasks) if self._lanes else min(max(len(tasks) // _BUNDLE, _BUNDLES_EACH * self.workers), len(tasks))
        bundles = [order[start::count] for start in range(count)]
        found = self._map(
            [partial(_in_turn, [tasks[index] for index in bundle]) for bundle in bundles],
            [sum(weights[index] for index in bundle) for bundle in bundles],
            "" if sizes else f"pass {self._passes}",
        )
        results = dict(zip(chain(*bundles), chain(*found), strict=True))
        return [results[index] for index in range(len(tasks))]

    def _map(self, tasks: Sequence[Callable[[], T]], weights: list[int], detail: str) -> list[T]:
        """A task whose workers keep dying is run again by itself, and watched."""
        pool, todo, total, done = self.start(), deque(range(len(tasks))), sum(weights), 0
        results: list[Any] = [None] * len(tasks)
        running = self._running = {}
        free, suspects, partly, written = list(self._lanes), list[int](), dict[str, float](), dict[str, int]()
        while todo or running or suspects:
            while not running if suspects else todo and (free if self._lanes else len(running) <= 2 * pool.threads()):
                number, watched = (suspects[0], True) if suspects else (todo.popleft(), False)
                self._submit(tasks[number], number, free.pop() if free else None, watched)
            pool.watch()
            key, share, tokens = self._next_event()
            if key in running and share is not None:
                partly[key] = share * weights[running[key].number]
                written |= {key: tokens} if tokens else {}
            elif key in running:
                number, future, lane, watched = running.pop(key)
                finished, results[number] = self._outcome(future, watched)
                suspects = suspects[watched:] + [number] * (not finished)
                free += [] if lane is None else [lane]
                done += weights[number] * finished
                partly.pop(key, None)
            self._progress.update((done + sum(partly.values())) / total, detail, sum(written.values()))
        return results

    def drain(self) -> None:
        """After a failure, wait for the tasks that were running beside the one that failed."""
        while not all(each.future.done() for each in self._running.values()):
            self._pool.watch()
            self._next_event()

    def _submit(self, task: Callable[[], Any], number: int, lane: Lane | None, watched: bool) -> None:
        key, shipment = f"curate-{uuid.uuid4().hex}", self._pool.shipment
        sent = partial(_unpacked, shipment, shipment.dumps(task)) if shipment else task
        call = partial(_run, self._topic, key, sent, self._store if watched else None)
        future = self._pool.client.submit(call, key=key, **lane or {})
        future.add_done_callback(lambda future: self._events.put((future.key, None, 0)))
        self._running[key] = _Running(number, future, lane, watched)

    def _outcome(self, future: Any, watched: bool) -> tuple[bool, Any]:
        from distributed import KilledWorker

        try:
            result = self._fetch(future)
        except CancelledError:
            raise CurateError("the scheduler has dropped our tasks. Finished work is stored: run again.") from None
        except KilledWorker:
            if not watched:
                return False, None
            last = (self._store.folder.read(f"{SCRATCH}/{future.key}") or b"").decode()
            raise CurateError(
                f"{last} kills its worker: it crashes, or runs out of memory. Leave it out with `keep` or `where`."
                if last
                else "a task keeps killing its worker, perhaps for lack of memory. Finished work is stored: "
                "run again, with fewer --workers if need be."
            ) from None
        if isinstance(result, CurateError):
            raise result
        return True, result

    def _fetch(self, future: Any) -> Any:
        """Its worker may have died since it ended. Then it is run again, by workers that only we would replace."""
        seconds = 1
        while True:
            try:
                return future.result(seconds)
            except TimeoutError:
                if future.status == "error":
                    future.result()
            self._pool.watch()
            seconds += 1

    def _next_event(self) -> tuple[str, float | None, int]:
        try:
            return self._events.get(timeout=0.25)
        except queue.Empty:
            return "", None, 0


def remembered(store: Store, key: str, task: Callable[[], R]) -> R:
    """Run a task and store its result, so that it outlasts a run that dies."""
    return store.remember(key, task())


def _in_turn(tasks: list[Callable[[], T]]) -> list[T]:
    return [task() for task in tasks]


def _tell(store: Store, key: str, what: str) -> None:
    store.folder.write(f"{SCRATCH}/{key}", what.encode(), durable=False)


def _unpacked(shipment: Shipment, task: bytes) -> Any:
    return shipment.loads(task)()


def _run(topic: str, key: str, task: Callable[[], T], watched_in: Store | None) -> T | CurateError:
    from distributed import get_worker

    worker, last = get_worker(), time.monotonic()

    def report(share: float, tokens: int) -> None:
        nonlocal last
        if worker.status.name.startswith("clos") or getattr(worker.state.tasks.get(key), "state", "") != "executing":
            raise CurateError("the run has ended")
        if time.monotonic() - last > 0.25:
            last = time.monotonic()
            worker.log_event(topic, (key, float(share), tokens))

    reporter.set(report)
    witness.set(partial(_tell, watched_in, key) if watched_in else None)
    try:
        return task()
    except CurateError as error:  # as a value, or Dask would dress it in a traceback
        return error
    except BaseException as error:
        if isinstance(error, Exception):
            raise
        raise RuntimeError(f"a task ended with {error!r}") from error  # an exit or a Rust panic would stop Dask itself
