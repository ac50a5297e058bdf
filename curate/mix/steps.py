"""The step that the engine adds at the end of a pipeline, to learn what a mixture is planned from."""

from typing import Any

import polars as pl

from curate.formats.shards import SIZE
from curate.mix.options import Mix
from curate.steps.base import Corpus
from curate.steps.options import Limit
from curate.steps.sql import expression, ordering
from curate.steps.table import Rows, Table
from curate.steps.tokens import TOKENS


class Inventory(Corpus):
    """Lists each kept document's domain and size, and the values that it is selected and ordered by."""

    name: Limit[str] = "_inventory"
    mix: Mix
    added_tokens: int
    """Those that the format puts around a document."""
    has_parents: bool

    holds_gil = False

    def identity(self) -> dict[str, Any]:
        return {"mix": self.mix.model_dump(include={"domains", "select", "order", "validation"})}

    def carries(self) -> dict[str, pl.Expr]:
        matches = [
            pl.when(expression(sql)).then(pl.lit(name)) if name else expression(sql).cast(pl.String)
            for name, sql in self.mix.domains.items()
        ]
        domain = pl.coalesce(*matches, "source")
        score = pl.lit(None, pl.Float64)
        for each in reversed(self.mix.select):
            applies = domain.is_in(each.domains) if each.domains is not None else pl.lit(True)
            score = pl.when(applies).then((expression(each.sql()) * 1.0).cast(pl.Float64)).otherwise(score)
        terms = ordering(self.mix.order.by) if self.mix.order else []
        families = {
            "root": pl.col("_root"),
            "text": pl.col("_hash"),
            "family": pl.col("id").str.replace(r"(#[A-Za-z][\w-]*)+$", "") if self.has_parents else pl.lit(0),
            "read_rewrite": pl.col("parent").is_not_null() & (pl.col("_parent") == 0)
            if self.has_parents
            else pl.lit(False),
        }
        return {
            "domain": domain,
            "tokens": (pl.col(TOKENS) + self.added_tokens).clip(1),
            "size": SIZE,
            "key": pl.col("_key"),
            "score": score,
            **{f"order{n}": term for n, (term, _) in enumerate(terms)},
            **(families if self.mix.validation else {}),
        }

    def decide(self, rows: Rows) -> Table:
        return rows
