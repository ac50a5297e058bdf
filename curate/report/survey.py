"""The figures and examples of a report. Each shard gives sums and its best examples, and those of two shards merge."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from curate.engine.documents import KEPT, Shard
from curate.engine.record import Record, RecordedStep
from curate.engine.store import Store
from curate.kernels.jit import Array
from curate.kernels.text import combine
from curate.steps.limits import Comparison, parsed
from curate.steps.sql import expression

ROWS = pl.Schema(
    {"of": pl.String, "key": pl.String, "count": pl.Int64, "size": pl.Int64, "rank": pl.Float64, "example": pl.String}
)
"""What is tallied (`of`), and either the sums for a `key` or an example. Examples with the lowest `rank` are kept."""

EXAMPLES, CLUSTERS, _HOSTS = 3, 10, 2000
CHARACTERS = 3000  # more than is shown, so that nothing to be masked is cut in two
_STEPS = np.array([float(f"{digits}e{power}") for power in range(-6, 9) for digits in range(10, 100)])
_GRID = np.concatenate([-_STEPS[::-1], [0], _STEPS])
_HOST = (
    pl.col("url").str.extract(r"^(?:[A-Za-z][\w+.-]*:)?//(?:[^/?#@]*@)?(?:www\.)?([^/?#:\s]{1,100})").str.to_lowercase()
)


@dataclass(frozen=True)
class Measure:
    """A value that gets a histogram; and a slider, if a rule compares it."""

    step: RecordedStep
    label: str
    comparison: Comparison | None

    def value(self) -> pl.Expr:
        """For a document."""
        return parsed(self.comparison.value) if self.comparison else pl.col(self.label)

    def grid(self) -> Array:
        """The limits that are counted for: all numbers of two significant digits, and the real one."""
        return np.union1d(_GRID, [self.comparison.limit] if self.comparison else [])


def measures(record: Record, schema: pl.Schema) -> list[Measure]:
    """Every comparison, and every other number that a step adds."""
    compared, found = {each.label for step in record.steps for each in step.comparisons}, []
    for step in record.steps:
        found += [Measure(step, each.label, each) for each in step.comparisons]
        plain = [name for name in step.columns if name not in compared and name[0] != "_" and schema[name].is_numeric()]
        found += [Measure(step, name, None) for name in plain]
        compared.update(plain)
    return found


def survey(store: Store, record: Record, originals: dict[str, Shard], shard: Shard) -> pl.DataFrame:
    """`originals` has, for a shard of rewrites, the shard of their parents."""
    frame = record.documents(store, shard)
    frame = frame.with_columns(_draw=combine(frame["_key"].to_numpy(), 0) / 2.0**64)
    texts = _Texts(store, record, shard, frame)
    rows = [*_funnel(record, shard, texts), *_examples(frame, texts, originals.get(shard.place))]
    for number, measure in enumerate(measures(record, frame.schema)):
        rows += _histogram(f"measure {number}", measure, record, shard, texts)
    hosts = frame.select(key=_HOST, of=pl.when(KEPT).then(pl.lit("kept hosts")).otherwise(pl.lit("dropped hosts")))
    counted = hosts.drop_nulls().group_by("of", "key").agg(count=pl.len().cast(pl.Int64))
    return merged([pl.DataFrame(rows, ROWS, orient="row"), counted])


def merged(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Of the hosts, only the most frequent are carried on, so their counts are lower bounds."""
    rows = pl.concat([pl.DataFrame(schema=ROWS), *tables], how="diagonal")
    sums = rows.filter(pl.col("example").is_null()).group_by("of", "key").agg(pl.sum("count", "size"))
    sums = sums.sort("count", "key", descending=True).filter(
        ~pl.col("of").str.ends_with("hosts") | (pl.int_range(pl.len()).over("of") < _HOSTS)
    )
    most = pl.when(pl.col("of") == "clusters").then(CLUSTERS).otherwise(EXAMPLES)
    examples = (
        rows.drop_nulls("example").sort("rank", "example").filter(pl.int_range(pl.len()).over("of", "key") < most)
    )
    return pl.concat([examples, sums], how="diagonal")


Row = tuple[str, str, int | None, int | None, float | None, str | None]


class _Texts:
    """A shard as each step found it."""

    def __init__(self, store: Store, record: Record, shard: Shard, frame: pl.DataFrame) -> None:
        self.load: Callable[..., pl.DataFrame] = partial(record.documents, store)
        self._shard, self._names, self._frames = shard, [step.name for step in record.steps], {"": frame}

    def before(self, number: int) -> pl.DataFrame:
        edits = [marker.removeprefix("_edit ") for marker, _ in self._shard.edits]
        following = next((name for name in edits if name in self._names[number:]), "")
        if following not in self._frames:
            self._frames[following] = self.load(self._shard, following).with_columns(self._frames[""]["_draw"])
        return self._frames[following]

    def of(self, step: RecordedStep | str) -> pl.DataFrame:
        return self.before(self._names.index(step if isinstance(step, str) else step.name))


