"""The figures and examples of a report. Each shard gives sums and its best examples, and those of two shards merge."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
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
_GROUP_BYTES, _GROUP_SHARDS = 256 << 20, 200
CHARACTERS = 1500  # more than is shown, so that nothing to be masked is cut in two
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


def survey(store: Store, record: Record, shards: list[Shard], originals: list[Shard]) -> pl.DataFrame:
    """Some shards of one source, taken as one table. For rewrites, `originals` are the shards of their parents."""
    texts, source = _Texts(store, record, shards), shards[0].source
    frame = texts.before(len(record.steps))
    parents = _Texts(store, record, originals).of(source) if originals else None
    rows = [*_funnel(record, source, texts), *_examples(frame, texts, parents)]
    numbered = enumerate(measures(record, frame.schema))
    for _, own in groupby(numbered, lambda pair: pair[1].step.name):
        rows += _histograms(dict(own), record, source, texts)
    hosts = frame.select(key=_HOST, of=pl.when(KEPT).then(pl.lit("kept hosts")).otherwise(pl.lit("dropped hosts")))
    counted = hosts.drop_nulls().group_by("of", "key").agg(count=pl.len().cast(pl.Int64))
    return merged([pl.DataFrame(rows, ROWS, orient="row"), counted])


def groups(shards: list[Shard]) -> Iterator[list[Shard]]:
    """A survey costs much the same for one shard as for several."""
    for _, own in groupby(shards, lambda shard: shard.source):
        group, size = list[Shard](), 0
        for shard in own:
            if group and (size + shard.size > _GROUP_BYTES or len(group) == _GROUP_SHARDS):
                yield group
                group, size = [], 0
            group, size = [*group, shard], size + shard.size
        yield group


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
    """Some shards as each step found them."""

    def __init__(self, store: Store, record: Record, shards: list[Shard]) -> None:
        self._store, self._record, self._shards = store, record, shards
        self._names, self._frames = [step.name for step in record.steps], dict[str | None, pl.DataFrame]()
        self._edits = {marker.removeprefix("_edit ") for shard in shards for marker, _ in shard.edits}

    def before(self, number: int) -> pl.DataFrame:
        following = next((name for name in self._names[number:] if name in self._edits), None)
        if following not in self._frames:
            frames = (self._record.documents(self._store, shard, following) for shard in self._shards)
            self._frames[following] = pl.concat(frames, how="diagonal")
        return self._frames[following]

    def of(self, step: str) -> pl.DataFrame:
        return self.before(self._names.index(step))


def _funnel(record: Record, source: str, texts: _Texts) -> Iterator[Row]:
    names = [step.name for step in record.steps]
    made_at = next((n for n, step in enumerate(record.steps) if step.generates and step.name == source), -1)
    lasted = (
        texts.before(len(names))["_dropped_by"]
        .cast(pl.Enum(names))
        .to_physical()
        .cast(pl.Int64)
        .fill_null(len(names))
        .to_numpy()
    )
    for done in range(made_at + 1, len(names) + 1):
        sizes = texts.before(done)["text"].str.len_bytes().to_numpy()[lasted >= done]
        yield f"funnel {source}", str(done), len(sizes), int(sizes.sum(dtype=np.int64)), None, None


def _example(of: str, key: str, rank: float, frame: pl.DataFrame, row: int, **more: Any) -> Row:
    shown = {name: (value := frame[name][row]) and value[:CHARACTERS] for name in ("id", "source", "url", "text")}
    return of, key, None, None, rank, json.dumps(shown | more)


def _examples(frame: pl.DataFrame, texts: _Texts, parents: pl.DataFrame | None) -> Iterator[Row]:
    fates = frame.select(
        "_dropped_by", "_reason", "_copies", draw=combine(frame["_key"].to_numpy(), 0) / 2.0**64
    ).with_row_index("row")
    drawn = fates.filter(pl.col("draw").rank("ordinal").over("_dropped_by", "_reason") <= EXAMPLES)
    for row, step, reason, _, draw in drawn.iter_rows():
        if parents is not None and step in (None, frame["source"][row]):
            before = parents["text"][parents["_key"].index_of(frame["_parent"][row]) or 0][:CHARACTERS]
            yield _example(f"rewrites {frame['source'][row]}", reason or "", draw, frame, row, original=before)
        elif step:
            survivor = frame["duplicate_of"][row] if "duplicate_of" in frame else None
            yield _example(f"dropped {step}", reason, draw, texts.of(step), row, duplicate_of=survivor)
    survivors = fates.filter(pl.col("_copies") > 1, ~pl.col("_reason").fill_null("").str.ends_with("duplicate"))
    for row, step, _, copies, _ in survivors.top_k(CLUSTERS, by=["_copies", "draw"]).iter_rows():
        yield _example("clusters", "", -copies, frame, row, copies=copies, dropped_by=step)


def _histograms(own: dict[int, Measure], record: Record, source: str, texts: _Texts) -> Iterator[Row]:
    """Those of one step. A value's place is twice the number of limits below it, plus one if it is one of them."""
    step = next(iter(own.values())).step
    frame, reached = texts.of(step.name), record.reached(step, source)
    applies = reached & expression(step.where).fill_null(False) if step.where and not step.generates else reached
    wanted = {"reached": reached, "applies": applies}
    for number, measure in own.items():
        trees = (*measure.comparison.dropped_if, measure.comparison.holds) if measure.comparison else ()
        wanted |= {f"{number}": measure.value()} | {
            f"{number} {n}": parsed(t).fill_null(False) for n, t in enumerate(trees)
        }
    found = frame.lazy().select(**wanted).with_row_index("row").filter("reached").collect()
    skipped, found = int((~found["applies"]).sum()), found.filter("applies")
    for number, measure in own.items():
        of, comparison, value = f"measure {number}", measure.comparison, found[f"{number}"]
        kind: Any = np.float32 if value.dtype == pl.Float32 else np.float64  # as the rule compares them
        values, grid = value.cast(pl.Float64).to_numpy().astype(kind), measure.grid().astype(kind)
        below = np.searchsorted(grid, values)
        places = np.where(np.isnan(values), -1, 2 * below + (grid[below.clip(0, len(grid) - 1)] == values))
        if_false, if_true, holds = (found[f"{number} {n}"].to_numpy() if comparison else 0 for n in range(3))
        counts = np.bincount(4 + places * 4 + if_false * 2 + if_true)
        yield of, "skipped", skipped, 0, None, None
        yield from ((of, str(code - 4), int(counts[code]), 0, None, None) for code in np.flatnonzero(counts).tolist())
        if comparison:
            dropped, distance = np.where(holds, if_true, if_false), abs(values - comparison.limit)
            for side, rows in (("dropped", dropped), ("kept", ~dropped)):
                near = np.flatnonzero(rows & (if_false != if_true))
                for at in near[np.argpartition(distance[near], min(EXAMPLES, len(near)) - 1)[:EXAMPLES]].tolist():
                    yield _example(
                        f"near {of}",
                        side,
                        float(distance[at]),
                        frame,
                        found["row"][at],
                        value=float(f"{values[at]:.6g}"),
                    )
