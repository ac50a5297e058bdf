"""A run from start to end: check, read, go through the stages, write, publish."""

from collections.abc import Callable

import polars as pl
from pydantic import BaseModel

from curate.engine.job import Job, Processed
from curate.engine.manifest import manifest_of
from curate.engine.pipeline import Pipeline
from curate.engine.store import digest
from curate.engine.tasks import Progress
from curate.engine.writing import Files, Writer
from curate.errors import CurateError
from curate.formats.folder import DatasetFolder
from curate.formats.manifest import Manifest
from curate.formats.storage import Folder
from curate.kernels.code import code_hash
from curate.mix.plan import plan
from curate.mix.steps import Inventory
from curate.steps.base import Generate
from curate.steps.tokens import TOKENS

Card = Callable[[Manifest], str]


class _Published(BaseModel):
    stamps: dict[str, str]


def run(pipeline: Pipeline, progress: Progress, card: Card) -> Manifest:
    """Make the pipeline's dataset, doing only what no earlier run has done."""
    job, folder = Job.of(pipeline), DatasetFolder(pipeline.spec.output.path, pipeline.spec.storage)
    store = job.store
    for each in job.inputs:
        if each.skipped:
            progress.note(f"{each.name}: skipped {len(each.skipped):,} other file(s), such as {each.skipped[0]}")
    key = digest(code_hash(card.__module__), code_hash(__name__), job.identity())
    with store.claimed():
        published = store.recall(key, _Published)
        if published and published.stamps == folder.stamps(staged=True) and (manifest := folder.manifest()):
            progress.note("Nothing has changed: the dataset is up to date.")
        else:
            with folder.claimed(), job.executor(progress) as executor:
                manifest, staged = _build(job, job.process(executor, progress), folder.staging)
                folder.staging.write("README.md", card(manifest).encode())
                folder.publish(manifest, staged | {"README.md": "README.md"})
            store.remember(key, _Published(stamps=folder.stamps(staged=True)))
    progress.published(pipeline.spec.output.path)
    return manifest


def _build(job: Job, processed: Processed, staging: Folder) -> tuple[Manifest, dict[str, str]]:
    """Write the dataset's files out of sight. Returns their names there, by their names in the manifest."""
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
        sources = [*spec.sources, *(step.name for _, step in job.steps if isinstance(step, Generate))]
        with executor.stage("mix", size), job.pipeline.at("mix"):
            rows = processed.stages.rows(results)
            mixture = plan(inventory, rows, sources, spec.seed, spec.output.shard_size, bool(spec.output.split_by))
    count = next((each for each in job.planned if each.step.name == TOKENS), None)
    tokens = (job.token_format, count.needs["ids"]) if job.token_format and count else None
    schema = processed.layout.published | ({TOKENS: pl.Int64()} if count else {})
    writer = Writer(executor, Files(job.store, spec.output, staging, schema, tokens), results)
    with executor.stage("write", size):
        written = writer.placed(mixture.training, "data") if mixture else writer.in_order()
        held = writer.placed(mixture.validation, "validation") if mixture and mixture.validation else []

    manifest, staged = manifest_of(job, processed, mixture, written, held)
    if manifest["counts"]["rejected"]:
        tables = [(each.name, batch.rejected_table) for each in job.sources for batch in processed.parsed[each.name]]
        writer.rejected(((name, table) for name, table in tables if table), "rejected.jsonl")
        staged["rejected.jsonl"] = "rejected.jsonl"
    return manifest, staged
