"""CSV and TSV. The header is the first row that names the text field, and it tells the separator too."""

import codecs
import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from curate.errors import PipelineError
from curate.kernels.delimited import split_rows
from curate.kernels.jit import Array
from curate.sources import tables
from curate.sources.jsonl import is_utf8
from curate.sources.records import BLOCK, NOT_UTF8, Chunk, Fields, refusal, too_large
from curate.sources.source import Source
from curate.steps.arrays import strings

_SEPARATORS = "\t,;|"
_TITLE_LINES, _TITLE_BYTES = 50, 1 << 17  # the latter is the most that Python's parser takes in a cell
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_EMPTY_UNNAMED = r',"column \d+":null|"column \d+":null,?'
_NUMBER = r"^-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d+)?$"  # so that 007 stays as typed


class _Header(NamedTuple):
    line: int
    cells: list[str]
    separator: str
    spaced: bool


def read_csv(stream: IO[bytes], source: Source) -> Iterator[Chunk]:
    """The rows under the header. Cells are kept as typed."""
    first = stream.read(_TITLE_BYTES).removeprefix(codecs.BOM_UTF8)
    top = [line[0] for line in islice(_LINE.finditer(first), _TITLE_LINES)]
    if not first.strip():
        return
    header = _find_header([line.decode(errors="surrogateescape") for line in top], source)
    blocks = _whole_lines(chain([first[sum(map(len, top[: header.line])) :]], iter(partial(stream.read, BLOCK), b"")))
    line, data, last = header.line + 1, b"", False
    while not last:
        block = next(blocks, b"")
        data, last = data + block, not block
        if last or data.endswith((b"\n", b"\r")):
            array = np.frombuffer(data, np.uint8)
            text, ends, rows, broken = split_rows(array, last, ord(header.separator), header.spaced, len(header.cells))
            if len(rows) > 1:
                yield _chunk(data, text, ends, rows, line, header, source)
            line, data = line + int(rows[-1, 1]), data[rows[-1, 2] :]
            if broken:
                raise EOFError(f"the quote on line {line} is not closed at the end of a cell")
        if len(data) > source.max_record_size:
            yield refusal(too_large(source), line)
            rest, skipped = _after_row(chain([data], blocks))
            blocks, line, data = chain(filter(None, [rest]), blocks), line + skipped, b""


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Blocks that end with a line, unless they hold no line's end."""
    left = b""
    for block in blocks:
        data = left + block
        last = data.rfind(b"\n")
        cut = max(last, data.rfind(b"\r", last + 1, -1)) + 1 or len(data) - data.endswith(b"\r")
        left = data[cut:]
        if cut:
            yield data[:cut]
    yield from filter(None, [left])


def _after_row(blocks: Iterator[bytes]) -> tuple[bytes, int]:
    """Pass over a row that is too large. Returns the rest of its last block, and the lines that it took."""
    quotes = lines = 0
    for block in blocks:
        for line in _LINE.finditer(block):
            quotes, ends = quotes + line[0].count(b'"'), line[0].endswith((b"\n", b"\r"))
            lines += ends
            if ends and not quotes % 2:
                return block[line.end() :], lines
    if quotes % 2:
        raise EOFError("a quote in it is never closed")
    return b"", lines


def _find_header(top: list[str], source: Source) -> _Header:
    def cells(line: str, separator: str) -> list[str]:
        return next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])

    if _NOT_UTF8.search(top[0][:2]) or "\0" in top[0]:
        raise PipelineError(f"{NOT_UTF8}.")
    for number, line in enumerate(top):
        for separator in sorted(_SEPARATORS, key=lambda each: -len(cells(line, each))):
            names = [cell.strip() for cell in cells(line, separator)]
            # A row above that is as full is no title: then this is data that happens to hold the word.
            above = max((sum(map(bool, cells(title, separator))) for title in top[:number]), default=0)
            if source.text.lower() in map(str.lower, names) and above < max(len(names), 2):
                return _Header(number + 1, names, separator if len(names) > 1 else "\x1f", f"{separator} " in line)
    widest = max((cells(line, separator) for line in top[:5] for separator in _SEPARATORS), key=len)
    raise PipelineError(
        f"no header row has the column '{source.text}'. It has: {', '.join(cell[:30] for cell in widest[:30])}. "
        "Name the right one with the source's `text:` option."
    )


def _chunk(data: bytes, text: Array, ends: Array, rows: Array, line: int, header: _Header, source: Source) -> Chunk:
    """From what `split_rows` gives: a table of the cells, and for each row why it is set aside, if it is."""
    (firsts, lines, starts), width = rows.T, len(header.cells)
    counts, encoded = np.diff(firsts), np.ones(len(rows) - 1, bool)
    for row in () if is_utf8(data[: starts[-1]]) else range(len(counts)):
        if not is_utf8(data[starts[row] : starts[row + 1]]):
            encoded[row], text[ends[firsts[row]] : ends[firsts[row + 1]]] = False, ord("?")
    cells, columns = strings(text, ends), dict[str, pl.Series]()
    for number, name in enumerate(header.cells):
        label = f"{name or 'column'} {number + 1}" if not name or name in columns else name
        columns[label] = cells.gather((firsts[:-1] + number).clip(max=len(cells) - 1))
    named = list(zip(columns, header.cells, strict=True))

    misfit = (counts < width) | (ends[firsts[1:]] > ends[np.minimum(firsts[:-1] + width, firsts[1:])])
    cause = pl.coalesce(
        pl.when(pl.Series(np.diff(starts) > source.max_record_size)).then(pl.lit(too_large(source))),
        pl.when(pl.Series(misfit)).then(pl.format(f"it has {{}} cells, and the header {width}", pl.Series(counts))),
        pl.when(pl.Series(~encoded)).then(pl.lit(NOT_UTF8)),
    )
    # Blank rows are passed over, as is the header again where files were joined.
    again = np.all([counts == width, *((columns[label] == cell).to_numpy() for label, cell in named)], axis=0)
    wanted = np.logical_or.reduceat(cells.str.contains(r"\S").to_numpy(), firsts[:-1]) & ~again
    causes = pl.select(cause).to_series().filter(wanted)
    table = pl.DataFrame(columns | {label: columns[label].replace("", None) for label, cell in named if not cell})
    table = table.filter(wanted).select(pl.when(causes.is_null()).then(pl.all()))
    return Chunk(convert, (table, causes), line + lines[:-1][wanted], int(starts[-1]))


def convert(payloads: list[tuple[pl.DataFrame, pl.Series]], fields: Fields) -> pl.DataFrame:
    """As a table of text, but that an empty `id`, `url` or column is NULL, and a column of numbers is numbers."""
    frame = tables.convert([table for table, _ in payloads], fields)
    columns = [frame[column].replace("", None) for column in fields if column in frame and column != "text"]
    frame = frame.with_columns(
        pl.col("meta").str.replace_all(_EMPTY_UNNAMED, ""), _cause=pl.concat(causes for _, causes in payloads)
    )
    return frame.with_columns(column if column.name in ("id", "url") else _typed(column) for column in columns)


def _typed(column: pl.Series) -> pl.Series:
    bare = column.str.strip_chars()
    if not bare.count():
        return pl.Series(column.name, [None] * len(column))
    if bare.str.contains("(?i)^(true|false)$").all():
        return bare.str.to_lowercase() == "true"
    if bare.str.contains(_NUMBER).all():
        return bare.cast(pl.Float64 if bare.str.contains("[.eE]").any() else pl.Int64)
    return column
