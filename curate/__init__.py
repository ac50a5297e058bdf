"""Turn raw text into LLM pretraining data: `curate.run("pipeline.yaml")`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from curate.errors import CurateError, LockedError, PipelineError

if TYPE_CHECKING:
    from curate.api import ablate, demo, explain, gc, init, preview, query, run, train, tune, verify

__all__ = [
    "CurateError",
    "LockedError",
    "PipelineError",
    "ablate",
    "demo",
    "explain",
    "gc",
    "init",
    "preview",
    "query",
    "run",
    "train",
    "tune",
    "verify",
]


def __getattr__(name: str) -> Any:
    """The functions load on first use, so that `curate --help` and a user's step need not wait for them."""
    if name in __all__:
        return getattr(import_module("curate.api"), name)
    raise AttributeError(f"module 'curate' has no attribute '{name}'")