def _funnel(record: Record, shard: Shard, texts: _Texts) -> Iterator[Row]:
    names = [step.name for step in record.steps]
    made_at = next((n for n, step in enumerate(record.steps) if step.generates and step.name == shard.source), -1)
    for done in range(made_at + 1, len(names) + 1):
        left = ~pl.col("_dropped_by").is_in(names[:done]).fill_null(False)
        count, size = (
            texts.before(done)
            .select(left.sum(), pl.col("text").str.len_bytes().cast(pl.Int64).filter(left).sum())
            .row(0)
        )
        yield f"funnel {shard.source}", str(done), count, size, None, None


def _example(of: str, key: str, rank: float, doc: dict[str, Any], **more: Any) -> Row:
    shown = {name: doc[name] and doc[name][:CHARACTERS] for name in ("id", "source", "url", "text")}
    return of, key, None, None, rank, json.dumps(shown | more)


def _examples(frame: pl.DataFrame, texts: _Texts, original: Shard | None) -> Iterator[Row]:
    drawn = (
        frame.select("doc", "_draw", "_dropped_by", "_reason")
        .sort("_draw")
        .group_by("_dropped_by", "_reason")
        .head(EXAMPLES)
    )
    parents = texts.load(original, frame["source"][0]) if original else None
    for step, reason, row, draw in drawn.iter_rows():
        doc = frame.row(row, named=True)
        if parents is not None and step in (None, doc["source"]):
            before = parents["text"][parents["_key"].index_of(doc["_parent"]) or 0]
            yield _example(f"rewrites {doc['source']}", reason or "", draw, doc, original=before[:CHARACTERS])
        elif step:
            doc = texts.of(step).row(row, named=True)
            yield _example(f"dropped {step}", reason, draw, doc, duplicate_of=doc.get("duplicate_of"))
    for row in (
        frame.select("doc", "_copies")
        .filter(
            pl.col("_copies") > 1, frame["_reason"].str.ends_with("duplicate").is_in([True], nulls_equal=True).not_()
        )
        .top_k(CLUSTERS, by=["_copies", "doc"])["doc"]
    ):
        doc = frame.row(row, named=True)
        yield _example("clusters", "", -doc["_copies"], doc, copies=doc["_copies"], dropped_by=doc["_dropped_by"])


def _histogram(of: str, measure: Measure, record: Record, shard: Shard, texts: _Texts) -> Iterator[Row]:
    """A value's place is twice the number of limits below it, plus one if it is one of them."""
    step, comparison, frame = measure.step, measure.comparison, texts.of(measure.step)
    reached = record.reached(step, shard.source)
    applies = reached & expression(step.where).fill_null(False) if step.where and not step.generates else reached
    verdicts = [parsed(tree) for tree in comparison.dropped_if] if comparison else [pl.lit(False)] * 2
    found = frame.select(
        "doc", value=measure.value(), reached=reached, applies=applies, if_false=verdicts[0], if_true=verdicts[1]
    )
    yield of, "skipped", int((found["reached"] & ~found["applies"]).sum()), 0, None, None
    found = found.filter("applies")
    kind: Any = np.float32 if found["value"].dtype == pl.Float32 else np.float64  # as the rule compares them
    values, grid = found["value"].cast(pl.Float64).to_numpy().astype(kind), measure.grid().astype(kind)
    places = np.where(np.isnan(values), -1, np.searchsorted(grid, values) + np.searchsorted(grid, values, "right"))
    cases = found["if_false"].to_numpy() * 2 + found["if_true"].to_numpy()
    for code, count in zip(*np.unique(places * 4 + cases, return_counts=True), strict=True):
        yield of, str(code), int(count), 0, None, None
    if comparison:
        holds = frame.select(parsed(comparison.holds)).to_series()[found["doc"]].fill_null(False).to_numpy()
        dropped, distance = np.where(holds, cases & 1, cases >> 1) > 0, abs(values - comparison.limit)
        for side, rows in (("dropped", dropped), ("kept", ~dropped)):
            near = np.flatnonzero(rows & ((cases == 1) | (cases == 2)))
            for row in near[np.argsort(distance[near], kind="stable")[:EXAMPLES]].tolist():
                doc = frame.row(found["doc"][row], named=True)
                yield _example(f"near {of}", side, float(distance[row]), doc, value=float(f"{values[row]:.6g}"))
