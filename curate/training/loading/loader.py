"""`Loader`: packed batches from datasets of token ids, after the design of Omniload (Zhao et al. 2025)."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from curate.engine.store import digest
from curate.errors import PipelineError, suggest
from curate.kernels import packing
from curate.kernels.jit import Array
from curate.training.loading.planner import Plan, Planner
from curate.training.loading.served import Served
from curate.training.loading.sources import Source, find_sources, read_pieces

PathLike = str | os.PathLike[str]
Weights = Mapping[str, float]
Batch = dict[str, torch.Tensor]


class Loader(IterableDataset[Batch]):
    """Iterate over it for this rank's part of each global batch.

    A batch has `input_ids` and `position_ids`, both sequences x `length`, with no padding. Positions start again at
    each piece of a document. `cu_seqlens` has where the pieces begin and end, and `sources` the number of each one's
    source in `names`.
    """

    def __init__(
        self,
        datasets: PathLike | Mapping[str, PathLike] | list[Source],
        *,
        length: int,
        global_batch: int,
        steps: int | None = None,
        weights: Weights | Callable[[int], Weights] | None = None,
        seed: int = 0,
        shuffle: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        hidden_size: int = 4096,
        client: Any = None,
    ) -> None:
        """See docs/training.md for the arguments."""
        named = (
            datasets
            if isinstance(datasets, Mapping | list)
            else {os.path.basename(os.path.abspath(datasets)): datasets}
        )
        self._sources = (
            named if isinstance(named, list) else find_sources({n: str(p) for n, p in named.items()}, shuffle)
        )
        self.names = [source.name for source in self._sources]
        grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._rank = (torch.distributed.get_rank() if grouped else 0) if rank is None else rank
        ranks = world_size or (torch.distributed.get_world_size() if grouped else 1)
        if length < 1 or global_batch < 1 or global_batch % ranks or not 0 <= self._rank < ranks:
            raise PipelineError(
                f"rank {self._rank} of {ranks} cannot have an even part of {global_batch} sequences of {length} tokens."
            )
        self._settings, self._client, self._given = (seed, global_batch, length, ranks, hidden_size), client, weights
        self._length, self._tokens = length, global_batch * length
        self._by_phase = np.zeros((1 + max(max(source.phases) for source in self._sources), len(self.names)))
        for number, source in enumerate(self._sources):
            np.add.at(
                self._by_phase[:, number],
                source.phases if len(named) == 1 else 0,
                source.tokens if len(named) == 1 else sum(source.tokens),
            )
        self.steps = int(self._by_phase.sum()) // self._tokens if steps is None else steps
        self._step, self._cursors = 0, np.zeros((len(self.names), 3), np.int64)
        files = [([os.path.basename(ids) for ids, _ in source.files], source.shuffled) for source in self._sources]
        self._identity = digest(files, seed, global_batch, length)
        self._weights(0)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        """From the step that it is at."""
        if get_worker_info():
            raise PipelineError("the loader is its own reader. Iterate over it directly, or with num_workers=0.")
        for plan, tokens in self._served() if self._client else self._in_process():
            pieces = plan.pieces[plan.rows(self._rank)]
            lengths = np.ascontiguousarray(pieces[:, packing.LENGTH])
            packing.count_up(lengths, positions := np.empty(len(tokens), np.int64))
            self._step, self._cursors = self._step + 1, plan.cursors
            yield {
                "input_ids": torch.from_numpy(tokens.astype(np.int64, copy=False).reshape(-1, self._length)),
                "position_ids": torch.from_numpy(positions.reshape(-1, self._length)),
                "cu_seqlens": torch.from_numpy(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)),
                "sources": torch.from_numpy(pieces[:, packing.SOURCE].copy()),
            }

    def state_dict(self) -> dict[str, Any]:
        """The step, and three numbers for each source. It is the same on every rank."""
        return {"of": self._identity, "step": self._step, "cursors": self._cursors.tolist()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from there, on any number of ranks."""
        if state["of"] != self._identity:
            raise PipelineError("the state is that of other datasets, or of another seed, length or global batch.")
        self._step, self._cursors = state["step"], np.array(state["cursors"], np.int64)

    def _in_process(self) -> Iterator[tuple[Plan, Array]]:
        planner, sources = Planner(self._sources, *self._settings), dict(enumerate(self._sources))
        while self._step < self.steps:
            plan = planner.plan(self._step, self._cursors, self._weights(self._step))
            out = np.empty(plan.held.shape[1] * self._length, np.int64)
            yield plan, read_pieces(sources, plan.pieces[plan.rows(self._rank)], out)

    def _served(self) -> Iterator[tuple[Plan, Array]]:
        usual = np.mean([self._weights(int(step)) for step in np.linspace(0, max(self.steps - 1, 0), 16)], axis=0)
        self.served = Served(self._client, self._sources, self._settings, usual)
        return self.served.steps(range(self._step, self.steps), self._cursors, self._weights, self._rank)

    def _weights(self, step: int) -> Array:
        if self._given is None:  # as written: a mixture with a folder for each domain has other shares in each phase
            ends = np.cumsum(self._by_phase.sum(axis=1))
            weights = self._by_phase[np.searchsorted(ends, (step + 0.5) * self._tokens % ends[-1], "right")]
        else:
            given = self._given(step) if callable(self._given) else self._given
            for name in given.keys() ^ set(self.names):
                hint = (
                    "has no weight. Give it 0 to leave it out."
                    if name in self.names
                    else f"is no source. {suggest(name, self.names)}"
                )
                raise PipelineError(f"weights: '{name}' {hint}")
            weights = np.array([given[name] for name in self.names], float)
        if not (0 < weights.sum() < np.inf and weights.min() >= 0):
            raise PipelineError(f"the weights of step {step} must not be negative, and not all 0.")
        return np.asarray(weights / weights.sum())
