"""The last stage: the kept documents, in input order or as a mixture, into shards out of sight."""

import hashlib
import math
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
import polars as pl

from curate.engine.cluster.executor import Executor
from curate.engine.documents import KEPT, Documents, Schema, Shard
from curate.engine.planned import Planned
from curate.engine.shuffle import Part, ShardRows
from curate.engine.stage import StageResult
from curate.engine.store import Store, unmapped
from curate.engine.values import Values
from curate.formats.shards import SIZE, Output
from curate.formats.storage import Folder
from curate.formats.tokens import TokenFormat
from curate.mix.plan import Placed, Slot
from curate.steps.arrays import list_arrays
from curate.steps.tokens import TOKENS


class WrittenShard(NamedTuple):
    """A shard in the staging folder, as counted from the rows that went into it."""

    name: str
    slot: Slot
    documents: int
    tokens: int | None
    checksums: dict[str, str]
    """Of each of its files, by their endings."""
    domains: dict[int, tuple[int, int]]
    """Documents and tokens."""
    keys: str
    """A table of the documents' `_key`."""


@dataclass(frozen=True)
class Files:
    """How documents become a shard's files."""

    store: Store
    output: Output
    staging: Folder
    schema: Schema
    """The published columns and, if they were counted, the tokens."""
    tokens: tuple[TokenFormat, Planned] | None
    """For shards of ids: their format, and the measure that has stored them."""

    def kept(self, shard: Shard) -> pl.DataFrame:
        """What is written of a shard's kept documents."""
        rows = Documents(self.store, shard, self.schema).frame.filter(KEPT)
        if not self.tokens:
            return rows.select("doc", "_key", *self.schema)
        ids = Values(self.store, shard.place, []).of(self.tokens[1], rows)[0]["0"]
        return rows.select("doc", "_key", SIZE, pl.col(TOKENS) + self.tokens[0].added).with_columns(ids=ids)

    def write(self, part: Part, name: str, slot: Slot) -> WrittenShard | None:
        """One shard, unless there is no document for it. Rows with a `_position` are put in that order."""
        if not len(documents := part()):
            return None
        order = documents.select(pl.arg_sort_by("_position", "doc")).to_series() if "_position" in documents else None
        with ExitStack() as stack:
            files = {
                suffix: stack.enter_context(self.staging.writing(name + suffix)) for suffix in self.output.suffixes()
            }
            if self.tokens:
                (ids, offsets), rows = (
                    list_arrays(documents["ids"]),
                    np.arange(len(documents)) if order is None else order.to_numpy(),
                )
                self.tokens[0].write(ids, offsets[rows], offsets[rows + 1], list(files.values()))
            else:
                rows_in_order = documents if order is None else documents.rechunk()[order]
                self.output.write(rows_in_order.select(c for c in self.schema if c != TOKENS), *files.values())
            checksums = {
                end: hashlib.file_digest(stack.enter_context(file.open("rb")), "sha256").hexdigest()
                for end, file in files.items()
            }
        tokens = int(documents[TOKENS].sum()) if TOKENS in documents else None
        sums = documents.group_by("_domain").agg(pl.len(), pl.sum(TOKENS)).rows() if "_domain" in documents else []
        return WrittenShard(
            name,
            slot,
            len(documents),
            tokens,
            checksums,
            {row[0]: row[1:] for row in sums},
            self.store.put(documents.select("_key")),
        )


@dataclass(frozen=True)
class Writer:
    """Writes a dataset's shards."""

    executor: Executor
    files: Files
    results: Sequence[StageResult]

    def in_order(self) -> list[WrittenShard]:
        """Each kept document once. Shards are cut by size alone, so no text moves twice."""
        split = self.files.output.split_by
        groups = groupby(self.results, lambda result: result.shard.source if split else None)
        cut = [(part, Slot(0, source)) for source, results in groups for part in self._even(list(results))]
        return self._write([part for part, _ in cut], [slot for _, slot in cut])

    def placed(self, placed: Placed) -> list[WrittenShard]:
        """Two passes: each shard's text goes to its place in the mixture, where it is put in order."""
        if not placed.slots:
            return []
        rows = ShardRows.of(self.executor, self.files.store, [partial(self.files.kept, r.shard) for r in self.results])
        copies = rows.map(_copies, rows.by_shard(placed.copies).parts)
        return self._write(
            copies.scatter(lambda part: part["_shard"].to_numpy(), len(placed.slots)).parts, placed.slots
        )

    def rejected(self, tables: Iterable[tuple[str, str]], name: str, hide: Callable[[list[str]], list[str]]) -> None:
        """List the records that were set aside, from each source's tables of them."""
        with self.files.staging.writing(name) as file, file.open("wb") as stream:
            for source, table in tables:
                rows = self.files.store.get(table)  # a file's name, or a field's in a cause, may be personal data
                rows = rows.with_columns(
                    pl.Series(column, hide(rows[column].to_list())) for column in ("file", "cause")
                )
                rows.select(pl.lit(source).alias("source"), pl.all()).write_ndjson(stream)

    def _even(self, results: list[StageResult]) -> list[Part]:
        starts = [0, *accumulate(result.kept_size for result in results)]
        count = math.ceil(starts[-1] / self.files.output.shard_size)
        pieces: list[list[tuple[Part, int]]] = [[] for _ in range(count)]
        size = math.ceil(starts[-1] / max(count, 1))
        for result, start in zip(results, starts, strict=False):
            for number in range(start // size, (start + result.kept_size - 1) // size + 1) if result.kept else ():
                pieces[number].append((partial(self.files.kept, result.shard), start - number * size))
        return [partial(_between, some, size, pl.col("size") if self.files.tokens else SIZE) for some in pieces if some]

    def _write(self, parts: Sequence[Part], slots: list[Slot]) -> list[WrittenShard]:
        name = uuid.uuid4().hex  # on a cluster, a dead run's tasks may still be writing under theirs
        tasks = [partial(self.files.write, part, f"{name}-{n}", slots[n]) for n, part in enumerate(parts)]
        return [shard for shard in self.executor.map(tasks, [1] * len(tasks)) if shard]


def _copies(documents: pl.DataFrame, places: Part) -> pl.DataFrame:
    return documents.join(places(), "doc", maintain_order="left")


def _between(pieces: list[tuple[Part, int]], limit: int, size: pl.Expr) -> pl.DataFrame:
    """The documents that start in the first `limit` bytes, given where each piece starts."""
    frames = (load().filter((size.cum_sum() - size + start).is_between(0, limit - 1)) for load, start in pieces)
    return pl.concat(unmapped(frames, lambda some: pl.DataFrame(pl.concat(some, rechunk=True).to_arrow())))
