"""The pipeline file: its schema, and loading it with each mistake reported at its place."""

import datetime
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from curate.engine.cluster.options import Cluster
from curate.engine.dates import DATE, EARLIER, earlier_datasets, parse_date
from curate.engine.document import (
    Block,
    Keys,
    expanded,
    given,
    merge,
    place_of,
    plain_name,
    read_yaml,
    recorded,
    set_value,
)
from curate.engine.llm import Llm
from curate.errors import PipelineError, suggest
from curate.formats.shards import Output
from curate.formats.storage import Folder, open_folder
from curate.mix.options import Mix
from curate.sources.source import Source
from curate.steps.base import Generate, Step
from curate.steps.options import Location, ModelName, OptionError, Options, Seed, absolute
from curate.steps.registry import find_step

M = TypeVar("M", bound=Options)

_PACKAGE = Path(__file__).parents[1]
SHIPPED = next(folder for folder in (_PACKAGE / "pipelines", _PACKAGE.parent / "pipelines") if folder.is_dir())


class Config(Options):
    """Where a pipeline runs. Only these keys may hold credentials, and none of them reaches a dataset."""

    work: Location
    """The work folder: a path, or an object store's URL. Default: `.curate` beside the pipeline file."""
    cluster: Cluster = Cluster()
    """The workers. Default: one for each core of this machine."""
    storage: dict[str, Any] = {}
    """fsspec options for the URLs of sources, work folder and output."""
    llm: Llm = Llm()
    """What runs the LLM steps. Default: vLLM, in the workers."""


class Spec(Config):
    """All the keys of a pipeline file."""

    sources: dict[str, Source] = Field(min_length=1)
    """Name: a path, or a block with a source's options."""
    steps: list[Any] | None = None
    """In order. Each is `name` or `name: options`."""
    tokenizer: ModelName | None = None
    """Counts tokens: a name on the hub, a folder or a `tokenizer.json`. With `mix`, the default is GPT-2's."""
    mix: Mix | None = None
    """Shares, budget and order. Default: each kept document once, in input order."""
    output: Output
    """A path, or a block with the output's options."""
    seed: Seed = 0
    """Decides which documents a mixture takes, and their order."""


