"""Checking a whole pipeline before any work, and cutting it into stages."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from curate.engine.document import Keys
from curate.engine.documents import HIDDEN, Schema
from curate.engine.llm import Model, Preview
from curate.engine.pipeline import Pipeline
from curate.engine.planned import Planned, Stage
from curate.engine.store import digest
from curate.errors import PipelineError, suggest
from curate.formats.tokens import TokenFormat
from curate.kernels.code import code_hash
from curate.mix.steps import Inventory
from curate.models.files import loaded
from curate.models.tokenizer import Tokenizer, configured_eos, tokenizer_file
from curate.sources.earlier import ORIGINAL_SOURCE
from curate.sources.source import BASE_COLUMNS
from curate.steps.base import FIELDS, Asks, Corpus, Cut, Edit, Generate, Step
from curate.steps.dedup.base import Dedup
from curate.steps.sql import check_row_wise, compared_with, expression
from curate.steps.tokens import CountTokens

Steps = list[tuple[Keys, Step]]

DEFAULT_TOKENIZER = "openai-community/gpt2"


@dataclass(frozen=True)
class Fields:
    """The columns that the sources bring."""

    types: Schema
    """`pl.Unknown` until the sources have been read."""
    scores: frozenset[str]
    """Those that are scores from an earlier dataset: steps may replace them, and rewrites do not inherit them."""


@dataclass(frozen=True)
class Layout:
    """The stages of a pipeline, and the columns of its output."""

    stages: list[Stage]
    published: dict[str, pl.DataType]
    scores: list[str]


def token_format(pipeline: Pipeline) -> TokenFormat | None:
    """How the output is written, if as ids."""
    spec = pipeline.spec
    if spec.output.format != "megatron" and spec.output.format != "nanotron":
        return None
    with pipeline.at("tokenizer"):
        if not spec.tokenizer:
            raise PipelineError(f"the format {spec.output.format} holds token ids. Name your model's tokenizer here.")
        tokenizer = loaded(Tokenizer, tokenizer_file(spec.tokenizer))
        ends = tokenizer.boundaries(spec.output.eos_token or configured_eos(spec.tokenizer))
    return TokenFormat(spec.output.format, pipeline.record()["tokenizer"], tokenizer.vocabulary, *ends)


def all_steps(pipeline: Pipeline, fields: Fields, tokens: TokenFormat | None) -> Steps:
    """The pipeline's steps, then those that counting tokens and mixing need."""
    spec, steps = pipeline.spec, list(pipeline.steps)
    if spec.tokenizer or spec.mix or any(step.uses_tokens() for _, step in steps):
        with pipeline.at("tokenizer"):
            file = tokenizer_file(spec.tokenizer or DEFAULT_TOKENIZER)
            (count := CountTokens.model_construct(tokenizer=file, keep_ids=bool(tokens))).check()
        steps = [(keys, step.counting_with(count) if step.uses_tokens() else step) for keys, step in steps]
        steps += [(("tokenizer",), count)] * bool(spec.tokenizer or spec.mix)
    if spec.mix:
        domains = [*spec.mix.domains, *spec.sources, *(step.name for _, step in steps if isinstance(step, Generate))]
        for keys, name in spec.mix.named_domains() if "" not in domains else ():  # or values name them
            if name not in domains:
                with pipeline.at("mix", *keys):
                    raise PipelineError(f"no source or domain is named '{name}'. {suggest(name, domains)}")
        if spec.mix.domains and spec.output.split_by == "source":
            with pipeline.at("output", "split_by"):
                raise PipelineError("with `mix.domains`, the folders are those of the domains. Write `domain`.")
        added = tokens.added if tokens else 0
        steps.append((("mix",), Inventory(mix=spec.mix, added_tokens=added, has_parents="parent" in fields.scores)))
    return steps


