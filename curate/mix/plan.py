"""Which documents are written, how often and where, from their sizes alone.

In a phase, a document lies as far through the phase as it does through its domain's stretch of the stream.
So the domains' shares hold all along it.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from curate.kernels.jit import Array
from curate.kernels.text import combine
from curate.mix import curriculum, validation
from curate.mix.budgets import budgets
from curate.mix.options import Mix
from curate.mix.steps import Inventory
from curate.mix.streams import REHYDRATED, by_domain, in_order, of_domain, streams, supply, uniform
from curate.steps.options import OptionError
from curate.steps.table import Table, total

_MAX_DOMAINS = 10_000
_OVERSHOOT = 0.01  # of the budget: the most that is added only so as not to fall short


class Slot(NamedTuple):
    """A shard to be written."""

    phase: int
    domain: str | None = None
    """If each has a folder."""


@dataclass(frozen=True)
class Placed:
    """A row for each document to write: `doc`, the number of its `_shard`, its `_position` there, its `_domain`."""

    copies: Table
    slots: list[Slot]


@dataclass(frozen=True)
class Plan:
    """A mixture, before any text has moved."""

    training: Placed
    validation: Placed | None
    available: dict[str, int]
    """Tokens, less those held out. `_domain` counts in this order."""
    budgets: list[dict[str, int]]
    distinct: int
    repeats: int


def plan(inventory: Inventory, rows: Table, sources: list[str], seed: int, shard_size: int, split: bool) -> Plan:
    """`rows` has what the inventory carries. With `split`, a shard holds one domain."""
    mix = inventory.mix
    found = _domains(mix, rows, sources)
    names = list(found)

    def coded(part: pl.DataFrame) -> pl.DataFrame:
        part = part.with_columns(pl.col("domain").cast(pl.Enum(names)).to_physical().cast(pl.Int64))
        return part.with_columns(key=combine(part["key"].to_numpy(), seed), u=uniform(part["key"], seed))

    documents, held = rows.map(coded), None
    if mix.validation:
        used = np.array([not mix.leaves_out(name) for name in names])
        share = mix.validation if mix.validation < 1 else mix.validation / max(np.dot(list(found.values()), used), 1)
        marked = validation.split(documents, share, seed, inventory.has_parents)
        held = marked.map(lambda part: part.filter(validation.HELD, of_domain(used)))
        documents = marked.map(lambda part: part.filter(~validation.BARRED).drop("held", "barred"))
        if share >= 1 or not total(held, pl.len()):
            amount = "all that there is" if share >= 1 else "no document. Raise it"
            raise OptionError(f"of {sum(found.values()):,} tokens, this holds out {amount}.", "validation")

    sums = (
        pl.sum("tokens"),
        (pl.col("tokens") * REHYDRATED).sum().alias("rehydrated"),
        pl.col("score").null_count(),
        pl.len(),
    )
    tokens, rehydrated, unscored, counts = by_domain(
        documents.map(lambda p: p.group_by("domain").agg(sums)), len(names), 4
    )
    supplies = {name: supply(mix, name, int(tokens[n]), int(rehydrated[n])) for n, name in enumerate(names)}
    planned = budgets(mix, supplies)
    cuts = np.cumsum([[phase.get(name, 0) for name in names] for phase in planned], axis=0)
    selections = [mix.selection(name) for name in names]
    for name, each, missing, count, wanted in zip(names, selections, unscored, counts, cuts[-1], strict=True):
        if each and wanted and ((each.quality and missing) or (each.best and missing == count)):
            raise OptionError(
                f"`{each.sql()}` is NULL for {missing:,} of the {count:,} documents of '{name}'. "
                "Score them, or list the other `domains`.",
                "select",
            )

    stream = streams(documents, selections, list(supplies.values()), cuts[-1])
    rounding = _rounding(stream, cuts[-1], np.array([each.most for each in supplies.values()]))
    point = pl.col("before") + of_domain(rounding) * pl.col("tokens")
    stream = stream.map(lambda part: part.filter(point < of_domain(cuts[-1])))
    if any(each and each.best for each in selections):  # they were chosen in order of merit, but are not to be met so
        stream = in_order(
            stream.map(lambda part: part.with_columns(at=(pl.col("copy") + pl.col("u")) / pl.col("rate")))
        )
    # After its last cut a domain may have a document's end left, which belongs to the last phase that has it.
    passed = [(point >= of_domain(cut)) & of_domain(cut < cuts[-1]) for cut in cuts]
    stream = stream.map(lambda part: part.with_columns(phase=pl.sum_horizontal(passed).cast(pl.Int64)))
    training, distinct, repeats = _placed(stream, mix, len(planned), names, shard_size, split)

    if held:
        held = in_order(held.map(lambda part: part.with_columns(at="u", rate=1.0, copy=0, phase=pl.lit(0, pl.Int64))))
    spared = _placed(held, Mix(), 1, names, shard_size, split)[0] if held else None
    return Plan(training, spared, {name: each.unique for name, each in supplies.items()}, planned, distinct, repeats)


def _domains(mix: Mix, rows: Table, sources: list[str]) -> dict[str, int]:
    """The tokens of each: first those that the pipeline names, then those that values do."""
    found: dict[str, int] = defaultdict(int)
    for part in rows.map(lambda part: part.group_by("domain").agg(pl.sum("tokens")).head(_MAX_DOMAINS + 1)):
        for name, tokens in part.iter_rows():
            found[name] += tokens
        if len(found) > _MAX_DOMAINS:
            raise OptionError(f"this makes more than {_MAX_DOMAINS:,} domains. Use fewer, coarser values.", "domains")
    unused = [name for _, name in mix.named_domains() if mix.leaves_out(name)]
    return {name: found[name] for name in [*filter(None, mix.domains), *sources, *sorted(found), *unused]}


def _rounding(stream: Table, wanted: Array, most: Array) -> Array:
    """For each domain, the point of a document, from 0 to 1, that must lie before a cut for it to be taken.

    With one point for all its cuts, a domain is within one document of its plan in every phase. The points differ,
    so that errors cancel among domains; and they are moved until the whole is not short.
    """
    into = of_domain(wanted) - pl.col("before")
    cut = stream.map(
        lambda part: part.select("domain", "tokens", into=into).filter(
            pl.col("into").is_between(1, pl.col("tokens") - 1)
        )
    )
    length, inside = by_domain(cut, len(wanted), 2)
    through, short, up = inside / length.clip(1), int(inside.sum()), np.zeros(len(wanted), bool)
    for domain in np.argsort(-through, kind="stable"):
        over = length[domain] - short
        allowed = wanted[domain] - inside[domain] + length[domain] <= most[domain]
        if short > 0 and allowed and over <= max(short, _OVERSHOOT * wanted.sum()):
            up[domain], short = True, -over
    spread, margin = (0.5 + np.arange(len(wanted)) * 0.618034) % 1, 0.5 / length.clip(1)
    points = np.where(up, np.minimum(spread, through - margin), np.maximum(spread, through + margin))
    return np.where(length > 0, points, spread)


def _placed(
    stream: Table, mix: Mix, phases: int, names: list[str], shard_size: int, split: bool
) -> tuple[Placed, int, int]:
    """Also returns how many of the rows are first copies, and how many repeats."""
    stream = stream.map(lambda part: part.with_columns(stretch=pl.col("phase") * len(names) + pl.col("domain")))
    firsts, sums = (
        pl.min("before", "at"),
        [pl.sum("tokens", "size"), (pl.col("copy") > 0).sum().alias("repeats"), pl.len()],
    )
    stretches = pl.DataFrame()
    for part in stream.map(lambda part: part.group_by("stretch").agg(firsts, *sums)):
        both = pl.concat([stretches, part.cast({"repeats": pl.Int64, "len": pl.Int64})])
        stretches = both.group_by("stretch").agg(firsts, pl.sum("tokens", "size", "repeats", "len"))
    every = pl.DataFrame({"stretch": np.arange(phases * len(names))})
    stretches = every.join(stretches, "stretch", "left", maintain_order="left").fill_null(0)

    def own(name: str) -> pl.Expr:
        return pl.lit(stretches[name]).gather(pl.col("stretch"))

    lap = ((pl.col("at") - own("at")) * pl.col("rate") + 1e-9).cast(pl.Int64)
    stream = stream.map(
        lambda part: part.with_columns(offset=pl.col("before") - own("before"), length=own("tokens"), lap=lap)
    )
    stream = curriculum.ordered(stream, mix.order) if mix.order else stream

    sizes = stretches["size"].to_numpy().reshape(phases, len(names))
    shards = -(-(sizes if split else sizes.sum(axis=1, keepdims=True)) // shard_size)
    slots = [
        Slot(phase, names[n] if split else None) for (phase, n), count in np.ndenumerate(shards) for _ in range(count)
    ]
    first = np.cumsum(shards).reshape(shards.shape) - shards
    place = partial(_place, np.broadcast_to(first, sizes.shape).ravel(), np.broadcast_to(shards, sizes.shape).ravel())
    repeats = int(stretches["repeats"].sum())
    return Placed(stream.map(place), slots), int(stretches["len"].sum()) - repeats, repeats


def _place(first: Array, shards: Array, part: pl.DataFrame) -> pl.DataFrame:
    stretch, somewhere = part["stretch"].to_numpy(), uniform(part["key"], part["copy"].to_numpy() + 2)
    position = (part["offset"].to_numpy() + part["tokens"].to_numpy() * somewhere) / part["length"].to_numpy()
    shard = first[stretch] + np.minimum((position * shards[stretch]).astype(np.int64), shards[stretch] - 1)
    return part.select("doc", _domain="domain", _position=position, _shard=shard)
