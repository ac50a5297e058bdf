"""fastText's features of a text (words, subwords, word n-grams), and the sum of their rows in a matrix.

Follows `Dictionary::getLine` in fastText 0.9.3, on text prepared as DCLM does: stripped, lines joined
by a space.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from curate.kernels.jit import Array, char, inline, inner, kernel, signed
from curate.kernels.text import decode, longest, strip
from curate.kernels.unicode import is_line_break

# The low half of this hash is fastText's 32-bit FNV-1a. The high half comes free with the multiplication,
# and tells words apart well enough that the vocabulary need not be compared byte by byte.
_BASIS, _PRIME = np.uint64(0x9E3779B9_811C9DC5), np.uint64(0x5851F42D_01000193)
_END_OF_LINE = np.uint64(reduce(lambda h, byte: (h ^ byte) * int(_PRIME) % 2**64, b"</s>", int(_BASIS)))
_LABEL = np.frombuffer(b"__label__", np.uint8)
_SPACES = np.zeros(256, np.int64)  # 1 for a space, -1 for the first byte of what may be a line break
_SPACES[list(b" \n\r\t\v\f\0\x1c\x1d\x1e")], _SPACES[[0xC2, 0xE2]] = 1, -1
_WIDENED = np.arange(256).astype(np.int8).astype(np.uint32).astype(np.uint64)  # with its sign, as fastText does
_TIMES, _RESTART = np.where(_SPACES == 1, 0, _PRIME), np.where(_SPACES == 1, _BASIS, 0)
_ID = np.uint64((1 << 25) - 1)  # fastText holds at most 30 million words
_BLOCK = 1 << 14
_MEMO_CELLS = 1 << 20


class Features(NamedTuple):
    """How a model turns text into rows of its matrix: `words` rows, then those of hashed n-grams."""

    vocabulary: Array
    """An open-addressing table of 1 + id, under the high bits of the hash. Labels have ids from `words` on."""
    pruned: Array
    """For a pruned model, the row that each bucket kept, or -1. Otherwise empty."""
    present: Array
    """A bit for each of those buckets that kept one: small enough for the processor's cache."""
    words: int
    buckets: int
    word_ngrams: int
    min_subword: int
    max_subword: int


class _Scratch(NamedTuple):
    rows: Array
    subword_rows: Array
    seen: Array
    """Most words come again soon, so the sum over a word's subwords is remembered, in `sums`."""
    sums: Array


@inline
def _fnv(value: np.uint64, byte: int) -> np.uint64:
    return (value ^ np.uint64(_WIDENED[byte])) * _PRIME


@inline
def _home(vocabulary: Array, value: np.uint64) -> np.uint64:
    return (value >> np.uint64(32) ^ value) & np.uint64(len(vocabulary) - 1)


@inline
def _slot(vocabulary: Array, value: np.uint64) -> np.uint64:
    slot = _home(vocabulary, value)
    while vocabulary[slot] ^ value > _ID and vocabulary[slot]:
        slot = slot + np.uint64(1) & np.uint64(len(vocabulary) - 1)
    return slot


@kernel
def read_vocabulary(data: Array, at: int, entries: int, vocabulary: Array) -> Array:
    """Fill the table from a model file's dictionary. Returns where each entry starts, and the last ends."""
    starts = np.empty(entries + 1, np.int64)
    for entry in range(entries):
        starts[entry], value = at, _BASIS
        while at < len(data) and data[at]:
            value = _fnv(value, data[at])
            at += 1
        at += 10  # a NUL, the count and the type
        vocabulary[_slot(vocabulary, value)] = value & ~_ID | np.uint64(entry + 1)
    starts[entries] = at
    return starts


@inner
def _split(data: Array, at: int, end: int, hashes: Array, starts: Array, ends: Array) -> int:
    """Hash each word and note its span. No branch depends on where words end, which cannot be predicted."""
    value, start, count = _BASIS, at, np.uint64(0)
    while at < end:
        byte = data[np.uint64(at)]
        hashes[count], starts[count], ends[count] = value, start, at
        space = _SPACES[byte]
        if space < 0:
            code, length = decode(data, at)
            if is_line_break(code):
                count += np.uint64(at > start)
                value, start, at = _BASIS, at + length, at + length
                continue
            space = 0
        count += np.uint64(space & (at > start))
        at += 1
        value = (value ^ _WIDENED[byte]) * _TIMES[byte] ^ _RESTART[byte]
        start = max(start, at * space)
    hashes[count], starts[count], ends[count] = value, start, at
    return signed(count) + (at > start)


@inline
def _push(rows: Array, count: int, bucket: np.uint64, features: Features) -> int:
    if len(features.pruned):
        if not features.present[bucket >> np.uint64(3)] >> (bucket & np.uint64(7)) & 1:
            return count
        bucket = np.uint64(features.pruned[bucket])
    rows[np.uint64(count)] = features.words + signed(bucket)
    return count + 1


