"""Each domain as a stream of copies of its documents, from which the phases take consecutive stretches.

A document has a `rate`, and its copy number k lies at (k + u) / rate, for one random u from 0 to 1. So all that
have the same rate are used once before any is used twice, and a document's copies are evenly far apart.
"""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np
import polars as pl

from curate.kernels.jit import Array
from curate.kernels.text import combine
from curate.mix.budgets import Supply
from curate.mix.options import Mix, Selection
from curate.steps.table import Table, running_total

_BUCKETS = 20
_SIZE = pl.col("score").fill_null(1)
REHYDRATED = (
    pl.when(_SIZE >= 1000)
    .then(1)
    .when(_SIZE >= 100)
    .then(8)
    .when(_SIZE >= 5)
    .then(5)
    .otherwise(_SIZE.clip(1, 3).floor())
)
"""FineWeb-2's number of copies, by cluster size."""


def of_domain(values: Array | Sequence[float]) -> pl.Expr:
    """For each row, its domain's value."""
    return pl.lit(pl.Series(np.asarray(values))).gather(pl.col("domain"))


def by_domain(parts: Iterable[pl.DataFrame], domains: int, columns: int) -> Array:
    """Sum the whole numbers after `domain` over all parts: columns x domains."""
    sums = np.zeros((domains, columns), np.int64)
    for part in parts:
        np.add.at(sums, part["domain"].to_numpy(), part.drop("domain").to_numpy().astype(np.int64))
    return sums.T


def uniform(keys: pl.Series, salt: Array | int) -> Array:
    """A number from 0 to 1 for each key."""
    return np.asarray((combine(keys.to_numpy(), salt) >> np.uint64(16)) / 2.0**48)


def supply(mix: Mix, domain: str, tokens: int, rehydrated: int) -> Supply:
    """What a domain can give."""
    selection, most = mix.selection(domain), Fraction(str(mix.max_epochs)) * tokens
    if selection and selection.quality:
        most = min(most, Fraction(selection.max_copies * (_BUCKETS - _dropped(selection)), _BUCKETS) * tokens)
    return Supply(tokens, rehydrated if selection and selection.cluster_size else tokens, math.floor(most))


def quality_rates(selection: Selection, ratio: float) -> Array:
    """Olmo 3's repeat factors, from the worst twentieth to the best: the steepest power that keeps `max_copies`."""
    edges = (np.arange(_BUCKETS + 1) - _dropped(selection)).clip(0) / (_BUCKETS - _dropped(selection))
    low, high = 0.0, 5.0
    for _ in range(40):
        power = (low + high) / 2
        fits = ratio * _BUCKETS * (1 - edges[-2] ** (power + 1)) <= selection.max_copies
        low, high = (power, high) if fits else (low, power)
    return np.asarray((ratio * _BUCKETS * np.diff(edges ** (low + 1))).clip(0, selection.max_copies))


def _dropped(selection: Selection) -> int:
    return round(selection.drop_below * _BUCKETS)


def streams(documents: Table, selections: list[Selection | None], supplies: list[Supply], wanted: Array) -> Table:
    """At least the wanted tokens of each domain: rows with `copy`, `rate` and their place `at`, in order."""
    best, quality, clustered = (
        np.array([bool(each and getattr(each, method)) for each in selections])
        for method in ("best", "quality", "cluster_size")
    )
    unique, natural, _ = np.array(supplies).clip(1).T
    rate, first = pl.when(of_domain(clustered)).then(REHYDRATED).otherwise(1.0), pl.col("u")
    if (best | quality).any():
        ranked = documents.sort("domain", "score", "u", "doc", descending=[False, True, False, False])
        documents = running_total(ranked, "tokens", ["domain"], "before", "all")
        first = pl.when(of_domain(best)).then(pl.col("before") / pl.col("all")).otherwise(first)
        ratios = zip(selections, wanted / unique, strict=True)
        curves = np.concatenate(
            [quality_rates(s, ratio) if s and s.quality else np.ones(_BUCKETS) for s, ratio in ratios]
        )
        # A document goes by its best end, so that the lowest that are taken hold their share of the tokens.
        bucket = (pl.col("all") - pl.col("before")) * _BUCKETS / pl.col("all")
        index = pl.col("domain") * _BUCKETS + (bucket.ceil().cast(pl.Int64) - 1).clip(0, _BUCKETS - 1)
        rate = rate * pl.lit(pl.Series(curves)).gather(index)
    passes = np.where(quality, wanted > 0, wanted / natural)

    def copies(part: pl.DataFrame) -> pl.DataFrame:
        part = part.with_columns(rate=rate, first=first).drop("score", "before", "all", strict=False)
        counts = part.select((pl.col("rate") * of_domain(passes)).ceil().cast(pl.Int64)).to_series().to_numpy()
        rows = np.repeat(np.arange(len(part)), counts)
        part = part[rows].with_columns(copy=np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows])
        return part.with_columns(at=(pl.col("copy") + pl.col("first")) / pl.col("rate")).drop("first")

    return in_order(documents.map(copies))


def in_order(copies: Table) -> Table:
    """Sorted by `at`, with the tokens `before` each in its domain."""
    return running_total(copies.sort("domain", "at", "doc"), "tokens", ["domain"], "before", "all")
