"""Language identifiers: CLD2, which carries its own model, and any of fastText's."""

from operator import itemgetter

import numpy as np
import pycld2

from curate.kernels.excerpt import excerpts
from curate.kernels.jit import Array
from curate.kernels.text import Utf8
from curate.models.fasttext import FastTextModel

UNKNOWN = "und"

# A glance settles a text that is plainly English. Other languages have close neighbours, and get a longer look.
_PIECES, _PIECE_BYTES, _PLAINLY = 6, (70, 300), 95
_PERCENT = itemgetter(2)
_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "un": UNKNOWN}  # to today's ISO 639, as lid.176 has them


class Cld2:
    """Reads some pieces from all over a text, so that a menu at its top does not decide."""

    labels = sorted({_CODES.get(code, code) for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES})

    def identify(self, texts: Utf8) -> tuple[list[str], Array]:
        """Each text's main language, and the share of the text that is in it."""
        glances, samples = (Utf8(*excerpts(*texts, _PIECES, size)) for size in _PIECE_BYTES)
        codes, percents = _detect(glances, np.arange(len(texts.offsets) - 1))
        unsettled = (codes != "en") | (percents < _PLAINLY)
        rows = np.flatnonzero(unsettled & (np.diff(samples.offsets) != np.diff(glances.offsets)))
        codes[rows], percents[rows] = _detect(samples, rows)
        return [_CODES.get(code, code) for code in codes], percents / 100 * (codes != "un")


def _detect(texts: Utf8, rows: Array) -> tuple[Array, Array]:
    data, spans = texts.data.tobytes(), zip(texts.offsets[rows].tolist(), texts.offsets[rows + 1].tolist(), strict=True)
    codes, percents = [], []
    for start, end in spans:
        _, code, percent, _ = max(pycld2.detect(data[start:end], True, bestEffort=True)[2], key=_PERCENT)
        codes.append(code)
        percents.append(percent)
    return np.array(codes, object), np.array(percents, int)


class FastTextIdentifier(FastTextModel):
    """Such as lid.176 or GlotLID."""

    def identify(self, texts: Utf8) -> tuple[list[str], Array]:
        """Each text's likeliest language, and its probability."""
        best = [(some.argmax(axis=1), some.max(axis=1)) for some in self.probabilities(texts)]
        indexes, scores = map(np.concatenate, zip(*best, strict=True))
        return [self.labels[index] for index in indexes], scores
