"""From a run on samples to the documents, time, disk and LLM tokens of the whole."""

import tempfile
import time
from pathlib import Path
from typing import Any

import polars as pl

from curate.engine.documents import KEPT
from curate.engine.job import Job, Processed
from curate.engine.sampling import Sample
from curate.formats.shards import SIZE, Output
from curate.steps.base import Asks
from curate.steps.tokens import TOKENS


class Estimate:
    """`reading` is the time that the samples took to read."""

    def __init__(self, job: Job, processed: Processed, samples: dict[str, Sample], reading: float) -> None:
        self._job, self._processed, self._samples, self._reading = job, processed, samples, reading
        self.weights: dict[str, float] = {}
        """By a shard's place, how many documents one of its own stands for. A rewrite's is its parent's."""
        kept = []
        for shard in processed.record.shards:
            frame = processed.record.documents(job.store, shard)
            weight = self.weights[shard.made_from] if shard.made_from else samples[shard.source].documents / len(frame)
            self.weights[shard.place], tokens = weight, pl.col(TOKENS) if TOKENS in frame else pl.lit(0, pl.Int64)
            amounts = {"_documents": pl.lit(weight), "_size": SIZE * weight, "_tokens": tokens * weight}
            kept.append(frame.filter(KEPT).select(*processed.layout.published, **amounts))
        self._kept = pl.concat(kept)

    def sources(self) -> dict[str, dict[str, int | None]]:
        """What each has, and what the steps would keep of it."""
        counted = any(each.step.name == TOKENS for each in self._job.planned)
        return {
            name: {
                "sampled": sample.parsed[0].documents,
                "documents": round(sample.documents),
                "bytes": round(sample.size),
                "kept": round(self._kept.filter(source=name)["_documents"].sum()),
                "tokens": round(self._kept.filter(source=name)["_tokens"].sum()) if counted else None,
            }
            for name, sample in self._samples.items()
        }

    def costs(self) -> dict[str, Any]:
        """Of the whole run. Edits store their texts, and a mixture moves its text once more."""
        job, processed, mixes = self._job, self._processed, bool(self._job.pipeline.spec.mix)
        size, kept_size = sum(sample.size for sample in self._samples.values()), float(self._kept["_size"].sum())
        sampled = sum(shard.size for shard in processed.record.shards if not shard.made_from)
        scanned, workers = (
            sum(each.size * each.scanned for each in self._samples.values()),
            processed.stages.executor.workers,
        )
        steps = sum(processed.ledger.seconds[e.step.name] / (1 if e.step.uses_gpu() else workers) for e in job.planned)
        writing, written = (
            amount * kept_size / max(self._kept.select(SIZE.sum()).item(), 1) for amount in self._written()
        )
        edited = sum(
            (job.store.folder.size(table) or 0) * self.weights[shard.place]
            for shard in processed.record.shards
            for _, tables in shard.edits
            for table in tables
        )
        if job.token_format:
            written = float(self._kept["_tokens"].sum()) * (2 if job.token_format.dtype == "uint16" else 4)
        return {
            "seconds": round(size * (self._reading / scanned + steps / sampled) + writing * (1 + mixes) / workers),
            "workers": workers,
            "work_bytes": round(size + edited + kept_size * mixes),
            "output_bytes": round(written),
            "llm": {each.step.name: self._llm(each.step) for each in job.planned if isinstance(each.step, Asks)},
        }

    def _written(self) -> tuple[float, int]:
        """The seconds and bytes that the kept sample takes as a shard."""
        output, began = self._job.pipeline.spec.output, time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            rows = self._kept.select(list(self._processed.layout.published))
            (Output(path=output.path) if self._job.token_format else output).write(rows, file := Path(folder, "shard"))
            return time.perf_counter() - began, file.stat().st_size

    def _llm(self, step: Asks) -> dict[str, int]:
        """Replies are taken to be as long as their limit."""
        tables = self._processed.requests[step.name]
        requests = pl.concat(
            self._job.store.get(table).with_columns(weight=self.weights[place]) for place, table in tables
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
