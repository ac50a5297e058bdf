"""A run from start to end: check, read, go through the stages, write, publish."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl
from pydantic import BaseModel

from curate.engine.cluster.executor import Executor
from curate.engine.job import Job, Processed
from curate.engine.manifest import manifest_of
from curate.engine.pipeline import Pipeline
from curate.engine.record import Record, save
from curate.engine.store import Damaged, Store, digest
from curate.engine.tasks import Progress
from curate.engine.writing import Files, Writer
from curate.errors import CurateError
from curate.formats.folder import DatasetFolder
from curate.formats.manifest import Manifest, all_shards
from curate.formats.storage import Folder
from curate.kernels.code import code_hash
from curate.mix.plan import plan
from curate.mix.steps import Inventory
from curate.steps.tokens import TOKENS


@dataclass(frozen=True)
class Finished:
    """A run whose shards are written, for whatever describes it."""

    manifest: Manifest
    previous: Manifest | None
    output: Folder
    record: Record
    store: Store
    executor: Executor
    seconds: dict[str, float]
    examples: bool
    hide: Callable[[list[str]], list[str]]


Describe = Callable[[Finished], dict[str, bytes]]
"""Gives the content of the manifest's `files`, other than `rejected.jsonl`."""


class _Published(BaseModel):
    stamps: dict[str, str]
    record: Record


def run(pipeline: Pipeline, progress: Progress, describe: Describe) -> Manifest:
    """Make the pipeline's dataset, doing only what no earlier run has done."""
    job, folder = Job.of(pipeline), DatasetFolder(pipeline.spec.output.path, pipeline.spec.storage)
    store = job.store
    for remark in [*job.skipped(), *pipeline.unweighted()]:
        progress.note(remark)
    key = digest(code_hash(describe.__module__), code_hash(__name__), pl.__version__, job.identity())
    with store.claimed():
        published = store.recall(key, _Published)
        if published and published.stamps == folder.stamps(staged=True) and (manifest := folder.manifest()):
            progress.note("Nothing has changed: the dataset is up to date.")
        else:
            with folder.claimed(), job.executor(progress) as executor:
                try:
                    manifest, record = _make(job, folder, executor, progress, describe)
                except Damaged as error:
                    progress.note(f"{error} Checking the work folder, to make again whatever else is.")
                    executor.drain()
                    store.scrub()
                    manifest, record = _make(job, folder, executor, progress, describe)
            published = store.remember(key, _Published(stamps=folder.stamps(staged=True), record=record))
        save(store, pipeline, published.record)
    progress.published(pipeline.spec.output.path)
    return manifest


def _make(
    job: Job, folder: DatasetFolder, executor: Executor, progress: Progress, describe: Describe
) -> tuple[Manifest, Record]:
    processed = job.process(executor, progress, partial(save, job.store, job.pipeline))
    manifest, staged, written = _build(job, processed, folder.staging)
    record = processed.record.model_copy(update={"written": written, "results": sorted(job.store.consulted)})
    seconds: dict[str, float] = defaultdict(float)
    for name, took in executor.seconds:
        seconds[{TOKENS: "tokens", "_inventory": "mix"}.get(name, name.split(" (")[0])] += took
    previous, examples = folder.manifest(), job.pipeline.spec.output.examples
    finished = Finished(manifest, previous, folder.folder, record, job.store, executor, seconds, examples, job.hide)
    for name, content in describe(finished).items():
        folder.staging.write(name, content)
        staged[name] = name
    folder.publish(manifest, staged)
    return manifest, record


def _build(job: Job, processed: Processed, staging: Folder) -> tuple[Manifest, dict[str, str], dict[str, str]]:
    """Write the dataset's files out of sight. Returns their names there, and each shard's table of keys, by path."""
    spec, results, executor = job.pipeline.spec, processed.results, processed.stages.executor
    kept, size = sum(result.kept for result in results), sum(result.kept_size for result in results)
    if not kept and not spec.output.allow_empty:
        drops = (f"{step} dropped {sum(reasons.values()):,}" for step, reasons in processed.ledger.dropped().items())
        raise CurateError(
            f"no document is left ({'; '.join(drops)}), so nothing was published. "
            "Loosen a step, or set `output.allow_empty`."
        )
    mixture = None
    if kept and spec.mix and isinstance(inventory := job.planned[-1].step, Inventory):
        with executor.stage("mix", size), job.pipeline.at("mix"):
            rows = processed.stages.rows(results)
            mixture = plan(
                inventory,
                rows,
                job.pipeline.source_names(),
                spec.seed,
                spec.output.shard_size,
                bool(spec.output.split_by),
            )
    count = next((each for each in job.planned if each.step.name == TOKENS), None)
    tokens = (job.token_format, count.needs["ids"]) if job.token_format and count else None
    schema = processed.layout.published | ({TOKENS: pl.Int64()} if count else {})
    writer = Writer(executor, Files(job.store, spec.output, staging, schema, tokens), results)
    with executor.stage("write", size):
        written = writer.placed(mixture.training) if mixture else writer.in_order()
        held = writer.placed(mixture.validation) if mixture and mixture.validation else []

    manifest, staged = manifest_of(job, processed, mixture, written, held)
    if manifest["counts"]["rejected"]:
        tables = [(each.name, batch.rejected_table) for each in job.sources for batch in processed.parsed[each.name]]
        writer.rejected(((name, table) for name, table in tables if table), "rejected.jsonl", job.hide)
        staged["rejected.jsonl"] = "rejected.jsonl"
    keys = {entry["path"]: shard.keys for entry, shard in zip(all_shards(manifest), written + held, strict=True)}
    return manifest, staged, keys
