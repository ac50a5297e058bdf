"""One SELECT over every document of a run, kept or dropped."""

import atexit
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
from polars.io.plugins import register_io_source

from curate.engine.record import Record
from curate.engine.store import Store
from curate.errors import PipelineError, suggest
from curate.sources.source import BASE_COLUMNS
from curate.steps.tokens import TOKENS

_STRING, _NAME = r"(?<!\w)[eE]'(?:\\.|[^'\\])*'|'[^']*'|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$", r'"[^"]*"|`[^`]*`'
_LEXEME = re.compile(rf"(?P<string>{_STRING})|(?P<name>{_NAME})|--[^\n]*|/\*.*?\*/", re.DOTALL)
_FORBIDDEN = re.compile(
    r"\bread_\w+\s*\(|\b(?:join|(?<!distinct )from)\s*\(*\s*'|\b(?:insert\s+into|delete\s+from)\b|"
    r"\bupdate\s+\w+\s+set\b|;\s*\S",
    re.IGNORECASE,
)

# Polars reads on after a query has ended, and a thread that is inside Arrow as Python exits aborts the process.
_reading = threading.Lock()
atexit.register(_reading.acquire)


def query(store: Store, record: Record, sql: str) -> pl.LazyFrame:
    """Shards are read one at a time, as the result is, and only the columns that it needs."""
    bare = _LEXEME.sub(lambda m: "'" if m["string"] else re.sub(r"\W", "", m["name"]) if m["name"] else " ", sql)
    refusal = PipelineError("a query is one SELECT from the table `documents`. It cannot read or write files.")
    if not re.match(r"[\s(]*(select|with)\b", bare, re.IGNORECASE) or _FORBIDDEN.search(bare):
        raise refusal
    table = _documents(store, record)
    with explained(table.collect_schema()):
        result = pl.SQLContext(documents=table).execute(sql)
        result.collect_schema()
        if re.search(r"^\s*(?!PYTHON)\w+ SCAN \[", result.explain(optimized=False), re.MULTILINE):
            raise refusal
    return result


@contextmanager
def explained(schema: pl.Schema | None = None) -> Iterator[None]:
    """Polars' errors, as a user's mistakes."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0].split("; valid columns")[0].rstrip(".")
        unknown = re.search(r"""(?:column|relation) ["']([^"']*)["']""", cause)
        hint = suggest(unknown[1], ["documents"] if "relation" in cause else schema) if unknown and schema else ""
        raise PipelineError(f"the query fails: {cause}. {hint}".strip()) from None


def _documents(store: Store, record: Record) -> pl.LazyFrame:
    blank = record.documents(store, record.shards[0]).clear()
    added = {"kept": pl.col("_dropped_by").is_null(), "dropped_by": pl.col("_dropped_by"), "reason": pl.col("_reason")}
    added |= {"tokens": pl.col(TOKENS)} if TOKENS in blank else {}
    own = [*BASE_COLUMNS, *(name for name in store.get(record.blank).columns if name[0] != "_")]
    columns = {f"{name}_column" if name in added else name: pl.col(name) for name in own} | added

    def scan(
        wanted: list[str] | None, predicate: pl.Expr | None, rows: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        names = list(columns) if wanted is None else wanted
        for shard in record.shards:
            if rows is not None and rows <= 0:
                return
            with _reading:
                frame = record.documents(store, shard).select(**columns)
            frame, rows = (frame, None) if rows is None else (frame.head(rows), rows - len(frame))
            yield (frame if predicate is None else frame.filter(predicate)).select(names)

    return register_io_source(scan, schema=blank.select(**columns).schema)