@inner
def _add_rows(total: Array, matrix: Array, rows: Array, count: int) -> None:
    """Add the first `count` of `rows` to `total`, whose last element counts them."""
    total[-1] += count
    if matrix.shape[1] <= 4:
        for column in range(matrix.shape[1]):
            part = 0.0
            for at in range(count):
                part += matrix[rows[at], column]
            total[column] += part
    else:
        for at in range(count):
            for column in range(matrix.shape[1]):
                total[column] += matrix[rows[at], column]


@inner
def _is_label(data: Array, start: int, end: int) -> bool:
    same = 0
    while same < min(len(_LABEL), end - start) and data[start + same] == _LABEL[same]:
        same += 1
    return same == len(_LABEL)


@inner
def _subwords(data: Array, start: int, end: int, begin: int, features: Features, rows: Array, count: int) -> int:
    """Push the character n-grams of "<word>" that begin at `begin`; the brackets are at start - 1 and end."""
    piece, at, length = _BASIS, begin, 0
    while at <= end and length < features.max_subword:
        piece = _fnv(piece, char("<") if at < start else char(">") if at == end else data[at])
        at += 1
        if at >= end or data[at] & 0xC0 != 0x80:
            length += 1
            if length >= features.min_subword and (length > 1 or start <= begin < end):
                count = _push(rows, count, np.uint64(np.uint32(piece) % np.uint32(features.buckets)), features)
    return count


@inner
def _add_subwords(
    data: Array, start: int, end: int, features: Features, matrix: Array, rows: Array, total: Array
) -> None:
    count = 0
    for begin in range(start - 1, end):
        if begin < start or data[begin] & 0xC0 != 0x80:
            count = _subwords(data, start, end, begin, features, rows, count)
        if count >= _BLOCK:
            _add_rows(total, matrix, rows, count)
            count = 0
    _add_rows(total, matrix, rows, count)


@inner
def _add_words(
    data: Array, words: Array, found: int, features: Features, matrix: Array, scratch: _Scratch, total: Array
) -> None:
    hashes, starts, ends, entries = words[0], words[1], words[2], words[3]
    vocabulary, rows = features.vocabulary, scratch.rows
    for word in range(found):  # a loop of its own, so that the cache misses overlap
        entries[word] = vocabulary[_home(vocabulary, hashes[word])]
    kept = count = 0
    for word in range(found):
        value, entry, start, end = hashes[word], entries[word], signed(starts[word]), signed(ends[word])
        if entry ^ value > _ID and entry:
            entry = vocabulary[_slot(vocabulary, value)]
        row = signed(entry & _ID) - 1
        if row >= features.words or (end > start and data[start] == _LABEL[0] and _is_label(data, start, end)):
            continue
        rows[np.uint64(count)] = row
        count += row >= 0
        hashes[np.uint64(kept)] = np.int32(value)  # fastText widens the hash with its sign
        kept += 1
        if value == _END_OF_LINE:  # also where the text spells it out
            break
        if features.max_subword:
            slot = _home(scratch.seen, value)
            sums = scratch.sums[slot]
            if scratch.seen[slot] != value:
                scratch.seen[slot] = value
                for column in range(len(sums)):
                    sums[column] = 0
                _add_subwords(data, start, end, features, matrix, scratch.subword_rows, sums)
            for column in range(len(sums)):
                total[column] += sums[column]
        if count >= _BLOCK:
            _add_rows(total, matrix, rows, count)
            count = 0
    for word in range(kept):
        value = hashes[word]
        for following in range(word + 1, min(kept, word + features.word_ngrams)):
            value = value * np.uint64(116049371) + hashes[np.uint64(following)]
            count = _push(rows, count, value % np.uint64(features.buckets), features)
        if count >= _BLOCK:
            _add_rows(total, matrix, rows, count)
            count = 0
    _add_rows(total, matrix, rows, count)


@kernel
def sum_rows(data: Array, offsets: Array, features: Features, matrix: Array) -> Array:
    """For each text, the sum of `matrix` over its features and, in one more column, their number."""
    totals = np.zeros((len(offsets) - 1, matrix.shape[1] + 1))
    words = np.empty((4, longest(offsets) // 2 + 3), np.uint64)
    rows = np.empty(_BLOCK + features.max_subword + features.word_ngrams + 2, np.uint32)
    slots = 1
    while features.max_subword and 2 * slots * totals.shape[1] <= _MEMO_CELLS:
        slots *= 2
    scratch = _Scratch(rows, rows.copy(), np.zeros(slots, np.uint64), np.empty((slots, totals.shape[1])))
    for row in range(len(totals)):
        first, last = strip(data, offsets[row], offsets[row + 1])
        found = _split(data, first, last, words[0], words[1], words[2])
        words[0, found], words[1, found], words[2, found] = _END_OF_LINE, last, last
        _add_words(data, words, found + 1, features, matrix, scratch, totals[row])
    return totals