def prepare(pipeline: Pipeline, steps: Steps, preview: Preview) -> list[Planned]:
    """Have each step check its models and extras, and work out the key of what it measures."""
    planned, here = [], bool(preview) or not (pipeline.spec.cluster.address or pipeline.spec.cluster.slurm)
    for keys, step in steps:
        with pipeline.at(*keys):
            step.check()
            llm = Model.of(step, pipeline.spec.llm, pipeline.work, here, preview) if isinstance(step, Asks) else None
            planned.append(_planned(step, pipeline.place(*keys), llm))
    return planned


def _planned(step: Step, place: str, llm: Model | None = None) -> Planned:
    needs = {name: _planned(each, place) for name, each in step.needs().items()}
    key = digest(_key(step), [each.key for each in needs.values()], llm and llm.identity())
    return Planned(step, place, key, llm, needs)


def _key(step: Step) -> str:
    return digest(type(step).__qualname__, code_hash(type(step).__module__, type(step)), step.identity())


def check_against(pipeline: Pipeline, keys: Keys, step: Step, fields: Fields) -> None:
    """A column that decides what is compared must be in the earlier data too, or nothing would ever match."""
    compared = (
        [parsed for name, parsed in step.carries().items() if name.startswith(("by", "key"))]
        if isinstance(step, Corpus)
        else []
    )
    known = {*BASE_COLUMNS, *fields.types} - (set() if ORIGINAL_SOURCE in fields.types else {"source"})
    for name in {name for parsed in compared for name in parsed.meta.root_names()} - known:
        with pipeline.at(*keys):
            column = f"{{{ORIGINAL_SOURCE}: FIELD}}" if name == "source" else f"[{name}]"
            raise PipelineError(f"it has no column '{name}', which the step compares. Give it `columns: {column}`.")


def check_columns(pipeline: Pipeline, steps: Steps, fields: Fields) -> list[Schema]:
    """Follow the columns through the steps, checking all SQL against them. Returns those after each step."""
    schema: dict[str, pl.DataType] = {**dict.fromkeys(BASE_COLUMNS, pl.String()), **fields.types}
    sources, replaceable, schemas = list(pipeline.spec.sources), set(fields.scores), list[Schema]()
    if "doc" in schema:
        raise PipelineError("the column name 'doc' is curate's own. Choose another: `columns: {other: doc}`.")
    for keys, step in steps:
        conditions = {(key,): sql for key, sql in step.conditions().items()}
        if isinstance(step, Inventory):
            conditions = {("domains", name): sql for name, sql in step.mix.domains.items() if name}  # type: ignore[misc]
        for inner, sql in conditions.items():
            with pipeline.at(*keys, *inner):
                check_expressions([expression(sql)], schema, boolean=True)
                for name in set(compared_with("source", sql)) - set(sources):
                    raise PipelineError(f"no source is named '{name}' at this point. {suggest(name, sources)}")
        added, visible = dict(pl.Schema(step.columns)), {**pl.Schema(step.optional), **schema}
        with pipeline.at(*keys):
            check_expressions(
                [pl.col(c) for c in step.reads if isinstance(c, str) and c != FIELDS], visible | dict(HIDDEN)
            )
            check_expressions(step.carries().values() if isinstance(step, Corpus) else (), visible | dict(HIDDEN))
            check_expressions(step.drop_reasons().values(), visible | added, boolean=True)
            if (
                not step.drop_reasons()
                and step.model_fields_set & {"drop", "max_drop"}
                and not isinstance(step, Edit | Cut)
            ):
                raise PipelineError(
                    "this step drops nothing, so `drop` and `max_drop` do not apply. Add a `keep` step."
                )
            public = {step.public(name): kind for name, kind in added.items()}
            for name in public.keys() & {*schema, "doc", "parent"} - replaceable:
                raise PipelineError(
                    f"there is a column '{name}' already. Give this step, or that column, another name."
                )
            if isinstance(step, Generate):
                if step.name in sources:
                    raise PipelineError(f"there is a source '{step.name}' already. Give this step another `name`.")
                if "parent" in schema.keys() - replaceable:
                    raise PipelineError("this step adds the column 'parent', which a source has too. Rename that one.")
                sources.append(step.name)
                public = {"parent": pl.String(), **public}
        replaceable = replaceable - public.keys() | (
            public.keys() if isinstance(step, Dedup) else public.keys() & {"parent"}
        )
        schema |= public
        schemas.append(dict(schema))
    return schemas


