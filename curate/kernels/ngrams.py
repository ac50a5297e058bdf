"""DSIR's features: lower-cased words and runs of marks, and pairs of them, hashed into buckets."""

import re

import numpy as np

from curate.kernels.jit import Array, inline, kernel, signed, table
from curate.kernels.text import ROLL, decode, longest, mix
from curate.kernels.unicode import CODE_POINTS

_SPACE, _WORD, _MARK = range(3)


@table
def token_characters() -> Array:
    """For each code point: its kind in the lowest two bits, under a hash of its lower case."""
    characters = [chr(code) for code in range(CODE_POINTS)]
    word = re.compile(r"\w")
    kinds = [_SPACE if each.isspace() else _WORD if word.match(each) else _MARK for each in characters]
    lower = np.array([ord(each.lower()[0]) for each in characters], np.uint64)
    return np.asarray(mix.py_func(lower + np.uint64(1)) << np.uint64(2) | np.array(kinds, np.uint64))  # type: ignore[attr-defined]


@inline
def _bucket(value: np.uint64, buckets: int) -> np.uint64:
    return (mix(value) >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)


@kernel
def hashed_ngrams(data: Array, offsets: Array, characters: Array, buckets: int) -> tuple[Array, Array]:
    """The buckets of all texts' tokens and pairs, and the offsets that cut them. `n` tokens give `2n - 1`."""
    out, ends = np.empty(2 * (offsets[-1] - offsets[0]), np.uint16), np.zeros(len(offsets), np.int64)
    tokens, size, zero = np.empty(longest(offsets) + 2, np.uint64), 0, np.uint64(0)
    for row in range(len(offsets) - 1):
        at, token, count, last = offsets[row], zero, zero, zero
        while at < offsets[row + 1]:
            code, width = decode(data, at)
            character = characters[np.uint64(code)]
            kind, at = character & np.uint64(3), at + width
            tokens[count] = token  # no branch depends on where tokens end, which cannot be predicted
            count += np.uint64((kind != last) & (last != zero))
            kept = token & zero - np.uint64(kind == last)
            token, last = (kept << np.uint64(7) | kept >> np.uint64(57)) + character, kind
        tokens[count] = token
        found = signed(count) + (last != zero)
        for index in range(found):
            out[np.uint64(size + index)] = _bucket(tokens[index], buckets)
        for index in range(found - 1):
            pair = (tokens[index] ^ tokens[index] >> np.uint64(29)) * ROLL + tokens[index + 1]
            out[np.uint64(size + found + index)] = _bucket(pair, buckets)
        size += max(2 * found - 1, 0)
        ends[row + 1] = size
    return out[:size], ends


@kernel
def count_buckets(features: Array, offsets: Array, sides: Array, buckets: int) -> Array:
    """How often each bucket occurs on either of two sides, given each text's side."""
    counts = np.zeros((2, buckets), np.int64)
    for row in range(len(sides)):
        side = counts[np.int64(sides[row])]
        for bucket in features[offsets[row] : offsets[row + 1]]:
            side[bucket] += 1
    return counts


@kernel
def sum_buckets(features: Array, offsets: Array, weights: Array) -> Array:
    """Each text's sum of its buckets' weights."""
    sums = np.zeros(len(offsets) - 1)
    for row in range(len(sums)):
        total = 0.0
        for bucket in features[offsets[row] : offsets[row + 1]]:
            total += weights[bucket]
        sums[row] = total
    return sums
