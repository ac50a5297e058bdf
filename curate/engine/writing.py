"""The last stage: the kept documents, in input order or as a mixture, into shards out of sight."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import polars as pl

from curate.engine.cluster import Executor
from curate.engine.documents import KEPT, Documents, Schema, Shard
from curate.engine.shuffle import Part, ShardRows
from curate.engine.stage import StageResult
from curate.engine.store import Store
from curate.formats.folder import sync
from curate.formats.shards import SIZE, Output
from curate.mix.plan import Plan
from curate.steps.tokens import TOKENS


class WrittenShard(NamedTuple):
    """A shard in the staging folder, as counted from the rows that went into it."""

    file: Path
    phase: int
    documents: int
    tokens: int | None
    sha256: str
    domains: dict[int, tuple[int, int]]
    """Documents and tokens."""


@dataclass(frozen=True)
class Writer:
    """Writes a dataset's shards."""

    executor: Executor
    store: Store
    output: Output
    staging: Path
    schema: Schema
    """The published columns and, if they were counted, the tokens."""

    def in_order(self, results: Sequence[StageResult]) -> list[WrittenShard]:
        """Each kept document once. Shards are cut by size alone, so no text moves twice."""
        starts = [0, *accumulate(result.kept_size for result in results)]
        count = math.ceil(starts[-1] / self.output.shard_size)
        pieces: list[list[tuple[Part, int]]] = [[] for _ in range(count)]
        size = math.ceil(starts[-1] / max(count, 1))
        for result, start in zip(results, starts, strict=False):
            for number in range(start // size, (start + result.kept_size - 1) // size + 1) if result.kept else ():
                pieces[number].append((self._kept(result.shard), start - number * size))
        return self._write([partial(_between, some, size) for some in pieces if some], [0] * count)

    def mixed(self, results: Sequence[StageResult], plan: Plan) -> list[WrittenShard]:
        """Two passes: each shard's text goes to its place in the mixture, where it is put in order."""
        rows = ShardRows.of(self.executor, self.store, [self._kept(result.shard) for result in results])
        copies = rows.join(plan.copies).map(lambda part: part.drop_nulls("_shard"))
        shards = copies.scatter(lambda part: part["_shard"].to_numpy(), len(plan.phase_of_shard))
        return self._write(shards.map(lambda part: part.sort("_position", "doc")).parts, plan.phase_of_shard)

    def rejected(self, tables: Iterable[tuple[str, str]]) -> Path:
        """List the records that were set aside, from each source's tables of them."""
        with (file := self.staging / "rejected.jsonl").open("wb") as stream:
            for source, table in tables:
                self.store.get(table).select(pl.lit(source).alias("source"), pl.all()).write_ndjson(stream)
        sync(file)
        return file

    def _kept(self, shard: Shard) -> Part:
        return partial(_kept, self.store, shard, self.schema)

    def _write(self, parts: Sequence[Part], phases: list[int]) -> list[WrittenShard]:
        columns = [name for name in self.schema if name != TOKENS]
        tasks = [
            partial(_write, part, columns, self.output, self.staging / f"{n}", phases[n])
            for n, part in enumerate(parts)
        ]
        return [shard for shard in self.executor.map(tasks, [1] * len(tasks)) if shard]


def _kept(store: Store, shard: Shard, schema: Schema) -> pl.DataFrame:
    return Documents(store, shard, schema).frame.filter(KEPT).select("doc", *schema)


def _between(pieces: list[tuple[Part, int]], size: int) -> pl.DataFrame:
    """The documents that start in the first `size` bytes, given where each piece starts."""
    return pl.concat(load().filter((SIZE.cum_sum() - SIZE + start).is_between(0, size - 1)) for load, start in pieces)


def _write(part: Part, columns: list[str], output: Output, file: Path, phase: int) -> WrittenShard | None:
    documents = part()
    if not len(documents):
        return None
    output.write(documents.select(columns), file)
    with file.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    sync(file)
    tokens = int(documents[TOKENS].sum()) if TOKENS in documents else None
    sums = documents.group_by("_domain").agg(pl.len(), pl.sum(TOKENS)).rows() if "_domain" in documents else []
    return WrittenShard(file, phase, len(documents), tokens, sha256, {row[0]: row[1:] for row in sums})
