"""What a proxy run is made of, and doing many as tasks that are not done twice."""

import math
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import BaseModel

from curate.engine.cluster.executor import Executor
from curate.engine.store import Stored, digest
from curate.errors import PipelineError
from curate.kernels.code import code_hash
from curate.kernels.jit import Array
from curate.models.gpus import visible_gpus

END, CHECKPOINTS = 0, 4

_LEAST_TOKENS = 10_000


class Size(NamedTuple):
    """Of the model and its batches."""

    width: int
    layers: int
    vocabulary: int
    length: int
    batch: int
    steps: int

    @classmethod
    def for_tokens(cls, tokens: int | None) -> "Size":
        """About one parameter, outside the embeddings, for 20 tokens."""
        tokens = tokens or (50_000_000 if visible_gpus() else 1_000_000)
        if tokens < _LEAST_TOKENS:
            raise PipelineError(f"--tokens: a model learns nothing from under {_LEAST_TOKENS:,}.")
        layers = min(max(round((tokens / 20 / (12 * 32**2)) ** (1 / 3)), 2), 24)
        length = min(2 ** round(math.log2(64 * layers)), 1024)
        batch = max(2 ** round(math.log2(math.sqrt(tokens) / length)), 2)
        return cls(32 * layers, layers, 1024 * layers, length, batch, round(tokens / (length * batch)))

    @property
    def tokens(self) -> int:
        """That a run reads."""
        return self.length * self.batch * self.steps


@dataclass(frozen=True)
class Run:
    """Pools and `evaluation` are tables with a column of `ids`."""

    size: Size
    pools: dict[str, Stored]
    weights: dict[str, float]
    ordered: bool
    evaluation: Stored
    seed: int
    temp_balance: bool


class Losses(BaseModel):
    """Of a run."""

    nats: list[dict[str, float]]
    """At each checkpoint, summed over each domain's text."""


def bits_per_byte(runs: list[Run], executor: Executor) -> tuple[list[str], Array]:
    """The domains of evaluation, and runs x checkpoints x those."""
    code = code_hash(__name__), version("torch")
    keys = [
        digest(
            code,
            r.size,
            [(n, pool.name, r.weights[n]) for n, pool in r.pools.items()],
            r.ordered,
            r.evaluation.name,
            r.seed,
            r.temp_balance,
        )
        for r in runs
    ]
    found = executor.once(
        f"train {len(runs)} models",
        Losses,
        keys,
        [partial(_train, run) for run in runs],
        [0] * len(runs),
        bool(visible_gpus()),
    )
    sizes = dict(runs[0].evaluation().group_by("domain", maintain_order=True).agg(pl.sum("bytes")).iter_rows())
    return list(sizes), np.array(
        [[[at[domain] / math.log(2) / sizes[domain] for domain in sizes] for at in each.nats] for each in found]
    )


def _train(run: Run) -> Losses:
    from curate.training.proxies.model import train

    return train(run)
