"""How work reports on itself: a task to the run, and the run to whoever is watching."""

from collections.abc import Callable
from contextvars import ContextVar

reporter: ContextVar[Callable[[float, int], None] | None] = ContextVar("reporter", default=None)
witness: ContextVar[Callable[[str], None] | None] = ContextVar("witness", default=None)
"""Set in a task that has killed workers. It is told what is about to be done, and outlives a crash."""


def advance(share: float, tokens: int = 0) -> None:
    """Say how much of the current task is done, and how many tokens it has written. Raises if the run has ended."""
    if report := reporter.get():
        report(share, tokens)


class Progress:
    """Told of each stage of a run. This one says nothing; the CLI has its own."""

    def start(self, stage: str, size: int) -> None:
        """A stage begins, on `size` bytes."""

    def update(self, share: float, detail: str = "", tokens: int = 0) -> None:
        """How much is done: of the stage or, where `detail` names one, of a pass within it. `tokens` are an LLM's."""

    def finish(self, stored: float) -> None:
        """The stage is over. `stored` is the share of it that an earlier run had done."""

    def published(self, path: str) -> None:
        """The dataset is there, whole."""

    def note(self, message: str) -> None:
        """Something that the user should know."""
