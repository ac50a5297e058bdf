"""What the commands do, as Python functions."""

import datetime
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import polars as pl
from pydantic import TypeAdapter

from curate.engine import run as engine
from curate.engine.cluster.embedded import Embedded, cores
from curate.engine.cluster.executor import Executor
from curate.engine.gc import Collected, collect
from curate.engine.pipeline import SHIPPED, Pipeline, load, load_config
from curate.engine.record import Record, last_run
from curate.engine.store import Store
from curate.engine.tasks import Progress
from curate.errors import CurateError, PipelineError, public_url, require
from curate.formats.folder import DatasetFolder
from curate.formats.manifest import Manifest
from curate.formats.storage import open_folder
from curate.formats.verify import problems
from curate.models.encoder import DEFAULT_ENCODER
from curate.models.network import require_networks
from curate.report import explain as explaining
from curate.report import preview as previewing
from curate.report import query as querying
from curate.report.html import describe
from curate.steps.options import Count
from curate.training import classifiers
from curate.training.evaluation import Trained
from curate.training.examples import Examples, is_pipeline
from curate.training.proxies import ablate as ablating
from curate.training.proxies import tune as tuning
from curate.training.proxies.runs import Size

PathLike = str | os.PathLike[str]
Date = str | datetime.date | None
Paths = PathLike | Sequence[PathLike]


class WhichRun(TypedDict, total=False):
    """The options that the run was given."""

    config: PathLike | None
    set: Mapping[str, Any] | None
    input: Paths
    output: PathLike | None
    date: Date
    progress: Progress | None


def run(
    pipeline: PathLike,
    *,
    config: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    workers: int | None = None,
    input: Paths = (),
    output: PathLike | None = None,
    date: Date = None,
    progress: Progress | None = None,
) -> Manifest:
    """Run, resume or update a pipeline, and return the dataset's manifest. The arguments are `curate run`'s."""
    settings = {**(set or {}), **({} if workers is None else {"cluster.workers": workers})}
    return engine.run(_load(pipeline, config, settings, input, output, date=date), progress or Progress(), describe)


