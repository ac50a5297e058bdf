"""`decontaminate`: keep benchmarks out of the training data."""

from collections.abc import Callable

import numpy as np
import polars as pl
from pydantic import Field

from curate.errors import PipelineError
from curate.kernels import overlap
from curate.kernels.minhash import word_characters
from curate.kernels.text import Utf8
from curate.models.files import loaded
from curate.steps.arrays import lists, utf8
from curate.steps.base import Lookup
from curate.steps.options import Limit

_STOCK = 10  # an n-gram in more items than this is a formula, and no evidence of any of them
_TELLING = 4  # the uncommon words that an item shorter than an n-gram must have
_COMMON = (
    "a about above according after all also an and answer any are as at be because been before below best between "
    "both but by called can choose consider correct could describes did do does each except explain false find "
    "following for from give given had has have he her his how i if in incorrect into is it its known least likely "
    "main many may most much name no not of on one or other s select she should so statement statements than that "
    "the their there these they this those to true two type under used was we were what when where which who whom "
    "why will with would you your"
)


class Decontaminate(Lookup):
    """Drop documents that hold a benchmark's item, and rewrites of such documents."""

    ngram: int = Field(13, ge=overlap.SHORTEST, le=100)
    """Words in a run that counts as overlap. A shorter item is looked for whole, if it is distinctive."""
    min_overlap: Limit[float] = Field(0.4, ge=0, le=1)
    """Drop from this share of one item's n-grams. At 0, a single n-gram is enough, as for GPT-3."""

    columns = {"item": pl.String, "overlap": pl.Float32, "through_parent": pl.Boolean}
    unpublished = ("item", "through_parent")
    reads = ("text", "_ancestors")
    shorthand = "against"
    holds_gil = False

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        ids, index = loaded(_index, self._documents, self.ngram)
        (own, own_share), (parents, parent_share) = (
            overlap.best_overlap(*utf8(column), word_characters(), overlap.powers(self.ngram), index) for column in docs
        )
        through_parent = parent_share > own_share
        item = pl.Series(np.where(through_parent, parents, own)).replace(-1, None)
        share = np.maximum(own_share, parent_share).round(6)
        return pl.DataFrame({"item": ids.gather(item), "overlap": share, "through_parent": through_parent})

    def drop_reasons(self) -> dict[str, pl.Expr]:
        holds = pl.col("item").is_not_null() & (pl.col("overlap") >= self.min_overlap)
        return {"contaminated_parent": holds & pl.col("through_parent"), "contaminated": holds}


def _index(documents: Callable[[], pl.DataFrame], size: int) -> tuple[pl.Series, overlap.Index]:
    """The items' ids, and their n-grams. Each listed column, such as an answer, is an item of its own."""
    fields = documents()
    items = pl.concat(fields.select("id", text=name) for name in fields.columns[1:]).drop_nulls()
    words, cuts = overlap.item_words(*utf8(items["text"]), word_characters())
    common = overlap.item_words(*Utf8.of([_COMMON]), word_characters())[0]
    items = items.with_columns(words=lists(words, cuts), first=cuts[:-1], length=np.diff(cuts))
    distinctive = pl.col("words").list.set_difference(pl.lit(pl.Series(common)).implode()).list.len() >= _TELLING
    usable = (pl.col("length") >= size) | ((pl.col("length") >= overlap.SHORTEST) & distinctive)
    items = items.filter(usable).unique("words", keep="first", maintain_order=True).with_row_index("item")
    if not len(items):
        raise PipelineError(f"no item of `against` has {size} words, or {overlap.SHORTEST} distinctive ones.")

    starts = pl.int_ranges("first", pl.col("first") + (pl.col("length") - size).clip(0) + 1)
    runs = items.select("item", start=starts, size=pl.col("length").clip(0, size)).explode("start")
    powers, (start, length) = overlap.powers(size), (runs[name].to_numpy(writable=True) for name in ("start", "size"))
    runs = runs.with_columns(gram=overlap.run_hashes(words, powers, start, length)).unique(["gram", "item"])
    # What items share says less of any one of them.
    owners = pl.len().over("gram")
    runs = runs.with_columns(weight=1 / owners.cast(pl.Float64) ** 2).filter(owners <= _STOCK).sort("gram", "item")
    weights = runs.select(pl.col("weight") / pl.col("weight").sum().over("item")).to_series()
    short = start[length < size]
    openings = overlap.run_hashes(words, powers, short, np.full(len(short), overlap.SHORTEST))
    grams = runs["gram"].to_numpy(writable=True)
    maybe = overlap.bit_set(np.concatenate([grams, openings]))
    return items["id"], overlap.Index(grams, runs["item"].to_numpy(), weights.to_numpy(), maybe, len(items))
