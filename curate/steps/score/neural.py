"""`classifier` and `perplexity`: Hugging Face models as scorers."""

from typing import Any

import polars as pl
from pydantic import Field

from curate.models.files import Located, loaded, locate, read_config
from curate.models.network import require_networks
from curate.models.scorers import Classifier, LanguageModel, classes
from curate.steps.base import Measure
from curate.steps.options import ModelName
from curate.steps.score.labels import Labelled, label_weights


class _Neural(Measure):
    model: ModelName
    """Its name on the hub, or a local folder."""
    max_length: int = Field(512, ge=8)
    """How many tokens to read from the start of a document, if the model takes that many."""

    shorthand = "model"
    gpu = True
    holds_gil = False

    _model: Located

    def check(self) -> None:
        require_networks()
        self._model = locate(self.model)
        read_config(self._model)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"model": self._model.identity}


class Classify(_Neural, Labelled):
    """Score documents with a Hugging Face sequence classifier or regressor, such as FineWeb-Edu's."""

    _labels: list[str]

    def check(self) -> None:
        super().check()
        self._labels = labels if len(labels := classes(self._model)) > 1 else []
        label_weights(self._labels, self.label)

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        model = loaded(Classifier, *self._model, self.max_length)
        return self.scores(self._labels, [model.predict(docs["text"].to_list())])


class Perplexity(_Neural):
    """How surprised a causal language model is by each document. Lower is more predictable."""

    columns = {"perplexity": pl.Float32}

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        model = loaded(LanguageModel, *self._model, self.max_length)
        return pl.DataFrame({"perplexity": model.perplexity(docs["text"].to_list())})
