"""What one task does to one shard: a run of per-document steps, between two steps that need the corpus."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
from pydantic import BaseModel

from curate.engine.asking import requests_of
from curate.engine.documents import KEPT, Documents, Shard
from curate.engine.planned import Planned, Stage
from curate.engine.store import Store, digest
from curate.engine.values import Values, declared
from curate.errors import CurateError
from curate.formats.shards import SIZE
from curate.kernels.text import combine, hash_texts
from curate.sources.earlier import ORIGINAL_SOURCE
from curate.steps.arrays import cut_out, utf8
from curate.steps.base import Asks, Corpus, Cut, Edit, Generate, Grade, Measure, Step
from curate.steps.dedup.base import Dedup
from curate.steps.sql import expression

Tallies = dict[str, dict[str, int]]
"""For each step: `reached`, `null_where`, `edited`, `lost`, `dropped REASON`, `flagged REASON`, `counted WHAT`;
and, for an LLM's, `llm PROMPT WHAT`."""


class StageResult(BaseModel):
    """What became of a shard."""

    shard: Shard
    tallies: Tallies
    kept: int
    kept_size: int
    rows: str | None = None
    """The table that a corpus step at the end needs."""
    generated: "StageResult | None" = None
    seconds: dict[str, float] = {}
    """That each step took, when it was done."""
    values: list[str] = []
    """The folders of the measured values that it used."""


def run_stage(store: Store, stage: Stage, shard: Shard, verdicts: str | None) -> StageResult:
    """Apply a stage to a shard."""
    work, seconds = _Work(store, stage, shard), dict[str, float]()
    if stage.settles:
        with _naming(stage.settles, shard, seconds):
            work.settle(stage.settles.step, store.get(str(verdicts)))
    for planned in stage.steps:
        with _naming(planned, shard, seconds):
            work.apply(planned)
    return work.result().model_copy(update={"seconds": seconds})


@contextmanager
def _naming(planned: Planned, shard: Shard, seconds: dict[str, float]) -> Iterator[None]:
    """Time a step, and say that a failure comes from it."""
    began = time.perf_counter()
    try:
        yield
        seconds[planned.step.name] = time.perf_counter() - began
    except CurateError as error:
        raise type(error)(f"{planned.place}: {error}") from None
    except SystemExit as error:
        raise CurateError(f"{planned.place}: the step exited: {error}") from None
    except Exception as error:
        if isinstance(error, pl.exceptions.PolarsError) and planned.step.__module__.startswith("curate."):
            where = getattr(error, "__notes__", [f"{planned.place}:"])[0]
            raise CurateError(f"{where} {str(error).splitlines()[0]}") from None  # its SQL, on these values
        if not hasattr(error, "__notes__"):
            error.add_note(f"in {planned.place}, on documents of source '{shard.source}'")
        raise


