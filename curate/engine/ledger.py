"""Accounting for every document."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from curate.engine.planned import Planned
from curate.engine.stage import StageResult
from curate.errors import CurateError
from curate.steps.base import Asks


class Ledger:
    """What each step did to each source."""

    def __init__(self, planned: list[Planned]) -> None:
        self._planned = planned
        self.seconds: dict[str, float] = defaultdict(float)
        self._tallies: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def add(self, results: Sequence[StageResult]) -> None:
        """Count a stage, and stop if a step has dropped more than it may."""
        for result in results:
            for name, seconds in result.seconds.items():
                self.seconds[name] += seconds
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

    def spending(self, step: Asks) -> dict[str, Any]:
        """By style: what its replies cost, and what came of them."""
        tally, spent = sum(self._tallies[step.name].values(), Counter[str]()), {}
        for prompt in step.prompts():
            if tally[f"llm {prompt.name} documents"]:
                counts = {
                    key: tally[f"llm {prompt.name} {key}"] for key in ("prompt_tokens", "reply_tokens", "documents")
                }
                spent[prompt.name] = counts | {"failed": _reasons(tally, f"llm {prompt.name} failed")}
        return spent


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
