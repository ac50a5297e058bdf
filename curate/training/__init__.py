"""What trains models on documents: classifiers, the `Loader`, `TempBalance`, and proxy models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from curate.errors import require

if TYPE_CHECKING:
    from curate.training.loading.loader import Loader
    from curate.training.temperature import TempBalance

__all__ = ["Loader", "TempBalance"]

_HOMES = {"Loader": "loading.loader", "TempBalance": "temperature"}


def __getattr__(name: str) -> Any:
    """They load on first use: they need torch, and classifiers do not."""
    if name not in _HOMES:
        raise AttributeError(f"module 'curate.training' has no attribute '{name}'")
    require("torch", "models")
    return getattr(import_module(f"curate.training.{_HOMES[name]}"), name)
