"""Taking all shards through a stage, and through the corpus step before it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl
from pydantic import BaseModel

from curate.engine.asking import Asking
from curate.engine.cluster.executor import Executor
from curate.engine.documents import Schema, Shard
from curate.engine.planned import Planned, Stage
from curate.engine.shuffle import Parts, ShardRows, row_in_shard
from curate.engine.stage import StageResult, run_stage
from curate.engine.store import Store, digest
from curate.kernels.code import code_hash
from curate.mix.steps import Inventory
from curate.steps.base import Asks, Corpus, Cut, Generate
from curate.steps.tokens import TOKENS


class _Verdicts(BaseModel):
    tables: list[str]


@dataclass(frozen=True)
class Stages:
    """Each result is keyed by the content of its inputs, so a change redoes only the shards that it reaches."""

    store: Store
    executor: Executor
    against: dict[str, list[Shard]]
    """By a step's name, the earlier documents that it compares with."""

    def run(self, stage: Stage, shards: list[Shard], previous: list[StageResult]) -> list[StageResult]:
        """A result for each shard, then one for each shard that was generated."""
        verdicts = self._decide(stage.settles, stage.schema, previous) if stage.settles else [None] * len(shards)
        common, pairs = digest(code_hash(__name__), stage.identity()), list(zip(shards, verdicts, strict=True))
        keys = [digest(common, shard.model_dump(), table) for shard, table in pairs]
        tasks = [partial(run_stage, self.store, stage, *pair) for pair in pairs]
        shown = [each.step for each in stage.steps if not isinstance(each.step, Inventory | Asks)]
        shown += [stage.settles.step] if stage.settles and isinstance(stage.settles.step, Generate) else []
        label, model = ", ".join(step.name for step in shown), any(step.uses_gpu() for step in shown)
        sizes = [result.kept_size for result in previous] or [shard.size for shard in shards]
        results = self.executor.once(label.replace(TOKENS, "tokens"), StageResult, keys, tasks, sizes, model)
        # The steps of a stage share its time as they did that of its tasks.
        (_, seconds), took = self.executor.seconds.pop(), Counter[str]()
        for result in results:
            took.update(result.seconds)
        self.executor.seconds += [(name, seconds * part / (sum(took.values()) or 1)) for name, part in took.items()]
        return results + [result.generated for result in results if result.generated]

    def rows(self, results: list[StageResult]) -> ShardRows:
        """What a stage left for the corpus step at its end."""
        return ShardRows.of(self.executor, self.store, [partial(self.store.get, str(r.rows)) for r in results])

    def _decide(self, planned: Planned, schema: Schema, results: list[StageResult]) -> list[str]:
        """A corpus step's verdicts, or an LLM's replies: a table for each shard."""
        step, store, own = planned.step, self.store, len(results)
        if isinstance(step, Corpus) and (earlier := self.against.get(step.name)):
            results = results + self.run(Stage(None, [planned], schema, [], against=True), earlier, [])
        key = digest(code_hash(__name__), planned.identity(), own, [result.rows for result in results])
        verdicts, label = store.recall(key, _Verdicts), "LLM" if planned.llm else "whole corpus"
        with self.executor.stage(f"{step.name} ({label})", 0, stored=float(bool(verdicts))):
            if not verdicts:
                tables = _verdicts(planned, self.rows(results)).map(row_in_shard)
                tasks = [partial(_put, store, part) for part in tables.parts[:own]]
                verdicts = store.remember(key, _Verdicts(tables=self.executor.map(tasks)))
        return verdicts.tables


def _verdicts(planned: Planned, rows: ShardRows) -> Parts:
    if isinstance(step := planned.step, Asks) and planned.llm:
        return Asking(step, planned.llm, rows).replies()
    assert isinstance(step, Corpus)
    kept = ["doc", *step.columns, *["starts", "ends"] * isinstance(step, Cut)]
    return rows.join(step.decide(rows)).map(lambda part: step.complete(part).select(kept).cast(pl.Schema(step.columns)))


def _put(store: Store, part: Callable[[], pl.DataFrame]) -> str:
    return store.put(part().fill_nan(None))
