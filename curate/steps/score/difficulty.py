"""`difficulty`: the measures that Zhang et al. (2025) order curricula by."""

import zlib
from itertools import pairwise

import polars as pl

from curate.kernels.characters import character_kinds
from curate.kernels.difficulty import diversity, english_syllables
from curate.kernels.minhash import word_characters
from curate.kernels.words import count_sentences
from curate.steps.arrays import utf8
from curate.steps.base import Measure


class Difficulty(Measure):
    """Measure how hard each document is: compression ratio, MTLD, Flesch reading ease, fertility and length."""

    columns = {**dict.fromkeys(("compression", "mtld", "flesch", "fertility"), pl.Float32), "length": pl.Int64}
    holds_gil = False

    def uses_tokens(self) -> bool:
        return True

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        texts = utf8(docs["text"])
        data = texts.data.data
        ratios = [
            (end - start) / len(zlib.compress(data[start:end])) for start, end in pairwise(texts.offsets.tolist())
        ]
        (words, mtld), (english, syllables) = diversity(*texts, word_characters()).T, english_syllables(*texts).T
        sentences = count_sentences(*texts, character_kinds()).clip(1)
        flesch = 206.835 - 1.015 * english / sentences - 84.6 * syllables / english.clip(1)
        any_words, latin = pl.lit(pl.Series(words > 0)), pl.lit(pl.Series(2 * english > words))
        return docs.select(
            compression=pl.Series(ratios),
            mtld=pl.when(any_words).then(mtld),
            flesch=pl.when(latin).then(flesch),
            fertility=pl.when(any_words).then(pl.col("tokens") / words),
            length="tokens",
        )
