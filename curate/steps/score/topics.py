"""`topics`: k-means over embeddings, each cluster named by the words that set it apart."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from pydantic import Field

from curate.kernels.jit import Array
from curate.steps.base import Corpus
from curate.steps.options import Limit, Seed
from curate.steps.table import Rows, Table, total
from curate.steps.vectors import OverVectors, matrix

_SAMPLE, _SAMPLE_PER_TOPIC, _START_CHARACTERS, _NAME_WORDS = 20_000, 100, 1000, 3
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]{2}|[\p{L}\p{M}&&[^\p{Han}\p{Hiragana}\p{Katakana}]]{3,20}"


class Topics(OverVectors, Corpus):
    """Sort documents into topics, with names such as `court_appeal_judge`."""

    count: Limit[int] = Field(24, ge=2, le=1000)
    """How many topics."""
    seed: Limit[Seed] = 0
    """For the clusters' starting points."""

    columns = {"value": pl.String}
    shorthand = "count"
    holds_gil = False

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        return docs.select("vector", start=pl.col("text").str.head(_START_CHARACTERS))

    def carries(self) -> dict[str, pl.Expr]:
        return {"hash": pl.col("_hash")}

    def decide(self, rows: Rows) -> Table | Iterable[pl.DataFrame]:
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        share = max(_SAMPLE, self.count * _SAMPLE_PER_TOPIC) / max(total(rows, pl.len()), 1)
        sample = pl.concat(rows.map(lambda part: part.filter(pl.col("hash") / 2.0**64 < share).unique("hash")))
        sample = sample.unique("hash").sort("hash")
        vectors = matrix(sample["vector"])
        if not len(sample):
            return [pl.DataFrame(schema={"doc": pl.Int64, "value": pl.String})]
        with threadpool_limits(1):  # or its sums would depend on the number of cores
            count = min(self.count, len(np.unique(vectors, axis=0)))
            centres = KMeans(count, n_init=3, random_state=self.seed % 2**32).fit(vectors).cluster_centers_
        names = _names(sample["start"], _nearest(centres, vectors), count)
        return rows.map(lambda part: part.select("doc", value=names[_nearest(centres, matrix(part["vector"]))]))


def _nearest(centres: Array, vectors: Array) -> Array:
    vectors = vectors.reshape(len(vectors), centres.shape[1]).astype(np.float64)
    return np.asarray((vectors @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1))


def _names(texts: pl.Series, topics: Array, count: int) -> pl.Series:
    """A word tells of a topic if many of its documents have it, and few others do."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = texts.str.to_lowercase().str.extract_all(_WORD).list.unique()
    found = pl.DataFrame({"topic": topics, "word": words}).with_columns(size=pl.len().over("topic")).explode("word")
    found = found.filter(~pl.col("word").is_in(list(ENGLISH_STOP_WORDS))).group_by("topic", "word", "size").len()
    inside, everywhere = pl.col("len") / pl.col("size"), (pl.col("len").sum().over("word") + 1) / len(texts)
    ranked = found.with_columns(telling=inside * (inside / everywhere).log()).sort("telling", "word", descending=True)
    best = dict(ranked.group_by("topic").agg(pl.col("word").head(4 * _NAME_WORDS)).iter_rows())
    names: list[str] = []
    for topic in range(count):
        by_stem: dict[str, str] = {}
        for word in best.get(topic, ["other"]):
            by_stem.setdefault(word.removesuffix("s")[:5], word)
        name = "_".join(list(by_stem.values())[:_NAME_WORDS])
        names.append(f"{name}_{topic}" if name in names else name)
    return pl.Series(names)
