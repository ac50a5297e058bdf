"""Rows and cells of CSV, by the strict rules of Python's `csv`.

The fast parsers of Polars and Arrow do not notice a stray quote: they join the rows up to the next one, silently.
"""

import numpy as np

from curate.kernels.jit import Array, inline, inner, kernel, load64, store64, trailing_zeros
from curate.kernels.text import bytes_equal

_QUOTE, _CR, _LF, _TAB, _SPACE = b'"\r\n\t '
_MALFORMED, _OPEN = -1, -2


@inner
def _copy_until(data: Array, at: int, byte: int, out: Array, size: int) -> tuple[int, int]:
    """Up to that byte or the line's end. Returns where that is, and the new size."""
    while at + 8 <= len(data):
        word = load64(data, at)
        store64(out, size, word)
        hits = bytes_equal(word, byte) | bytes_equal(word, _CR) | bytes_equal(word, _LF)
        at, size = at + (trailing_zeros(hits) >> 3), size + (trailing_zeros(hits) >> 3)
        if hits:
            return at, size
    while at < len(data) and data[at] != byte and data[at] != _CR and data[at] != _LF:
        out[size], at, size = data[at], at + 1, size + 1
    return at, size


@inline
def _after_break(data: Array, at: int) -> int:
    return min(at + 1 + (at + 1 < len(data) and data[at] == _CR and data[at + 1] == _LF), len(data))


@inner
def _in_line(data: Array, at: int, byte: int) -> tuple[int, int]:
    """How many of that byte a line has, and where the next line starts."""
    count = 0
    while at < len(data) and data[at] != _CR and data[at] != _LF:
        count, at = count + (data[at] == byte), at + 1
    return count, _after_break(data, at)


@inner
def _row(
    data: Array, at: int, separator: int, spaced: bool, quoting: bool, out: Array, ends: Array, cells: int
) -> tuple[int, int, int]:
    """Append a row's cells. Returns where the next row starts, the new count of cells, and the lines taken."""
    size, lines = ends[cells], 1
    while True:
        while spaced and at < len(data) and data[at] == _SPACE:
            at += 1
        if quoting and at < len(data) and data[at] == _QUOTE:
            at += 1
            while True:
                at, size = _copy_until(data, at, _QUOTE, out, size)
                if at == len(data):
                    return _OPEN, cells, lines
                if data[at] != _QUOTE:
                    at, lines = _after_break(data, at), lines + 1
                elif at + 1 < len(data) and data[at + 1] == _QUOTE:
                    at += 2
                else:
                    break
                out[size], size = data[at - 1], size + 1  # so CR LF becomes LF
            at += 1
            if at < len(data) and data[at] != separator and data[at] != _CR and data[at] != _LF:
                return _MALFORMED, cells, lines
        else:
            at, size = _copy_until(data, at, separator, out, size)
        cells += 1
        ends[cells] = size
        if at == len(data) or data[at] != separator:
            return _after_break(data, at), cells, lines
        at += 1


@kernel
def split_rows(data: Array, last: bool, separator: int, spaced: bool, width: int) -> tuple[Array, Array, Array, bool]:
    """Whole lines as rows, up to one that runs on beyond them or, as the last result says, that has a broken quote.

    Returns the cells' text and offsets; and the first cell, line and byte of each row, and of what is left.
    """
    out, ends = np.empty(len(data) + 8, np.uint8), np.empty(len(data) + 2, np.int64)
    rows, count, broken = np.empty((len(data) + 1, 3), np.int64), 0, False
    ends[0], cells, line, at = 0, 0, 0, 0
    while True:
        rows[count, 0], rows[count, 1], rows[count, 2] = cells, line, at
        if at == len(data):
            break
        after, filled, lines = _row(data, at, separator, spaced, True, out, ends, cells)
        # Most TSV has no quoting: a quote is then part of the text, and seems to swallow whole rows.
        whole_rows, second = False, at
        if separator == _TAB and (after < 0 or lines > 1):
            tabs, second = _in_line(data, at, _TAB)
            alone = lines == 1 or second == len(data)
            whole_rows = tabs == width - 1 and (alone or _in_line(data, second, _TAB)[0] == tabs)
        if after == _OPEN and not last and (second == len(data) or not whole_rows):
            break
        if after < 0 or whole_rows:
            if not whole_rows and _in_line(data, at, _QUOTE)[0] % 2:  # no telling where the next row starts
                broken = True
                break
            after, filled, lines = _row(data, at, separator, False, False, out, ends, cells)
        count, cells, line, at = count + 1, filled, line + lines, after
    return out[: ends[cells]], ends[: cells + 1].copy(), rows[: count + 1].copy(), broken
