"""Fitting a fastText model or an embedding head to classes or numbers."""

import os
import re
import tempfile
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

from curate.engine.tasks import Progress
from curate.errors import PipelineError
from curate.kernels import clusters
from curate.kernels.jit import Array
from curate.kernels.text import Utf8
from curate.models.encoder import Encoder, Head
from curate.models.fasttext import FastTextModel
from curate.models.files import loaded, locate
from curate.models.network import require_networks
from curate.steps.dedup.minhash import short_signatures
from curate.steps.options import model_name
from curate.training.evaluation import Trained, evaluate

_HELD_OUT, _MOST_HELD_OUT = 5, 10_000  # one example in so many
_MAX_CLASSES, _GRADES = 1000, 10
_BANDS = 37  # of 112 hashes: nearly all pairs that are half alike share one
_EMBEDDED_AT_ONCE = 512
_FASTTEXT_MARKS = re.compile(r"(?<![^\s\0])(?:__label__\S*|</s>(?![^\s\0]))")


class Trainer(Protocol):
    """A kind of classifier."""

    def fit(self, texts: list[str], targets: pl.Series, file: Path) -> None:
        """Train on strings, which are classes, or on numbers; and write the model."""

    def predict(self, texts: list[str], file: Path) -> tuple[list[str], Array]:
        """Its labels, and texts x labels, as the pipeline's step will have them."""

    def recognises(self, file: Path) -> None:
        """Raise `PipelineError` unless the file is a model of this kind."""


