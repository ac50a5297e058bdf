"""`lines` and `substring`: remove what documents repeat of each other, and keep the rest of them."""

from abc import abstractmethod
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from curate.kernels import passages
from curate.kernels.characters import character_kinds
from curate.kernels.jit import Array
from curate.kernels.repetition import first_alike
from curate.kernels.text import ROLL, Utf8, combine
from curate.steps.arrays import flat, lists, utf8
from curate.steps.base import Cut
from curate.steps.dedup.base import Compared
from curate.steps.options import Limit
from curate.steps.table import SHARD_ROWS, Rows, Table

_EARLIER = 1 << 62
_TURN = pl.col("doc") - _EARLIER * pl.col("earlier").cast(pl.Int64)
"""Input order, after all documents of earlier datasets."""


class Passages(Compared, Cut):
    """Counts passages by their keys. Each shard sends a key once, so a footer on every page is no hot spot."""

    columns = {"removed": pl.Float32, "duplicate_of": pl.String}
    holds_gil = False

    @abstractmethod
    def passages(self, texts: Utf8) -> tuple[Array, Array, Array]:
        """As `kernels/passages.py` gives them."""

    @abstractmethod
    def is_repeated(self) -> pl.Expr:
        """Over a key's `documents` and `uses` in the whole corpus."""

    @abstractmethod
    def is_cut(self) -> pl.Expr:
        """Over the uses of repeated keys: `key`, `doc`, `start`, `end`, and the `keeper` that has the first."""

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        keys, spans, offsets = self.passages(utf8(docs["text"]))
        return pl.DataFrame(
            {n: lists(v, offsets) for n, v in zip(("key", "start", "end"), (keys, *spans), strict=True)}
        )

    def carries(self) -> dict[str, pl.Expr]:
        own = {"id": pl.col("id"), "earlier": pl.col("_copies") == 0, "size": pl.col("text").str.len_bytes()}
        return own | super().carries()

    def decide(self, rows: Rows) -> Table:
        cuts = rows.join(rows.map(self._count).group("key").map(self._repeated)).map(self._cuts)
        # The first cut's keeper is asked for its id.
        return rows.join(cuts.map(lambda part: part.rename({"doc": "asker", "keeper": "doc"}))).map(
            lambda part: part.drop_nulls("asker").select("starts", "ends", "removed", doc="asker", duplicate_of="id")
        )

    def complete(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(pl.col("removed").fill_null(0))

    def _uses(self, part: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """A row for each passage."""
        keys, row = flat(part["key"]), np.repeat(np.arange(len(part)), part["key"].list.len())
        uses = {name: part[name].to_numpy()[row] for name in ("doc", "earlier")} | {c: flat(part[c]) for c in columns}
        return pl.DataFrame(uses | {"key": combine(self.groups(part)[row], keys) if self.by else keys * ROLL})

    def _count(self, part: pl.DataFrame) -> pl.DataFrame:
        uses = self._uses(part)
        keys, rows = uses["key"].to_numpy(writable=True), np.arange(len(uses))
        first = first_alike(keys)
        new_in_doc = first_alike(keys + uses["doc"].to_numpy().astype(np.uint64) * ROLL) == rows
        counts = {
            name: np.bincount(some, minlength=len(rows)).astype(np.uint32)
            for name, some in (("uses", first), ("documents", first[new_in_doc]))
        }
        return uses.select("key", turn=_TURN).with_columns(**counts).filter(first == rows)

    def _repeated(self, part: pl.DataFrame) -> pl.DataFrame:
        """For each shard, under its first `doc` here: its repeated keys, and who has the first use of each."""
        first, turns = first_alike(part["key"].to_numpy(writable=True)), part["turn"].to_numpy()
        earliest = turns.copy()
        np.minimum.at(earliest, first, turns)
        totals = {name: np.bincount(first, part[name].to_numpy(), len(part))[first] for name in ("uses", "documents")}
        found = part.with_columns(**totals, keeper=earliest[first] % _EARLIER).filter(
            self.is_repeated(), pl.col("turn") >= 0
        )
        by_shard = found.group_by(pl.col("turn") // SHARD_ROWS).agg(
            doc=pl.min("turn"), repeated="key", keepers="keeper"
        )
        return by_shard.drop("turn")

    def _cuts(self, part: pl.DataFrame) -> pl.DataFrame:
        told = part.drop_nulls("repeated")
        part, keepers = part.unique("doc", maintain_order=True), flat(told["keepers"])
        uses = self._uses(part, "start", "end")
        which = first_alike(np.concatenate([flat(told["repeated"]), uses["key"].to_numpy()]))[len(keepers) :]
        uses = uses.filter(which < len(keepers)).with_columns(keeper=keepers[which[which < len(keepers)]])
        start, end = pl.col("start").cast(pl.Int64), pl.col("end").cast(pl.Int64)
        cuts = uses.filter(self.is_cut()).with_columns(
            new=end - pl.max_horizontal(start, pl.when(pl.col("doc") == pl.col("doc").shift()).then(end.shift()))
        )
        by_doc = (
            cuts.set_sorted("doc")
            .group_by("doc")
            .agg(pl.first("keeper"), starts="start", ends="end", removed=pl.sum("new"))
        )
        sized = by_doc.join(part.select("doc", "size"), "doc")
        return sized.with_columns(pl.col("removed") / pl.col("size")).drop("size")


class Lines(Passages):
    """Remove lines that many documents have, such as menus and footers. Blank lines and short code lines stay."""

    unit: Literal["line", "paragraph"] = "line"
    """Paragraphs are set apart by a blank line."""
    min_documents: Limit[int] = Field(10, ge=2)
    """Remove a line that at least this many documents have."""
    keep_first: Limit[bool] = True
    """Leave it in the first of them, so that nothing vanishes from the corpus."""

    def passages(self, texts: Utf8) -> tuple[Array, Array, Array]:
        return passages.line_keys(*texts, 1 if self.unit == "line" else 2)

    def is_repeated(self) -> pl.Expr:
        return pl.col("documents") >= self.min_documents

    def is_cut(self) -> pl.Expr:
        return (pl.col("doc") != pl.col("keeper")) | (not self.keep_first)


class Substring(Passages):
    """Remove long passages that appeared before, in another document or the same one. The first copy stays."""

    min_words: int = Field(50, ge=passages.GAP, le=10_000)
    """No shorter repeat is touched; one that is 24 words longer is always found. In unspaced scripts, characters."""

    def passages(self, texts: Utf8) -> tuple[Array, Array, Array]:
        return passages.window_keys(*texts, character_kinds(), self.min_words)

    def is_repeated(self) -> pl.Expr:
        return pl.col("uses") > 1

    def is_cut(self) -> pl.Expr:
        return (pl.col("doc") != pl.col("keeper")) | (pl.col("start") >= pl.first("end").over("key"))
