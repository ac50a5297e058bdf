"""`keep`: a filter written in SQL."""

from typing import Literal

import polars as pl
from pydantic import Field

from curate.errors import CurateError
from curate.steps.base import Step
from curate.steps.sql import Sql, expression


class Keep(Step):
    """Keep the documents for which an SQL condition holds."""

    condition: Sql = Field(alias="if")
    """SQL over the document's columns. `keep: SQL` is short for this."""
    on_null: Literal["stop", "keep", "drop"] = "stop"
    """What to do where the condition is NULL, as when a score is missing."""

    shorthand = "if"
    holds_gil = False

    def drop_reasons(self) -> dict[str, pl.Expr]:
        holds = expression(self.condition)
        reasons = {"condition_false": holds.eq(False)}
        return reasons if self.on_null == "keep" else reasons | {"condition_null": holds.is_null()}

    def counts(self) -> dict[str, pl.Expr]:
        return {"kept_null": expression(self.condition).is_null()} if self.on_null == "keep" else {}

    def conditions(self) -> dict[str, str]:
        return super().conditions() | {"if": self.condition}

    def judge(self, docs: pl.DataFrame) -> pl.Series:
        reasons = super().judge(docs)
        if self.on_null == "stop" and len(undecided := docs.filter(reasons == "condition_null")):
            doc = undecided.row(0, named=True)
            empty = [name for name in expression(self.condition).meta.root_names() if doc[name] is None]
            raise CurateError(
                f"`{self.condition}` is NULL for document {doc['id']!r} of source '{doc['source']}'"
                + (f", which has no value in column '{empty[0]}'" if empty else "")
                + ". Limit the step with `where`, or write `keep: {if: ..., on_null: drop}` (or `on_null: keep`)."
            )
        return reasons
