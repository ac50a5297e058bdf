"""Texts to train a classifier on, and their targets: from files, or from a pipeline's own documents."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from curate.engine.check import check_columns, check_expressions
from curate.engine.documents import KEPT, Documents
from curate.engine.job import Job
from curate.engine.pipeline import Pipeline, load, shipped_pipelines
from curate.engine.reading import declared_fields
from curate.engine.tasks import Progress
from curate.errors import CurateError, PipelineError, suggest
from curate.formats.shards import Output
from curate.sources.files import list_files
from curate.sources.read import batches
from curate.sources.source import BASE_COLUMNS, Source
from curate.steps.base import Asks, Corpus, Generate, Grade
from curate.steps.options import OptionError
from curate.steps.sql import expression
from curate.steps.table import Rows, Table, running_total

_CHARACTERS = 20_000  # the start of a book says as much of its quality as the whole


class _Sample(Corpus):
    """Leaves a costly step only as many documents as are wanted."""

    count: int

    columns = {"left_out": pl.Boolean}
    holds_gil = False

    def carries(self) -> dict[str, pl.Expr]:
        return {"hash": pl.col("_hash"), "one": pl.lit(1)}

    def decide(self, rows: Rows) -> Table:
        ordered = running_total(rows.sort("hash", "doc"), "one", ["one"], "before", "all")
        return ordered.map(lambda part: part.select("doc", left_out=pl.col("before") >= self.count))

    def drop_reasons(self) -> dict[str, pl.Expr]:
        return {"not_sampled": pl.col("left_out")}


def is_pipeline(name: str) -> bool:
    """Whether examples are named by a pipeline rather than by files."""
    return name.endswith((".yaml", ".yml")) or (name in shipped_pipelines() and not os.path.exists(name))


@dataclass(frozen=True)
class Examples:
    """How to read examples. Each method gives `text`, `_hash` and `target`, for up to `limit` distinct texts."""

    model: str
    """The file being trained. A pipeline is run up to the step that uses it."""
    text: str
    where: str | None
    limit: int
    pipeline_options: dict[str, Any]
    progress: Progress

    def sides(self, positive: list[str], negative: list[str]) -> pl.DataFrame:
        """Labelled `hq` and `cc`, as DCLM's are."""
        sides = self.read("--positive", positive, None), self.read("--negative", negative, None)
        both = pl.concat(
            side.with_columns(target=pl.lit(label)) for side, label in zip(sides, ("hq", "cc"), strict=True)
        )
        clear = both.filter(pl.col("_hash").is_unique())
        if len(clear) < len(both):
            self.progress.note(
                f"left out {(len(both) - len(clear)) // 2:,} text(s) given as both positive and negative"
            )
        if clear["target"].n_unique() < 2:
            raise PipelineError("--positive and --negative must each hold texts that the other does not.")
        return clear

    def read(self, option: str, paths: list[str], field: str | None) -> pl.DataFrame:
        """With a field or column as their target, if one is named."""
        if len(paths) > 1 and any(map(is_pipeline, paths)):
            raise PipelineError(f"{option}: give one pipeline, or files, but not both.")
        frames = self._of_pipeline(paths[0], field) if is_pipeline(paths[0]) else self._of_files(option, paths, field)
        sample, seen, blank = pl.DataFrame(), 0, 0
        for frame in frames:
            target = pl.col("target").cast(pl.String).str.strip_chars().replace("", None) if field else pl.lit("")
            if field and frame["target"].dtype.is_nested():
                raise PipelineError(f"'{field}' holds lists or objects. A label is one class or number.")
            some = frame.select(pl.col("text").str.head(_CHARACTERS), "_hash", target=target).drop_nulls()
            seen, blank = seen + len(frame), blank + len(frame) - len(some)
            # The lowest hashes are a fair sample. The round trip frees the buffers of the rows left out.
            both = pl.concat([sample, some]).unique(["_hash", "target"])
            sample = pl.DataFrame(both.bottom_k(self.limit, by=["_hash", "target"]).to_arrow())
        if not len(sample):
            raise CurateError(
                f"{option}: " + (f"no document has a value in '{field}'." if seen else "no document is left.")
            )
        if blank and not is_pipeline(paths[0]):
            self.progress.note(f"left out {blank:,} document(s) without a value in '{field}'")
        return sample

    def _of_files(self, option: str, paths: list[str], field: str | None) -> Iterator[pl.DataFrame]:
        source = Source(path=paths, text=self.text, columns={"target": field} if field else {})
        try:
            files, _ = list_files(source.path, {})
        except OptionError as error:
            raise PipelineError(f"{option}: {error}") from None
        read, rejected, textless, first, fields = 0, 0, 0, "the files are empty", dict[str, None]()
        has_field = False
        for parse in batches(option, source, files, {}):
            batch = parse()
            if len(batch.rejected) and not rejected:
                first = "first {}:{}: {}".format(*batch.rejected.row(0)).replace(
                    "the source's `text:` option", "--text"
                )
            read, rejected = read + len(batch.documents) + len(batch.rejected), rejected + len(batch.rejected)
            textless, has_field = textless + batch.textless_pages, has_field or "target" not in batch.absent
            fields |= dict.fromkeys(batch.other_fields)
            yield batch.documents if "target" in batch.documents else batch.documents.with_columns(target=None)
        if read == rejected or rejected - textless > read / 2:  # a sample can spare some, but this is a misread file
            raise CurateError(f"{option}: {rejected:,} of {read:,} records cannot be read; {first}.")
        if field and not has_field:
            raise PipelineError(
                f"--label: no record has the field '{field}'. {suggest(field, fields) if fields else ''}"
            )
        if rejected:
            self.progress.note(f"{option}: set aside {rejected:,} record(s), {first}")

    def _of_pipeline(self, name: str, column: str | None) -> Iterable[pl.DataFrame]:
        pipeline = load(name, **self.pipeline_options, before=os.path.abspath(self.model), publishes=False)
        job = Job.of(self._up_to(pipeline, column))
        fields = declared_fields(job.sources)
        schema = [
            dict.fromkeys(BASE_COLUMNS, pl.String()) | dict(fields.types),
            *check_columns(pipeline, job.steps, fields),
        ][-1]
        if column and column not in schema:  # before any work: it may be an LLM's
            raise PipelineError(f"{name} has no column '{column}' at that point. {suggest(column, schema)}")
        try:
            check_expressions([chosen := expression(self.where or "TRUE")], schema, boolean=True)
        except (ValueError, PipelineError) as error:
            raise PipelineError(f"--where: {error}") from None
        with job.processed(self.progress) as processed:
            for result in processed.results:
                frame = Documents(processed.stages.store, result.shard, processed.layout.stages[-1].schema).frame
                yield frame.filter(KEPT, chosen).select("text", "_hash", target=column or pl.lit(None))

    def _up_to(self, pipeline: Pipeline, column: str | None) -> Pipeline:
        """Without the steps after the one that adds the column. If that one is costly, it gets only a sample."""
        steps = pipeline.steps
        adding = [n for n, (_, step) in enumerate(steps) if column in [step.public(c) for c in step.columns]]
        if adding:
            steps, (keys, step) = steps[: adding[0]], steps[adding[0]]
            where = " AND ".join(f"({sql}\n)" for sql in (step.where, self.where) if sql) or None
            if isinstance(step, Grade):
                step = step.model_copy(
                    update={"where": where, "max_documents": min(step.max_documents or self.limit, self.limit)}
                )
            elif step.uses_gpu() and not isinstance(step, Corpus | Asks):
                steps.append(
                    (keys, _Sample.model_construct(name="sample of the documents", where=where, count=self.limit))
                )
                step = step.model_copy(update={"where": where})
            # What the teacher would drop are the examples of what is bad.
            spares = step.drop_reasons() and not isinstance(step, Generate)
            steps.append((keys, step.model_copy(update={"drop": False}) if spares else step))
        against = {step.name: pipeline.against[step.name] for _, step in steps if step.name in pipeline.against}
        counts = any(step.uses_tokens() for _, step in steps)
        spec = pipeline.spec.model_copy(
            update={"mix": None, "output": Output(path=pipeline.spec.output.path)}
            | ({} if counts else {"tokenizer": None})
        )
        return replace(pipeline, spec=spec, steps=steps, against=against)
