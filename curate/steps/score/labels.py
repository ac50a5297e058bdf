"""From a classifier's probabilities to the one number that a pipeline selects by."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import BeforeValidator

from curate.errors import suggest
from curate.kernels.jit import Array
from curate.steps.base import Measure
from curate.steps.options import OptionError


class Labelled(Measure):
    """A step that scores with a classifier, or with a regressor, which has no labels."""

    label: Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)] | None = None
    """The label whose probability is the score. Default: `hq`; or, where the labels are numbers, their expectation."""

    columns = {"value": pl.Float32, "label": pl.String}
    unpublished = ("label",)
    holds_gil = False

    def scores(self, labels: list[str], probabilities: Iterable[Array]) -> pl.DataFrame:
        """The step's columns, from blocks of texts x labels."""
        weights, names = label_weights(labels, self.label), pl.Series(labels or [None], dtype=pl.String)
        return pl.concat(
            pl.DataFrame({"value": (some * weights).sum(axis=1), "label": names[some.argmax(axis=1)]})
            for some in probabilities
        )


def label_weights(labels: list[str], label: str | None) -> Array:
    """What each label's probability counts for."""
    if not labels:
        if label:
            raise OptionError("the model gives one number, and has no labels. Leave `label` out.", "label")
        return np.ones(1)
    numbers = pl.Series(labels).cast(pl.Float64, strict=False)
    if label is None and not numbers.has_nulls():
        return numbers.to_numpy()
    wanted = (label or "hq").removeprefix("__label__")
    if wanted not in labels:
        hint = suggest(wanted, labels[:50]) if label else f"Set `label` to one of: {', '.join(labels[:50])}."
        raise OptionError(f"the model has no label '{wanted}'. {hint}", *["label"] * bool(label))
    return np.asarray(np.array(labels) == wanted, np.float64)
