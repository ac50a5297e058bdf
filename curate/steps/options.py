"""Types for the options in a pipeline file. Each setting is written once: schema, help and cache key."""

import os
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

from curate.errors import PipelineError, suggest
from curate.models.files import content_hash, local_file

T = TypeVar("T")


class Options(BaseModel):
    """A block of a pipeline file. The docstring under each field is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    shorthand: ClassVar[str | None] = None
    """The option that a bare value sets, as in `keep: SQL` or `output: PATH`."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if cls.shorthand and not isinstance(value, dict | cls):
            return {cls.shorthand: value}
        if isinstance(value, dict) and "" in value:  # `--set` added an option to a bare value
            value = {cls.shorthand or "" if key == "" else key: given for key, given in value.items()}
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in value if isinstance(value, dict) else ():
            if key not in valid:
                raise OptionError(f"unknown option '{key}'. {suggest(key, valid)}", key)
        return value


class OptionError(ValueError):
    """A mistake below the block being checked: `keys` lead to it."""

    def __init__(self, message: str, *keys: str | int) -> None:
        super().__init__(message)
        self.keys = keys


class Written(str):
    """A string from a pipeline file or the command line, which knows the folder it is relative to."""

    folder = ""


def absolute(value: Any) -> Any:
    """Resolve a path against the file it was written in. URLs stay as they are."""
    if str(value).startswith("file://"):
        value = str(value).removeprefix("file://")
    if not isinstance(value, str | os.PathLike) or "://" in str(value):
        return value
    if not str(value).strip():
        raise ValueError("the path is empty")
    return os.path.abspath(os.path.join(getattr(value, "folder", ""), os.path.expanduser(value)))


def missing(path: str) -> str:
    """Say that a path does not exist, and name a neighbour that does."""
    folder, name = os.path.split(path)
    hint = suggest(name, os.listdir(folder)) if os.path.isdir(folder) else ""
    return f"{path} does not exist.{f' {hint}' if hint.endswith('?') else ''}"


def _file(value: Any) -> Any:
    if not isinstance(path := absolute(value), str):
        return value
    try:
        path = local_file(path)
    except PipelineError as error:
        raise ValueError(error) from None
    if not os.path.exists(path):
        raise ValueError(missing(path) + " `curate train` makes such models." * path.endswith(".bin"))
    return path


def model_name(value: Any) -> Any:
    """A local model's absolute path, if there is one by that name; else the name."""
    if isinstance(value, str) and re.fullmatch(r"\w[\w.:-]*(/[\w.:-]+)?", value):
        return absolute(value) if os.path.exists(absolute(value)) else value
    return _file(value)


def _scaled(units: dict[str, int], example: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        match = re.fullmatch(r"(\d[\d_]*(?:\.\d+)?) ?([A-Z]*)", value.strip().upper())
        if not match or match[2] not in units:
            raise ValueError(f"'{value}' is not understood. Write a number, or such as {example}.")
        return int(Decimal(match[1]) * units[match[2]])

    return parse


def listed(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


LIMIT = "limit"
_COUNTS = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}
_SIZES = {"": 1, "B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KIB": 2**10, "MIB": 2**20, "GIB": 2**30}

Limit = Annotated[T, LIMIT]
"""Marks an option that only drop rules read, so that changing it measures nothing again."""

Many = Annotated[list[T], BeforeValidator(listed)]
"""One value or a list of them."""

Location = Annotated[str, BeforeValidator(absolute)]
"""A path, made absolute, or a URL."""

File = Annotated[str, BeforeValidator(_file), PlainSerializer(content_hash)]
"""A file or folder that must exist; a URL is downloaded. The step sees a local path, its key the content."""

ModelName = Annotated[str, BeforeValidator(model_name)]
"""A local model (an absolute path) or else a name."""

Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_scaled(_COUNTS, "500K, 20M, 1.5B or 2T"))]
Size = Annotated[int, Field(gt=0), BeforeValidator(_scaled(_SIZES, "500KB, 64MB or 1GB"))]