class FastText:
    """DCLM's recipe (words and bigrams), with its sizes fitted to the data."""

    def fit(self, texts: list[str], targets: pl.Series, file: Path) -> None:
        import fasttext

        lines, words = file.with_name("examples.txt"), 0
        labels = targets if targets.dtype == pl.String else _grades(targets)
        with lines.open("w", encoding="utf-8") as stream:
            for text, label in zip(texts, labels, strict=True):
                line = _FASTTEXT_MARKS.sub("", " ".join(text.strip().splitlines()))
                stream.write(f"__label__{label} {line}\n")
                words += line.count(" ") + 1
        # Each example is one step, so few examples need many epochs. One thread makes the result repeatable.
        epochs, buckets = int(np.clip(100_000 / len(texts), 5, 500)), int(np.clip(words // 2, 1000, 2_000_000))
        options = {"wordNgrams": 2, "dim": 16, "lr": 0.5, "epoch": epochs, "bucket": buckets}
        least = 1 if words < 100_000 else 2  # most distinct words of a large corpus occur once, and teach nothing
        fasttext.train_supervised(str(lines), **options, minCount=least, thread=1, verbose=0).save_model(str(file))

    def predict(self, texts: list[str], file: Path) -> tuple[list[str], Array]:
        model = FastTextModel(str(file))
        return model.labels, np.concatenate(list(model.probabilities(Utf8.of(texts))))

    def recognises(self, file: Path) -> None:
        FastTextModel(str(file))


def _grades(numbers: pl.Series) -> pl.Series:
    """fastText knows only classes: equally large ones, each named by its mean, so that scoring can weigh them."""
    bins = numbers if numbers.n_unique() <= _GRADES else (numbers.rank("min") - 1) * _GRADES // len(numbers)
    means = pl.DataFrame({"number": numbers, "bin": bins}).select(pl.col("number").mean().over("bin"))
    return pl.Series([f"{mean:.6g}" for mean in means.to_series()])


class Embedding:
    """Logistic or ridge regression over a sentence-transformers model's vectors."""

    def __init__(self, encoder: str, progress: Progress) -> None:
        require_networks()
        try:
            self._encoder, self._progress = locate(model_name(encoder)), progress
        except ValueError as error:
            raise PipelineError(f"--encoder: {error}") from None

    def fit(self, texts: list[str], targets: pl.Series, file: Path) -> None:
        vectors = []
        for start in range(0, len(texts), _EMBEDDED_AT_ONCE):
            vectors.append(loaded(Encoder, *self._encoder).embed(texts[start : start + _EMBEDDED_AT_ONCE]))
            self._progress.update(min((start + _EMBEDDED_AT_ONCE) / len(texts), 1))
        Head(self._encoder.name, self._encoder.identity, *fit_linear(np.concatenate(vectors), targets)).save(str(file))

    def predict(self, texts: list[str], file: Path) -> tuple[list[str], Array]:
        head = Head.load(str(file))
        return head.labels, head.predict(loaded(Encoder, *self._encoder).embed(texts))

    def recognises(self, file: Path) -> None:
        Head.load(str(file))


def fit_linear(vectors: Array, targets: pl.Series) -> tuple[list[list[float]], list[float], list[str]]:
    """A head's weights, biases and labels."""
    from sklearn.linear_model import LogisticRegression, RidgeCV

    if targets.dtype != pl.String:
        ridge = RidgeCV(np.logspace(-2, 2, 9)).fit(vectors.astype(np.float64), targets.to_numpy())
        return [ridge.coef_.tolist()], [float(ridge.intercept_)], []
    # Unit vectors have small coordinates, so the default penalty would keep every score near 0.5. Its option differs
    # between versions, and counting each example three times does the same.
    fitted = LogisticRegression(class_weight="balanced", max_iter=1000)
    fitted.fit(vectors, targets.to_list(), sample_weight=np.full(len(vectors), 3.0))
    first = (len(fitted.classes_) - len(fitted.coef_), 0)  # of two classes, the first has no weights of its own
    return (
        np.pad(fitted.coef_, (first, (0, 0))).tolist(),
        np.pad(fitted.intercept_, first).tolist(),
        fitted.classes_.tolist(),
    )


def check_output(trainer: Trainer, output: Path) -> None:
    """Only a model is replaced."""
    if output.exists():
        try:
            trainer.recognises(output)
        except PipelineError:
            raise PipelineError(
                f"--output: {output} exists and is not a model of this kind. Choose another name."
            ) from None


def train(trainer: Trainer, examples: pl.DataFrame, classes: bool, output: Path, progress: Progress) -> Trained:
    """Fit on most examples and measure on the rest. The model appears whole or not at all."""
    data = examples.sort("_hash", "target")
    data = data.with_columns(_targets(data["target"], classes))
    spared = _held_out(data)
    fit, test = data.filter(~spared), data.filter(spared)
    progress.start(f"train {output.name}", 0)
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".curate-", dir=output.parent) as folder:
        trainer.fit(fit["text"].to_list(), fit["target"], file := Path(folder, "model"))
        predicted = trainer.predict(test["text"].to_list(), file) if len(test) else None
        os.replace(file, output)
    progress.finish(0)
    return evaluate(fit["target"], test, predicted)


def _targets(written: pl.Series, classes: bool) -> pl.Series:
    """Numbers, if they all are and take more than two values; else classes, as fastText can spell them."""
    truths = written.str.to_lowercase().replace_strict({"false": "0", "true": "1"}, default=None)
    written = written if truths.has_nulls() else truths
    numbers = written.cast(pl.Float64, strict=False)
    numbers = pl.select(pl.when(numbers.is_finite()).then(numbers)).to_series()
    if not classes and 0 < numbers.null_count() < len(numbers) / 2 and numbers.n_unique() > 2:
        raise PipelineError(
            f"most labels are numbers, but {numbers.null_count():,} are not, such as "
            f"{written.filter(numbers.is_null())[0]!r}. Mend or blank those, or pass --classes."
        )
    if not numbers.has_nulls():
        written = pl.Series([f"{number:.15g}" for number in numbers])
    labels = written.str.replace_all(r"[\s\x00]+", "_").alias("target")
    if labels.n_unique() < 2:
        raise PipelineError(f"all {len(labels):,} examples have the label {labels[0]!r}, so there is nothing to learn.")
    if not (classes or numbers.has_nulls() or labels.n_unique() == 2):
        return numbers.alias("target")
    if labels.n_unique() > min(_MAX_CLASSES, max(len(labels) // 2, 2)):
        raise PipelineError(
            f"the labels take {labels.n_unique():,} values in {len(labels):,} examples: too many to be classes."
        )
    return labels


def _held_out(data: pl.DataFrame) -> pl.Series:
    """A like share of each class. Near-copies stay together, or the model would be tested on what it has seen."""
    keys = clusters.band_keys(short_signatures(data["text"], 5, 112), np.zeros(len(data), np.uint64), _BANDS)
    groups = np.arange(len(data))
    for band in keys.T:
        _, first, inverse = np.unique(band, return_index=True, return_inverse=True)
        clusters.connect(groups, np.arange(len(data)), first[inverse])
    clusters.flatten(groups, len(groups))
    every = max(_HELD_OUT, len(data) // _MOST_HELD_OUT)
    firsts = data.select("target", group=groups, size=np.bincount(groups)[groups]).unique(
        "group", keep="first", maintain_order=True
    )
    turn = (
        pl.int_range(pl.len()).over("target")
        if data["target"].dtype == pl.String
        else pl.col("target").rank("ordinal") + 1
    )
    chosen = firsts.filter(turn % every == every - 1, pl.col("size") <= len(data) / every / 2)
    return pl.Series(np.isin(groups, chosen["group"].to_numpy()))
