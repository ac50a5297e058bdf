"""Ordering each domain's stretch of a phase by a column (Zhang et al. 2025)."""

import numpy as np
import polars as pl

from curate.kernels.jit import Array
from curate.mix.options import Order
from curate.mix.streams import uniform
from curate.steps.sql import ordering
from curate.steps.table import Table, running_total


def group_shares(order: Order) -> Array:
    """Each level's part of the tokens."""
    level = np.arange(order.groups)
    sizes = {"quadratic": (level + 2) ** 2, "inverse_quadratic": (order.groups - level - 1) ** 2}.get(
        order.pacing, level * 0 + 1
    )
    return np.asarray(sizes / sizes.sum())


def ordered(copies: Table, order: Order) -> Table:
    """The same rows with a new `offset`: the tokens before each in its `stretch`, of `length` tokens.

    `lap` counts a document's earlier copies in the stretch. Each lap is ordered by itself, or copies would meet.
    """
    middle = (pl.col("offset") + pl.col("tokens") / 2) / pl.col("length") / order.warm_up
    passes = order.groups if order.pacing == "interleaved" else 1
    shuffled, terms = middle >= 1, {f"order{n}": descending for n, (_, descending) in enumerate(ordering(order.by))}
    block = pl.when(shuffled).then(passes + pl.col("offset")).otherwise((middle * passes).cast(pl.Int64))
    blocks = ["stretch", "block", "lap"]
    copies = copies.map(lambda part: part.with_columns(block=block))
    copies = copies.sort(
        *blocks, *terms, "u", "doc", descending=[False] * len(blocks) + [*terms.values(), False, False]
    )
    if order.pacing not in ("sorted", "interleaved"):
        borders = np.cumsum(group_shares(order))[:-1]

        def levels(part: pl.DataFrame) -> pl.DataFrame:
            through = (part["before"] + part["tokens"] / 2) / part["all"]
            return part.with_columns(level=np.searchsorted(borders, through.to_numpy()), draw=uniform(part["key"], 1))

        copies = (
            running_total(copies, "tokens", blocks, "before", "all").map(levels).sort(*blocks, "level", "draw", "doc")
        )
    return running_total(copies, "tokens", ["stretch"], "offset", "length")
