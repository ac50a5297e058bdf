"""Comparing datasets by the same small model, trained on each for equal tokens and several seeds."""

from typing import Any

import numpy as np

from curate.engine.cluster.executor import Executor
from curate.engine.store import Store
from curate.errors import public_url
from curate.kernels.jit import Array
from curate.sources.files import Storage
from curate.training.proxies import texts
from curate.training.proxies.runs import CHECKPOINTS, Run, Size, bits_per_byte


def ablate(
    datasets: list[str], evaluation: list[str], size: Size, seeds: int, temp_balance: bool, tokenizer: str | None,
    storage: Storage, store: Store, executor: Executor,
) -> list[dict[str, Any]]:  # fmt: skip
    """An entry for each dataset. Differences are from the first."""
    with executor.stage("sample and tokenize", 0):
        held, read = (
            texts.evaluation(evaluation, storage, size),
            {name: texts.read(name, storage, tokenizer) for name in datasets},
        )
        pools = {name: texts.pool(frames, size) for name, (frames, _) in read.items()}
        tables, held_table = texts.tokenized(pools, held, size, store)
    ordered = {name: bool(manifest and manifest["mixture"]) for name, (_, manifest) in read.items()}
    runs = [
        Run(size, {"": tables[name]}, {"": 1}, ordered[name], held_table, seed, temp_balance)
        for name in datasets
        for seed in range(seeds)
    ]
    domains, found = bits_per_byte(runs, executor)
    found = found.reshape(len(datasets), seeds, CHECKPOINTS, len(domains))
    overall, entries = found[:, :, -1].mean(axis=2), []
    for number, name in enumerate(datasets):
        epochs, seen = size.tokens / int((tables[name]()["ids"].list.len() + 2).sum()), texts.seen_in(pools[name], held)
        warnings = [f"{seen:,} of the {len(held):,} evaluation texts occur in it, which flatters it."] * bool(seen)
        warnings += [f"it was read {epochs:.1f} times over."] * (epochs > 1.05)
        entries.append(
            {
                "dataset": public_url(name),
                "bits_per_byte": float(overall[number].mean()),
                "interval": _interval(overall[number]),
                "by_seed": overall[number].tolist(),
                "domains": {
                    domain: {"bits_per_byte": float(each.mean()), "interval": _interval(each)}
                    for domain, each in zip(domains, found[number, :, -1].T, strict=True)
                },
                "curve": [
                    {"tokens": size.tokens * (n + 1) // CHECKPOINTS, "bits_per_byte": float(bits)}
                    for n, bits in enumerate(found[number].mean(axis=(0, 2)))
                ],
                "difference": difference(overall[number], overall[0]) if number else None,
                "tokens": size.tokens,
                "warnings": warnings,
            }
        )
    return entries


def difference(one: Array, other: Array) -> dict[str, Any]:
    """Of two means over seeds, with Welch's 95% interval. One seed says nothing of the noise."""
    gap, interval = float(one.mean() - other.mean()), None
    if len(one) > 1:
        variances = np.array([each.var(ddof=1) / len(each) for each in (one, other)]).clip(1e-30)
        interval = _t(variances.sum() ** 2 / (variances**2).sum() * (len(one) - 1)) * float(variances.sum()) ** 0.5
    return {"bits_per_byte": gap, "interval": interval, "within_noise": interval is None or abs(gap) <= interval}


def _interval(values: Array) -> float | None:
    """Half the width of the mean's 95% interval."""
    return _t(len(values) - 1) * float(values.std(ddof=1)) / len(values) ** 0.5 if len(values) > 1 else None


def _t(freedom: float) -> float:
    from scipy.stats import t

    return float(t.ppf(0.975, freedom))
