"""What fits a model's context, and making a page safe to put there."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from curate.errors import PipelineError
from curate.models.llm import Prompt

_BREAKS = [re.compile(p) for p in (r"\n\s*\n", r"[.!?][\"')”’]*\s|[。！？]", r"\n", r"\s")]
_TEMPLATE_TOKENS, _TURN_TOKENS = 64, 8  # what a chat template adds: perhaps a system message, and each turn's marks
_LEAST_TOKENS = 16
_BYTES_PER_TOKEN = 16  # more than tokenizers average on any text
_MARKERS = r"<[|｜][^\s<>]{1,40}[|｜]>|</?s>|\[/?INST\]|<</?SYS>>|<(?:start|end)_of_turn>|</?think>"
_BREAKER = "\u200b"


class Room(NamedTuple):
    """In tokens."""

    prompt: int
    document: int
    reply: int


@dataclass(frozen=True)
class Window:
    """A model's context length, if it is known, and how it counts tokens."""

    context: int | None
    count: Callable[[str], int]
    special_tokens: tuple[str, ...] = ()

    def fit(self, prompt: Prompt) -> Room:
        """A prompt's limits, with document and reply scaled down alike if they would not fit together."""
        own = _TEMPLATE_TOKENS + sum(self.count(turn["content"]) + _TURN_TOKENS for turn in prompt.chat(" "))
        wanted = prompt.document_tokens + prompt.sampling.max_tokens
        scale = min((self.context - own) / wanted, 1) if self.context else 1
        if scale < 1 and scale * prompt.document_tokens < _LEAST_TOKENS:
            raise PipelineError(
                f"the prompt takes about {own:,} of the model's {self.context:,} tokens of context, which leaves no "
                "room for a document and its reply. Shorten it, lower `max_reply_tokens`, or raise the context."
            )
        return Room(own, int(prompt.document_tokens * scale), max(int(prompt.sampling.max_tokens * scale), 1))

    def chunks(self, text: str, limit: int) -> list[str]:
        """Even pieces of at most `limit` tokens that join back to `text`, cut at the best break near each end."""
        if len(text) < 2 or (4 * len(text) <= limit) or (tokens := self.count(text)) <= limit:
            return [text]
        pieces, start, most = [], 0, max(len(text) * limit * 19 // (tokens * 20), 1)
        while (left := len(text) - start) > most:
            # Aim at even pieces, so that the last is not a stub with nothing to rewrite.
            pieces.append(_up_to_a_break(text[start : start + min(most, left * 5 // 4 // -(-left // most))]))
            start += len(pieces[-1])
        return [chunk for piece in (*pieces, text[start:]) for chunk in self.chunks(piece, limit)]

    def start(self, text: str, limit: int) -> str:
        """As much of the start of a text as fits."""
        text = text[: _BYTES_PER_TOKEN * limit]
        while len(text) > 1 and 4 * len(text) > limit and (tokens := self.count(text)) > limit:
            text = text[: max(len(text) * limit * 49 // (tokens * 50), 1)]
        return text

    def defused(self, text: str, tags: tuple[str, ...]) -> str:
        """A text in which an invisible character breaks all that the model would take for a turn or a tag."""
        return _markers(self.special_tokens, tags).sub(lambda match: match[0][0] + _BREAKER + match[0][1:], text)


def restored(text: str) -> str:
    """Undo `defused`, in a text or in a reply that quotes it."""
    return re.sub(f"(?<=[<\\[]){_BREAKER}", "", text)


@cache
def _markers(special_tokens: tuple[str, ...], tags: tuple[str, ...]) -> re.Pattern[str]:
    spelled = [token for token in special_tokens if token[0] in "<["] + [
        f"<{s}{tag}>" for tag in tags for s in ("", "/")
    ]
    return re.compile("|".join([_MARKERS, *map(re.escape, spelled)]))


def _up_to_a_break(text: str) -> str:
    ends = ([match.end() for match in pattern.finditer(text, len(text) // 2)] for pattern in _BREAKS)
    return text[: next((found[-1] for found in ends if found), len(text))]
