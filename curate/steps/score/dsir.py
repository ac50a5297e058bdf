"""`dsir`: importance resampling towards a target, by hashed n-grams (Xie et al. 2023)."""

from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from curate.kernels import ngrams
from curate.kernels.text import combine
from curate.steps.arrays import list_arrays, lists, utf8
from curate.steps.base import Corpus
from curate.steps.options import Limit, Seed, Share
from curate.steps.table import Rows, Table, mid_ranks

_FLOOR = 1e-8  # the reference's: the share of a bucket that never occurs


class Dsir(Corpus):
    """Weigh each document by how much likelier its words are in a target than in the corpus, and sample by that."""

    against: Limit[Any] = Field(alias="target")
    """The documents to resemble, written as a source is."""
    keep: Limit[Share | None] = None
    """The share of the documents, of at least `min_words`, to sample. Default: only score."""
    min_words: Limit[int] = Field(100, ge=0)
    """Shorter documents, counting marks as words, have no rank and are never sampled: their weights say little."""
    buckets: int = Field(10_000, ge=16, le=65_536)
    """How many features the words and their pairs are hashed into."""
    seed: Limit[Seed] = 0
    """For the sample."""

    columns = {"value": pl.Float64, "rank": pl.Float64}
    shorthand = "target"
    holds_gil = False

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        found = ngrams.hashed_ngrams(*utf8(docs["text"]), ngrams.token_characters(), self.buckets)
        return pl.DataFrame({"features": lists(*found)})

    def carries(self) -> dict[str, pl.Expr]:
        return {"target": pl.col("_copies") == 0, "_key": pl.col("_key")}

    def decide(self, rows: Rows) -> Table:
        def counts(part: pl.DataFrame) -> pl.DataFrame:
            return pl.DataFrame(
                ngrams.count_buckets(*list_arrays(part["features"]), part["target"].to_numpy(), self.buckets).T
            )

        pool, target = np.sum([part.to_numpy() for part in rows.map(counts)], axis=0).T
        weights = np.log(target / max(target.sum(), 1) + _FLOOR) - np.log(pool / max(pool.sum(), 1) + _FLOOR)

        def weighed(part: pl.DataFrame) -> pl.DataFrame:
            value = ngrams.sum_buckets(*list_arrays(part["features"]), weights)
            # The top values after Gumbel noise are a sample, without replacement, in proportion to the weights.
            uniform = ((combine(part["_key"].to_numpy(), self.seed) >> np.uint64(12)) + 0.5) / 2.0**52
            long = (pl.col("features").list.len() + 1) // 2 >= self.min_words
            scored = part.select("doc", "target", long=long, one=1, value=value, drawn=value - np.log(-np.log(uniform)))
            return scored.filter(~pl.col("target"))

        ranked = mid_ranks(rows.map(weighed), ["long"], "drawn", "one")
        return ranked.map(lambda part: part.select("doc", "value", rank=pl.when("long").then("rank")))

    def drop_reasons(self) -> dict[str, pl.Expr]:
        if self.keep is None:
            return {}
        return {"too_short": pl.col("rank").is_null(), "not_sampled": pl.col("rank") < 1 - self.keep}
