"""What can be wrong with a rewrite, measured against the piece that it was made from."""

import re
from typing import Any, NamedTuple

import polars as pl
from pydantic import Field, ValidationInfo, field_validator

from curate.kernels.characters import character_kinds
from curate.kernels.text import Utf8
from curate.kernels.words import REAL, split_texts
from curate.models.language import UNKNOWN, Cld2
from curate.steps.options import Options, Share

_RUN, _ECHO = 5, 8  # words
_REFUSAL = re.compile(
    r"\bas an ai\b|\bas a (?:large )?language model\b|\bi(?:['’]m| am) (?:just )?(?:an ai|a language model)\b"
    r"|^\W*(?:(?:i['’]m |i am )?sorry|i apologi[sz]e|unfortunately)?\W*(?:but )?i(?:['’]m| am)? ?"
    r"(?:can(?:no|['’])t|can not|won['’]t|will not|unable to|not able to|do(?: no|n['’])t have the ability to) "
    r"(?:\w+ )?(?:help|assist|comply|fulfil|provide|rewrite|paraphrase|create|generate|write|produce|do that)"
    r"|\b(?:please|could you) (?:provide|share|paste) (?:me with )?the (?:passage|text|draft)\b"
    r"|\b(?:passage|text|draft) (?:is|seems|appears) (?:to be )?(?:empty|missing)\b|\bthere is no (?:passage|text)\b",
    re.IGNORECASE,
)
_LEFTOVER = re.compile(
    r"</?think>|\b(?:rewritten|paraphrased|rephrased|original|given|provided) (?:passage|draft)\b"
    r"|\b(?:the|this|your) (?:passage|draft) (?:is about|describes|discusses|states|says|mentions|provides|above|below|"
    r"appears|seems|you provided)\b|\b(?:rewritten|paraphrased|rephrased) (?:version|text)\b"
    r"|^\W*(?:sure|certainly|of course|okay)\b[,.!] (?:here|i |i['’]|let|so,? (?:the user|i ))|^\W*passage:"
    r"|\blet me know if you\b|\bi hope (?:this|that) (?:helps|meets)\b|\bthe user (?:wants|is asking|asked) me\b"
    r"|\bi(?:['’]ve| have) (?:rewritten|paraphrased|rephrased)\b",
    re.IGNORECASE | re.MULTILINE,
)
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"  # there, and in Korean, two characters make a stem
_STEM = re.compile(rf"(?<![^\W{_UNSPACED}])((?:[^\W\d_{_UNSPACED}]|[\u0900-\u0dff]){{5}})|(?=([{_UNSPACED}]{{2}}))")
_FRAME, _ENOUGH_STEMS = {"quest", "answe", "which", "there", "their", "these", "about", "would", "shoul", "where"}, 8
_NUMBER = re.compile(r"\d+(?:[.,'\u202f]\d+)*")
_NUMBERING = re.compile(r"^[\W_]*(?:(?:step|question|answer|q|a) ?\d+|\d{1,2}[.)](?!\d))", re.IGNORECASE | re.MULTILINE)
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve "
    "thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_SPELLED = {
    **{word: n for n, word in enumerate(_UNITS.split())},
    **{word: n + 1 for n, word in enumerate(_ORDINALS.split())},
    **{
        word: 10 * n + 20
        for n, word in enumerate(["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"])
    },
    "dozen": 12,
    "hundred": 100,
    "thousand": 1,
}


class Checks(Options):
    """The limits on a rewrite. `off` turns one off. Cut, empty and malformed replies are always dropped."""

    no_refusal: bool = True
    """Drop a reply in which the model declines, or asks for the text."""
    no_leftover: bool = True
    """Drop one that speaks of the task, or holds reasoning, tags, or words of the instructions or the example."""
    same_language: bool = True
    """Drop one that is plainly in another language than its original."""
    max_repetition: Share | None = 0.3
    """The share of a piece's word 5-grams that may be repeats."""
    max_copied: Share | None = 0.7
    """The share of all its word 5-grams that may stand in the original."""
    min_grounded: Share | None = 0.25
    """The least share of a piece's longer words, by their first five letters, that its original has too."""
    min_ratio: float | None = Field(0.25, ge=0)
    """The least that a piece may shrink to, as a share of its characters."""
    max_ratio: float | None = Field(3, gt=0)
    """The most that a piece may grow to. A piece counts as at least 200 characters long."""
    max_new_numbers: int | None = Field(0, ge=0)
    """How many numbers may appear that the original does not have."""
    min_similarity: Share | None = None
    """The least cosine between a piece and its rewrite, under the step's `encoder`. Needs the `models` extra."""

    @field_validator("*", mode="before")
    @classmethod
    def _off(cls, value: Any, info: ValidationInfo) -> Any:
        """TOML has no null, and `false` must not be taken for a limit of 0."""
        is_limit = str(info.field_name).startswith(("min_", "max_"))
        return None if is_limit and (value == "off" or value is False) else value


