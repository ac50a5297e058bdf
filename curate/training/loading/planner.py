"""Deciding each global batch from lengths alone. The number of ranks decides only who gets which sequence."""

from typing import NamedTuple

import numpy as np

from curate.kernels import packing
from curate.kernels.jit import Array
from curate.training.loading.sources import Source

_DOCUMENTS_AHEAD = 1 << 18  # over all sources


class Plan(NamedTuple):
    """One step."""

    pieces: Array
    """A row for each piece of a document, as `kernels/packing.py` names the columns, sequence by sequence."""
    bounds: Array
    """The row at which each sequence begins, and the last ends."""
    held: Array
    """Ranks x their sequences."""
    costs: Array
    """Of each sequence."""
    cursors: Array
    """After the step."""

    def rows(self, rank: int) -> Array:
        """Those of `pieces` that a rank gets, in order."""
        starts, counts = self.bounds[self.held[rank]], np.diff(self.bounds)[self.held[rank]]
        return np.asarray(np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum()))


class Planner:
    """`plan` is a pure function. What is kept between calls only saves looking documents up again."""

    def __init__(
        self, sources: list[Source], seed: int, sequences: int, length: int, ranks: int, hidden_size: int
    ) -> None:
        self._sources, self._seed, self._ranks, self._hidden_size = sources, seed, ranks, hidden_size
        self._length, self._tokens = length, sequences * length
        self._ahead = np.empty((len(sources), int(np.clip(_DOCUMENTS_AHEAD // len(sources), 64, 8192)), 3), np.int64)
        self._firsts, self._pieces = np.full(len(sources), -(1 << 62)), np.empty((1024, 4), np.int64)

    def plan(self, step: int, cursors: Array, weights: Array) -> Plan:
        """`weights` add up to 1."""
        cursors, progress = cursors.copy(), np.zeros(2, np.int64)
        # Each source is owed its share of the step. Rounding by a draw leaves no small source out for good.
        draw = np.random.default_rng([self._seed, step]).random() if len(weights) > 1 else 0
        owed = np.diff(
            np.minimum((np.cumsum(weights) * self._tokens + draw).astype(np.int64), self._tokens)[:-1],
            prepend=0,
            append=self._tokens,
        )
        while progress[1] < self._tokens:
            source = packing.take_pieces(
                self._ahead, self._firsts, cursors, weights, self._length, self._pieces, progress, self._tokens
            )
            if source >= 0:
                self._firsts[source] = first = cursors[source, packing.DOCUMENT]
                self._ahead[source] = self._sources[source].locate(
                    first, self._ahead.shape[1], (self._seed + source) % 2**63
                )
            elif progress[0] == len(self._pieces):
                self._pieces = np.concatenate([self._pieces, self._pieces])
        cursors[:, packing.LEAD] -= owed
        pieces = self._pieces[: progress[0]].copy()
        lengths = pieces[:, packing.LENGTH]
        bounds = np.searchsorted(np.cumsum(lengths), np.arange(0, self._tokens + 1, self._length), "right")
        costs = np.add.reduceat(lengths + lengths**2 / (6 * self._hidden_size), bounds[:-1])
        held = packing.balanced(costs, self._ranks) if self._ranks > 1 else np.arange(len(costs))[None]
        return Plan(pieces, bounds, held, costs, cursors)
