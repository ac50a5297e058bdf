"""How a classifier does on the examples that it was not trained on."""

from typing import NamedTuple

import numpy as np
import polars as pl

from curate.kernels.jit import Array
from curate.steps.score.labels import label_weights

_KEPT = (0.9, 0.75, 0.5, 0.25, 0.1)


class Threshold(NamedTuple):
    """What keeping the scores from `threshold` up would do."""

    wanted: str
    threshold: float
    kept: float
    precision: float
    recall: float


class Trained(NamedTuple):
    """What a classifier was trained on, and how good it is."""

    examples: int
    classes: dict[str, int]
    """Empty if it predicts a number."""
    held_out: int
    auc: float | None = None
    """For classes; of more than two, the mean."""
    spearman: float | None = None
    """For numbers."""
    length_alone: float | None = None
    """The same figure for a rule that only prefers long texts, or only short ones."""
    thresholds: tuple[Threshold, ...] = ()


def evaluate(fitted: pl.Series, test: pl.DataFrame, predicted: tuple[list[str], Array] | None) -> Trained:
    """`predicted` has the model's labels, and its probabilities for the rows of `test`."""
    classes = dict(fitted.value_counts().sort("target").iter_rows()) if fitted.dtype == pl.String else {}
    trained, truth, length = (
        Trained(len(fitted), classes, len(test)),
        test["target"],
        test["text"].str.len_chars().to_numpy(),
    )
    if not predicted or truth.n_unique() < 2:
        return trained
    labels, probabilities = predicted
    if not classes:
        scores = probabilities @ label_weights(labels, None)
        least = max(truth.quantile(0.75, "lower") or 0, truth.unique().sort()[1])
        table = _thresholds(f">= {least:.3g}", scores, (truth >= least).to_numpy(), _KEPT)
        return trained._replace(
            spearman=spearman(scores, truth), length_alone=abs(spearman(length, truth)), thresholds=table
        )
    shown = [label for label in (sorted(labels) if len(labels) > 2 else [max(labels)]) if label in truth]
    aucs, by_length, table = [], [], ()
    for label in shown:
        scores, wanted = probabilities[:, labels.index(label)], (truth == label).to_numpy()
        aucs.append(auc(scores, wanted))
        by_length.append(0.5 + abs(auc(length, wanted) - 0.5))
        table += _thresholds(label, scores, wanted, _KEPT if len(shown) == 1 else (wanted.mean(), wanted.mean() / 2))
    return trained._replace(auc=float(np.mean(aucs)), length_alone=float(np.mean(by_length)), thresholds=table)


def auc(scores: Array, wanted: Array) -> float:
    """The chance that a wanted example outscores another."""
    ranks, count = pl.Series(scores).rank().to_numpy()[wanted], int(wanted.sum())
    return float((ranks.sum() - count * (count + 1) / 2) / (count * (len(wanted) - count)))


def spearman(one: Array, other: Array | pl.Series) -> float:
    """The correlation of their ranks; 0 if one has no order."""
    both = pl.DataFrame({"one": one, "other": other})
    return float(both.select(pl.corr("one", "other", method="spearman").fill_nan(0)).item())


def _thresholds(name: str, scores: Array, wanted: Array, shares: tuple[float, ...]) -> tuple[Threshold, ...]:
    limits = np.unique(np.quantile(scores, 1 - np.array(shares), method="higher"))
    kept = [scores >= limit for limit in limits]
    return tuple(
        Threshold(name, float(limit), float(some.mean()), float(wanted[some].mean()), float(some[wanted].mean()))
        for limit, some in zip(limits, kept, strict=True)
    )
