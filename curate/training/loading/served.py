"""Batches from a Dask cluster. All ranks name a step's tasks alike, so the cluster does each once.

One worker plans. Each source belongs to one loader, which reads its pieces for all ranks; a constructor task then
picks out one rank's. No worker holds anything that the plan does not, so a standby takes over with no gap or repeat.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from curate.engine.store import digest
from curate.errors import CurateError
from curate.kernels import packing
from curate.kernels.jit import Array
from curate.models.files import loaded
from curate.training.loading.planner import Plan, Planner
from curate.training.loading.sources import Source, read_pieces

_AHEAD, _PIECE_COST, _WAIT_SECONDS = 4, 256, 120  # steps; what finding a document costs, in tokens copied


def spread(sources: list[Source], weights: Array, loaders: int) -> list[int]:
    """Each source's loader: by its weight and its cost for each token, the heaviest first to the lightest."""
    costs = weights * [1 + _PIECE_COST * sum(source.documents) / sum(source.tokens) for source in sources]
    loads, owners = np.zeros(loaders), [0] * len(sources)
    for source in np.argsort(-costs, kind="stable"):
        owners[source] = int(loads.argmin())
        loads[owners[source]] += costs[source] + 1e-6
    return owners


class Served:
    """Of three or more workers, the last stands by."""

    def __init__(self, client: Any, sources: list[Source], settings: tuple[int, ...], weights: Array) -> None:
        self._client, self._settings = client, settings
        self._name = digest([(source.files, source.shuffled) for source in sources], settings)
        workers = self._workers()
        self.loaders: list[str] = workers[: -1 if len(workers) > 2 else None]
        self._owners = np.array(spread(sources, weights, len(self.loaders)))
        self._sources = client.submit(_same, _Sources(self._name, sources), key=f"sources-{self._name}")

    def steps(
        self, steps: range, cursors: Array, weights: Callable[[int], Array], rank: int
    ) -> Iterator[tuple[Plan, Array]]:
        """Each step's plan, and the rank's tokens. Some steps ahead are on their way."""
        plans = deque[Future[Any]]()
        with ThreadPoolExecutor(1) as planning:

            def begin(step: int) -> tuple[Plan, Callable[[], Any], Any]:
                nonlocal cursors
                plan, planned = self._plan(step, cursors, weights(step))
                cursors = plan.cursors
                return plan, lambda: self._construct(plan, planned, rank), self._construct(plan, planned, rank)

            def finish() -> tuple[Plan, Array]:
                plan, again, futures = plans.popleft().result()
                return plan, self._result(again, futures)

            try:
                for step in steps:
                    plans.append(planning.submit(begin, step))
                    if len(plans) > _AHEAD:
                        yield finish()
                while plans:
                    yield finish()
            finally:
                planning.shutdown(cancel_futures=True)

    def _plan(self, step: int, cursors: Array, weights: Array) -> tuple[Plan, str]:
        name = digest(self._name, step, cursors.tolist(), weights.tolist())

        def submit() -> tuple[list[str], list[Any]]:
            planner, arguments = self.loaders[0], (self._sources, self._settings, step, cursors, weights)
            return [planner], [
                self._client.submit(_plan, *arguments, key=f"plan-{digest(name, planner)}", workers=[planner])
            ]

        return self._result(submit, submit()), name

    def _construct(self, plan: Plan, name: str, rank: int) -> tuple[list[str], list[Any]]:
        owners, loaders = self._owners[plan.pieces[:, packing.SOURCE]], list(self.loaders)
        loads = [
            self._client.submit(
                _load, self._sources, plan.pieces[owners == n], key=f"load-{digest(name, n, loader)}", workers=[loader]
            )
            for n, loader in enumerate(loaders)
        ]
        key, lengths = f"construct-{digest(name, loaders, rank)}", plan.pieces[:, packing.LENGTH]
        return loaders, [*loads, self._client.submit(_construct, loads, owners, lengths, plan.rows(rank), key=key)]

    def _result(self, submit: Callable[[], tuple[list[str], list[Any]]], submitted: tuple[list[str], list[Any]]) -> Any:
        """Of the last of some futures, which are submitted again if a worker that they are tied to has gone."""
        while True:
            try:
                return submitted[1][-1].result(timeout=1)
            except TimeoutError:
                if not set(submitted[0]) <= set(alive := self._workers()):
                    for number in (n for n, loader in enumerate(self.loaders) if loader not in alive):
                        self.loaders[number] = min(alive, key=self.loaders.count)
                    submitted = submit()

    def _workers(self) -> list[str]:
        until = time.monotonic() + _WAIT_SECONDS
        while not (workers := sorted(self._client.scheduler_info(-1)["workers"])):
            if time.monotonic() > until:
                raise CurateError("the loader's cluster has no workers.")
            time.sleep(0.2)
        return workers


class _Sources:
    """Opaque to Dask, and equal by name."""

    def __init__(self, name: str, sources: list[Source]) -> None:
        self.name, self.all = name, sources

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Sources) and other.name == self.name


def _same(sources: _Sources) -> _Sources:
    return sources


def _planner(sources: _Sources, settings: tuple[int, ...], _thread: int) -> Planner:
    return Planner(sources.all, *settings)


def _plan(sources: _Sources, settings: tuple[int, ...], step: int, cursors: Array, weights: Array) -> Plan:
    return loaded(_planner, sources, settings, threading.get_ident()).plan(step, cursors, weights)


def _load(sources: _Sources, pieces: Array) -> Array:
    return read_pieces(dict(enumerate(sources.all)), pieces, np.empty(pieces[:, packing.LENGTH].sum(), np.int32))


def _construct(loads: list[Array], owners: Array, lengths: Array, rows: Array) -> Array:
    ends = np.empty(len(lengths), np.int64)
    for number in range(len(loads)):
        ends[owners == number] = np.cumsum(lengths[owners == number])
    return np.concatenate([loads[owners[row]][ends[row] - lengths[row] : ends[row]] for row in rows])
