"""A checked pipeline, and taking its documents through its steps."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl
import polars.selectors as cs

from curate.engine import check, reading
from curate.engine.cluster.embedded import Embedded, cores
from curate.engine.cluster.executor import Executor
from curate.engine.cluster.remote import Remote
from curate.engine.cluster.shipping import Needs
from curate.engine.cluster.slurm import OnSlurm
from curate.engine.ledger import Ledger
from curate.engine.llm import Preview
from curate.engine.pipeline import Pipeline
from curate.engine.planned import Planned
from curate.engine.record import Record, RecordedStep
from curate.engine.stage import StageResult
from curate.engine.stages import Stages
from curate.engine.store import Store, Stored, digest
from curate.engine.tasks import Progress
from curate.errors import CurateError, PipelineError, public_url, require
from curate.formats.tokens import TokenFormat
from curate.models.gpus import visible_gpus
from curate.sources.files import inside
from curate.sources.read import IN_PYTHON
from curate.sources.records import conform
from curate.steps.base import Asks, Corpus, Lookup
from curate.steps.options import listed

Passed = Callable[[Record], None]
"""Told where the documents are after each stage."""

_PROCESS_BYTES = 2 << 20  # of input, from which Python steps repay starting a process a core
_MAX_THREADS = 8  # beyond these, the Python between kernels makes threads wait for each other


@dataclass(frozen=True)
class Processed:
    """The documents after the last step."""

    stages: Stages
    parsed: dict[str, list[reading.Parsed]]
    layout: check.Layout
    ledger: Ledger
    results: list[StageResult]
    record: Record
    requests: dict[str, list[tuple[str, str]]]
    """For each LLM step: the place of each shard, and its table of requests."""


@dataclass(frozen=True)
class Job:
    """A pipeline in which no mistake can be found without reading its data."""

    pipeline: Pipeline
    store: Store
    sources: list[reading.Input]
    against: dict[str, reading.Input]
    steps: check.Steps
    planned: list[Planned]
    token_format: TokenFormat | None

    @classmethod
    def of(cls, pipeline: Pipeline, preview: Preview = None) -> "Job":
        """Check it."""
        if inside(pipeline.spec.work, pipeline.spec.output.path):
            with pipeline.at("output"):
                raise PipelineError(
                    f"it holds the work folder, {public_url(pipeline.spec.work)}. Choose another output or `work`."
                )
        if pipeline.spec.cluster.slurm:
            require("dask_jobqueue", "slurm")
        (sources, against), tokens = reading.find_inputs(pipeline), check.token_format(pipeline)
        steps = check.all_steps(pipeline, fields := reading.declared_fields(sources), tokens)
        check.check_columns(pipeline, steps, fields)
        for _, step in steps:
            if earlier := against.get(step.name):
                check.check_against(pipeline, earlier.keys, step, reading.declared_fields([earlier]))
        return cls(
            pipeline, Store.of(pipeline.work), sources, against, steps, check.prepare(pipeline, steps, preview), tokens
        )

    @property
    def inputs(self) -> list[reading.Input]:
        """All that is read."""
        return [*self.sources, *self.against.values()]

    def identity(self) -> list[object]:
        """All that the dataset depends on, besides our code."""
        options = self.pipeline.spec.model_dump(include={"sources", "mix", "output", "seed"})
        files = [(each.identity(each.files), each.skipped) for each in self.inputs]
        return [
            self.pipeline.record(),
            options,
            self.pipeline.date,
            self.token_format,
            [each.identity() for each in self.planned],
            files,
        ]

    def skipped(self) -> list[str]:
        """A remark on each input that has files of no known format."""
        some = (each for each in self.inputs if each.skipped)
        return [f"{each.name}: skipped {len(each.skipped):,} other file(s), such as {each.skipped[0]}" for each in some]

    def hide(self, texts: list[str]) -> list[str]:
        """Without all that the pipeline's steps mask."""
        for _, step in self.steps:
            texts = step.hide(texts)
        return texts

    def executor(self, progress: Progress, small: bool = False, processes: bool = False) -> Executor:
        """On the cluster that the config names. `small` is for a sample, which stays on this machine.

        `processes` is for a caller that adds work which holds the GIL, on a GPU if there is one.
        """
        options = self.pipeline.spec.cluster
        if small or not (options.address or options.slurm):
            return Executor(self._embedded(small, processes), self.store, progress)
        return Executor((OnSlurm if options.slurm else Remote)(options, self._needs(), progress), self.store, progress)

    def _embedded(self, small: bool, processes: bool) -> Embedded:
        """With threads or processes, whichever suits the work."""
        workers, size = self.pipeline.spec.cluster.workers or cores(), sum(each.size() for each in self.inputs)
        slow = sum(file.size for each in self.inputs for file in each.files if file.format in IN_PYTHON)
        in_python = size if any(each.step.holds_gil for each in self.planned) else slow // 4
        many = workers > _MAX_THREADS and size > workers * reading.GROUP_BYTES
        libraries = {each.llm.llm.library() for each in self.planned if each.llm} - {None}
        neural = libraries or any(each.step.uses_gpu() for each in self.planned)
        # vLLM starts processes of its own, which must not be forked from among our threads or outlive the run.
        model_workers = "vllm" in libraries or bool(neural and visible_gpus())
        return Embedded(
            workers, processes or (not small and (in_python > _PROCESS_BYTES or many)), model_workers, keep_models=small
        )

    def _needs(self) -> Needs:
        output, steps = self.pipeline.spec.output.path, [step for each in self.planned for step in each.steps()]
        places = [each.files[0].url for each in self.inputs] + [output] * os.path.exists(output)
        options = [value for step in steps for name, value in step if name != "against"]
        options += [each.llm.tokenizer for each in self.planned if each.llm]
        paths = [path for value in options for path in listed(value) if isinstance(path, str) and os.path.isabs(path)]
        return Needs(
            self.store,
            [place for place in places if "://" not in place],
            sorted({path for path in paths if os.path.exists(path)} - {"/"}),
            sorted({step.__module__ for step in steps if not step.__module__.startswith("curate.")}),
            {e.place: e.llm.llm.gpus_each() for e in self.planned if e.llm and e.llm.llm.library() == "vllm"},
        )

    def process(self, executor: Executor, progress: Progress, passed: Passed | None = None) -> Processed:
        """Read, and go through the stages. The work folder must be claimed."""
        pipeline, store = self.pipeline, self.store
        parsed = reading.read(pipeline, self.inputs, store, executor)
        for name, found in parsed.items():
            if count := sum(batch.rejected for batch in found):
                progress.note(f"{name}: set aside {count:,} record(s), first {reading.first_rejected(store, found)}")
        return self.go_through(parsed, executor, passed)

    def go_through(
        self, parsed: dict[str, list[reading.Parsed]], executor: Executor, passed: Passed | None = None
    ) -> Processed:
        """Take documents that have been read through the stages."""
        pipeline, store = self.pipeline, self.store
        shards = reading.shards_of(batches := [batch for each in self.sources for batch in parsed[each.name]])
        against = {name: reading.shards_of(parsed[each.name]) for name, each in self.against.items()}
        stages = Stages(store, executor, against)
        for planned_step in self.planned:
            self._check_found(planned_step, parsed)
        planned = [self._with_lookup(each, stages) for each in self.planned]
        fields = reading.found_fields(store, reading.declared_fields(self.sources), batches)
        layout = check.lay_out(planned, check.check_columns(pipeline, self.steps, fields), fields)

        ledger, results, requests, done = Ledger(planned), list[StageResult](), {}, list[RecordedStep]()
        for stage in layout.stages:
            results = stages.run(stage, shards, results)
            shards = [result.shard for result in results]
            ended = [
                *filter(None, [stage.settles]),
                *(each for each in stage.steps if not isinstance(each.step, Corpus | Asks)),
            ]
            done += [RecordedStep.of(each.step) for each in ended if not each.step.name.startswith("_")]
            if stage.steps and stage.steps[-1].llm:
                requests[stage.steps[-1].step.name] = [(result.shard.place, str(result.rows)) for result in results]
            record = Record(
                file=os.path.abspath(pipeline.file),
                pipeline=pipeline.record(),
                output=pipeline.spec.output.path,
                dated=bool(pipeline.date),
                steps=done,
                shards=shards,
                blank=store.put(pl.DataFrame(schema=dict(stage.schema))),
                results=sorted(store.consulted),
            )
            if passed:
                passed(record)
            ledger.add(results)
        return Processed(stages, parsed, layout, ledger, results, record, requests)

    @contextmanager
    def processed(self, progress: Progress) -> Iterator[Processed]:
        """The documents, without publishing anything."""
        with self.store.claimed(), self.executor(progress) as executor:
            yield self.process(executor, progress)

    def _check_found(self, planned: Planned, parsed: dict[str, list[reading.Parsed]]) -> None:
        """Refuse what would let a step pass everything without a sign."""
        step, against = planned.step, self.against.get(planned.step.name)
        carried = step.carries().values() if isinstance(step, Corpus) else ()
        needs_urls = "url" in (*step.reads, *(name for each in carried for name in each.meta.root_names()))
        for inputs in (self.sources, [against] if against else []) if needs_urls else ():
            if inputs and all("url" in batch.absent for each in inputs for batch in parsed[each.name]):
                raise PipelineError(
                    f"{planned.place}: this step needs URLs, and no record of '{inputs[0].name}' has one. "
                    "Name their field with the source's `url:` option."
                )
        strict = against and isinstance(step, Lookup) and "max_rejected" not in against.source.model_fields_set
        if against and strict and any(batch.rejected for batch in parsed[against.name]):
            raise CurateError(
                f"{planned.place}: an item cannot be read, and would not be looked for: "
                f"{reading.first_rejected(self.store, parsed[against.name])}. "
                f"Mend it, or set `{against.keys[-1]}.max_rejected`."
            )

    def _with_lookup(self, planned: Planned, stages: Stages) -> Planned:
        """Hand a `Lookup` its documents, now that they are read."""
        if not isinstance(step := planned.step, Lookup) or step.name not in self.against:
            return planned
        store, columns = self.store, dict.fromkeys(["id", "text", *self.against[step.name].source.columns], pl.String())
        joined = cs.list().cast(pl.List(pl.String)).list.join("\n")  # such as the choices of a question
        frames = (
            conform(store.get(shard.documents).with_columns(joined), columns) for shard in stages.against[step.name]
        )
        table = store.put(pl.concat(frame.select(list(columns)) for frame in frames))
        return replace(planned, step=step.given(Stored(store, table)), key=digest(planned.key, table))
