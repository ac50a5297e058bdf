"""Lexical diversity and syllables, for curricula."""

import numpy as np

from curate.kernels.jit import Array, char, inner, kernel, signed
from curate.kernels.minhash import hash_words, spread
from curate.kernels.text import longest

_THRESHOLD = 0.72
_VOWELS = np.isin(np.arange(256), list(b"aeiouyAEIOUY"))
_LETTERS = np.array([bytes([byte]).isalpha() for byte in range(256)])
_SOUNDED_ES, _SOUNDED_ED = (np.isin(np.arange(256), list(letters)) for letters in (b"cgsxzh", b"td"))


@inner
def _mtld(types: Array, start: int, step: int, seen_in: Array, run: int) -> tuple[float, int]:
    """One scan. `seen_in` holds, for each type, the number of the last run that it was in."""
    first_run, distinct, length = run, 0, 0
    for index in range(len(types)):
        word = types[start + step * index]
        distinct, length, seen_in[word] = distinct + (seen_in[word] != run), length + 1, run
        if distinct / length <= _THRESHOLD:
            distinct, length, run = 0, 0, run + 1
    factors = run - first_run + ((1 - distinct / length) / (1 - _THRESHOLD) if length else 0.0)
    return len(types) / (factors or 1.0), run + 1


@kernel
def diversity(data: Array, offsets: Array, folded: Array) -> Array:
    """For each text: its number of words, and their MTLD, averaged over a scan in each direction."""
    most = longest(offsets) + 2
    words, types, result = np.empty(most, np.uint64), np.empty(most, np.uint32), np.empty((len(offsets) - 1, 2))
    table, seen_in, run = np.empty(4 * most, np.uint64), np.zeros(4 * most, np.int64), 1
    for row in range(len(result)):
        count, slots = hash_words(data, offsets[row], offsets[row + 1], folded, words), 2
        while slots < 2 * count:
            slots *= 2
        table[:slots] = 0
        for index in range(count):
            slot = signed(spread(words[index]) >> np.uint64(32)) & slots - 1
            while table[slot] and table[slot] != words[index]:
                slot = slot + 1 & slots - 1
            table[slot], types[index] = words[index], slot
        forward, run = _mtld(types[:count], 0, 1, seen_in, run)
        backward, run = _mtld(types[:count], count - 1, -1, seen_in, run)
        result[row, 0], result[row, 1] = count, (forward + backward) / 2
    return result


@kernel
def english_syllables(data: Array, offsets: Array) -> Array:
    """For each text: its words of ASCII letters, and their syllables: runs of vowels, less a silent e, es or ed."""
    result = np.zeros((len(offsets) - 1, 2), np.int64)
    for row in range(len(result)):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            start, runs, in_run = at, 0, False
            while at < end and _LETTERS[data[at]]:
                runs, in_run, at = runs + (_VOWELS[data[at]] and not in_run), _VOWELS[data[at]], at + 1
            after_apostrophe = start - 1 > offsets[row] and (
                (data[start - 1] == char("'") and _LETTERS[data[start - 2]])
                or (data[start - 1] == 0x99 and data[start - 2] == 0x80)
            )
            if at > start and not after_apostrophe:
                last = data[at - 1] | 32
                e = at - 1 - (last == char("s") or last == char("d"))
                if runs > 1 and e > start + 1 and data[e] | 32 == char("e") and not _VOWELS[data[e - 1]]:
                    before = data[e - 1] | 32
                    sounded = (last == char("s") and _SOUNDED_ES[before]) or (last == char("d") and _SOUNDED_ED[before])
                    as_in_table = before == char("l") and not _VOWELS[data[e - 2]] and data[e - 2] | 32 != char("l")
                    runs -= not (sounded or as_in_table)
                result[row, 0], result[row, 1] = result[row, 0] + 1, result[row, 1] + max(runs, 1)
            at += 1
    return result