@dataclass(frozen=True)
class Pipeline:
    """A loaded pipeline file."""

    spec: Spec
    steps: list[tuple[Keys, Step]]
    """Each with the keys that lead to it."""
    against: dict[str, tuple[Keys, Source]]
    """By a step's name: the documents that it compares with."""
    file: str
    tree: Block
    date: str | None
    """If the pipeline has `{date}`."""

    @property
    def work(self) -> Folder:
        """The work folder."""
        return open_folder(self.spec.work, self.spec.storage)

    def place(self, *keys: str | int) -> str:
        """`file:line: a.b.c`, to start a message with."""
        return place_of(self.tree, keys, self.file)

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Give this place to any mistake found inside."""
        try:
            yield
        except (OptionError, PipelineError) as error:
            raise PipelineError(f"{self.place(*keys, *getattr(error, 'keys', ()))}: {error}") from None

    def source_names(self) -> list[str]:
        """With those that steps generate."""
        return [*self.spec.sources, *(step.name for _, step in self.steps if isinstance(step, Generate))]

    def unweighted(self) -> list[str]:
        """A remark on each source that the mixture will refuse, unless the steps drop all of it."""
        return [
            f"mix: '{name}' has no weight, so the run will fail if any of it is kept. Give it one, or 0."
            for name in self.source_names()
            if (mix := self.spec.mix) and not mix.domains and mix.omits(name)
        ]

    def record(self) -> dict[str, Any]:
        """What the manifest says of the pipeline: what to make, as it was written."""
        return {key: recorded(value) for key, value in self.tree.items() if key not in Config.model_fields}


def shipped_pipelines() -> list[str]:
    """The names that `curate run` takes in place of a file."""
    return sorted(file.stem for file in SHIPPED.glob("*.yaml"))


def load(
    pipeline: str,
    config: str | None = None,
    settings: Mapping[str, Any] | None = None,
    inputs: Sequence[str] = (),
    output: str | None = None,
    date: str | datetime.date | None = None,
    before: str | None = None,
    with_steps: bool = True,
    publishes: bool = True,
) -> Pipeline:
    """Read a pipeline file, or a shipped one by name, and lay a config file and settings over it.

    With `before`, the path of a model yet to be trained, the steps end before the first that names it.
    Without `with_steps` there are none, so that no model need be there.
    """
    file, folder = pipeline, os.path.dirname(os.path.abspath(pipeline))
    if not os.path.isfile(pipeline) and re.fullmatch(r"[\w-]+", pipeline):
        if pipeline not in shipped_pipelines():
            hint = suggest(pipeline, [*shipped_pipelines(), *sorted(map(str, Path().glob("*.y*ml")))])
            raise PipelineError(f"'{pipeline}' is neither a file nor a shipped pipeline. {hint}")
        if with_steps and not (inputs and (output or not publishes)) and not settings:
            raise PipelineError(
                f"the shipped pipeline '{pipeline}' needs --input DATA{' and --output FOLDER' * publishes}."
            )
        file, folder = str(SHIPPED / f"{pipeline}.yaml"), os.getcwd()
    tree = read_yaml(file, folder)
    tree.setdefault("work", given(os.path.join(folder, ".curate"), file))
    tree.places.setdefault("work", file)
    if config:
        over = read_yaml(config, os.path.dirname(os.path.abspath(config)))
        for key in over.keys() - Config.model_fields.keys():
            hint = "It belongs in the pipeline file." if key in Spec.model_fields else suggest(key, Config.model_fields)
            raise PipelineError(f"{over.places[key]}: a config file says only where to run; '{key}' does not. {hint}")
        merge(tree, over)
    names = list(tree["sources"]) if isinstance(tree.get("sources"), dict) and tree["sources"] else ["input"]
    paths: dict[str, list[str]] = {}
    for each in inputs:
        name, _, path = each.partition("=")
        if not (named := name in names and path) and len(names) > 1:
            raise PipelineError(
                f"--input must name one of the sources, as in {names[0]}=DATA. They are: {', '.join(names)}."
            )
        paths.setdefault(name if named else names[0], []).append(path if named else each)
    for name in paths:
        set_value(tree, f"sources.{name}.path", paths[name], "--input")
    if output:
        set_value(tree, "output.path", output, "--output")
    if not publishes and "output" not in tree:
        set_value(tree, "output.path", os.path.join(folder, ".curate-no-output"), file)
    for key, value in (settings or {}).items():
        set_value(tree, key, value, "--set")

    day = parse_date(date)
    plain = expanded(tree, {DATE: day})
    if not with_steps:  # what is left says where the run was
        plain["sources"] = {"any": "."}
    spec = _validate(Spec, plain, tree, (), file)
    for name in spec.sources:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise PipelineError(f"{place_of(tree, ('sources', name), file)}: use only letters, digits, _ . and -.")
    steps: list[tuple[Keys, Step]] = []
    for number, item in enumerate(plain.get("steps") or ()):
        if not with_steps or (before and _names(item, before)):
            break
        steps.append(_step(item, number, [step.name for _, step in steps], tree, file, folder))
    against = {}
    for keys, step in steps:
        field = type(step).model_fields.get("against")
        if field and (field.is_required() or dict(step)["against"] is not None):
            here: Keys = (*keys, field.alias or "against")
            if (given_as := dict(step)["against"]) == EARLIER:
                dated = _validate(Output, expanded(tree["output"], {}), tree, ("output",), file).path
                with Pipeline(spec, [], {}, file, tree, day).at(*here):
                    if not (given_as := earlier_datasets(dated, day, spec.storage)):
                        continue
            against[step.name] = here, _validate(Source, given_as, tree, here, file)
    return Pipeline(spec, steps, against, file, tree, day if DATE in str(tree) else None)


def load_config(file: str | None) -> Config:
    """Where to run, from a config or pipeline file, for commands that have no pipeline."""
    tree = read_yaml(file, os.path.dirname(os.path.abspath(file))) if file else Block()
    given_keys = {
        key: expanded(tree[key], {}, tree.places[key]) for key in tree.keys() & {"work", "storage", "cluster"}
    }
    return _validate(Config, {"work": ".curate"} | given_keys, tree, (), file or "")


def _names(value: Any, path: str) -> bool:
    if isinstance(value, dict):
        return any(_names(each, path) for each in value.values())
    return isinstance(value, str) and bool(value.strip()) and absolute(value) == path


def _step(item: Any, number: int, taken: list[str], tree: Block, file: str, folder: str) -> tuple[Keys, Step]:
    if not isinstance(item, str | dict) or not item or (isinstance(item, dict) and len(item) > 1):
        hint = " Indent its options further than its name." if isinstance(item, dict) else ""
        if isinstance(item, dict) and item.get("keep"):
            hint += " With options, `keep: SQL` becomes `keep: {if: SQL, ...}`."
        raise PipelineError(f"{place_of(tree, ('steps', number), file)}: a step is `name` or `name: options`.{hint}")
    kind, options = (item, None) if isinstance(item, str) else next(iter(item.items()))
    keys = ("steps", number, kind)
    try:
        cls = find_step(kind, folder)
    except PipelineError as error:
        raise PipelineError(f"{place_of(tree, keys[:2], file)}: {error}") from None
    step = _validate(cls, {} if options is None else options, tree, keys, file)
    if step.name in taken:
        raise PipelineError(f"{place_of(tree, (*keys, 'name'), file)}: an earlier step is also named '{step.name}'.")
    if step.name:
        return keys, step
    name = cls.default_name if issubclass(cls, Generate) else plain_name(kind)
    free = next(n for n in (name, *(f"{name}_{i + 2}" for i in range(len(taken)))) if n not in taken)
    return keys, step.model_copy(update={"name": free})


def _validate(model: type[M], value: Any, tree: Block, keys: Keys, file: str) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as errors:
        error = errors.errors()[0]
    where, cause, found = [*keys, *error["loc"]], error.get("ctx", {}).get("error"), error["input"]
    if isinstance(cause, Exception):
        where, message = [*where, *getattr(cause, "keys", ())], str(cause)
    elif error["type"] == "missing":
        message = f"`{where.pop()}` is required."
    elif found is None:
        message = "it has no value. If that is on the next lines, indent them further."
    elif error["type"] == "literal_error":
        allowed = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        message = f"'{found}' is not allowed. {suggest(str(found), allowed)}"
    else:
        expected = _PLAINER.get(error["type"]) or error["msg"].replace("Input should be", "expected")
        secret = where[0] in ("llm", "storage") or isinstance(found, dict)
        message = f"{expected}." if secret else f"{expected}; found {found!r}."
    raise PipelineError(f"{place_of(tree, where, file)}: {message}")


_PLAINER = {
    **dict.fromkeys(("model_type", "dict_type"), "expected `key: value` pairs"),
    **dict.fromkeys(("float_parsing", "float_type"), "expected a number, such as 0.8"),
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), "expected a whole number"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "expected true or false"),
    "string_type": "expected text (put quotes around it)",
    "string_pattern_mismatch": "expected a letter, then letters, digits, _ or -",
    "list_type": "expected a list",
    "too_short": "expected at least one entry",
}
