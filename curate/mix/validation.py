"""Holding documents out so that no copy, parent or rewrite of one is trained on."""

from functools import partial

import polars as pl

from curate.mix.streams import uniform
from curate.steps.arrays import row_hashes
from curate.steps.table import Table

HELD, BARRED = pl.col("held"), pl.col("barred")


def split(documents: Table, share: float, seed: int, linked_by_id: bool) -> Table:
    """Mark the `held` documents, and those `barred` from training: these, and all that are related to one.

    A document is held by the hash of the text that it began as, so its rewrites and copies are held with it, and it
    stays held when the corpus grows. Texts that edits have made equal are found by their hash; and a rewrite that
    was read from an earlier dataset, by its id.
    """

    def choose(part: pl.DataFrame) -> pl.DataFrame:
        held = pl.lit(pl.Series(uniform(part["root"], seed) < share)) & ~pl.col("read_rewrite")
        return part.with_columns(held=held, barred=held, family=row_hashes(part, ["family"]))

    documents = documents.map(choose)
    for key in ("text", *["family"] * linked_by_id):
        documents = documents.group(key).map(partial(_bar, key))
    return documents.map(lambda part: part.drop("root", "text", "family", "read_rewrite"))


def _bar(key: str, part: pl.DataFrame) -> pl.DataFrame:
    return part.with_columns(barred=BARRED | pl.col(key).is_in(part.filter(HELD)[key].implode()))
