"""What deduplicating steps share: their options, their columns, and finding who must be compared."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import polars as pl

from curate.errors import CurateError
from curate.kernels.clusters import connect, flatten
from curate.kernels.jit import Array
from curate.steps.arrays import row_hashes
from curate.steps.base import Columns, Corpus
from curate.steps.options import Limit, Many
from curate.steps.sql import OrderBy, Sql, expression, ordering
from curate.steps.table import Rows, Table

_ROWS_AT_ONCE = 1 << 20
HUGE = 100_000
"""A chain of more candidates than this is verified a part at a time."""


class Compared(Corpus):
    """A step that compares documents with each other: says which are compared."""

    by: Limit[Many[Sql]] = []
    """Columns, or SQL: only documents with the same values are compared."""
    against: Limit[Any] = None
    """Earlier datasets, written as a source is. Their documents always win, and are not changed."""

    def carries(self) -> dict[str, pl.Expr]:
        return {f"by{i}": expression(sql) for i, sql in enumerate(self.by)}

    def groups(self, part: pl.DataFrame) -> Array:
        """A hash of each row's `by` values."""
        return row_hashes(part, [f"by{i}" for i in range(len(self.by))])


class Dedup(Compared):
    """Takes documents in `prefer` order, and drops one only if it matches one already kept."""

    prefer: Limit[OrderBy | None] = None
    """Which copy survives, as in SQL's ORDER BY: `quality DESC`. NULLs come last. Default: the first."""

    columns: ClassVar[Columns] = {
        "duplicate_of": pl.String,
        "similarity": pl.Float32,
        "cluster_size": pl.Int64,
        "_survivor": pl.UInt64,
    }
    unpublished: ClassVar[tuple[str, ...]] = ("duplicate_of", "similarity")
    holds_gil = False

    def public(self, column: str) -> str:
        return column if column in Dedup.columns else f"{self.name}_{column}"

    def carries(self) -> dict[str, pl.Expr]:
        return {
            **{name: pl.col(name) for name in ("id", "_key", "_parent", "_copies")},
            "settled": pl.col("_copies") == 0,
            **{name: term for name, (term, _) in self._preferences().items()},
            **super().carries(),
        }

    @abstractmethod
    def candidates(self, rows: Rows) -> Table:
        """`key` and `doc`. Documents with a key in common are compared."""

    @abstractmethod
    def match(self, part: pl.DataFrame) -> tuple[Array, Array]:
        """For rows in order: the kept row that each duplicates (itself if none, or if `settled`), and how closely."""

    def decide(self, rows: Rows) -> Table | Iterable[pl.DataFrame]:
        labels, any_huge = _components(self.candidates(rows))
        linked = rows.join(labels).map(lambda part: self._checked(part.drop_nulls("component")))
        # Earlier datasets first, then by preference with NULLs last, then in input order.
        order = {
            "component": False,
            "settled": True,
            **{n: down for n, (_, down) in self._preferences().items()},
            "doc": False,
        }
        usual = linked.map(lambda part: part.filter(~pl.col("huge"))).group("component")
        ordered = usual.map(lambda part: part.sort(list(order), descending=list(order.values()), nulls_last=True))
        verdicts = ordered.map(lambda part: pl.concat(self._verify([part])))
        if not any_huge:
            return verdicts
        huge = linked.map(lambda part: part.filter("huge")).sort(*order, descending=list(order.values()))
        return chain(verdicts, self._verify(huge))

    def complete(self, rows: pl.DataFrame) -> pl.DataFrame:
        alone = pl.when(pl.col("duplicate_of").is_null()).then("_copies")
        return rows.with_columns(pl.col("cluster_size").fill_null(alone))

    def _preferences(self) -> dict[str, tuple[pl.Expr, bool]]:
        return {f"prefer{i}": term for i, term in enumerate(ordering(self.prefer) if self.prefer else [])}

    def _checked(self, part: pl.DataFrame) -> pl.DataFrame:
        for name, (term, _) in self._preferences().items():
            if part[name].dtype == pl.String and term.meta.is_column():
                numbers, column = part[name].cast(pl.Float64, strict=False), term.meta.output_name()
                if 2 * numbers.count() > part[name].count():
                    raise CurateError(
                        f"{self.name}: `prefer` would put 10 before 9, since {column} holds numbers as text. "
                        f"Write TRY_CAST({column} AS DOUBLE), or CAST({column} AS TEXT) if that is what you mean."
                    )
        return part

    def _verify(self, parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Verdicts for sorted parts. Only the survivors of the chain that runs on are held for the next part."""
        held: list[pl.DataFrame] = []
        for part in parts:
            part = pl.concat([*held, part])
            survivor, similarity = self.match(part)
            copy = pl.Series(survivor != np.arange(len(part)))
            sizes = np.bincount(survivor, part["_copies"].to_numpy(), len(part)).astype(np.int64)
            part, runs_on = (
                part.with_columns(_copies=sizes),
                ~copy & (part["component"] == (part["component"].max() or 0)),
            )
            held = [part.filter(runs_on).with_columns(settled=True)]
            yield _verdicts(part, copy, part.select("id", "_key")[survivor], similarity).filter(~runs_on)
        for part in held:
            yield _verdicts(part, pl.Series(np.zeros(len(part), bool)), part, np.zeros(len(part)))


def _verdicts(part: pl.DataFrame, copy: pl.Series, survivor: pl.DataFrame, similarity: Array) -> pl.DataFrame:
    return part.select(
        "doc",
        duplicate_of=pl.when(copy).then(survivor["id"]),
        _survivor=pl.when(copy).then(survivor["_key"]),
        similarity=pl.when(copy).then(pl.Series(similarity, dtype=pl.Float32)),
        cluster_size=pl.when(~copy).then("_copies"),
    )


def family(part: pl.DataFrame) -> Array:
    """Each row's own key, and its parent's."""
    return np.array([part["_key"].to_numpy(), part["_parent"].to_numpy()])


def _components(keys: Table) -> tuple[Iterator[pl.DataFrame], bool]:
    """For each `doc` that shares a key: the `component` of all that it is chained to, and whether that is `huge`.

    A chain only says who must be compared in one place; it drops nothing. This is the one moment when
    memory follows the corpus: 16 bytes for each of these documents.
    """
    links = keys.group("key").map(_links).group("doc")
    docs = np.concatenate([part["doc"].to_numpy() for part in links.map(lambda p: p.select("doc").unique())])
    docs.sort()
    parents = np.arange(len(docs))
    for part in links:
        connect(parents, *(np.searchsorted(docs, column.to_numpy()) for column in part))
    huge = flatten(parents, HUGE)

    def labels() -> Iterator[pl.DataFrame]:
        for start in range(0, len(docs) + 1, _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            yield pl.DataFrame({"doc": docs[some], "component": parents[some], "huge": np.isin(parents[some], huge)})

    return labels(), len(huge) > 0


def _links(part: pl.DataFrame) -> pl.DataFrame:
    """Each document that shares its key, beside the first document with that key."""
    ordered = part["key"].sort()
    shared = part.filter(pl.col("key").is_in(ordered.filter(ordered == ordered.shift()).unique().implode()))
    return shared.select("doc", first=pl.col("doc").min().over("key")).unique().sort("doc")