class Measured(NamedTuple):
    """Of one piece."""

    refusal: bool
    leftover: bool
    other_language: bool
    repetition: float
    runs: int
    copied_runs: int
    grounded: float | None
    min_ratio: float
    max_ratio: float
    new_numbers: int


class Checker:
    """`instructions` are all that the model is shown besides the document."""

    def __init__(self, instructions: str, tags: tuple[str, ...]) -> None:
        self._echoes = set(_runs(_words(instructions), _ECHO))
        self._tags = re.compile("|".join(f"</?{tag}>" for tag in tags) or "(?!)")

    def __call__(self, source: str, result: str) -> Measured:
        before, words = _words(source), _words(result)
        runs, old = _runs(words, min(_RUN, len(words) or 1)), set(_runs(before, min(_RUN, len(words) or 1)))
        echoed = self._echoes.intersection(_runs(words, _ECHO))
        return Measured(
            refusal=_is_new(_REFUSAL, source, result),
            leftover=_is_new(_LEFTOVER, source, result)
            or _is_new(self._tags, source, result)
            or bool(echoed and echoed.difference(_runs(before, _ECHO))),
            other_language=_language_changed(source, result),
            repetition=1 - len(set(runs)) / len(runs) if runs else 0,
            runs=len(runs),
            copied_runs=sum(run in old for run in runs),
            grounded=_grounded(source, result),
            min_ratio=len(result) / len(source),
            max_ratio=len(result) / max(len(source), 200),
            new_numbers=_new_numbers(source, result),
        )


def rules(checks: dict[str, Checks]) -> dict[str, pl.Expr]:
    """The drop reasons, given each style's limits."""

    def applies(name: str) -> pl.Expr:
        return pl.col("style").is_in([style for style, each in checks.items() if getattr(each, name)])

    def beyond(column: str, name: str) -> pl.Expr:
        limits, value = {style: getattr(each, name) for style, each in checks.items()}, pl.col(column)
        rule = pl.col("style").is_null()
        for limit in dict.fromkeys(limit for limit in limits.values() if limit is not None):
            styles = [style for style in limits if limits[style] == limit]
            rule |= pl.col("style").is_in(styles) & (value < limit if name.startswith("min_") else value > limit)
        return rule

    return {
        **{name: pl.col(name) for name in ("too_long", "cut_off", "empty")},
        "refusal": pl.col("refusal") & applies("no_refusal"),
        "malformed": pl.col("malformed"),
        "leftover": pl.col("leftover") & applies("no_leftover"),
        "loop": beyond("repetition", "max_repetition"),
        "copy": beyond("copied", "max_copied"),
        "shrunk": beyond("min_ratio", "min_ratio"),
        "inflated": beyond("max_ratio", "max_ratio"),
        "other_language": pl.col("other_language") & applies("same_language"),
        "invented": beyond("grounded", "min_grounded"),
        "new_numbers": beyond("new_numbers", "max_new_numbers"),
        "off_topic": beyond("similarity", "min_similarity"),
    }


def _words(text: str) -> list[int]:
    words = split_texts(*Utf8.of([text.lower()]), character_kinds())[0]
    return list(words[words & REAL > 0].tolist())


def _runs(words: list[int], size: int) -> list[tuple[int, ...]]:
    return list(zip(*(words[start:] for start in range(size)), strict=False))


def _is_new(pattern: re.Pattern[str], source: str, result: str) -> bool:
    """A page may itself say such things."""
    return any(match[0].strip().lower() not in source.lower() for match in pattern.finditer(result))


def _grounded(source: str, result: str) -> float | None:
    old, new = ({stem or pair for stem, pair in _STEM.findall(text.lower())} for text in (source, result))
    new -= _FRAME
    return len(new & old) / len(new) if len(new) >= _ENOUGH_STEMS else None


def _language_changed(source: str, result: str) -> bool:
    languages, shares = Cld2().identify(Utf8.of([source, result]))
    long_enough = min(len("".join(re.findall(r"[^\W\d_]{2,}", text)).encode()) for text in (source, result)) >= 60
    return bool(
        long_enough
        and shares[0] >= 0.5
        and shares[1] >= 0.8
        and UNKNOWN not in languages
        and languages[0] != languages[1]
    )


def _new_numbers(source: str, result: str) -> int:
    """However they are written: 1,500.0 is 1500, 5,000 is "5k", and 12 is "twelve". List numbers do not count."""
    if not (found := set(map(_plain, _NUMBER.findall(_NUMBERING.sub("", result))))):
        return 0
    known = {_plain(number) for number in (*_NUMBER.findall(source), *re.findall(r"\d+", source))}
    known |= {str(_SPELLED[word]) for word in re.findall(r"[a-z]+", source.lower()) if word in _SPELLED}
    return len(found - known)


def _plain(number: str) -> str:
    digits = "".join(str(int(digit)) for digit in re.findall(r"\d", re.sub(r"[.,]0{1,2}$", "", number)))
    return re.sub(r"(?:000)+$", "", digits.lstrip("0")) or "0"
