"""`percentile`: exact ranks over the whole corpus, by one out-of-core sort."""

from typing import Literal

import polars as pl
from pydantic import Field

from curate.steps.base import Corpus
from curate.steps.options import Limit, Many
from curate.steps.sql import Sql, expression
from curate.steps.table import Rows, Table, mid_ranks


class Percentile(Corpus):
    """Rank a score from 0 to 1: the share of documents below it, plus half the share that tie with it."""

    of: Limit[Many[Sql]] = Field(min_length=1)
    """The column, or SQL, to rank; where it is NULL, so is the rank. Of a list, the highest rank counts."""
    by: Limit[Many[Sql]] = []
    """Columns, or SQL, whose values each get a ranking of their own, such as `source`."""
    weight: Literal["documents", "tokens"] = "documents"
    """What the share is of. With `tokens`, ranks above 0.9 hold a tenth of the tokens."""

    columns = {"rank": pl.Float64}
    shorthand = "of"
    holds_gil = False

    def uses_tokens(self) -> bool:
        return self.weight == "tokens"

    def has_keys(self) -> bool:
        return self.uses_tokens()

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        return docs.select(weight=pl.col("tokens").clip(1))

    def carries(self) -> dict[str, pl.Expr]:
        values = {f"of{i}": (expression(sql) * 1.0).cast(pl.Float64).fill_nan(None) for i, sql in enumerate(self.of)}
        return values | {f"by{i}": expression(sql) for i, sql in enumerate(self.by)}

    def decide(self, rows: Rows) -> Table:
        groups, weight = [f"by{i}" for i in range(len(self.by))], pl.col("weight") if self.has_keys() else pl.lit(1)

        def stacked(part: pl.DataFrame) -> pl.DataFrame:
            scores = (pl.col(f"of{i}") for i in range(len(self.of)))
            each = (part.select("doc", *groups, weight=weight, of=i, value=score) for i, score in enumerate(scores))
            return pl.concat(each).drop_nulls("value")

        ranks = mid_ranks(rows.map(stacked), ["of", *groups], "value", "weight").map(lambda p: p.select("doc", "rank"))
        return ranks if len(self.of) == 1 else ranks.group("doc").map(lambda part: part.group_by("doc").max())
