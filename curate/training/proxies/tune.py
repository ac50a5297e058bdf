"""RegMix (Liu et al. 2024): train proxies on random mixtures, fit their losses, and take the best that the fit
finds."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from curate.engine.documents import KEPT
from curate.engine.job import Job, Processed
from curate.engine.pipeline import Pipeline
from curate.engine.tasks import Progress
from curate.errors import PipelineError
from curate.formats.shards import Output
from curate.kernels.jit import Array
from curate.mix.options import Mix
from curate.mix.steps import Inventory
from curate.training.evaluation import spearman
from curate.training.proxies import texts
from curate.training.proxies.runs import Run, Size, bits_per_byte

_DRAWS, _BEST, _FOLDS, _SHARDS = 100_000, 128, 8, 64
_FLOOR = 0.02  # under this share, a domain's worth grows in a line, not with its logarithm


def tune(
    pipeline: Pipeline, evaluation: list[str], size: Size, runs: int | None, temp_balance: bool, progress: Progress
) -> dict[str, Any]:
    """Weights for one phase, over the pipeline's domains. Those that it leaves out stay out."""
    mix = pipeline.spec.mix or Mix()
    spec = pipeline.spec.model_copy(update={"mix": mix, "output": Output(path=pipeline.spec.output.path)})
    job, held = Job.of(replace(pipeline, spec=spec)), texts.evaluation(evaluation, pipeline.spec.storage, size)
    inventory = job.planned[-1].step
    assert isinstance(inventory, Inventory)
    with job.store.claimed(), job.executor(progress, processes=True) as executor:
        processed, found = job.process(executor, progress), Counter[str]()
        for part in processed.stages.rows(processed.results).map(
            lambda part: part.group_by("domain").agg(pl.sum("tokens"))
        ):
            found.update(dict(part.iter_rows()))
        names = sorted(name for name in found if not mix.leaves_out(name))
        available, budget = np.array([found[name] for name in names]), mix.tokens or sum(found[name] for name in names)
        if not 2 <= len(names) <= 100:
            raise PipelineError(
                f"tuning needs from 2 to 100 domains, and the pipeline has {len(names):,}. Add sources or "
                "`mix.domains`."
            )
        if budget > mix.max_epochs * available.sum():
            raise PipelineError(f"no weights give {budget:,} tokens within max_epochs: there are {available.sum():,}.")
        with executor.stage("sample and tokenize", 0):
            pools = {name: texts.pool(_of_domain(processed, inventory, name), size) for name in names}
            tables, held_table = texts.tokenized(pools, held, size, job.store)
        natural, most = available / available.sum(), mix.max_epochs * available / budget
        tried = draws(natural, most, runs or max(24, 8 * len(names)), spec.seed)
        proxies = [
            Run(size, tables, dict(zip(names, each.tolist(), strict=True)), False, held_table, 0, temp_balance)
            for each in tried
        ]
        losses = bits_per_byte(proxies, executor)[1][:, -1].mean(axis=1)
    best, correlation, predicted = fit(tried, losses, draws(natural, most, _DRAWS, spec.seed + 1), natural)
    seen = texts.seen_in(pl.concat(pools.values()), held)
    warnings = [
        f"{seen:,} of the {len(held):,} evaluation texts occur in the corpus, which favours their domains."
    ] * bool(seen)
    warnings += ["the fit predicts held-out runs poorly, so these weights may be noise. Raise --runs or --tokens."] * (
        correlation < 0.5
    )
    weights = _rounded(best, most)
    return {
        "tokens": min(
            budget, math.floor(min(mix.max_epochs * available[weights > 0] * weights.sum() / weights[weights > 0]))
        ),
        "weights": dict(zip(names, weights.tolist(), strict=True)) | dict.fromkeys(sorted(found.keys() - names), 0),
        "natural": dict(zip(names, (100 * natural).round(2).tolist(), strict=True)),
        "rank_correlation": correlation,
        "predicted_bits_per_byte": dict(zip(("tuned", "natural"), predicted, strict=True)),
        "runs": [
            {"weights": run.weights, "bits_per_byte": float(loss)} for run, loss in zip(proxies, losses, strict=True)
        ],
        "warnings": warnings,
    }


def draws(natural: Array, most: Array, count: int, seed: int) -> Array:
    """Random mixtures, from even to lopsided. What would overdraw a domain is shared among the others."""
    generator, prior = np.random.default_rng(seed), natural**0.5 / (natural**0.5).sum()
    shapes = np.geomspace(0.1, 5, 15)[np.arange(count) % 15, None] * len(natural) ** 0.5 * prior
    drawn, low, high = (
        np.array([generator.dirichlet(shape) for shape in shapes]) + 1e-6 * natural,
        np.zeros((count, 1)),
        np.full((count, 1), 40.0),
    )
    for _ in range(40):  # for each, the logarithm of the factor at which the capped shares add up to 1
        mixtures = np.minimum(drawn * np.exp(middle := (low + high) / 2), most)
        short = mixtures.sum(axis=1, keepdims=True) < 1
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    mixtures[mixtures < 2e-4] = 0
    return np.asarray(mixtures / mixtures.sum(axis=1, keepdims=True))


def fit(tried: Array, losses: Array, candidates: Array, natural: Array) -> tuple[Array, float, list[float]]:
    """The mean of the best candidates; the rank correlation on held-out runs; the losses predicted for it and
    `natural`."""
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import cross_val_predict

    def features(mixtures: Array) -> Array:  # a fit that is linear in the weights would pick a corner
        return np.hstack([mixtures, np.log(mixtures + _FLOOR) / 4])

    model = RidgeCV(np.logspace(-5, 1, 13))
    correlation = spearman(cross_val_predict(model, features(tried), losses, cv=min(_FOLDS, len(losses))), losses)
    best = candidates[np.argsort(model.fit(features(tried), losses).predict(features(candidates)))[:_BEST]].mean(axis=0)
    return best, correlation, model.predict(features(np.array([best, natural]))).tolist()


def _rounded(weights: Array, most: Array) -> Array:
    """Percentages."""
    return np.asarray(np.minimum((weights * 1e4).round(), np.floor(most * 1e4)) / 100)


def _of_domain(processed: Processed, inventory: Inventory, name: str) -> Iterator[pl.DataFrame]:
    store, record = processed.stages.store, processed.record
    has_it = [r.shard for r in processed.results if name in store.get(str(r.rows))["domain"]]
    for shard in has_it[:: max(len(has_it) // _SHARDS, 1)]:
        yield record.documents(store, shard).filter(KEPT, inventory.carries()["domain"] == name)
