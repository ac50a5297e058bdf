"""A document's tokens under the pipeline's tokenizer, computed once for all steps and the output."""

import polars as pl

from curate.models.files import loaded
from curate.models.tokenizer import Tokenizer
from curate.steps.arrays import lists
from curate.steps.base import Measure
from curate.steps.options import File, Limit

TOKENS = "_tokens"

_TEXTS_AT_ONCE = 512


class TokenIds(Measure):
    """Each text's ids, without special tokens."""

    tokenizer: File

    columns = {"ids": pl.Unknown}

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        tokenizer = loaded(Tokenizer, self.tokenizer)
        batches = (docs["text"].slice(at, _TEXTS_AT_ONCE).to_list() for at in range(0, len(docs) or 1, _TEXTS_AT_ONCE))
        return pl.concat(pl.DataFrame({"ids": lists(*tokenizer.encode(texts))}) for texts in batches)


class CountTokens(Measure):
    """Count each document's tokens."""

    name: Limit[str] = TOKENS
    tokenizer: File
    keep_ids: bool = False

    columns = {"tokens": pl.Int64}
    holds_gil = False

    def check(self) -> None:
        loaded(Tokenizer, self.tokenizer)

    def needs(self) -> dict[str, Measure]:
        return {"ids": TokenIds.model_construct(tokenizer=self.tokenizer)} if self.keep_ids else {}

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        ids = docs if self.keep_ids else TokenIds.model_construct(tokenizer=self.tokenizer).measure(docs)
        return ids.select(tokens=pl.col("ids").list.len())
