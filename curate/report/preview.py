"""A pipeline on a sample: what each step would do, and what the whole run would take."""

import tempfile
from dataclasses import replace
from typing import Any

import polars as pl

from curate.engine import reading, sampling
from curate.engine.job import Job
from curate.engine.pipeline import Pipeline
from curate.engine.record import Record, RecordedStep
from curate.engine.store import Store
from curate.engine.tasks import Progress
from curate.formats.storage import Disk
from curate.mix.options import Mix
from curate.report.estimate import Estimate
from curate.report.explain import changes
from curate.steps.base import Asks, Corpus, Grade
from curate.steps.dedup.base import Compared

_DOCUMENTS, _WITH_MODELS, _WITH_LLM, _WARM_UP = 2000, 200, 20, 10
_EXAMPLES = 3
_PART = "a sample holds few of a document's copies, so the whole run will remove more."


def preview(pipeline: Pipeline, documents: int | None, llm: bool, progress: Progress) -> dict[str, Any]:
    """Nothing is written but, with `llm`, the replies, which a run will not ask for again."""
    pipeline, notes = _for_a_sample(pipeline, llm)
    job = Job.of(pipeline, "asking" if llm else "dry")
    steps = [step for _, step in pipeline.steps]
    asks = llm and any(isinstance(step, Asks) for step in steps)
    count = documents or (_WITH_LLM if asks else _WITH_MODELS if any(step.uses_gpu() for step in steps) else _DOCUMENTS)
    with tempfile.TemporaryDirectory(prefix="curate-preview-") as folder:
        job = replace(job, store=Store.of(Disk(folder)))
        with job.store.claimed(), job.executor(progress, small=True) as executor:
            samples = sampling.sample(pipeline, job.sources, count, job.store, executor)
            against = reading.read(pipeline, list(job.against.values()), job.store, executor) if job.against else {}
            reading_seconds = sum(seconds for _, seconds in executor.seconds)
            # Some documents first, so that loading kernels and models is not taken for the cost of each.
            few = {name: [_first(job.store, sample.parsed[0])] for name, sample in samples.items()}
            unasked = [replace(each, llm=each.llm and replace(each.llm, dry=True)) for each in job.planned]
            replace(job, planned=unasked).go_through(few | against, executor)
            processed = job.go_through({name: sample.parsed for name, sample in samples.items()} | against, executor)
            estimate, record = Estimate(job, processed, samples, reading_seconds), processed.record
            whole = all(each.parsed[0].documents == each.documents for each in samples.values())
            cut = [
                f"{name}: the sample is of the first parts of files, {each.scanned:.0%} of its bytes. If "
                "they are sorted, it misleads."
                for name, each in samples.items()
                if each.starts_only
            ]
            return {
                "sources": estimate.sources(),
                "steps": [_step(job.store, record, step, estimate.weights) for step in record.steps],
                "estimate": estimate.costs(),
                "notes": cut + [note for note in notes if not (whole and _PART in note)],
            }


def _for_a_sample(pipeline: Pipeline, llm: bool) -> tuple[Pipeline, list[str]]:
    steps, notes, against = [], [], dict(pipeline.against)
    for keys, step in pipeline.steps:
        steps.append((keys, step if step.max_drop is None else step.model_copy(update={"max_drop": None})))
        if isinstance(step, Compared):
            notes.append(f"{step.name}: {_PART}")
            notes += [f"{step.name}: its `against` was left out."] * bool(against.pop(step.name, None))
        elif isinstance(step, Corpus):
            notes.append(f"{step.name}: it saw only the sample, in which each source has as many documents.")
        if isinstance(step, Asks) and not llm:
            lack = "the steps after it are left out" if isinstance(step, Grade) else "its documents are missing"
            notes.append(f"{step.name}: no LLM was asked, so {lack}. --llm asks it.")
            if isinstance(step, Grade):
                break
    notes += ["mix: it needs the whole corpus, and was left out. Compare its budget with the tokens kept."] * bool(
        pipeline.spec.mix
    )
    notes += pipeline.unweighted()
    spec = pipeline.spec.model_copy(update={"mix": pipeline.spec.mix and Mix()})  # which still counts tokens
    against = {name: given for name, given in against.items() if name in [step.name for _, step in steps]}
    return replace(pipeline, spec=spec, steps=steps, against=against), notes


def _first(store: Store, parsed: reading.Parsed) -> reading.Parsed:
    assert parsed.shard
    few = store.put(store.get(parsed.shard.documents).head(_WARM_UP))
    return parsed.model_copy(
        update={"shard": parsed.shard.model_copy(update={"documents": few, "place": few.split("/")[-1][:32]})}
    )


def _step(store: Store, record: Record, step: RecordedStep, weights: dict[str, float]) -> dict[str, Any]:
    """Shares are of the whole corpus, in which the sources differ in size."""
    later, marker, frames = record.steps[record.steps.index(step) + 1 :], f"_edit {step.name}", []
    for shard in record.shards:
        frame, after = (
            record.documents(store, shard, step.name),
            record.documents(store, shard, later[0].name if later else None),
        )
        reason = pl.when(pl.col("_dropped_by") == step.name).then("_reason")
        columns: dict[str, Any] = {"after": after["text"], "reason": reason, "weight": pl.lit(weights[shard.place])}
        changed = pl.col(marker).is_not_null() if marker in frame else pl.lit(False)
        frames.append(
            frame.select(
                "id", "source", "text", "_key", edited=changed, there=record.reached(step, shard.source), **columns
            ).filter("there")
        )
    rows = pl.concat(frames).sort("_key")
    all_weight, dropped = float(rows["weight"].sum()) or 1, rows.drop_nulls("reason")
    reasons = dropped.group_by("reason").agg(pl.sum("weight") / all_weight).sort("weight", "reason", descending=True)
    edited = rows.filter(pl.col("reason").is_null(), "edited")
    varied = dropped.sort(
        pl.int_range(pl.len()).over("reason"), -pl.len().over("reason").cast(pl.Int64), maintain_order=True
    )
    return {
        "name": step.name,
        "reached": len(rows),
        "dropped": float(reasons["weight"].sum()),
        "reasons": dict(reasons.iter_rows()),
        "edited": float(edited["weight"].sum()) / all_weight,
        "examples": varied.head(_EXAMPLES).select("id", "source", "reason", "text").to_dicts(),
        "edits": [
            {"id": doc["id"], "edit": changes(doc["text"], doc["after"])}
            for doc in edited.head(_EXAMPLES - 1).to_dicts()
        ],
        "made": rows.filter(pl.col("reason").is_null())
        .head(_EXAMPLES * step.generates)
        .select("id", "text")
        .to_dicts(),
    }
