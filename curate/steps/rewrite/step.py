"""`rewrite`: an LLM writes a better version of each document."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import BeforeValidator, Field, model_validator

from curate.errors import PipelineError
from curate.kernels.text import combine
from curate.models.encoder import DEFAULT_ENCODER, Encoder
from curate.models.files import Located, loaded, locate
from curate.models.llm import Prompt
from curate.models.llm.window import Window, restored
from curate.models.network import require_networks
from curate.steps.base import Generate
from curate.steps.options import Limit, Many, ModelName, OptionError
from curate.steps.rewrite.checks import Checker, Checks, Measured, rules
from curate.steps.rewrite.style import Style, read_style

_FAULTS = ("too_long", "cut_off", "malformed", "empty", "refusal", "leftover", "other_language")
_OVERRIDES = {"temperature", "top_p", "max_reply_tokens", "chunk_tokens"}


class Rewrite(Generate):
    """Have an LLM rewrite documents. Each rewrite is a new document; the original stays."""

    style: Many[Annotated[Style, BeforeValidator(read_style)]] = Field(
        "wrap_medium", min_length=1, validate_default=True
    )
    """rewire, wrap_easy, wrap_medium, wrap_hard, wrap_qa, distill, extract, knowledge_list, diverse_qa, faq,
    tutorial, table, math, or the path of your own `.toml`; or a list of them."""
    each: Literal["all", "one"] = "all"
    """With several styles: whether each document gets all of them, or one, chosen by its text and `seed`."""
    temperature: float | None = Field(None, ge=0, le=2)
    """Default: the style's."""
    top_p: float | None = Field(None, gt=0, le=1)
    """Default: the style's."""
    max_reply_tokens: int | None = Field(None, gt=0)
    """For each chunk; a reply that reaches it is dropped. Default: the style's."""
    chunk_tokens: int | None = Field(None, ge=16)
    """The most of a document in one prompt. A longer one is rewritten in pieces. Default: the style's."""
    checks: Limit[Checks | None] = None
    """Limits in place of the styles' own, such as `{max_copied: 0.5}`."""
    encoder: ModelName = DEFAULT_ENCODER
    """The sentence-transformers model for `checks.min_similarity`."""

    columns = {
        "style": pl.String,
        **dict.fromkeys(_FAULTS, pl.Boolean),
        **dict.fromkeys(("repetition", "copied", "grounded", "min_ratio", "max_ratio", "similarity"), pl.Float32),
        "new_numbers": pl.Int32,
    }
    unpublished = tuple(columns)[1:]
    default_name = "rewritten"

    _encoder: Located | None = None

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({style.name for style in self.style}) < len(self.style):
            raise OptionError("two styles have the same name.", "style")
        return self

    def uses_gpu(self) -> bool:
        return any(style.checks.min_similarity is not None for style in self._styles())

    def check(self) -> None:
        if not self.drop:
            raise PipelineError("`drop: false` would keep cut and empty replies as documents. Loosen `checks` instead.")
        if self.uses_gpu():
            require_networks()
            self._encoder = locate(self.encoder)

    def identity(self) -> dict[str, object]:
        return super().identity() | {"encoder": self._encoder and self._encoder.identity}

    def prompts(self) -> list[Prompt]:
        return [style.as_prompt(self.seed) for style in self._styles()]

    def requests(self, docs: pl.DataFrame, window: Window) -> Iterator[tuple[int, int, str]]:
        styles, limits = self._styles(), [window.fit(prompt).document for prompt in self.prompts()]
        drawn = combine(combine(docs["_hash"].to_numpy(), self.seed), 1) % np.uint64(len(styles))
        for row, text in enumerate(docs["text"]):
            for number in range(len(styles)) if self.each == "all" else [int(drawn[row])]:
                chunks = window.chunks(window.defused(text.strip(), styles[number].tags()), limits[number])
                yield from ((row, number, chunk.strip()) for chunk in chunks if chunk.strip())

    def generate(self, replies: pl.DataFrame) -> pl.DataFrame:
        styles = self._styles()
        checkers = [
            Checker("\n".join(turn["content"] for turn in style.as_prompt(0).turns), style.tags()) for style in styles
        ]
        rows = []
        for number, piece, reply in replies.select("prompt", "text", "reply").iter_rows():
            style, source = styles[number], restored(piece)
            result = style.result(reply)
            text = restored(reply if result is None else result)
            whole = f"{source}\n\n{text}" if style.after_source else text
            rows.append((style.name, source, text, whole, result is None, *checkers[number](source, text)))
        names = ["style", "source", "result", "text", "malformed", *Measured._fields]
        pieces = pl.DataFrame(
            rows, names, schema_overrides={"grounded": pl.Float64}, orient="row", infer_schema_length=None
        ).with_columns(
            *replies.select("doc", "prompt"),
            too_long=replies["finish"] == "too_long",
            cut_off=replies["finish"] == "length",
            empty=~pl.col("result").str.contains(r"\w"),
        )
        # One failed piece fails the whole: it would have a gap.
        return (
            pieces.with_columns(similarity=self._similarity(pieces))
            .group_by("doc", "prompt", maintain_order=True)
            .agg(
                pl.col("text").str.join("\n\n"),
                pl.first("style"),
                pl.col(_FAULTS).any(),
                pl.max("repetition", "max_ratio"),
                pl.min("grounded", "min_ratio", "similarity"),
                pl.sum("new_numbers"),
                copied=pl.sum("copied_runs") / pl.sum("runs"),
            )
        )

    def drop_reasons(self) -> dict[str, pl.Expr]:
        return rules({style.name: style.checks for style in self._styles()})

    def _styles(self) -> list[Style]:
        chosen = self.model_dump(include=_OVERRIDES, exclude_none=True)
        limits = self.checks.model_dump(exclude_unset=True) if self.checks else {}
        return [
            style.model_copy(update=chosen | {"checks": style.checks.model_copy(update=limits)}) for style in self.style
        ]

    def _similarity(self, pieces: pl.DataFrame) -> pl.Expr | pl.Series:
        if not self._encoder:
            return pl.lit(None, pl.Float32)
        before, after = (loaded(Encoder, *self._encoder).embed(pieces[name].to_list()) for name in ("source", "result"))
        return pl.Series((before * after).sum(axis=1))
