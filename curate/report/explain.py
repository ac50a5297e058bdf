"""What happened to one document."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import polars as pl

from curate.engine.documents import Shard
from curate.engine.record import Record, RecordedStep
from curate.engine.store import Store
from curate.errors import CurateError
from curate.sources.source import BASE_COLUMNS
from curate.steps.limits import parsed
from curate.steps.sql import expression

Entry = dict[str, Any]

_MOST = 1000
_WORDS_COMPARED = 4000  # difflib is quadratic


def explain(store: Store, record: Record, wanted: str) -> list[Entry]:
    """An entry for each document with this id or, if there is none, this URL."""
    for column in ("id", "url"):
        if found := list(_find(store, record, pl.col(column) == wanted)):
            break
    else:
        raise CurateError(
            f"no document has the id or URL '{wanted}'. Records that could not be read are in the dataset's "
            "rejected.jsonl; to search, use `curate query`."
        )
    if len(found) > _MOST:
        raise CurateError(f"{len(found):,} documents have that id or URL. List them with `curate query`.")
    keys = pl.Series([row["_key"][0] for _, row in found], dtype=pl.UInt64)
    survivors = pl.Series([row.row(0, named=True).get("_survivor") for _, row in found], dtype=pl.UInt64).drop_nulls()
    others = [row.row(0, named=True) for _, row in _find(store, record, pl.col("_key").is_in(survivors.implode()))]
    generated = {step.name for step in record.steps if step.generates}
    children = _find(store, record, pl.col("_parent").is_in(keys.implode()), generated)
    rewrites = [row.row(0, named=True) for _, row in children]
    places = {
        path: store.get(table).filter(pl.col("_key").is_in(keys.implode()))["_key"]
        for path, table in (record.written or {}).items()
    }
    entries = []
    for shard, row in found:
        doc = row.row(0, named=True)
        steps = [entry for step in record.steps if (entry := _step(store, record, shard, row, step))]
        survivor = next((_brief(other) for other in others if other["_key"] == doc.get("_survivor")), None)
        columns = [name for name in row.columns if name not in (*BASE_COLUMNS, "doc") and name[0] != "_"]
        entries.append(
            _brief(doc)
            | {
                "duplicate_of": doc.get("duplicate_of"),
                "similarity": doc.get("similarity") if doc.get("duplicate_of") is not None else None,
                "survivor": survivor,
                "columns": plain(row.select(columns)) if columns else {},
                "steps": steps,
                "rewrites": [_brief(child) for child in rewrites if child["_parent"] == doc["_key"]],
                "shards": [path for path, held in places.items() for key in held if key == doc["_key"]],
            }
        )
    return entries


def plain(row: pl.DataFrame) -> dict[str, Any]:
    """One row as JSON has it."""
    return dict(json.loads(row.write_ndjson()))


def changes(before: str, after: str) -> list[tuple[str, str]]:
    """An edit, as pieces that are kept (`=`), removed (`-`) or added (`+`). Lines are compared first, then words."""
    pieces = []
    for removed, added in _differing(before.splitlines(keepends=True), after.splitlines(keepends=True)):
        for old, new in (
            _differing(*(re.findall(r"\s+|\S+", text) for text in (removed, added)))
            if removed != added
            else [(added, added)]
        ):
            pieces += [("=", old)] if old == new else [("-", old), ("+", new)]
    return [(kind, text) for kind, text in pieces if text]


def _differing(one: list[str], other: list[str]) -> list[tuple[str, str]]:
    if len(one) + len(other) > _WORDS_COMPARED * 10 or not (one and other):
        return [("".join(one), "".join(other))]
    matcher = SequenceMatcher(None, one, other, autojunk=len(one) > _WORDS_COMPARED // 10)
    return [("".join(one[a:b]), "".join(other[c:d])) for _, a, b, c, d in matcher.get_opcodes()]


def _find(
    store: Store, record: Record, condition: pl.Expr, sources: set[str] | None = None
) -> Iterator[tuple[Shard, pl.DataFrame]]:
    """By the columns as they were read, which costs no more than mapping those."""
    for shard in record.shards:
        if sources is None or shard.source in sources:
            rows = store.get(shard.documents).select(condition.arg_true()).to_series()
            frame = record.documents(store, shard) if len(rows) else pl.DataFrame()
            yield from ((shard, frame[row : row + 1]) for row in rows)


def _brief(doc: dict[str, Any]) -> Entry:
    verdict = {"kept": doc["_dropped_by"] is None, "dropped_by": doc["_dropped_by"], "reason": doc["_reason"]}
    return {name: doc[name] for name in ("id", "source", "url")} | verdict | {"text": doc["text"]}


def _step(store: Store, record: Record, shard: Shard, row: pl.DataFrame, step: RecordedStep) -> Entry | None:
    if not row.select(record.reached(step, shard.source)).item():
        return None

    def before(name: str | None) -> pl.DataFrame:
        return record.documents(store, shard, name).slice(row["doc"][0], 1) if name and shard.edits else row

    found, later = before(step.name), record.steps[record.steps.index(step) + 1 :]
    if step.where and not step.generates and not found.select(expression(step.where)).item():
        return {"name": step.name, "verdict": "skipped", "values": {}, "limits": [], "edit": None}
    edited = f"_edit {step.name}" in row and row[f"_edit {step.name}"][0] is not None
    shown = [column for column in step.columns if column[0] != "_"]
    limits = [
        {"of": each.label, "sign": each.sign, "limit": each.limit, "option": each.option}
        | plain(
            found.select(
                value=parsed(each.value),
                holds=parsed(each.holds),
                decisive=parsed(each.dropped_if[0]) != parsed(each.dropped_if[1]),
            )
        )
        for each in step.comparisons
    ]
    return {
        "name": step.name,
        "verdict": "dropped" if row["_dropped_by"][0] == step.name else "edited" if edited else "passed",
        "values": plain(row.select(shown)) if shown else {},
        "limits": limits,
        "edit": changes(found["text"][0], before(later[0].name if later else None)["text"][0]) if edited else None,
    }
