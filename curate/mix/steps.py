"""The step that the engine adds at the end of a pipeline, to learn what a mixture is planned from."""

import polars as pl

from curate.formats.shards import SIZE
from curate.steps.base import Corpus
from curate.steps.options import Limit
from curate.steps.sql import expression
from curate.steps.table import Rows, Table
from curate.steps.tokens import TOKENS


class Inventory(Corpus):
    """Lists each kept document's domain and size. The plan is made of these rows."""

    name: Limit[str] = "_inventory"
    conditions_by_domain: dict[str, str]
    domains: list[str]

    holds_gil = False

    def carries(self) -> dict[str, pl.Expr]:
        matches = [pl.when(expression(sql)).then(pl.lit(name)) for name, sql in self.conditions_by_domain.items()]
        domain = pl.coalesce(*matches, "source").cast(pl.Enum(self.domains)).to_physical().cast(pl.Int64)
        return {"domain": domain, "tokens": pl.col(TOKENS).clip(1), "size": SIZE, "key": pl.col("_key")}

    def decide(self, rows: Rows) -> Table:
        return rows
