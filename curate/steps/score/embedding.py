"""`embedding`: a linear head over sentence embeddings, or their nearness to examples."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from curate.errors import PipelineError
from curate.kernels.jit import Array
from curate.models.encoder import DEFAULT_ENCODER, Head
from curate.models.files import loaded, locate
from curate.models.network import require_networks
from curate.steps.base import Lookup, Measure
from curate.steps.options import File, Limit, ModelName, OptionError
from curate.steps.score.labels import Labelled, label_weights
from curate.steps.vectors import Vectors, matrix

_MAX_EXAMPLES = 100_000


class Embedding(Labelled, Lookup):
    """Score documents by their meaning: with a head from `curate train`, or by how like some examples they are."""

    head: File | None = None
    """The `.json` that `curate train` wrote. It names its encoder."""
    against: Limit[Any] = Field(None, alias="examples")
    """Instead of a head: documents, written as a source is. The score is the cosine to the nearest one."""
    model: Limit[ModelName | None] = None
    """With `examples`: the encoder, by default all-MiniLM-L6-v2. With `head`: where its encoder has moved to."""

    shorthand = "head"
    gpu = True

    _vectors: Vectors

    @model_validator(mode="after")
    def _one_method(self) -> Self:
        if (self.head is None) == (self.against is None) or (self.label and not self.head):
            raise OptionError("give either `head` (and perhaps its `label`) or `examples`.")
        return self

    def check(self) -> None:
        require_networks()
        if self.head:
            label_weights(Head.load(self.head).labels, self.label)

    def needs(self) -> dict[str, Measure]:
        encoder = (
            Head.load(self.head).locate_encoder(self.model) if self.head else locate(self.model or DEFAULT_ENCODER)
        )
        self._vectors = Vectors.of(encoder)
        return {"vector": self._vectors}

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        vectors = matrix(docs["vector"])
        if self.head:
            head = Head.load(self.head)
            return self.scores(head.labels, [head.predict(vectors)])
        ids, examples = loaded(_embedded, self._documents, self._vectors)
        nearest = (vectors @ examples.T).argmax(axis=1)
        return pl.DataFrame({"value": (vectors * examples[nearest]).sum(axis=1).clip(-1, 1), "label": ids[nearest]})


def _embedded(documents: Callable[[], pl.DataFrame], vectors: Vectors) -> tuple[pl.Series, Array]:
    examples = documents()
    if len(examples) > _MAX_EXAMPLES:
        raise PipelineError(
            f"{len(examples):,} examples are more than {_MAX_EXAMPLES:,}. Train a head on them instead."
        )
    return examples["id"], np.asarray(vectors.encoder().embed(examples["text"].to_list()))
