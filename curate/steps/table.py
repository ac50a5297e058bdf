"""A table too large for one machine, as corpus steps see it: parts that each fit in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import polars as pl

SHARD_ROWS = 1 << 32
"""`doc` is this times the number of a shard, plus that of a row in it."""


class Table(Protocol):
    """Rows in parts. How they are cut into parts is the engine's choice: no result may depend on it."""

    def map(self, function: Callable[..., pl.DataFrame], each: Sequence[Any] | None = None) -> "Table":
        """Apply `function(part)`, or `function(part, each[i])` to part `i`. Lazy; a part may be empty."""

    def group(self, key: str) -> "Table":
        """Bring rows with equal values of an integer column into one part."""

    def sort(self, *by: str, descending: bool | Sequence[bool] = False) -> "Table":
        """Sort within and across parts, NULLs last. Equal rows are in one part."""

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Fetch the parts, in order, one at a time."""


class Rows(Table, Protocol):
    """The documents that reach a step: a part for each shard. `doc` numbers them in input order."""

    def join(self, other: Table | Iterable[pl.DataFrame]) -> Table:
        """These rows with the columns of `other`, matched on `doc`, and NULL where it has no match."""


def running_total(table: Table, of: str, by: list[str], before: str, total: str) -> Table:
    """For a table sorted by `by`: add the sum of `of` over each row's earlier rows in its group, and over all.

    Only a part's first and last groups can reach into other parts, so only their sums travel.
    """
    weight, run = pl.col(of).cast(pl.Int64), pl.struct(by).rle_id()
    first, last = pl.col("_run") == 0, pl.col("_run") == pl.col("_run").max()

    def edges(part: pl.DataFrame) -> pl.DataFrame:
        ends = part.with_columns(_run=run).filter(first | last)
        return ends.group_by("_run", maintain_order=True).agg(pl.struct(by).first().alias("key"), weight.sum())

    def add(part: pl.DataFrame, outside: tuple[int, int]) -> pl.DataFrame:
        earlier, later = first * pl.lit(outside[0], pl.Int64), last * pl.lit(outside[1], pl.Int64)
        sums = {
            before: weight.cum_sum().over("_run") - weight + earlier,
            total: weight.sum().over("_run") + earlier + later,
        }
        return part.with_columns(_run=run).with_columns(**sums).drop("_run")

    def reaching_in(parts: list[list[tuple[Any, int]]]) -> list[int]:
        sums, open_group, carried = [], None, 0
        for groups in parts:
            sums.append(carried if groups and groups[0][0] == open_group else 0)
            if groups:
                open_group, carried = groups[-1][0], groups[-1][1] + (sums[-1] if len(groups) == 1 else 0)
        return sums

    parts = [part.drop("_run").rows() for part in table.map(edges)]
    from_later = reaching_in([groups[::-1] for groups in reversed(parts)])[::-1]
    return table.map(add, list(zip(reaching_in(parts), from_later, strict=True)))


def mid_ranks(table: Table, by: list[str], value: str, weight: str) -> Table:
    """Add `rank`: the share of a group's weight that has a lower value, plus half the share that has the same."""
    # With `doc` in the order, a value that most documents share is still spread over parts.
    ordered = running_total(table.sort(*by, value, "doc"), weight, by, before="_before", total="_all")
    ordered = running_total(ordered, weight, [*by, value], before="_ties_before", total="_ties")
    rank = (pl.col("_before") - pl.col("_ties_before") + pl.col("_ties") / 2) / pl.col("_all")
    return ordered.map(lambda part: part.with_columns(rank=rank).drop("_before", "_all", "_ties_before", "_ties"))


def total(table: Table, of: pl.Expr) -> int:
    """The sum of an aggregate, such as `pl.len()`, over all parts."""
    return sum(part.item() or 0 for part in table.map(lambda part: part.select(of)))
