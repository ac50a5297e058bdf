"""What a run says of its dataset. It holds nothing that differs between two runs on the same data."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from curate.engine.check import DEFAULT_TOKENIZER
from curate.engine.job import Job, Processed
from curate.engine.planned import Planned
from curate.engine.reading import Input, Parsed
from curate.engine.store import digest
from curate.engine.writing import WrittenShard
from curate.formats.manifest import FORMAT_VERSION, Manifest, imbalance
from curate.mix.plan import Plan
from curate.sources.source import BASE_COLUMNS
from curate.steps.base import Asks, Generate

_LIBRARIES = ("curate", "polars", "pyarrow", "numba", "numpy", "tokenizers", "fastokens", "isal")
_MODEL_LIBRARIES = ("torch", "transformers", "onnxruntime", "sentence-transformers", "vllm")


def manifest_of(
    job: Job, processed: Processed, mixture: Plan | None, written: list[WrittenShard], held: list[WrittenShard]
) -> tuple[Manifest, dict[str, str]]:
    """Also returns the staged name of each file of the shards."""
    ledger, layout, record, planned = processed.ledger, processed.layout, job.pipeline.record(), job.planned
    sources = {each.name: _source(each, processed.parsed[each.name]) for each in job.sources}
    for each in planned:
        if isinstance(each.step, Generate):
            sources[each.step.name] = {"generated": ledger.total("generated", each.step.name)}
    kept = Counter[str]()
    for result in processed.results:
        kept[result.shard.source] += result.kept
    counts: dict[str, Any] = {
        **{key: sum(source.get(key, 0) for source in sources.values()) for key in ("read", "rejected", "generated")},
        "dropped": ledger.dropped(),
        "kept": kept.total(),
        "unselected": kept.total() - mixture.distinct if mixture else 0,
        "repeats": mixture.repeats if mixture else 0,
        "written": sum(shard.documents for shard in written),
    }
    staged: dict[str, str] = {}
    name = digest([(shard.slot, shard.checksums) for shard in written + held])[:8]
    uses_models = any(each.step.uses_gpu() or each.llm for each in planned)
    columns = {column: str(kind) for column, kind in layout.published.items() if column not in BASE_COLUMNS}
    manifest = {
        "format_version": FORMAT_VERSION,
        "shards": _entries("data", name, written, staged),
        "validation": _entries("validation", name, held, staged),
        "files": ["README.md", "report.html", *["rejected.jsonl"] * bool(counts["rejected"])],
        "token_format": job.token_format and job.token_format._asdict() | {"dtype": job.token_format.dtype},
        "columns": {} if job.token_format else columns,
        "scores": [] if job.token_format else layout.scores,
        "counts": counts,
        "lost_survivor": ledger.total("lost"),
        "sources": {name: source | {"kept": kept[name]} for name, source in sources.items()},
        "against": {name: _source(each, processed.parsed[each.name]) for name, each in job.against.items()},
        "steps": ledger.funnel(),
        "llm": {each.step.name: ledger.spending(each.step) for each in planned if isinstance(each.step, Asks)},
        "tokenizer": record.get("tokenizer") or (DEFAULT_TOKENIZER if job.pipeline.spec.mix else None),
        "mixture": _mixture(mixture, written) if mixture else None,
        "pipeline": record,
        "date": job.pipeline.date,
        "models": {each.step.name.replace("_tokens", "tokenizer"): m for each in planned if (m := _models(each))},
        "versions": _versions(_LIBRARIES + _MODEL_LIBRARIES * uses_models),
    }
    if problem := imbalance(manifest):
        raise AssertionError(f"{problem}, which is a bug in curate")
    return manifest, staged


def _entries(folder: str, name: str, shards: list[WrittenShard], staged: dict[str, str]) -> list[dict[str, Any]]:
    entries, digits = [], max(5, len(str(len(shards))))
    for number, shard in enumerate(shards):
        domain = shard.slot.domain
        stem = f"{folder}/{'' if domain is None else _folder_name(domain) + '/'}{name}-{number:0{digits}}"
        staged |= {stem + suffix: shard.name + suffix for suffix in shard.checksums}
        (path, sha256), *indexes = ((stem + suffix, checksum) for suffix, checksum in shard.checksums.items())
        entry = {
            "path": path,
            "documents": shard.documents,
            "tokens": shard.tokens,
            "phase": shard.slot.phase,
            "sha256": sha256,
        }
        entries.append(
            entry | ({"indexes": dict(indexes)} if indexes else {}) | ({} if domain is None else {"domain": domain})
        )
    return entries


def _folder_name(domain: str) -> str:
    """A domain may be named by any value in the data."""
    name = re.sub(r"[^\w.-]|^[^\w]", "_", domain)[:60] or "_"
    return name if name == domain else f"{name}-{digest(domain)[:6]}"


def _source(each: Input, parsed: list[Parsed]) -> dict[str, Any]:
    return {
        "files": len(each.files),
        "skipped_files": len(each.skipped),
        "fingerprint": digest([batch.shard.documents for batch in parsed if batch.shard]),
        "read": sum(batch.documents + batch.rejected for batch in parsed),
        "rejected": sum(batch.rejected for batch in parsed),
    }


def _mixture(plan: Plan, written: list[WrittenShard]) -> list[dict[str, Any]]:
    phases = []
    for phase, budget in enumerate(plan.budgets):
        entries = {}
        for number, (name, available) in enumerate(plan.available.items()):
            found = [
                shard.domains[number] for shard in written if shard.slot.phase == phase and number in shard.domains
            ]
            documents, tokens = (sum(pair[i] for pair in found) for i in (0, 1))
            if name in budget:
                epochs = round(tokens / available, 4)
                entries[name] = {"planned": budget[name], "tokens": tokens, "documents": documents, "epochs": epochs}
        phases.append(entries)
    return phases


def _models(each: Planned) -> dict[str, str]:
    """What identifies each file and model that a step names."""
    options, identity = dict(each.step), each.step.identity()
    found = {
        n: identity[n]
        for n in identity
        if isinstance(options.get(n), str) and (n == "model" or os.path.isabs(options[n]))
    }
    return found | ({"model": each.llm.replies.identity} if each.llm else {})


def _versions(names: Sequence[str]) -> dict[str, str]:
    found = {}
    for name in names:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return {"curate": "unknown"} | found
