"""`curate steps`: the reference, generated from the step classes."""

import json
from collections.abc import Iterator
from inspect import getdoc

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from curate.cli.display import console
from curate.steps.base import Generate, Step
from curate.steps.options import Options
from curate.steps.registry import find_step, known_steps


def options_of(model: type[Options]) -> Iterator[tuple[str, str, str]]:
    """Name, default and help of each option, but those that every step has."""
    for name, field in model.model_fields.items():
        if model is Step or not issubclass(model, Step) or name not in Step.model_fields:
            plain = field.is_required() or isinstance(field.default, Options) or field.default in (None, "", [], {})
            default = "" if plain else json.dumps(field.default, default=str)
            if field.is_required() and "Default:" not in (field.description or ""):  # or the loader supplies it
                default = "required"
            yield field.alias or name, default.strip('"'), " ".join((field.description or "").split())


def columns_of(kind: str, cls: type[Step]) -> list[str]:
    """The columns that a step adds under its default name."""
    step = cls.model_construct(name=cls.default_name if issubclass(cls, Generate) else kind)
    return [step.public(column) for column in cls.columns if column[0] != "_"]


def print_steps(name: str | None) -> None:
    """Describe one step, or all."""
    screen = console(stderr=False)
    found = {kind: find_step(kind, ".") for kind in ([name] if name else known_steps())}
    for kind, cls in (found | {"every step": Step}).items():
        screen.print(
            Text.assemble((kind, "bold cyan"), "  ", "" if cls is Step else " ".join((getdoc(cls) or "").split()))
        )
        table = Table.grid(padding=(0, 2))
        for style in ("bold", "green", ""):
            table.add_column(style=style, no_wrap=bool(style))
        for row in options_of(cls):
            table.add_row(*row)
        if cls.columns:
            table.add_row(Text("adds", "not bold dim"), "", Text(", ".join(columns_of(kind, cls)), "dim"))
        screen.print(Padding(table, (0, 0, 1, 2), expand=False))
