"""Choosing pieces of documents for a batch, balancing its sequences over ranks, and copying their tokens."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from curate.kernels.jit import Array, kernel
from curate.kernels.text import mix

SOURCE, SHARD, START, LENGTH = range(4)
"""The columns of a table of pieces."""
DOCUMENT, OFFSET, LEAD = range(3)
"""Those of a source's cursor: the next token, and how many tokens the source is ahead of its share."""


@kernel
def permuted(numbers: Array, count: int, seed: int) -> Array:
    """Where each number lies in a random order of `count`, which is another in each epoch. No table is kept."""
    half, result = 1, np.empty(len(numbers), np.int64)
    while 1 << 2 * half < count:
        half += 1
    mask = np.uint64((1 << half) - 1)
    for index in range(len(numbers)):
        key, value = mix(mix(np.uint64(seed)) + np.uint64(numbers[index] // count)), numbers[index] % count
        while True:  # a Feistel network, walked until it lands in range
            left, right = np.uint64(value >> half), np.uint64(value) & mask
            for turn in range(4):
                left, right = right, left ^ mix(key + right * np.uint64(4) + np.uint64(turn)) & mask
            value = np.int64(left << np.uint64(half) | right)
            if value < count:
                break
        result[index] = value
    return result


@kernel
def take_pieces(
    ahead: Array,
    firsts: Array,
    cursors: Array,
    weights: Array,
    length: int,
    pieces: Array,
    progress: Array,
    wanted: int,
) -> int:
    """Fill sequences of `length`, always from the source that is furthest behind its share.

    `ahead` has, for each source, the shard, start and length of its documents from number `firsts` on. `progress`
    counts pieces and tokens. Returns -1 when the batch is full, or else a source of which more must be seen.
    """
    while progress[1] < wanted and progress[0] < len(pieces):
        source, earliest = -1, np.inf
        for other in range(len(weights)):
            if weights[other] > 0 and cursors[other, LEAD] / weights[other] < earliest:
                source, earliest = other, cursors[other, LEAD] / weights[other]
        row, offset = cursors[source, DOCUMENT] - firsts[source], cursors[source, OFFSET]
        if not 0 <= row < ahead.shape[1]:
            return source
        size = min(ahead[source, row, 2] - offset, length - progress[1] % length)
        piece = pieces[progress[0]]
        piece[SOURCE], piece[SHARD], piece[START], piece[LENGTH] = (
            source,
            ahead[source, row, 0],
            ahead[source, row, 1] + offset,
            size,
        )
        ended = offset + size == ahead[source, row, 2]
        cursors[source, DOCUMENT] += ended
        cursors[source, OFFSET] = 0 if ended else offset + size
        cursors[source, LEAD] += size
        progress[0], progress[1] = progress[0] + 1, progress[1] + size
    return -1


@kernel
def balanced(costs: Array, ranks: int) -> Array:
    """Ranks x their sequences, as many each: the costliest first to the lightest, then swaps that ease the heaviest."""
    each, loads, filled = len(costs) // ranks, np.zeros(ranks), np.zeros(ranks, np.int64)
    held = np.empty((ranks, each), np.int64)
    for sequence in np.argsort(-costs, kind="mergesort"):
        rank = int(np.argmin(np.where(filled < each, loads, np.inf)))
        held[rank, filled[rank]], filled[rank], loads[rank] = sequence, filled[rank] + 1, loads[rank] + costs[sequence]
    for _ in range(4 * ranks):
        top, best, swap = np.argmax(loads), 0.0, (0, 0, 0)
        for rank in range(ranks):
            for mine in range(each):
                for theirs in range(each):
                    moved = costs[held[top, mine]] - costs[held[rank, theirs]]
                    if min(moved, loads[top] - loads[rank] - moved) > best:
                        best, swap = min(moved, loads[top] - loads[rank] - moved), (rank, mine, theirs)
        if best <= loads[top] * 1e-4:
            break
        rank, mine, theirs = swap
        moved = costs[held[top, mine]] - costs[held[rank, theirs]]
        loads[top], loads[rank] = loads[top] - moved, loads[rank] + moved
        held[top, mine], held[rank, theirs] = held[rank, theirs], held[top, mine]
    return held


def _as_pointer(_typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(numba.int64), emit


_pointer = intrinsic(_as_pointer)


@kernel
def copy_pieces(addresses: Array, lengths: Array, wide: bool, out: Array) -> None:
    """Ids of 2 or 4 bytes from many memory maps, end to end. The caller holds the maps, and has checked their
    bounds."""
    at = 0
    for piece in range(len(lengths)):
        target = out[at : at + lengths[piece]]
        if wide:
            long = numba.carray(_pointer(addresses[piece]), lengths[piece], np.uint32)
            for step in range(len(target)):
                target[step] = long[step]
        else:
            short = numba.carray(_pointer(addresses[piece]), lengths[piece], np.uint16)
            for step in range(len(target)):
                target[step] = short[step]
        at += len(target)


@kernel
def count_up(lengths: Array, out: Array) -> None:
    """Each token's position in its piece."""
    at = 0
    for length in lengths:
        target = out[at : at + length]
        for step in range(len(target)):
            target[step] = step
        at += length
