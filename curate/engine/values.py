"""Measured values, stored under a hash of each row's input, so that no row is measured twice."""

from contextlib import suppress

import polars as pl

from curate.engine.planned import Planned
from curate.engine.store import Store, digest
from curate.engine.tasks import advance, witness
from curate.errors import CurateError
from curate.steps.arrays import row_hashes
from curate.steps.base import FIELDS, Corpus, Derived, Edit, Measure, Step

_MODEL_ROWS = 512  # a neural model's work is stored, and reported, in pieces of this size


class Values:
    """Those of one shard."""

    def __init__(self, store: Store, place: str, fields: list[str]) -> None:
        self._store, self._place, self._fields = store, place, fields
        self.folders: set[str] = set()
        self._derived: dict[Derived, pl.DataFrame] = {}

    def reads(self, step: Step) -> list[str]:
        """The columns that a step's values depend on."""
        names = [name if isinstance(name, str) else "text" for name in step.reads]
        return list(dict.fromkeys(c for name in names for c in (self._fields if name == FIELDS else [name])))

    def of(self, planned: Planned, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
        """The step's values for these rows, and their tables. Only inputs that it has never seen are measured."""
        step, reads = planned.step, self.reads(planned.step)
        inputs = pl.Series("_input", row_hashes(rows, ["_hash" if name == "text" else name for name in reads]))
        folder = f"values/{self._place}/{digest(planned.key, [(n, rows.schema[n]) for n in reads])}"
        tables = self._store.tables(folder)
        self.folders.add(folder)
        known = [self._store.get(name) for name in tables]
        new = ~inputs.is_in(pl.concat(table["_input"] for table in known).implode()) if known else inputs.is_not_null()
        todo = rows.with_columns(inputs).filter(new)
        for start in range(0, len(todo) or not known, size := _MODEL_ROWS if step.gpu else len(todo) or 1):
            some = todo.slice(start, size)
            self._one_by_one(planned, some, reads)
            try:
                known.append(self._measure(planned, some, reads).with_columns(some["_input"]))
            except (CurateError, OSError, MemoryError):
                raise
            except Exception as error:
                if isinstance(error, pl.exceptions.ColumnNotFoundError):
                    error.add_note(f"{planned.place} is handed only the columns in its `reads`: {', '.join(reads)}.")
                else:
                    error.add_note(f"{planned.place} fails on {self._culprit(planned, some, reads)}.")
                raise
            tables.append(self._store.put(known[-1], folder))
            advance((start + len(some)) / max(len(todo), 1) if step.gpu else 0)
        values = pl.concat(known)
        if not values["_input"].equals(inputs):
            values = inputs.to_frame().join(
                values.unique("_input", keep="first"), "_input", "left", maintain_order="left"
            )
        return values, tables

    def _measure(self, planned: Planned, rows: pl.DataFrame, reads: list[str]) -> pl.DataFrame:
        """Call the step. Columns are stored by number, so that a new `name` measures nothing again."""
        step = planned.step
        needed = (self.of(each, rows)[0]["0"].alias(name) for name, each in planned.needs.items())
        docs = rows.select(
            *reads, *needed, *(self._derive(read, rows) for read in step.reads if not isinstance(read, str))
        )
        assert isinstance(step, Measure | Edit | Corpus)
        found = step.edit(docs) if isinstance(step, Edit) else step.measure(docs)
        if not isinstance(found, pl.DataFrame):
            raise CurateError(f"the step must return a Polars DataFrame, not {type(found).__name__}.")
        if isinstance(step, Edit) and not {*reads} & {*found.columns}:
            raise CurateError(f"`edit` must return the new text as the column 'text', not only {found.columns}.")
        if len(found) != len(docs):
            raise CurateError(f"the step returned {len(found)} rows for {len(docs)} documents.")
        if isinstance(step, Corpus):
            return found
        values = [column.alias(f"{number}") for number, column in enumerate(declared(step, found))]
        for name in reads if isinstance(step, Edit) else ():
            if name in found and name not in step.columns:
                values.append(
                    pl.select(pl.when(found[name] != docs[name]).then(found[name])).to_series().alias(f"new {name}")
                )
        return pl.DataFrame(values)

    def _one_by_one(self, planned: Planned, rows: pl.DataFrame, reads: list[str]) -> None:
        """In a task that kills its workers, so that the last document begun can be named."""
        if tell := witness.get():
            for row in rows.iter_slices(1):
                tell(f"{planned.place}: {_named(row)}")
                with suppress(Exception):
                    self._measure(planned, row, reads)
            tell("")

    def _culprit(self, planned: Planned, rows: pl.DataFrame, reads: list[str]) -> str:
        """Find a document that a step fails on, by halves."""

        def fails(some: pl.DataFrame) -> bool:
            with suppress(Exception):
                self._measure(planned, some, reads)
                return False
            return True

        while len(rows) > 1:
            if (half := next(filter(fails, (rows[: len(rows) // 2], rows[len(rows) // 2 :])), None)) is None:
                break
            rows = half
        return _named(rows) if len(rows) == 1 else f"{len(rows):,} documents together"

    def _derive(self, function: Derived, rows: pl.DataFrame) -> pl.Series:
        """A function of the text, from an earlier step of this task if that had the same texts."""
        wanted, known = rows.select("doc", "_hash"), self._derived.get(function)
        if known is not None and not known.select("doc", "_hash").equals(wanted):
            known = known.join(wanted, ["doc", "_hash"], "semi", maintain_order="left")
        if known is None or len(known) != len(wanted):
            known = wanted.with_columns(function(rows["text"]).alias(function.__name__))
        self._derived[function] = known
        return known[function.__name__]


def _named(row: pl.DataFrame) -> str:
    return f"document {row['id'][0]!r} of source '{row['source'][0]}'"


def declared(step: Step, found: pl.DataFrame) -> pl.DataFrame:
    """The step's columns, in their declared types, with NaN as NULL."""
    if lacking := [name for name in step.columns if name not in found]:
        raise CurateError(f"the step declares the column '{lacking[0]}', but returned only {found.columns}.")
    for name, kind in step.columns.items():
        if kind.is_integer() and found[name].dtype.is_float() and (found[name].fill_nan(None) % 1 != 0).any():
            raise CurateError(f"the step declares '{name}' as {kind}, but gives fractions. Declare it as pl.Float32.")
    values = pl.DataFrame(
        [found[name] if kind == pl.Unknown else found[name].cast(kind) for name, kind in step.columns.items()]
    )
    return values.fill_nan(None)
