"""`report.html`: one file that works offline. All data reaches it as JSON, and the page shows that only as text."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from curate.engine.dates import DATE
from curate.engine.run import Finished
from curate.engine.shuffle import Parts
from curate.formats.manifest import Manifest
from curate.report import survey, tables
from curate.report.card import card
from curate.steps.clean.pii import Pii

_PAGE = Path(__file__).with_name("page")
_SHOWN_CHARACTERS, _MOST_EXAMPLES_BYTES = 600, 3_000_000
_HOSTS, _DOMAINS = 15, 11


def describe(run: Finished) -> dict[str, bytes]:
    """The files that say what a dataset is. The same dataset keeps the report of the run that made it."""
    kept = run.output.read("report.html") if run.previous == run.manifest else None
    return {"README.md": card(run.manifest).encode(), "report.html": kept or _report(run).encode()}


def _report(run: Finished) -> str:
    record, store, manifest = run.record, run.store, run.manifest
    with run.executor.stage("report", 0):
        by_place = {shard.place: shard for shard in record.shards}
        rows = survey.merged([])
        summary = record.model_copy(update={"shards": [], "results": [], "written": None})
        tasks = [
            partial(survey.survey, store, summary, group, [by_place[s.made_from] for s in group if s.made_from])
            for group in survey.groups(record.shards)
        ]
        for table in Parts(run.executor, store, tasks):
            rows = survey.merged([rows, table])
    found = {of: part for (of,), part in rows.partition_by("of", as_dict=True).items()}
    hide = Pii().hide if run.examples else None
    shown = min(_SHOWN_CHARACTERS, _MOST_EXAMPLES_BYTES // 12 // max(rows["example"].count(), 1))

    def examples(of: str) -> dict[str, list[dict[str, Any]]]:
        by_key: dict[str, list[dict[str, Any]]] = {}
        for key, example in found[of].select("key", "example").iter_rows() if of in found and hide else ():
            by_key.setdefault(key, []).append(_masked(json.loads(example), lambda texts: run.hide(hide(texts)), shown))  # type: ignore[misc]
        return by_key

    def sums(of: str) -> list[tuple[str, int, int]]:
        return found[of].select("key", "count", "size").rows() if of in found else []

    def hosts(of: str) -> list[tuple[str, int]]:
        top = sums(of)[:_HOSTS] if hide else []
        return list(
            zip(run.hide(Pii().hide([host for host, _, _ in top])), (count for _, count, _ in top), strict=True)
        )

    measures = survey.measures(record, store.get(record.blank).schema)
    data = {
        "title": _title(manifest),
        "size": tables.size(manifest),
        "counts": manifest["counts"],
        "warnings": tables.warnings(manifest),
        "steps": [
            {
                "name": step.name,
                "reasons": manifest["counts"]["dropped"].get(step.name, {}),
                "examples": examples(f"dropped {step.name}"),
            }
            for step in record.steps
        ],
        "funnel": [
            {"source": source, "left": {int(done): [count, size] for done, count, size in sums(f"funnel {source}")}}
            for source in manifest["sources"]
        ],
        "measures": [
            chart | {"examples": examples(f"near measure {number}")}
            for number, measure in enumerate(measures)
            if (chart := _chart(measure, sums(f"measure {number}")))
        ],
        "clusters": examples("clusters").get("", []),
        "hosts": {"kept": hosts("kept hosts"), "dropped": hosts("dropped hosts")},
        "spending": tables.spending(manifest),
        "rewrites": [
            {"step": step.name, "examples": examples(f"rewrites {step.name}")}
            for step in record.steps
            if step.generates
        ],
        "mixture": manifest["mixture"] and {"table": tables.mixture(manifest), "phases": _phases(manifest)},
        "seconds": list(run.seconds.items()),
        "changes": run.previous and list(_changes(run.previous, manifest)),
    }
    return _page(data)


def _title(manifest: Manifest) -> str:
    output = manifest["pipeline"]["output"]
    path = output if isinstance(output, str) else output.get("path") or output["value"]
    return Path(path.replace(DATE, manifest["date"] or "")).name


def _masked(example: dict[str, Any], hide: Callable[[list[str]], list[str]], shown: int) -> dict[str, Any]:
    texts = {name: value for name, value in example.items() if isinstance(value, str)}
    return example | {
        name: text[:shown] + "…" * (len(text) > shown)
        for name, text in zip(texts, hide(list(texts.values())), strict=True)
    }


def _chart(measure: survey.Measure, sums: list[tuple[str, int, int]]) -> dict[str, Any] | None:
    """A histogram's bars; and for each limit in their range, how many documents the step would keep."""
    counted = {key: count for key, count, _ in sums}
    skipped, grid, comparison = counted.pop("skipped", 0), measure.grid(), measure.comparison
    codes, counts = np.array([int(code) for code in counted], int), np.array(list(counted.values()), int)
    places, cases = codes // 4, codes % 4
    if not (places >= 0).any() or (not comparison and len(set(places[places >= 0])) == 1):
        return None
    # A bar holds the values from one limit up to the next.
    below = np.bincount(((places[places >= 0] - 1) // 2).clip(0), counts[places >= 0], len(grid))
    chart = {
        "step": measure.step.name,
        "label": measure.label,
        "bars": [[grid[n], int(below[n])] for n in np.flatnonzero(below)],
    }
    if not comparison:
        return chart
    real, used = int(np.searchsorted(grid, comparison.limit)), np.flatnonzero(below)
    # Limits between which no value lies would all keep the same.
    stops = np.union1d(np.concatenate([used, used + 1, used + 2]).clip(0, len(grid) - 1), [real])
    compare = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}[comparison.sign]
    dropped = np.where(compare(places, 2 * stops[:, None] + 1), cases & 1, cases >> 1)
    kept = skipped + (1 - dropped) @ counts
    return chart | {
        **comparison.model_dump(include={"sign", "limit", "option", "reason"}),
        "drops": measure.step.drops,
        "drops_if_true": bool(
            counts[cases == 1].sum() > counts[cases == 2].sum()
            or (not (cases == 2).any() and comparison.reason != "condition_false")
        ),
        "reached": int(skipped + counts.sum()),
        "stops": [[limit, count] for limit, count in zip(grid[stops].tolist(), kept.tolist(), strict=True)],
    }


def _phases(manifest: Manifest) -> list[list[tuple[str, int, int]]]:
    """Planned and achieved tokens, of the largest domains and of all others together."""
    rows = [
        (n, name, entry["planned"], entry["tokens"])
        for n, phase in enumerate(manifest["mixture"])
        for name, entry in phase.items()
    ]
    table = pl.DataFrame(rows, ["phase", "name", "planned", "tokens"], orient="row")
    largest = table.group_by("name").agg(pl.sum("planned")).sort("planned", "name", descending=True)["name"][:_DOMAINS]
    name = pl.when(pl.col("name").is_in(largest.implode())).then("name").otherwise(pl.lit("all others"))
    grouped = table.group_by("phase", name, maintain_order=True).agg(pl.sum("planned", "tokens"))
    return [grouped.filter(phase=n).drop("phase").rows() for n in range(len(manifest["mixture"]))]


def _changes(before: Manifest, after: Manifest) -> Iterator[tuple[str, str, str]]:
    def facts(manifest: Manifest) -> dict[str, str]:
        pipeline, counts = dict(manifest["pipeline"]), manifest["counts"]
        steps = zip(manifest["steps"], pipeline.pop("steps", None) or (), strict=False)
        settings = {
            step["name"]: next(iter(item.values())) or "present" if isinstance(item, dict) else "present"
            for step, item in steps
        }
        inputs = {
            name: {key: source[key] for key in ("files", "read") if key in source}
            for name, source in manifest["sources"].items()
        }
        tree = pipeline | {"steps": settings, "input": inputs, "model": manifest["models"], "documents": counts}
        return dict(_flat("", tree))

    old, new = facts(before), facts(after)
    yield from ((key, old.get(key, ""), new.get(key, "")) for key in new | old if old.get(key) != new.get(key))


def _flat(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat(f"{path}.{key}".lstrip("."), inner)
    else:
        yield (
            path,
            (f"{value:,}" if type(value) is int else value if isinstance(value, str) else json.dumps(value))[:300],
        )


def _page(data: dict[str, Any]) -> str:
    script = "\n".join((_PAGE / name).read_text("utf-8") for name in ("chart.umd.min.js", "report.js"))
    parts = {
        "HASH": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "STYLE": (_PAGE / "report.css").read_text("utf-8"),
        "SCRIPT": script,
        "DATA": json.dumps(data, separators=(",", ":"), allow_nan=False).replace(
            "<", "\\u003c"
        ),  # last: it is users' text
    }
    pieces = (_PAGE / "report.html").read_text("utf-8").split("$")
    return "".join(parts[piece] if number % 2 else piece for number, piece in enumerate(pieces))
