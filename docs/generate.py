"""Writes `docs/reference/` from the code: `make docs`. A test fails when the two have drifted apart."""

import json
from inspect import getdoc
from pathlib import Path

import click
from pydantic.json_schema import models_json_schema

from curate.cli import main
from curate.cli.reference import columns_of, options_of
from curate.engine.cluster.options import Cluster, Jobs, Slurm, Tls
from curate.engine.llm import Llm
from curate.engine.pipeline import SHIPPED, Spec, shipped_pipelines
from curate.formats.shards import Output
from curate.mix.options import Mix, Order, Phase, Selection
from curate.sources.source import Source
from curate.steps.base import Step
from curate.steps.registry import BUILT_IN, find_step
from curate.steps.rewrite.checks import Checks
from curate.steps.rewrite.style import Style

FOLDER = Path(__file__).with_name("reference")
NOTE = "Generated from the code by `make docs`."
BLOCKS = {
    "Top level": Spec,
    "A source": Source,
    "`mix`": Mix,
    "A phase": Phase,
    "`mix.select`": Selection,
    "`mix.order`": Order,
    "`output`": Output,
    "`cluster`": Cluster,
    "`cluster.tls`": Tls,
    "`cluster.slurm`": Slurm,
    "`cluster.slurm.gpu`": Jobs,
    "`llm`": Llm,
    "A style file": Style,
    "A rewrite's `checks`": Checks,
}
STEPS = {name: find_step(name) for name in BUILT_IN}


def section(title, model, more=""):
    rows = [
        f"| `{name}` | {default if default in ('', 'required') else f'`{default}`'} | "
        f"{text.replace('|', '&#124;').replace('<', '&lt;')} |"
        for name, default, text in options_of(model)
    ]
    short = f" A bare value sets `{model.shorthand}`." * bool(model.shorthand)
    lead = "" if model in (Step, Spec) else " ".join(getdoc(model).split()) + short
    table = "\n".join(["| Key | Default | Holds |", "|---|---|---|", *rows]) * bool(rows)
    return "\n\n".join(filter(None, [f"## {title}", lead, table, more]))


def steps():
    added = {name: ", ".join(f"`{column}`" for column in columns_of(name, cls)) for name, cls in STEPS.items()}
    each = [section(f"`{name}`", cls, f"Adds {added[name]}." * bool(added[name])) for name, cls in STEPS.items()]
    return ["# Steps", NOTE, section("Every step", Step), *each]


def commands():
    pages = ["# Commands", NOTE]
    for name, command in sorted(main.commands.items()):
        text = command.get_help(click.Context(command, info_name=f"curate {name}", terminal_width=110))
        pages += [f"## `curate {name}`", f"```text\n{text}\n```"]
    firsts = {
        name: (SHIPPED / f"{name}.yaml").read_text().split("\n")[0][2:].split(":  ")[0].rstrip(":.")
        for name in shipped_pipelines()
    }
    rows = [f"| [`{name}`](../../pipelines/{name}.yaml) | {first} |" for name, first in firsts.items()]
    return [*pages, "## Shipped pipelines", "\n".join(["| Name | Is |", "|---|---|", *rows])]


def as_typed(node):
    """A schema that also takes what a file may have in place of the plain type: one item for a list, or text."""
    if isinstance(node, list):
        return list(map(as_typed, node))
    if not isinstance(node, dict):
        return node
    node = {key: as_typed(value) for key, value in node.items() if not (key == "title" and isinstance(value, str))}
    notes = {key: node[key] for key in ("description", "default") if key in node}
    if node.get("type") == "array" and "items" in node:
        return notes | {"anyOf": [node, node["items"]]}
    if node.get("type") in ("integer", "number"):
        return notes | {"anyOf": [node, {"type": "string", "pattern": r"^(\d[\d_.]* ?[A-Za-z%]*|off|.*\$\{\w+\}.*)$"}]}
    return node


def schema():
    models = [*BLOCKS.values(), *STEPS.values()]
    keys, found = models_json_schema([(model, "validation") for model in models])
    definitions, reference = as_typed(found["$defs"]), {model: keys[model, "validation"] for model in models}

    def own(model):
        return definitions[reference[model]["$ref"].rpartition("/")[2]]

    def also(holder, key, *others):
        holder[key] = {"description": holder[key].get("description", ""), "anyOf": [holder[key], *others]}

    text, texts = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
    for model, key, other in (
        (Source, "columns", texts),
        (Source, "columns", text),
        (Mix, "domains", text),
        (Mix, "weights", text),
    ):
        also(own(model)["properties"], key, other)
    for model in (Spec, Source, Output):  # an option or a config file may give these
        own(model).pop("required", None)
    named = {
        name: {"description": getdoc(cls), "anyOf": [reference[cls], {"type": "null"}]} for name, cls in STEPS.items()
    }
    step = {
        "type": "object",
        "properties": named,
        "patternProperties": {":": {}},
        "additionalProperties": False,
        "maxProperties": 1,
    }
    own(Spec)["properties"]["steps"] = {
        "type": "array",
        "items": {"anyOf": [{"enum": list(STEPS)}, {"type": "string", "pattern": ":"}, step]},
    }
    for model in models:
        if (
            bare := own(model)["properties"][model.shorthand]
            if model.shorthand
            else text
            if model in (Style, Selection)
            else None
        ):
            also(
                definitions, reference[model]["$ref"].rpartition("/")[2], {"allOf": [bare, {"not": {"type": "object"}}]}
            )
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "curate pipeline",
        **reference[Spec],
        "$defs": definitions,
    }


def files():
    pages = {
        "pipeline.md": ["# Pipeline and config files", NOTE, *(section(*block) for block in BLOCKS.items())],
        "steps.md": steps(),
        "commands.md": commands(),
    }
    return {name: "\n\n".join(parts) + "\n" for name, parts in pages.items()} | {
        "schema.json": json.dumps(schema()) + "\n"
    }


if __name__ == "__main__":
    for name, content in files().items():
        (FOLDER / name).write_text(content)
