"""Where the last run of a pipeline left every document: what `explain`, `query` and `gc` go by."""

import time
from collections.abc import Iterable
from typing import Any

import polars as pl
from pydantic import BaseModel

from curate.engine.documents import Documents, Shard
from curate.engine.pipeline import Pipeline
from curate.engine.store import Store, digest
from curate.engine.tasks import Progress
from curate.errors import PipelineError, public_url
from curate.kernels.code import code_hash
from curate.steps.base import Generate, Step
from curate.steps.limits import Comparison, comparisons

RUNS = "runs"


class RecordedStep(BaseModel):
    """What must be known of a step to show what it did, without its models or code."""

    name: str
    where: str | None
    columns: list[str]
    comparisons: list[Comparison]
    generates: bool
    drops: bool

    @classmethod
    def of(cls, step: Step) -> "RecordedStep":
        """From the step itself."""
        return cls(
            name=step.name,
            where=step.where,
            columns=[step.public(column) for column in step.columns],
            comparisons=comparisons(step),
            generates=isinstance(step, Generate),
            drops=step.drop,
        )


class Record(BaseModel):
    """It is written after each stage, so that a run that fails can be looked into."""

    file: str
    pipeline: dict[str, Any]
    output: str
    dated: bool
    steps: list[RecordedStep]
    """Those that the documents have been through."""
    shards: list[Shard]
    blank: str
    """An empty table with their columns."""
    results: list[str]
    """The keys of all that the run was made from."""
    written: dict[str, str] | None = None
    """For each shard of the dataset, a table of its documents' `_key`. None until it is published."""
    versions: str = ""
    time: float = 0

    def documents(self, store: Store, shard: Shard, before: str | None = None) -> pl.DataFrame:
        """All rows of a shard. With `before`, a step's name, their text is as that step found it."""
        names = [step.name for step in self.steps]
        later = {f"_edit {name}" for name in names[names.index(before) :]} if before else set()
        shard = shard.model_copy(update={"edits": tuple(edit for edit in shard.edits if edit[0] not in later)})
        return Documents(store, shard, store.get(self.blank).schema).frame

    def reached(self, step: RecordedStep, source: str) -> pl.Expr:
        """Which documents of a source were still there for a step. One that generates sees its own."""
        names = [each.name for each in self.steps]
        number, made_at = (
            names.index(step.name),
            next((n for n, s in enumerate(self.steps) if s.generates and s.name == source), -1),
        )
        there = made_at == number if step.generates else made_at < number
        return pl.lit(there) & ~pl.col("_dropped_by").is_in(names[:number]).fill_null(False)


def save(store: Store, pipeline: Pipeline, record: Record) -> None:
    """Make it the pipeline's last run. Until one is published, what the last one needed is still needed."""
    last = store.recall(_key(pipeline), Record, RUNS, whole=False)
    earlier: Iterable[str] = last.results if last and record.written is None else ()
    record = record.model_copy(update={"results": sorted({*earlier, *record.results}), "versions": _versions()})
    if not last or last.model_copy(update={"time": 0}) != record.model_copy(update={"time": 0}):
        store.remember(_key(pipeline), record.model_copy(update={"time": time.time()}), RUNS)


def last_run(pipeline: Pipeline, progress: Progress) -> tuple[Store, Record]:
    """Says so if that is not quite what the pipeline file describes."""
    store = Store.of(pipeline.work, checked=False)
    record = store.recall(_key(pipeline), Record, RUNS)
    if not record or record.versions != _versions():
        raise PipelineError(
            f"{public_url(pipeline.spec.work)} holds no run of this pipeline that writes to "
            f"{public_url(pipeline.spec.output.path)}. Run it first, with the same options."
        )
    if record.pipeline != pipeline.record():
        progress.note("This is as of the last run, whose pipeline or options were different.")
    if record.written is None:
        after = f"after {record.steps[-1].name}" if record.steps else "before its first step ended"
        progress.note(f"The last run has not published: these are its documents {after}.")
    return store, record


def _key(pipeline: Pipeline) -> str:
    return digest(pipeline.spec.output.path)


def _versions() -> str:
    return f"{pl.__version__} {code_hash(Documents.__module__)}"
