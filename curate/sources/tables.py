"""Parquet and Arrow, streamed a few megabytes at a time whatever the size of its row groups."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from curate.errors import CurateError
from curate.kernels import jsonl
from curate.sources.records import BLOCK, Chunk, Fields, common_schema, conform
from curate.sources.source import Source


def read_parquet(stream: IO[bytes], source: Source) -> Iterator[Chunk]:
    """Rows of a Parquet file."""
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)

    def batches() -> Iterator[pa.RecordBatch]:
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            rows = min(max(BLOCK * group.num_rows // max(group.total_byte_size, 1), 1), 8192)
            yield from file.iter_batches(rows, row_groups=[number], use_threads=False)

    done = 0
    for chunk in _chunks(batches()):
        done += len(chunk.lines)
        yield chunk._replace(through=done / file.metadata.num_rows if done else None)


def read_arrow(stream: IO[bytes], source: Source) -> Iterator[Chunk]:
    """Rows in Arrow's stream format, as Hugging Face's `datasets` saves them, or its file format (Feather)."""
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    if is_file:
        file = pa.ipc.open_file(stream)
    batches = map(file.get_batch, range(file.num_record_batches)) if is_file else pa.ipc.open_stream(stream)
    return _chunks(
        piece
        for batch in batches
        for piece in pa.table(batch).to_batches(min(max(BLOCK * len(batch) // max(batch.nbytes, 1), 1), 8192))
    )


def _chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
    first = 1
    for batch in batches:
        batch.validate(full=True)  # kernels trust that strings are UTF-8
        yield Chunk(convert, _frame(batch), np.arange(first, first + len(batch)), batch.nbytes)
        first += len(batch)


def _frame(batch: pa.RecordBatch) -> pl.DataFrame:
    if len(set(batch.schema.names)) < batch.num_columns:
        raise CurateError("two of its columns have the same name.")
    columns = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if column.type == pa.uuid():
            column = pa.array([value and str(value) for value in column.to_pylist()], pa.string())
        try:
            columns[name] = pl.Series(column.cast(_plain(column.type)))
        except (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException):
            raise CurateError(f"its column '{name}' has the type {column.type}, which cannot be read.") from None
    return pl.DataFrame(columns)


def _plain(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Polars and JSON both have."""
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_plain(field.type)) for field in kind)
    if pa.types.is_map(kind):
        return pa.map_(pa.string(), kind.item_field.with_type(_plain(kind.item_type)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_plain(kind.value_type))
    return pa.string() if pa.types.is_decimal256(kind) else kind


def convert(tables: list[pl.DataFrame], fields: Fields) -> pl.DataFrame:
    """Take the fields that are columns as they are, and make a JSON object of the other columns."""
    runs: list[list[pl.DataFrame]] = []
    for table in tables:
        if runs and runs[-1][0].schema == table.schema:
            runs[-1].append(table)
        else:
            runs.append([table])
    frames = [_convert(pl.concat(run), fields) for run in runs]
    schema = common_schema(frame.schema for frame in frames)
    return pl.concat(conform(frame, schema).select(list(schema)) for frame in frames)


def _convert(table: pl.DataFrame, fields: Fields) -> pl.DataFrame:
    names = {name.lower(): name for name in table.columns} | {name: name for name in table.columns}
    found = {column: name for column, field in fields.items() if (name := names.get(field, names.get(field.lower())))}
    others = [_for_json(table[name]) for name in table.columns if name not in found.values()]
    columns = {
        "meta": pl.DataFrame(others).to_struct().struct.json_encode()
        if others
        else pl.repeat("{}", len(table), eager=True)
    }
    for column, name in found.items():
        values = table[name]
        if column == "text":
            is_text = values.dtype in (pl.String, pl.Binary, pl.Categorical, pl.Enum, pl.Null)
            values = (
                values.cast(pl.String, strict=False) if is_text else pl.Series([None] * len(table), dtype=pl.String)
            )
            kind = pl.when(table[name].is_null()).then(jsonl.NULL).when(values.is_null()).then(jsonl.OBJECT)
            columns["_text_kind"] = pl.select(kind.otherwise(jsonl.STRING).cast(pl.UInt8)).to_series()
        columns[column] = _as_text(values) if column in ("id", "url") else _as_column(values)
    return pl.DataFrame(columns)


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype in (pl.Binary, pl.Duration):
        with suppress(pl.exceptions.PolarsError):
            return values.cast(pl.String) if values.dtype == pl.Binary else values.dt.to_string("iso")
    if not values.dtype.is_nested():
        return _for_json(values).cast(pl.String)
    wrapped = _for_json(values).alias("v").to_frame().to_struct().struct.json_encode()
    return (
        wrapped.str.slice(len('{"v":')).str.head(-1).zip_with(values.is_not_null(), pl.Series([None], dtype=pl.String))
    )


def _as_column(values: pl.Series) -> pl.Series:
    """A type that SQL and every output format handle."""
    kind = values.dtype
    if kind.is_float():
        return values.cast(pl.Float32 if kind == pl.Float32 else pl.Float64).fill_nan(None)
    if kind.is_integer():  # SQL's arithmetic would wrap around in a small or unsigned type
        wide = values.cast(pl.Int64, strict=False)
        return wide if wide.null_count() == values.null_count() else _as_text(values)
    inner = kind.inner if isinstance(kind, pl.List) else None
    simple_list = inner is not None and (inner.is_integer() or inner.is_float() or inner in (pl.String, pl.Boolean))
    return (
        values if simple_list or kind in (pl.Boolean, pl.Null, pl.Date, pl.Datetime, pl.Decimal) else _as_text(values)
    )


def _for_json(values: pl.Series) -> pl.Series:
    """With bytes, at any depth, in base 64."""

    def encoded(value: pl.Expr, kind: object) -> pl.Expr:
        if "Binary" not in str(kind):
            return value
        if isinstance(kind, pl.Struct):
            return value.struct.with_fields(encoded(pl.field(f.name), f.dtype) for f in kind.fields)
        if isinstance(kind, pl.List | pl.Array):
            return value.cast(pl.List(kind.inner)).list.eval(encoded(pl.element(), kind.inner))
        return value.bin.encode("base64")

    return values.to_frame().select(encoded(pl.nth(0), values.dtype)).to_series()
