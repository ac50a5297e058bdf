"""One shard's documents: the text as it was read, with what steps have since added and changed."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from pydantic import BaseModel

from curate.engine.store import Store
from curate.sources.records import conform

Schema = Mapping[str, pl.DataType]

HIDDEN: Schema = {
    "_key": pl.UInt64(),  # which record of which file of which source
    "_parent": pl.UInt64(),  # the `_key` of the document that this one rewrites, or 0
    "_root": pl.UInt64(),  # the hash of the text as it was read; for a rewrite, its parent's `_root`
    "_hash": pl.UInt64(),  # of the text as it is now
    "_copies": pl.Int64(),  # how many documents this one stands for, after deduplication; 0 in `against`
    "_ancestors": pl.String(),  # the texts that a rewrite was made from
    "_dropped_by": pl.String(),
    "_reason": pl.String(),
}
KEPT = pl.col("_dropped_by").is_null()


class Shard(BaseModel, frozen=True):
    """Names the tables that make up some documents of one source."""

    source: str
    place: str
    """Where its measured values are kept. It outlives changes to the documents, so that values are reused."""
    documents: str
    size: int
    made_from: str | None = None
    """For generated documents, the `place` of their parents."""
    state: str | None = None
    """The columns that steps have set, row for row."""
    edits: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """For each edit: the state's column that holds a changed row's `_input`, and the tables of new values."""


class Documents:
    """All of a shard's rows, dropped ones too. Text is mapped from its file, not read."""

    def __init__(self, store: Store, shard: Shard, schema: Schema) -> None:
        self._store, self.shard = store, shard
        frame = store.get(shard.documents).with_row_index("doc")
        frame = frame.with_columns(source=pl.lit(shard.source), _copies=pl.lit(1, pl.Int64))
        if "_parent" not in frame:
            frame = frame.with_columns(_parent=pl.lit(0, pl.UInt64), _root="_hash")
        state = store.get(shard.state) if shard.state else pl.DataFrame()
        self._state = dict.fromkeys(state.columns)
        self.frame = conform(frame.with_columns(state), {**schema, **HIDDEN})
        for marker, tables in shard.edits:
            changed = self.frame.select("doc", _input=marker).drop_nulls()
            edits = pl.concat(map(store.get, tables)).unique("_input", keep="first")
            self.overlay(changed.join(edits, "_input", maintain_order="left"))

    def set(self, rows: pl.Series, values: pl.DataFrame) -> None:
        """Set columns for some rows, given in order, and keep them in the state."""
        self._state |= dict.fromkeys(values.columns)
        self._set(rows, values)

    def overlay(self, edits: pl.DataFrame) -> None:
        """Take `new NAME` as column NAME for the rows in `doc`, where it is not NULL."""
        for column in edits.columns:
            if column.startswith("new "):
                changed = edits.select("doc", column).drop_nulls()
                self._set(changed["doc"], changed.select(pl.nth(1).alias(column.removeprefix("new "))))

    def save(self) -> Shard:
        """The shard as it is now."""
        state = self._store.put(self.frame.select(list(self._state))) if self._state else None
        return self.shard.model_copy(update={"state": state})

    def _set(self, rows: pl.Series, values: pl.DataFrame) -> None:
        if len(rows) == len(self.frame):
            self.frame = self.frame.with_columns(values)
            return
        frame = conform(self.frame, values.schema)
        source = np.arange(len(frame))
        source[rows.to_numpy()] = len(frame) + np.arange(len(rows))
        # Picking rows from one chunk moves only pointers to the texts; from several, Polars copies them.
        self.frame = frame.with_columns(pl.concat([frame.select(values.columns), values], rechunk=True)[source])
