"""How many tokens each phase takes from each domain, in exact arithmetic."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

from curate.errors import suggest
from curate.mix.options import Mix, Shares
from curate.steps.options import OptionError


class Supply(NamedTuple):
    """A domain's tokens."""

    unique: int
    natural: int
    """In one pass: more, where documents are repeated by their cluster size."""
    most: int


def budgets(mix: Mix, supply: Mapping[str, Supply]) -> list[dict[str, int]]:
    """For each phase, its domains' tokens. Raises `OptionError` with the nearest plan if this one cannot be met."""
    schedule = mix.schedule()
    for keys, name in mix.named_domains():
        if name not in supply:
            raise OptionError(f"no kept document is in a domain '{name}'. {suggest(name, list(supply)[:100])}", *keys)
    for name, (tokens, _, _) in supply.items():
        if tokens and mix.omits(name):
            raise OptionError(
                f"'{name}' has {tokens:,} tokens of kept documents, but no phase names it. "
                f"Give it a weight, or `{name}: 0` to leave it out."
            )
    phases = []
    for (keys, _, shares), part in zip(schedule, _normalised(share for _, share, _ in schedule), strict=True):
        weights = {name: weight for name, weight in _weights(shares, supply, mix, keys).items() if weight}
        if not weights:
            raise OptionError("this leaves no domain that has documents.", *keys)
        phases.append({name: part * share for name, share in zip(weights, _normalised(weights.values()), strict=True)})
    overall = {name: Fraction(share) for name in supply if (share := sum(phase.get(name, 0) for phase in phases))}
    for name in overall:
        if not supply[name].unique:
            raise OptionError(f"'{name}' has a weight, but no kept documents. Set its weight to 0, or keep more.")
    total = mix.tokens or math.floor(
        min(min(supply[name].natural, supply[name].most) / overall[name] for name in overall)
    )
    scarcest = min(overall, key=lambda name: supply[name].most / overall[name])
    if total * overall[scarcest] > supply[scarcest].most:
        raise OptionError(_impossible(mix, supply, overall, scarcest, total), "tokens")
    counts = iter(_apportion([total * share for phase in phases for share in phase.values()]))
    return [{name: next(counts) for name in phase} for phase in phases]


def capped(total: Fraction, weights: Mapping[str, Fraction], caps: Mapping[str, Fraction]) -> dict[str, Fraction]:
    """Divide a total by weight. What one cannot take is shared among the others."""
    amounts, weight_left = {}, sum(weights.values(), Fraction())
    for name in sorted(weights, key=lambda name: caps[name] / weights[name]):
        amounts[name] = min(total * weights[name] / weight_left, caps[name])
        total, weight_left = total - amounts[name], weight_left - weights[name]
    return {name: amounts[name] for name in weights}


def _weights(
    shares: Shares, supply: Mapping[str, Supply], mix: Mix, keys: tuple[str | int, ...]
) -> Mapping[str, float | Fraction]:
    if shares.weights is not None:
        return shares.weights
    sizes = {name: each.natural for name, each in supply.items() if each.unique}
    if shares.unimax:
        caps = {
            name: min(Fraction(str(shares.unimax)) * size, Fraction(supply[name].most)) for name, size in sizes.items()
        }
        if (mix.tokens or 0) > sum(caps.values()):
            raise OptionError(
                f"with no domain used more than {min(shares.unimax, mix.max_epochs):g} time(s) there are "
                f"{math.floor(sum(caps.values())):,} tokens, not {mix.tokens:,}. Lower `tokens`, or raise `unimax` "
                f"and `max_epochs` to {math.ceil((mix.tokens or 0) / sum(sizes.values()))}.",
                *keys,
                "unimax",
            )
        return capped(Fraction(mix.tokens), dict.fromkeys(sizes, Fraction(1)), caps) if mix.tokens else sizes
    largest, factors = max(sizes.values(), default=1), shares.upsample or {}
    tempered = {
        name: (size / largest) ** (1 / shares.temperature) if shares.temperature else size
        for name, size in sizes.items()
    }
    return {name: Fraction(str(size)) * Fraction(str(factors.get(name, 1))) for name, size in tempered.items()}


def _impossible(mix: Mix, supply: Mapping[str, Supply], overall: dict[str, Fraction], scarcest: str, total: int) -> str:
    (unique, _, most), needed = supply[scarcest], total * overall[scarcest]
    by_epochs = most >= math.floor(mix.max_epochs * unique) - 1
    limit = f"max_epochs is {mix.max_epochs:g}" if by_epochs else f"its `select` allows {most:,}"
    ways = [f"lower `tokens` to {math.floor(most / overall[scarcest]):,}"]
    ways += [f"raise max_epochs to {math.ceil(needed / unique)}"] if by_epochs else ["raise `max_copies`"]
    nearest = capped(Fraction(total), overall, {name: Fraction(supply[name].most) for name in overall})
    if sum(nearest.values()) == total and len(nearest) <= 20:
        # The capped ones are rounded down and the others up, so that the weights as printed do work.
        rounded = {
            n: (math.floor if t == supply[n].most else math.ceil)(t * 100_000 / total) / 1000
            for n, t in nearest.items()
        }
        weights = ", ".join(f"{name}: {rounded.get(name, 0):g}" for name in supply)
        ways.append(f"use the nearest shares that fit{' (over all phases)' * bool(mix.phases)}: {{{weights}}}")
    return (
        f"'{scarcest}' must give {round(needed):,} tokens, but has {unique:,} and {limit}. Either {'; or '.join(ways)}."
    )


def _normalised(weights: Iterable[float | Fraction]) -> list[Fraction]:
    exact = [Fraction(str(weight)) for weight in weights]
    total = sum(exact)
    return [weight / total for weight in exact]


def _apportion(amounts: Sequence[Fraction]) -> list[int]:
    """Whole numbers, each within 1 of its amount, with the same sum."""
    return [after - before for before, after in pairwise([0, *map(round, accumulate(amounts))])]
