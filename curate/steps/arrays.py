"""Between Polars columns and the arrays that kernels take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from curate.kernels.jit import Array
from curate.kernels.text import Utf8, combine, hash_texts, without_spans


def utf8(texts: pl.Series) -> Utf8:
    """A column of strings in one buffer; NULL becomes the empty text."""
    array = (texts.fill_null("") if texts.has_nulls() else texts).to_arrow().cast(pa.large_string())
    _, offsets, data = array.buffers()
    # A sliced array shares its parent's buffers, so begin at its own offset.
    return Utf8.over(data or b"", np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1])


def strings(data: Array, offsets: Array, valid: Array | None = None) -> pl.Series:
    """The column of strings that a kernel wrote, without a copy. It must be valid UTF-8."""
    present = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [present, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pl.Series(pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers))


def list_arrays(column: pl.Series) -> tuple[Array, Array]:
    """A column of lists of numbers as kernels take it: all the numbers, and the offsets that cut them."""
    lists = column.to_arrow()
    return lists.values.to_numpy(), lists.offsets.to_numpy()


def flat(column: pl.Series) -> Array:
    """The numbers in a column of lists, end to end."""
    values, offsets = list_arrays(column)
    return values[offsets[0] : offsets[-1]]


def lists(values: Array, offsets: Array) -> pl.Series:
    """The column of lists that a kernel wrote, without a copy."""
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values))


def cut_out(texts: pl.Series, starts: pl.Series, ends: pl.Series) -> pl.Series:
    """Texts without some spans of bytes, which are in order and may overlap."""
    spans = np.concatenate([[0], starts.list.len().cast(pl.Int64).cum_sum()])
    return strings(*without_spans(*utf8(texts), flat(starts), flat(ends), spans))


def replace_rows(column: pl.Series, changes: Mapping[int, Any]) -> pl.Series:
    """A column with new values in some rows. No text is copied."""
    source = np.arange(len(column))
    source[list(changes)] = len(column) + np.arange(len(changes))
    return pl.concat([column, pl.Series(list(changes.values()), dtype=column.dtype)], rechunk=True).gather(source)


def row_hashes(frame: pl.DataFrame, columns: list[str]) -> Array:
    """A 64-bit hash of each row's values in some columns. Unlike Polars' own, it is stable and so may be stored."""
    hashes = np.zeros(len(frame), np.uint64)
    for column in frame.select(columns):
        if column.dtype.is_integer():
            values = column.fill_null(0).to_numpy()
        elif column.dtype.is_nested():
            values = hash_texts(*utf8(column.to_frame().to_struct().struct.json_encode()))
        else:
            values = hash_texts(*utf8(column.cast(pl.String)))
        hashes = combine(hashes + column.is_null().to_numpy(), values)
    return hashes
