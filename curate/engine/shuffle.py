"""The out-of-core table behind corpus steps and the final shuffle.

A part is a function that loads it, so `map` costs nothing until rows must move. To move them, each task
writes one file, ordered by bucket, and a bucket is a slice of each file. Beyond `FAN` buckets that would be
too many slices, so rows go to coarse buckets first, which are merged and cut again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from curate.engine.cluster.executor import Executor
from curate.engine.store import SCRATCH, Store
from curate.kernels.jit import Array
from curate.kernels.text import combine
from curate.steps.table import SHARD_ROWS, Table

Part = Callable[[], pl.DataFrame]
Route = Callable[[pl.DataFrame], Array]

FAN = 256
PART_BYTES = 16 << 20
_SAMPLES = 64  # for each part of a sorted table, to place its borders


class _Scattered(NamedTuple):
    file: str
    marks: Array
    """Where each bucket starts, as `Store.gather` takes it."""
    sizes: Array


@dataclass(frozen=True)
class Parts:
    """A `Table`."""

    executor: Executor
    store: Store
    parts: Sequence[Part]

    def map(self, function: Callable[..., pl.DataFrame], each: Sequence[Any] | None = None) -> "Parts":
        extras = [()] * len(self.parts) if each is None else [(value,) for value in each]
        return self._with(partial(_apply, function, p, *extra) for p, extra in zip(self.parts, extras, strict=True))

    def group(self, key: str) -> "Parts":
        buckets = len(self.parts)
        if buckets == 1:
            return self.stored()
        return self.scatter(lambda part: combine(part[key].to_numpy(), 0) % np.uint64(buckets), buckets, merge=True)

    def sort(self, *by: str, descending: bool | Sequence[bool] = False) -> "Parts":
        order = partial(pl.DataFrame.sort, by=by, descending=descending, nulls_last=True, maintain_order=True)
        stored, buckets = self.stored(), len(self.parts)
        if buckets > 1:
            sample = order(pl.concat(stored.map(partial(_sample, by))))
            reached = sample["_rows"].cum_sum().to_numpy()
            steps = np.searchsorted(reached, np.arange(1, buckets) * reached[-1:].sum() / buckets)
            borders = self.store.put(sample.select(by)[steps[: len(sample) and buckets]], SCRATCH)
            stored = stored.scatter(partial(_between, order, partial(self.store.get, borders)), buckets, merge=True)
        return stored.map(order).stored()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for start in range(0, len(self.parts), window := 4 * self.executor.workers):
            tasks = [partial(_save, self.store, part) for part in self.parts[start : start + window]]
            yield from map(self.store.get, self.executor.map(tasks))

    def beside(self, others: Sequence[Part]) -> "Parts":
        """These parts and some others, with the columns of both."""
        blanks = self.executor.map([partial(_apply, pl.DataFrame.clear, part) for part in (self.parts[0], others[0])])
        blank = pl.concat(blanks, how="diagonal")
        return self._with([*self.parts, *others]).map(lambda part: pl.concat([blank, part], how="diagonal"))

    def scatter(self, route: Route, buckets: int, merge: bool = False) -> "Parts":
        """A part for each bucket that `route` names; with `merge`, small neighbours share one."""
        stride = 1
        while stride * FAN < buckets:
            stride *= FAN
        groups = {0: self.map(lambda part: part.with_columns(_bucket=route(part).astype(np.int64))).parts}
        while True:
            tasks = [
                partial(_scatter, self.store, part, first, stride, FAN) for first in groups for part in groups[first]
            ]
            results = iter(self.executor.map(tasks))
            scattered = {first: [next(results) for _ in parts] for first, parts in groups.items()}
            if stride == 1:
                break
            groups = {
                first + bucket * stride: self._merged(files, bucket)
                for first, files in scattered.items()
                for bucket in range(min(FAN, -((first - buckets) // stride)))
            }
            stride //= FAN
        parts = []
        for first, files in scattered.items():
            sizes = np.sum([file.sizes for file in files], axis=0)[: buckets - first]
            spans = runs(sizes) if merge else [(bucket, bucket + 1) for bucket in range(len(sizes))]
            parts += [self._slices(files, *span) for span in spans]
        return self._with(parts).map(lambda part: part.drop("_bucket"))

    def _merged(self, files: list[_Scattered], bucket: int) -> list[Part]:
        """One coarse bucket, as parts of bounded size."""
        sizes = [file.sizes[bucket] for file in files]
        return [self._slices(files[start:end], bucket, bucket + 1) for start, end in runs(sizes)]

    def _slices(self, files: list[_Scattered], start: int, end: int) -> Part:
        holding = [file for file in files if file.sizes[start:end].any()] or files[:1]
        spans = np.array([file.marks[[start, end]] for file in holding])
        return partial(self.store.gather, [file.file for file in holding], spans)

    def stored(self) -> "Parts":
        """The same rows, computed once."""
        names = self.executor.map([partial(_save, self.store, part) for part in self.parts])
        return self._with(partial(self.store.get, name) for name in names)

    def _with(self, parts: Iterable[Part]) -> "Parts":
        return Parts(self.executor, self.store, list(parts))


class ShardRows(Parts):
    """`Rows`: a part for each shard."""

    @classmethod
    def of(cls, executor: Executor, store: Store, parts: Iterable[Part]) -> "ShardRows":
        """From parts whose `doc` is the row's number in its shard."""
        return cls(executor, store, [partial(_apply, _number, part, shard) for shard, part in enumerate(parts)])

    def join(self, other: Table | Iterable[pl.DataFrame]) -> Parts:
        if not isinstance(other, Parts):
            names = [self.store.put(frame, SCRATCH) for frame in other]
            other = self._with(partial(self.store.get, name) for name in names)
        return self.map(_joined, self.by_shard(other).parts)

    def by_shard(self, other: Table) -> Parts:
        """The rows of a table that has `doc`, in a part for each shard."""
        assert isinstance(other, Parts)
        if len(self.parts) == len(other.parts) == 1:
            return other
        return other.scatter(lambda part: part["doc"].to_numpy() // SHARD_ROWS, len(self.parts))


def row_in_shard(part: pl.DataFrame) -> pl.DataFrame:
    """Undo the numbering of `ShardRows`, so that a shard's table does not depend on which shards precede it."""
    return part.with_columns(pl.col("doc") % SHARD_ROWS)


def _joined(part: pl.DataFrame, load: Part) -> pl.DataFrame:
    other = load()
    return part.drop(set(other.columns) - {"doc"}, strict=False).join(other, "doc", "left", maintain_order="left")


def _number(part: pl.DataFrame, shard: int) -> pl.DataFrame:
    return part.with_columns(pl.col("doc").cast(pl.Int64) + shard * SHARD_ROWS)


def _apply(function: Callable[..., pl.DataFrame], part: Part, *extra: Any) -> pl.DataFrame:
    return function(part(), *extra)


def _save(store: Store, part: Part) -> str:
    return store.put(part(), SCRATCH)


def _scatter(store: Store, part: Part, first: int, stride: int, fan: int) -> _Scattered:
    frame = part()
    buckets = ((frame["_bucket"].to_numpy() - first) // stride).astype(np.uint16)
    counts = np.bincount(buckets, minlength=fan)
    file, marks, size = store.put_pieces(frame.rechunk()[np.argsort(buckets, kind="stable")], counts)
    return _Scattered(file, marks, (counts * (size / max(len(frame), 1))).astype(np.float32))


def runs(sizes: Iterable[float]) -> list[tuple[int, int]]:
    """Cut a sequence into runs that stay under `PART_BYTES`, or hold one item."""
    found, filled = [(0, 0)], 0.0
    for index, size in enumerate(sizes):
        if filled and filled + size > PART_BYTES:
            found.append((index, index))
            filled = 0
        found[-1], filled = (found[-1][0], index + 1), filled + size
    return found


def _sample(by: tuple[str, ...], part: pl.DataFrame) -> pl.DataFrame:
    """Some rows at random, each with the number of rows that it stands for."""
    some = part.select(by).sample(min(_SAMPLES, len(part)), seed=0)
    return some.with_columns(_rows=len(part) / max(len(some), 1))


def _between(in_order: Callable[[pl.DataFrame], pl.DataFrame], borders: Part, part: pl.DataFrame) -> Array:
    """For each row, how many of the borders sort before it."""
    marks = borders()
    both = pl.concat([part.select(marks.columns), marks]).with_row_index("_at")
    order = in_order(both)["_at"].to_numpy()
    buckets = np.empty(len(both), np.int64)
    buckets[order] = np.cumsum(order >= len(part))
    return buckets[: len(part)]