def check_expressions(expressions: Iterable[pl.Expr], schema: Schema, boolean: bool = False) -> None:
    """Raise `PipelineError` unless each can be worked out from one document with these columns."""
    for parsed in expressions:
        names = parsed.meta.root_names()
        for name in set(names) - schema.keys():
            known = [column for column in schema if not column.startswith("_")]
            raise PipelineError(
                f"there is no column '{name}' at this point. {suggest(name, known)} "
                "An earlier step must add it, or a source list it under `columns`; text goes in 'single quotes'."
            )
        # Where a type is not known until the sources are read, a guess that works is enough for now.
        problem = None
        for guess in (pl.Int64(), pl.String()) if any(schema[name] == pl.Unknown for name in names) else (pl.Null(),):
            types = {name: guess if kind == pl.Unknown else kind for name, kind in schema.items()}
            try:
                kind = pl.select(pl.lit(None, types[name]).alias(name) for name in set(names)).select(parsed).dtypes[0]
                check_row_wise(parsed, types)
            except pl.exceptions.PolarsError as error:
                problem = _sql_problem(error, {name: types[name] for name in names}) if guess == pl.Null else None
            except ValueError as error:
                raise PipelineError(str(error)) from None
            else:
                if boolean and kind != pl.Boolean and guess == pl.Null:
                    problem = f"this gives {kind}, not true or false. Compare it with something."
        if problem:
            raise PipelineError(problem)


def _sql_problem(error: Exception, types: Schema) -> str:
    if isinstance(error, pl.exceptions.StructFieldNotFoundError):
        return "SQL cannot look inside JSON text such as `meta`. List the field under the source's `columns`."
    cause = " ".join(re.split(r"\n\n(?:This error|Resolved|Hint)", str(error))[0].split()).rstrip(".")
    found = ", ".join(f"{name} is {kind}" for name, kind in types.items())
    hint = "CAST or TRY_CAST changes a type; a decimal comma needs REPLACE(x, ',', '.') first."
    return f"{cause}." if "regex" in cause else f"{cause} ({found}). {hint}"


def lay_out(planned: list[Planned], schemas: list[Schema], fields: Fields) -> Layout:
    """Neighbouring per-document steps share a stage. One that needs the corpus ends it; a model's has its own."""
    inherited = [name for name in fields.types if name not in fields.scores]
    schema: Schema = {**dict.fromkeys(BASE_COLUMNS, pl.String()), **fields.types}
    stages: list[Stage] = []
    settles, run = None, list[Planned]()

    def close() -> None:
        nonlocal settles, run
        if settles or run:
            optional = {name: kind for each in run for name, kind in each.step.optional.items()}
            stages.append(Stage(settles, run, {**pl.Schema(optional), **schema}, inherited))
        settles, run = run[-1] if run and isinstance(run[-1].step, Corpus | Asks) else None, []

    for each, after in zip(planned, schemas, strict=True):
        alone = each.step.uses_gpu() and not isinstance(each.step, Asks)
        if alone:
            close()
        run, schema = [*run, each], after
        if alone or isinstance(each.step, Corpus | Asks):
            close()
        if isinstance(each.step, Generate):  # the steps that follow must see the new documents
            close()
    if not (settles and isinstance(settles.step, Inventory)):
        close()

    steps = [each.step for each in planned]
    shown = {step.public(c) for step in steps for c in step.columns if c not in step.unpublished or not step.drop}
    names = [name for name in schema if name in (*BASE_COLUMNS, "parent", *fields.types, *shown) and name[0] != "_"]
    return Layout(
        stages or [Stage(None, [], schema, inherited)],
        {name: schema[name] for name in names},
        [name for name in names if name not in (*BASE_COLUMNS, *inherited)],
    )