class _Work:
    def __init__(self, store: Store, stage: Stage, shard: Shard) -> None:
        self._store, self._stage = store, stage
        self._docs = Documents(store, shard, stage.schema)
        if stage.against:
            names = (name for name in (ORIGINAL_SOURCE, "source") if name in self._docs.frame)
            self._docs.frame = self._docs.frame.with_columns(source=pl.coalesce(names), _copies=pl.lit(0, pl.Int64))
        self._tallies: dict[str, Counter[str]] = defaultdict(Counter)
        self._values = Values(store, shard.place, stage.fields)
        self._rows: str | None = None
        self._generated: StageResult | None = None

    def result(self) -> StageResult:
        kept, size = self._docs.frame.select(KEPT.sum(), SIZE.filter(KEPT).sum()).row(0)
        tallies = {name: dict(tally) for name, tally in self._tallies.items()}
        shard = self._docs.save()
        return StageResult(
            shard=shard,
            tallies=tallies,
            kept=kept,
            kept_size=size,
            rows=self._rows,
            generated=self._generated,
            values=sorted(self._values.folders),
        )

    def apply(self, planned: Planned) -> None:
        step = planned.step
        rows = self._reaching(step)
        if isinstance(step, Asks) and planned.llm:
            self._tallies[step.name]["counted over_budget"] += len(rows)  # until its replies come
            self._rows = self._store.put(requests_of(step, planned.llm, rows))
        elif isinstance(step, Corpus):
            table = rows.select("doc", **step.carries())
            keys = self._values.of(planned, rows)[0].drop("_input") if step.has_keys() else pl.DataFrame()
            self._rows = self._store.put(table.with_columns(keys))
        elif isinstance(step, Measure | Edit) and len(rows):
            values, tables = self._values.of(planned, rows)
            if isinstance(step, Edit) and step.drop:
                self._edit(step, rows["doc"], values, tables)
            self._decide(step, rows["doc"], pl.DataFrame({c: values[f"{i}"] for i, c in enumerate(step.columns)}))
        elif len(rows):
            self._decide(step, rows["doc"], pl.DataFrame())

    def settle(self, step: Step, verdicts: pl.DataFrame) -> None:
        if isinstance(step, Asks):
            self._answered(step, verdicts)
            return
        if isinstance(step, Dedup) and step.drop:
            self._docs.set(verdicts["doc"], verdicts.select(_copies=pl.col("cluster_size").fill_null(1)))
        if isinstance(step, Cut) and step.drop and len(cuts := verdicts.drop_nulls("starts")):
            text = cut_out(self._docs.frame["text"][cuts["doc"]], cuts["starts"], cuts["ends"])
            values = pl.DataFrame({"_input": cuts["doc"], "new text": text})
            self._edit(step, cuts["doc"], values, [self._store.put(values)])
        self._decide(step, verdicts["doc"], verdicts.select(list(step.columns)))

    def _reaching(self, step: Step) -> pl.DataFrame:
        rows, tally = self._docs.frame.filter(KEPT), self._tallies[step.name]
        tally["reached"] += len(rows)
        if not step.where or self._stage.against:
            return rows
        applies = rows.with_columns(_where=expression(step.where))["_where"]
        tally["null_where"] += applies.null_count()
        return rows.filter(applies)

    def _edit(self, step: Step, rows: pl.Series, values: pl.DataFrame, tables: list[str]) -> None:
        changed = values.with_columns(rows).filter(pl.any_horizontal(pl.col("^new .*$").is_not_null(), pl.lit(False)))
        if not len(changed):
            return
        docs, marker = self._docs, f"_edit {step.name}"
        self._tallies[step.name]["edited"] += len(changed)
        docs.overlay(changed)
        docs.set(changed["doc"], changed.select(pl.col("_input").alias(marker)))
        docs.set(changed["doc"], pl.DataFrame({"_hash": hash_texts(*utf8(docs.frame["text"][changed["doc"]]))}))
        docs.shard = docs.shard.model_copy(update={"edits": (*docs.shard.edits, (marker, tuple(tables)))})

    def _decide(self, step: Step, rows: pl.Series, values: pl.DataFrame) -> pl.Series:
        """Record the step's columns for these rows, and drop those that its rules name. Returns what failed each."""
        if values.width:
            self._docs.set(rows, values.rename(step.public))
        docs = self._docs.frame[rows].with_columns(values)
        reasons = step.judge(docs)
        if isinstance(step, Edit | Cut):
            reasons = reasons.fill_null(
                docs.select(pl.when(~pl.col("text").str.contains(r"\S")).then(pl.lit("empty"))).to_series()
            )
        dropped, tally = docs.with_columns(_reason=reasons).drop_nulls("_reason"), self._tallies[step.name]
        for reason, count in dropped["_reason"].value_counts().iter_rows():
            tally[f"{'dropped' if step.drop else 'flagged'} {reason}"] += count
        if step.drop and len(dropped):
            self._docs.set(dropped["doc"], dropped.select("_reason", _dropped_by=pl.lit(step.name)))
            tally["lost"] += int(dropped["_copies"].sum()) - len(dropped)
        for name, condition in step.counts().items():
            counted = docs.select(pl.when(condition).then(pl.lit(name))).to_series()
            tally[f"counted {name}"] += counted.count()
            reasons = reasons.fill_null(counted)
        return reasons

    def _answered(self, step: Asks, replies: pl.DataFrame) -> None:
        if not len(replies):
            return
        names, tally = pl.Series([prompt.name for prompt in step.prompts()]), self._tallies[step.name]
        if isinstance(step, Grade):
            made = replies
            failed = self._decide(step, replies["doc"], declared(step, step.grade(replies)))
        else:
            assert isinstance(step, Generate)
            made = step.generate(replies)
            failed = self._add(step, made, names[made["prompt"]] if len(names) > 1 else None)
        tally["counted over_budget"] -= replies["doc"].n_unique()
        for prompt, *tokens in replies.group_by("prompt").agg(pl.sum("prompt_tokens", "reply_tokens")).iter_rows():
            tally.update(
                {f"llm {names[prompt]} {kind}_tokens": n for kind, n in zip(("prompt", "reply"), tokens, strict=True)}
            )
        for prompt, reason, count in made.group_by("prompt", failed.alias("reason")).len().iter_rows():
            tally.update(
                {f"llm {names[prompt]} documents": count}
                | ({f"llm {names[prompt]} failed {reason}": count} if reason else {})
            )

    def _add(self, step: Generate, made: pl.DataFrame, variants: pl.Series | None) -> pl.Series:
        """Make a shard of new documents. Returns what failed each."""
        parents = self._docs.frame[made["doc"]]
        labels = pl.Series([step.name] * len(made)) if variants is None else f"{step.name}-" + variants
        documents = parents.select(
            (parents["id"] + "#" + labels).alias("id"),
            made["text"].fill_null(""),
            "url",
            "meta",
            *self._stage.fields,
            parent="id",
            _ancestors=pl.concat_str("text", "_ancestors", separator="\n", ignore_nulls=True),
            _parent="_key",
            _root="_root",
            _key=combine(parents["_key"].to_numpy(), hash_texts(*utf8(labels))),
            _hash=hash_texts(*utf8(made["text"])),
        )
        place, size = digest(self._docs.shard.place, step.name), documents.select(SIZE.sum()).item()
        work = _Work(
            self._store,
            self._stage,
            Shard(
                source=step.name,
                place=place,
                made_from=self._docs.shard.place,
                documents=self._store.put(documents),
                size=size,
            ),
        )
        work._tallies[step.name].update(reached=len(made), generated=len(made))
        failed = work._decide(step, work._docs.frame["doc"], declared(step, made))
        self._generated = work.result()
        return failed
