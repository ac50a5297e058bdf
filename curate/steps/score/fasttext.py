"""`fasttext`: a classifier over words and their n-grams."""

import polars as pl

from curate.models.fasttext import FastTextModel
from curate.models.files import loaded
from curate.steps.arrays import utf8
from curate.steps.options import File
from curate.steps.score.labels import Labelled, label_weights


class FastText(Labelled):
    """Score documents with a fastText classifier, such as DCLM's or one from `curate train`."""

    model: File
    """A supervised `.bin` or `.ftz`: a path, a URL, or `hf://OWNER/MODEL/FILE`."""

    shorthand = "model"

    def check(self) -> None:
        label_weights(loaded(FastTextModel, self.model).labels, self.label)

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        model = loaded(FastTextModel, self.model)
        return self.scores(model.labels, model.probabilities(utf8(docs["text"])))
