"""A pipeline on a sample: what each step would do, and what the whole run would take."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from curate.engine import reading, sampling
from curate.engine.documents import KEPT
from curate.engine.job import Job, Processed
from curate.engine.pipeline import Pipeline
from curate.engine.record import Record, RecordedStep
from curate.engine.store import Store
from curate.engine.tasks import Progress
from curate.formats.shards import SIZE, Output
from curate.formats.storage import Disk
from curate.mix.options import Mix
from curate.report.explain import changes
from curate.steps.base import Asks, Corpus, Generate, Grade, Step
from curate.steps.dedup.base import Compared
from curate.steps.tokens import TOKENS

_DOCUMENTS, _WITH_MODELS, _WITH_LLM, _WARM_UP = 2000, 200, 20, 10
_EXAMPLES = 3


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
            replace(
                job, planned=[replace(each, llm=each.llm and replace(each.llm, dry=True)) for each in job.planned]
            ).go_through(few | against, executor)
            executor.seconds.clear()
            processed = job.go_through({name: sample.parsed for name, sample in samples.items()} | against, executor)
            return _summary(job, processed, samples, reading_seconds, notes, Path(folder))


def _for_a_sample(pipeline: Pipeline, llm: bool) -> tuple[Pipeline, list[str]]:
    steps, notes, against = [], [], dict(pipeline.against)
    for number, (keys, step) in enumerate(pipeline.steps):
        steps.append((keys, step if step.max_drop is None else step.model_copy(update={"max_drop": None})))
        if isinstance(step, Compared):
            earlier = " Its `against` was left out." * bool(against.pop(step.name, None))
            notes.append(
                f"{step.name}: a sample holds few of a document's copies, so the whole run will remove more.{earlier}"
            )
        elif isinstance(step, Corpus):
            notes.append(f"{step.name}: it saw only the sample, in which each source has as many documents.")
        if isinstance(step, Asks) and not llm:
            ends = isinstance(step, Grade) and number + 1 < len(pipeline.steps)
            lack = (
                "The steps after it were left out"
                if ends
                else "Its documents are missing"
                if isinstance(step, Generate)
                else "It gave no grades"
            )
            notes.append(f"{step.name}: no LLM was asked. {lack}; --llm asks it.")
            if ends:
                break
    notes += ["mix: it needs the whole corpus, and was left out. Compare its budget with the tokens kept."] * bool(
        pipeline.spec.mix
    )
    spec = pipeline.spec.model_copy(update={"mix": pipeline.spec.mix and Mix()})  # which still counts tokens
    against = {name: given for name, given in against.items() if name in [step.name for _, step in steps]}
    return replace(pipeline, spec=spec, steps=steps, against=against), notes


def _first(store: Store, parsed: reading.Parsed) -> reading.Parsed:
    assert parsed.shard
    few = store.put(store.get(parsed.shard.documents).head(_WARM_UP))
    return parsed.model_copy(
        update={"shard": parsed.shard.model_copy(update={"documents": few, "place": few.split("/")[-1][:32]})}
    )


def _summary(
    job: Job,
    processed: Processed,
    samples: dict[str, sampling.Sample],
    reading_seconds: float,
    notes: list[str],
    folder: Path,
) -> dict[str, Any]:
    record, store, executor = processed.record, job.store, processed.stages.executor
    frames = {shard: record.documents(store, shard) for shard in record.shards}
    # What one document of each shard stands for. A rewrite stands for as many as its parent.
    weights: dict[str, float] = {}
    for shard, frame in frames.items():
        weights[shard.place] = (
            weights[shard.made_from] if shard.made_from else samples[shard.source].documents / len(frame)
        )
    kept = pl.concat(
        frame.filter(KEPT).select(
            *processed.layout.published,
            SIZE,
            _tokens=pl.col(TOKENS) if TOKENS in frame else pl.lit(None, pl.Int64),
            _weight=pl.lit(weights[shard.place]),
        )
        for shard, frame in frames.items()
    )
    began, spec = time.perf_counter(), job.pipeline.spec
    output = Output(path=spec.output.path) if job.token_format else spec.output
    output.write(kept.select(list(processed.layout.published)), folder / "shard")
    writing, size = time.perf_counter() - began, sum(sample.size for sample in samples.values())
    kept_size, tokens = (float((kept[name] * kept["_weight"]).sum()) for name in ("size", "_tokens"))
    scale, kept_scale = (
        size / sum(shard.size for shard in record.shards if not shard.made_from),
        kept_size / max(int(kept["size"].sum()), 1),
    )
    scanned = sum(sample.size * sample.scanned for sample in samples.values())
    per_shard = sum(processed.ledger.seconds.values())
    on_model = sum(processed.ledger.seconds[each.step.name] for each in job.planned if each.step.uses_gpu())
    steps = (per_shard - on_model) / executor.workers + on_model
    by_source = kept.group_by("source").agg(
        documents=pl.sum("_weight"), tokens=(pl.col("_tokens") * pl.col("_weight")).sum()
    )
    totals = by_source.rows_by_key("source", named=True, unique=True)
    written = (
        tokens * (2 if job.token_format.dtype == "uint16" else 4)
        if job.token_format
        else (folder / "shard").stat().st_size * kept_scale
    )
    notes = [
        f"{name}: the sample comes from the first parts of files, {sample.scanned:.0%} of its bytes. If "
        "they are sorted, it misleads."
        for name, sample in samples.items()
        if sample.starts_only
    ] + notes
    by_name = {each.step.name: each.step for each in job.planned}
    return {
        "sources": {
            name: {
                "sampled": sample.parsed[0].documents,
                "documents": round(sample.documents),
                "bytes": round(sample.size),
                "kept": round(totals.get(name, {}).get("documents", 0)),
                "tokens": round(totals.get(name, {}).get("tokens", 0)) if tokens else None,
            }
            for name, sample in samples.items()
        },
        "steps": [_step(store, record, step, weights) for step in record.steps],
        "estimate": {
            "seconds": round(
                reading_seconds * size / max(scanned, 1)
                + steps * scale
                + writing * kept_scale * (1 + bool(spec.mix)) / executor.workers
            ),
            "workers": executor.workers,
            "work_bytes": round(size + kept_size * bool(spec.mix)),
            "output_bytes": round(written),
            "llm": {
                step.name: _llm(step, processed, store, weights) for step in by_name.values() if isinstance(step, Asks)
            },
        },
        "notes": notes,
    }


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


def _llm(step: Step, processed: Processed, store: Store, weights: dict[str, float]) -> dict[str, int]:
    """Replies are taken to be as long as their limit."""
    assert isinstance(step, Asks)
    requests = pl.concat(
        store.get(table).with_columns(weight=weights[place]) for place, table in processed.requests[step.name]
    )
    documents = float(requests.unique(["doc", "draw", "weight"])["weight"].sum())
    prompt, most = (float((requests[name] * requests["weight"]).sum()) for name in ("tokens", "most"))
    share = min(1, (step.max_documents or documents) / max(documents, 1))
    return {
        "documents": round(documents * share),
        "prompt_tokens": round(prompt * share),
        "reply_tokens_at_most": round((most - prompt) * share),
        **({"max_tokens": step.max_tokens} if step.max_tokens else {}),
    }