def preview(
    pipeline: PathLike,
    *,
    documents: int | None = None,
    llm: bool = False,
    config: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    input: Paths = (),
    date: Date = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Run a pipeline on a sample, and publish nothing. Returns what `curate preview --json` prints."""
    return previewing.preview(
        _load(pipeline, config, set, input, None, date=date, publishes=False), documents, llm, progress or Progress()
    )


def explain(pipeline: PathLike, id: str, **options: Unpack[WhichRun]) -> list[dict[str, Any]]:
    """What the last run did to each document with this id or URL, as `curate explain --json` prints it."""
    return explaining.explain(*_last_run(pipeline, options), str(id))


def query(pipeline: PathLike, sql: str, **options: Unpack[WhichRun]) -> pl.LazyFrame:
    """One SELECT over `documents`: those of the last run, kept or dropped. `collect()` it for the rows."""
    return querying.query(*_last_run(pipeline, options), sql)


def train(
    positive: Paths = (),
    negative: Paths = (),
    output: PathLike = "quality.bin",
    *,
    data: Paths = (),
    label: str | None = None,
    distil: str | None = None,
    classes: bool = False,
    where: str | None = None,
    kind: Literal["fasttext", "embedding"] | None = None,
    encoder: str = DEFAULT_ENCODER,
    text: str = "text",
    max_examples: int | None = None,
    config: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    input: Paths = (),
    date: Date = None,
    progress: Progress | None = None,
) -> Trained:
    """Train a classifier, and say how good it is. The arguments are `curate train`'s."""
    good, bad, data, progress = _paths(positive), _paths(negative), _paths(data), progress or Progress()
    if not (
        (good and bad and not (data or label or distil)) or (data and bool(label) != bool(distil) and not good + bad)
    ):
        raise PipelineError(
            "give --positive and --negative; or DATA and --label FIELD; or PIPELINE and --distil COLUMN."
        )
    if (distil or where or config or set or input) and not any(map(is_pipeline, good + bad + data)):
        raise PipelineError("--distil, --where, --config, --set and --input are for examples from a pipeline (.yaml).")
    kind = kind or ("embedding" if str(output).endswith(".json") else "fasttext")
    trainer = classifiers.Embedding(encoder, progress) if kind == "embedding" else classifiers.FastText()
    classifiers.check_output(trainer, Path(output))
    options = {"config": config and str(config), "settings": set, "inputs": _paths(input), "date": date}
    examples = Examples(str(output), text, where, max_examples or (10_000 if distil else 200_000), options, progress)
    found = examples.read("DATA", data, label or distil) if data else examples.sides(good, bad)
    return classifiers.train(trainer, found, classes, Path(output), progress)


def ablate(
    datasets: Paths,
    eval: Paths,
    *,
    tokens: int | str | None = None,
    seeds: int = 3,
    temp_balance: bool = False,
    tokenizer: str | None = None,
    config: PathLike | None = None,
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """Train the same small model on each dataset. Returns what `curate ablate --json` prints."""
    require("torch", "models")
    where = load_config(str(config) if config else None)
    size, store = Size.for_tokens(_count(tokens)), Store.of(open_folder(where.work, where.storage))
    pool = Embedded(where.cluster.workers or cores(), processes=True, model_workers=True)
    with store.claimed(), Executor(pool, store, progress or Progress()) as executor:
        options = size, seeds, temp_balance, tokenizer, where.storage
        return ablating.ablate(_paths(datasets), _paths(eval), *options, store, executor)


def tune(
    pipeline: PathLike,
    eval: Paths,
    *,
    tokens: int | str | None = None,
    runs: int | None = None,
    temp_balance: bool = False,
    config: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    input: Paths = (),
    date: Date = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Search a pipeline's mixture weights. Returns what `curate tune --json` prints."""
    require("torch", "models")
    loaded, size = (
        _load(pipeline, config, set, input, None, date=date, publishes=False),
        Size.for_tokens(_count(tokens)),
    )
    return tuning.tune(loaded, _paths(eval), size, runs, temp_balance, progress or Progress())


def verify(dataset: PathLike, *, config: PathLike | None = None) -> Manifest:
    """Check a dataset's checksums, counts and files, and return its manifest. Any fault is a `CurateError`."""
    manifest = (folder := DatasetFolder(str(dataset), load_config(str(config) if config else None).storage)).dataset()
    if found := problems(folder, manifest):
        raise CurateError("\n  ".join([f"{public_url(str(dataset))} has {len(found):,} fault(s):", *found]))
    return manifest


def gc(
    where: PathLike = ".curate", *, config: PathLike | None = None, dry_run: bool = False, replies: bool = False
) -> Collected:
    """Free what no current pipeline uses of a work folder, given as itself or by a pipeline file."""
    if os.path.isfile(where):
        work = _load(where, config, None, (), None, with_steps=False, publishes=False).work
    else:
        work = open_folder(str(where), load_config(str(config) if config else None).storage)
    return collect(work, dry_run, replies)


def init(file: PathLike = "pipeline.yaml") -> None:
    """Write a starter pipeline."""
    if os.path.lexists(file):
        raise PipelineError(f"{file} exists already. Give the new pipeline another name.")
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(SHIPPED / "starter" / "pipeline.yaml", file)


def demo(folder: PathLike = "curate-demo", *, progress: Progress | None = None) -> Manifest:
    """Copy the shipped sample and its pipeline into a folder, train its classifiers, and run it."""
    require_networks()
    folder, sample = Path(folder), SHIPPED / "demo"
    files = {file: folder / file.relative_to(sample) for file in sample.rglob("*.*") if file.is_file()}
    if folder.exists() and any(folder.iterdir()) and not all(copy.exists() for copy in files.values()):
        raise PipelineError(f"{folder} holds other files. Give the demo a new or empty folder.")
    for file, copy in files.items():
        if not copy.exists():  # the user may have edited it since
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    for model in (folder / "models/quality.bin", folder / "models/quality.json"):
        if not model.exists():
            train(folder / "examples/good.jsonl", folder / "examples/junk.jsonl", model, progress=progress)
    return run(folder / "pipeline.yaml", progress=progress)


def _load(
    pipeline: PathLike,
    config: PathLike | None,
    settings: Mapping[str, Any] | None,
    inputs: Paths,
    output: PathLike | None,
    **more: Any,
) -> Pipeline:
    return load(
        str(pipeline),
        str(config) if config else None,
        settings,
        _paths(inputs),
        str(output) if output else None,
        **more,
    )


def _last_run(pipeline: PathLike, options: WhichRun) -> tuple[Store, Record]:
    given = options.get("config"), options.get("set"), options.get("input", ()), options.get("output")
    return last_run(
        _load(pipeline, *given, date=options.get("date"), with_steps=False), options.get("progress") or Progress()
    )


def _count(tokens: int | str | None) -> int | None:
    try:
        return None if tokens is None else int(TypeAdapter(Count).validate_python(tokens))
    except ValueError:
        raise PipelineError(
            f"--tokens: '{tokens}' is not understood. Write a number, or such as 500K or 20M."
        ) from None


def _paths(paths: Paths) -> list[str]:
    return [str(paths)] if isinstance(paths, str | os.PathLike) else [str(path) for path in paths]
