"""A style of rewriting: its prompt, its limits, and how its replies are read."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from curate.errors import suggest
from curate.models.llm import DOCUMENT, Prompt, Sampling, without_thinking
from curate.steps.options import OptionError, Options, absolute, missing
from curate.steps.rewrite.checks import Checks

FOLDER = Path(__file__).parent / "styles"

# An opening that announces the rewrite. An honest one, such as "Ingredients:", does not name it.
_LEAD_IN = re.compile(
    r"(?:(?:sure|certainly|of course|okay)\b[,.! ]*)?[#* ]*"
    r"(?:(?:here(?:'s|’s| is| are)|below is|the following is) (?:the|an?|my|your|some) (?:[\w,-]+ ){0,3}"
    r"(?:rewrit\w+|paraphras\w+|rephras\w+|passage|(?:\w+ ){1,3}(?:of|from|on) (?:the|your) (?:passage|text))"
    r"\b[^\n:]{0,80}"
    r"|(?:rewritten|paraphrased|rephrased|revised) (?:passage|version|text)|paraphrase|passage)"
    r"\**(?::\**|\n\n)\s*",
    re.IGNORECASE,
)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}.") from None
    return text


class Example(Options):
    """A worked example, shown as an earlier turn."""

    document: str
    reply: str


class Style(Options):
    """The keys of a style's TOML file."""

    name: str = Field(pattern=r"^[A-Za-z][\w-]*$")
    """Default: the file's."""
    prompt: str
    """The instructions, then `{document}`. No other braces mean anything."""
    example: Example | None = None
    """Without one, small models tend to answer a page instead of rewriting it."""
    chunk_tokens: int = Field(1000, ge=16)
    """The most of a document in one prompt. A longer one is rewritten in pieces."""
    max_reply_tokens: int = Field(2000, gt=0)
    temperature: float = Field(0.7, ge=0, le=2)
    top_p: float = Field(0.9, gt=0, le=1)
    plan_tag: str | None = Field(None, pattern=r"^\w+$")
    """All up to the end of this tag is thrown away."""
    result_tag: str | None = Field(None, pattern=r"^\w+$")
    """Only what is inside this tag is kept, and a reply without it is malformed."""
    starts_at: Annotated[str, AfterValidator(_pattern)] | None = None
    """A regular expression: all before its first match is thrown away, and a reply without one is malformed."""
    must_have: Annotated[str, AfterValidator(_pattern)] | None = None
    """A regular expression: a reply without a match is malformed."""
    after_source: bool = False
    """Keep each piece of the original, with its result after it."""
    checks: Checks = Checks()

    @model_validator(mode="after")
    def _has_place(self) -> Self:
        if self.prompt.count(DOCUMENT) != 1:
            raise OptionError(f"it must hold {DOCUMENT} once, best at its end.", "prompt")
        return self

    def as_prompt(self, seed: int) -> Prompt:
        """The document comes last, so that a server caches all before it."""
        turns = [{"role": "user", "content": self.prompt}]
        if self.example:
            shown = {"role": "user", "content": self.prompt.replace(DOCUMENT, self.example.document)}
            turns = [shown, {"role": "assistant", "content": self.example.reply}, *turns]
        return Prompt(
            turns, Sampling(self.temperature, self.top_p, self.max_reply_tokens, seed), self.chunk_tokens, self.name
        )

    def tags(self) -> tuple[str, ...]:
        """Those that a reply is asked to use."""
        return tuple(filter(None, (self.plan_tag, self.result_tag)))

    def result(self, reply: str) -> str | None:
        """The rewritten text in a reply, or None if it is malformed."""
        text = without_thinking(reply).strip()
        if self.plan_tag:
            text = text.split(f"</{self.plan_tag}>", 1)[-1].strip()
        if self.result_tag:
            if not (inside := re.search(f"<{self.result_tag}>(.*)</{self.result_tag}>", text, re.DOTALL)):
                return None
            text = inside[1].strip()
        if lead_in := _LEAD_IN.match(text):
            text = text[lead_in.end() :]
        if quoted := re.fullmatch(r'["“]([^"“”]*)["”]', text):
            text = quoted[1].strip()
        start, needed = (re.search(pattern or "", text, re.MULTILINE) for pattern in (self.starts_at, self.must_have))
        return text[start.start() :] if start and needed else None if text else ""


def read_style(value: Any) -> Any:
    """The keys of a shipped style, given its name, or of a user's, given its path."""
    if not isinstance(value, str):
        return value
    shipped = sorted(file.stem for file in FOLDER.glob("*.toml"))
    file = FOLDER / f"{value}.toml" if value in shipped else Path(absolute(value))
    if not file.is_file():
        raise ValueError(missing(str(file)) if file.suffix else f"unknown style '{value}'. {suggest(value, shipped)}")
    try:
        return {"name": re.sub(r"[^\w-]", "_", file.stem), **tomllib.loads(file.read_text("utf-8-sig"))}
    except ValueError as error:
        raise ValueError(f"{file} is not TOML in UTF-8: {error}.") from None
