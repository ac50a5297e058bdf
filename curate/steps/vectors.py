"""Sentence embeddings, computed once for all the steps that name the same model."""

from typing import Any

import numpy as np
import polars as pl

from curate.kernels.jit import Array
from curate.models.encoder import DEFAULT_ENCODER, Encoder
from curate.models.files import Located, loaded, locate
from curate.models.network import require_networks
from curate.steps.arrays import flat, lists
from curate.steps.base import Measure, Step
from curate.steps.options import Limit, ModelName


class Vectors(Measure):
    """Each text's unit vector."""

    model: Limit[str]
    known_as: str
    """Its identity: the key of the vectors, wherever the model is kept."""

    columns = {"vector": pl.List(pl.Float32)}
    gpu = True

    @classmethod
    def of(cls, model: Located) -> "Vectors":
        """Those of one encoder."""
        return cls(model=model.name, known_as=model.identity)

    def encoder(self) -> Encoder:
        """The model, at the revision that it is known by."""
        return loaded(Encoder, self.model, self.known_as)

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({"vector": column(self.encoder().embed(docs["text"].to_list()))})


class OverVectors(Step):
    """A step that is given each document's `vector`."""

    model: ModelName = DEFAULT_ENCODER
    """A sentence-transformers model, on the hub or local."""

    gpu = True

    _vectors: Vectors

    def needs(self) -> dict[str, Measure]:
        require_networks()
        self._vectors = Vectors.of(locate(self.model))
        return {"vector": self._vectors}

    def identity(self) -> dict[str, Any]:
        return {"model": self._vectors.known_as}


def column(vectors: Array) -> pl.Series:
    """Rows, as a column of lists."""
    return lists(vectors.ravel(), np.arange(len(vectors) + 1) * vectors.shape[1])


def matrix(vectors: pl.Series) -> Array:
    """A column of equally long lists, as rows."""
    numbers = flat(vectors).copy()
    return numbers.reshape(len(vectors), len(numbers) // max(len(vectors), 1))
