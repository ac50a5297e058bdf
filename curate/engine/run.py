"""A run from start to end: check, read, go through the stages, write, publish."""

from collections.abc import Callable
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from curate.engine.job import Job, Processed
from curate.engine.pipeline import Pipeline
from curate.engine.store import digest
from curate.engine.tasks import Progress
from curate.engine.writing import Writer
from curate.errors import CurateError
from curate.formats.folder import DatasetFolder
from curate.formats.manifest import Manifest
from curate.kernels.code import code_hash
from curate.mix.plan import plan
from curate.mix.steps import Inventory
from curate.steps.tokens import TOKENS

Card = Callable[[Manifest], str]


class _Published(BaseModel):
    stamps: dict[str, str]


def run(pipeline: Pipeline, progress: Progress, card: Card) -> Manifest:
    """Make the pipeline's dataset, doing only what no earlier run has done."""
    job, folder = Job.of(pipeline), DatasetFolder(pipeline.spec.output.path)
    store = job.store
    for each in job.inputs:
        if each.skipped:
            progress.note(f"{each.name}: skipped {len(each.skipped):,} other file(s), such as {each.skipped[0]}")
    key = digest(code_hash(card.__module__), code_hash(__name__), job.identity())
    with store.claimed():
        published = store.recall(key, _Published)
        if published and published.stamps == folder.stamps() and (manifest := folder.manifest()):
            progress.note("Nothing has changed: the dataset is up to date.")
        else:
            with folder.claimed(), job.executor(progress) as executor:
                manifest, staged = _build(job, job.process(executor, progress), folder.staging)
                folder.publish(manifest, staged | {"README.md": folder.stage("README.md", card(manifest))})
            store.remember(key, _Published(stamps=folder.stamps()))
    progress.published(pipeline.spec.output.path)
    return manifest


def _build(job: Job, processed: Processed, staging: Path) -> tuple[Manifest, dict[str, Path]]:
    """Write the dataset's files out of sight. Returns them by their names in the manifest."""
    pipeline, spec, store, executor = job.pipeline, job.pipeline.spec, job.store, processed.stages.executor
    stages, parsed, layout, ledger, results = vars(processed).values()
    kept, size = sum(result.kept for result in results), sum(result.kept_size for result in results)
    if not kept and not spec.output.allow_empty:
        drops = "; ".join(f"{step} dropped {sum(reasons.values()):,}" for step, reasons in ledger.dropped().items())
        raise CurateError(
            f"no document is left ({drops}), so nothing was published. Loosen a step, or set `output.allow_empty`."
        )
    mixture = None
    if kept and spec.mix and isinstance(inventory := job.planned[-1].step, Inventory):
        with executor.stage("mix", size), pipeline.at("mix"):
            mixture = plan(spec.mix, stages.rows(results), inventory.domains, spec.seed, spec.output.shard_size)
    counted = {TOKENS: pl.Int64()} if spec.tokenizer or spec.mix else {}
    writer = Writer(executor, store, spec.output, staging, layout.published | counted)
    with executor.stage("write", size):
        written = writer.mixed(results, mixture) if mixture else writer.in_order(results)

    manifest = ledger.manifest(pipeline, layout, job.sources, job.against, parsed, results, mixture, written)
    staged = {entry["path"]: shard.file for entry, shard in zip(manifest["shards"], written, strict=True)}
    if manifest["counts"]["rejected"]:
        tables = [(each.name, batch.rejected_table) for each in job.sources for batch in parsed[each.name]]
        staged["rejected.jsonl"] = writer.rejected((name, table) for name, table in tables if table)
    return manifest, staged
