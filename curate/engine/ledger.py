"""Accounting for every document, and the manifest that says so."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from curate.engine.check import DEFAULT_TOKENIZER, Layout
from curate.engine.pipeline import Pipeline
from curate.engine.planned import Planned
from curate.engine.reading import Input, Parsed
from curate.engine.stage import StageResult
from curate.engine.store import digest
from curate.engine.writing import WrittenShard
from curate.errors import CurateError
from curate.formats.manifest import FORMAT_VERSION, Manifest
from curate.mix.plan import Plan
from curate.sources.source import BASE_COLUMNS
from curate.steps.base import Asks, Generate

_LIBRARIES = ("curate", "polars", "pyarrow", "numba", "numpy", "tokenizers", "fastokens", "isal")
_MODEL_LIBRARIES = ("torch", "transformers", "onnxruntime", "sentence-transformers", "vllm")


class Ledger:
    """What each step did to each source."""

    def __init__(self, planned: list[Planned]) -> None:
        self._planned = planned
        self._tallies: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def add(self, results: Sequence[StageResult]) -> None:
        """Count a stage, and stop if a step has dropped more than it may."""
        for result in results:
            for name, tally in result.tallies.items():
                self._tallies[name][result.shard.source].update(tally)
        for each in self._planned:
            for source, tally in self._tallies[each.step.name].items():
                dropped, limit = sum(_reasons(tally, "dropped").values()), each.step.max_drop
                if limit is not None and dropped / max(tally["reached"], 1) > limit:
                    raise CurateError(
                        f"{each.place}: dropped {dropped:,} of the {tally['reached']:,} documents of '{source}' "
                        f"({dropped / tally['reached']:.1%}), and max_drop is {limit:g}. Loosen the step, or raise it."
                    )

    def funnel(self) -> list[dict[str, Any]]:
        """For each step and source: how many documents reached it, and what became of them."""
        return [
            {
                "name": each.step.name,
                "sources": {source: _entry(tally) for source, tally in self._tallies[each.step.name].items()},
            }
            for each in self._planned
            if not each.step.name.startswith("_")
        ]

    def total(self, what: str, step: str | None = None) -> int:
        """One count, summed over sources and steps."""
        names = [step] if step else list(self._tallies)
        return sum(tally[what] for name in names for tally in self._tallies[name].values())

    def dropped(self) -> dict[str, dict[str, int]]:
        """By step and reason."""
        sums = {each.step.name: sum(self._tallies[each.step.name].values(), Counter[str]()) for each in self._planned}
        return {name: reasons for name, tally in sums.items() if (reasons := _reasons(tally, "dropped"))}

    def _spending(self, step: Asks) -> dict[str, Any]:
        tally, spent = sum(self._tallies[step.name].values(), Counter[str]()), {}
        for prompt in step.prompts():
            if tally[f"llm {prompt.name} documents"]:
                counts = {
                    key: tally[f"llm {prompt.name} {key}"] for key in ("prompt_tokens", "reply_tokens", "documents")
                }
                spent[prompt.name] = counts | {"failed": _reasons(tally, f"llm {prompt.name} failed")}
        return spent

    def manifest(
        self,
        pipeline: Pipeline,
        layout: Layout,
        inputs: list[Input],
        against: dict[str, Input],
        parsed: dict[str, list[Parsed]],
        results: Sequence[StageResult],
        mixture: Plan | None,
        written: list[WrittenShard],
    ) -> Manifest:
        """The dataset's manifest. It holds nothing that differs between two runs on the same data."""
        sources = {each.name: _source(each, parsed[each.name]) for each in inputs}
        for each in self._planned:
            if isinstance(each.step, Generate):
                sources[each.step.name] = {"generated": self.total("generated", each.step.name)}
        for name, source in sources.items():
            source["kept"] = sum(result.kept for result in results if result.shard.source == name)
        counts: dict[str, Any] = {
            **{
                key: sum(source.get(key, 0) for source in sources.values()) for key in ("read", "rejected", "generated")
            },
            "dropped": self.dropped(),
            "kept": sum(result.kept for result in results),
            "unselected": mixture.unselected if mixture else 0,
            "repeats": mixture.repeats if mixture else 0,
            "written": sum(shard.documents for shard in written),
        }
        _balance(counts)
        spec, name = pipeline.spec, digest([shard.sha256 for shard in written])[:8]
        digits = max(5, len(str(len(written))))
        uses_models = any(each.step.uses_gpu() or each.llm for each in self._planned)
        return {
            "format_version": FORMAT_VERSION,
            "shards": [
                {
                    "path": f"data/{name}-{number:0{digits}}{spec.output.suffix()}",
                    **{key: getattr(shard, key) for key in ("documents", "tokens", "phase", "sha256")},
                }
                for number, shard in enumerate(written)
            ],
            "files": ["README.md", *["rejected.jsonl"] * bool(counts["rejected"])],
            "columns": {column: str(kind) for column, kind in layout.published.items() if column not in BASE_COLUMNS},
            "scores": layout.scores,
            "counts": counts,
            "lost_survivor": self.total("lost"),
            "sources": sources,
            "against": {name: _source(each, parsed[each.name]) for name, each in against.items()},
            "steps": self.funnel(),
            "llm": {each.step.name: self._spending(each.step) for each in self._planned if isinstance(each.step, Asks)},
            "tokenizer": pipeline.record().get("tokenizer") or (DEFAULT_TOKENIZER if spec.mix else None),
            "mixture": _mixture(mixture, written) if mixture else None,
            "pipeline": pipeline.record(),
            "models": {
                each.step.name.replace("_tokens", "tokenizer"): m for each in self._planned if (m := _models(each))
            },
            "versions": _versions(_LIBRARIES + _MODEL_LIBRARIES * uses_models),
        }


def _reasons(tally: Counter[str], verdict: str) -> dict[str, int]:
    return {
        key.removeprefix(f"{verdict} "): tally[key]
        for key in sorted(tally)
        if key.startswith(f"{verdict} ") and tally[key]
    }


def _entry(tally: Counter[str]) -> dict[str, Any]:
    dropped = _reasons(tally, "dropped")
    rest = {
        "dropped": dropped,
        "flagged": _reasons(tally, "flagged"),
        "counted": _reasons(tally, "counted"),
        **{k: tally[k] for k in ("edited", "null_where")},
    }
    return {"reached": tally["reached"], "kept": tally["reached"] - sum(dropped.values())} | {
        k: v for k, v in rest.items() if v
    }


def _source(each: Input, parsed: list[Parsed]) -> dict[str, Any]:
    return {
        "files": len(each.files),
        "skipped_files": len(each.skipped),
        "fingerprint": digest([batch.shard.documents for batch in parsed if batch.shard]),
        "read": sum(batch.documents + batch.rejected for batch in parsed),
        "rejected": sum(batch.rejected for batch in parsed),
    }


def _balance(counts: dict[str, Any]) -> None:
    dropped = sum(count for reasons in counts["dropped"].values() for count in reasons.values())
    if (
        counts["read"] + counts["generated"] != counts["rejected"] + dropped + counts["kept"]
        or counts["written"] != counts["kept"] - counts["unselected"] + counts["repeats"]
    ):
        raise AssertionError(f"documents are unaccounted for, which is a bug in curate: {counts}")


def _mixture(plan: Plan, written: list[WrittenShard]) -> list[dict[str, Any]]:
    phases = []
    for phase, budget in enumerate(plan.budgets):
        entries = {}
        for number, (name, available) in enumerate(plan.available.items()):
            found = [shard.domains[number] for shard in written if shard.phase == phase and number in shard.domains]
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
