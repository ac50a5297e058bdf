"""Mistakes that a user can fix. The CLI prints these without a traceback; real bugs keep theirs."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class CurateError(Exception):
    """The run failed. The message gives the place, what was found and the way out."""

    exit_status = 1


class PipelineError(CurateError):
    """The pipeline file or the command line must change."""

    exit_status = 2


class LockedError(CurateError):
    """Another run is using the work folder or the output."""

    exit_status = 75


def suggest(found: str, valid: Iterable[str]) -> str:
    """A sentence naming the valid name nearest to `found`, or else all of them."""
    names = list(valid)
    nearest = get_close_matches(found.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Valid here: {', '.join(names)}."


def require(module: str, extra: str, otherwise: str = "") -> None:
    """Fail, without importing it, unless an optional library is installed."""
    if not getattr(find_spec(module), "origin", None):  # a mere folder of that name has no origin
        raise PipelineError(
            f"{module} is not installed. In curate's checkout, run: pip install '.[{extra}]'{otherwise}"
        )


def public_url(text: str) -> str:
    """`text` without the password or query (often a signature) of any URL in it."""
    return re.sub(r"(\w://)(?:[^/\s]*@)?([^\s?]*)(?:\?[^\s=]*=\S*)?", r"\1\2", text)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file's name or content cannot steer a terminal."""
    return re.sub(r"[\0-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)
