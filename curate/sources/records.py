"""What every reader yields, and the types of the columns that come of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from curate.errors import CurateError
from curate.kernels.jit import Array
from curate.sources.source import Source

Fields = Mapping[str, str]
"""For each column, the record's field that it is read from."""

Convert = Callable[[list[Any], Fields], pl.DataFrame]
"""From payloads to a row a record: the columns that it found, `meta` for the rest, and perhaps `_cause`."""

BLOCK = 4 << 20


class Chunk(NamedTuple):
    """Some records, not yet parsed. Parsing is left for later, to do it on more cores and many small files at once."""

    convert: Convert
    payload: Any
    lines: Array
    """Where each record is in its file, from 1: its line or, in a format without lines, its number."""
    size: int
    through: float | None = None
    """The share of its file that ends with it, where the position in the file does not tell."""


def refusal(cause: str, line: int) -> Chunk:
    """One record that is set aside."""
    return Chunk(_refuse, cause, np.array([line]), 0)


def _refuse(causes: list[str], _fields: Fields) -> pl.DataFrame:
    return pl.DataFrame({"_cause": causes})


def in_chunks(convert: Convert, source: Source, records: Iterable[tuple[int, Any, int] | Chunk]) -> Iterator[Chunk]:
    """Gather (line, record, size) into chunks whose payload is (records, source). A refusal passes through."""
    held: list[tuple[int, Any, int]] = []
    size = 0

    def release() -> Iterator[Chunk]:
        nonlocal held, size
        if held:
            yield Chunk(convert, ([record for _, record, _ in held], source), np.array([h[0] for h in held]), size)
        held, size = [], 0

    try:
        for record in records:
            if isinstance(record, Chunk):
                yield from release()
                yield record
                continue
            held.append(record)
            size += record[2]
            if size >= BLOCK or len(held) >= 8192:
                yield from release()
    except Exception:
        yield from release()  # what came before the damage may be salvaged
        raise
    yield from release()


def too_large(source: Source) -> str:
    """The cause given for a record over the limit."""
    return f"the record is larger than {source.max_record_size:,} bytes; `max_record_size` raises that limit"


NO_MAIN_TEXT = "the page has no main text"
"""A cause that any crawl has plenty of, and that does not count towards `max_rejected`."""

NOT_UTF8 = "it is not UTF-8; set the source's `encoding`, such as cp1252 or utf-16"


def common_type(column: str, types: Iterable[pl.DataType]) -> pl.DataType:
    """The type that holds all the values of a column whose parts were read as `types`."""
    found = set(types) - {pl.Null()}
    if len(found) <= 1:
        return found.pop() if found else pl.Null()
    if any(kind.is_nested() for kind in found):
        kinds = " and ".join(sorted(map(str, found)))
        raise CurateError(f"column '{column}' holds both {kinds}. Take it out of `columns`, to leave it in `meta`.")
    if all(kind.is_numeric() for kind in found):
        return pl.Int64() if all(kind.is_integer() for kind in found) else pl.Float64()
    return pl.String()


def common_schema(schemas: Iterable[Mapping[str, pl.DataType]]) -> dict[str, pl.DataType]:
    """`common_type` of each column."""
    types: dict[str, list[pl.DataType]] = {}
    for schema in schemas:
        for name, kind in schema.items():
            types.setdefault(name, []).append(kind)
    return {name: common_type(name, found) for name, found in types.items()}


def conform(frame: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """`frame` with these columns of these types, NULL where it lacks them."""
    have = frame.schema
    changes = {
        name: pl.col(name).cast(kind) if name in have else pl.lit(None, kind)
        for name, kind in schema.items()
        if have.get(name) != kind
    }
    return frame.with_columns(**changes) if changes else frame
