"""Chat models behind one interface: a server, vLLM in process, or transformers."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, Protocol

Chat = list[dict[str, str]]

DOCUMENT = "{document}"

_THINKING = re.compile(r".*?</think>|\s*<think>.*", re.DOTALL)  # some chat templates write the opening tag themselves


class Sampling(NamedTuple):
    """Always sent in full: back ends differ in their defaults."""

    temperature: float
    top_p: float
    max_tokens: int
    seed: int


class Prompt(NamedTuple):
    """A kind of request."""

    turns: Chat
    """The last holds `DOCUMENT`."""
    sampling: Sampling
    document_tokens: int
    """The most that may take its place."""
    name: str = ""

    def chat(self, document: str) -> Chat:
        """The messages for one document."""
        *before, last = self.turns
        return [*before, last | {"content": last["content"].replace(DOCUMENT, document)}]


class Request(NamedTuple):
    """One thing to ask."""

    key: str
    chat: Chat
    sampling: Sampling


class Reply(NamedTuple):
    """What a model wrote."""

    text: str
    finish: Literal["stop", "length", "too_long"]
    """It ended by itself; it was cut off; or the prompt alone did not fit the context."""
    prompt_tokens: int = 0
    reply_tokens: int = 0


TOO_LONG = Reply("", "too_long")


class Sink(Protocol):
    """Where replies go."""

    def deliver(self, request: Request, reply: Reply) -> None:
        """Take a reply, as soon as there is one."""

    def tick(self) -> None:
        """To be called often, also while no reply comes. Raises if the run has been given up."""


class Backend(Protocol):
    """A loaded model."""

    def complete(self, requests: Iterator[Request], sink: Sink) -> None:
        """Answer every request, in any order, drawing them as there is room."""


def without_thinking(reply: str) -> str:
    """What a reasoning model says after it has thought."""
    return reply[thinking.end() :] if (thinking := _THINKING.match(reply)) else reply
