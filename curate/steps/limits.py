"""The comparisons inside a step's rules, so that values can be shown against their limits."""

import io
import json
from collections.abc import Iterator
from typing import Any

import polars as pl
from pydantic import BaseModel

from curate.steps.base import Step
from curate.steps.options import LIMIT

_SIGNS = {"Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Comparison(BaseModel):
    """`value sign limit`. Expressions are Polars' JSON, over the columns as users name them."""

    reason: str
    label: str
    sign: str
    limit: float
    option: str | None
    """The step's option that sets the limit, if there is one."""
    value: str
    holds: str
    """The comparison itself."""
    dropped_if: tuple[str, str]
    """Whether the step drops a document, were the comparison false, and were it true."""


def parsed(tree: str) -> pl.Expr:
    """One of a comparison's expressions."""
    return pl.Expr.deserialize(io.StringIO(tree), format="json")


def comparisons(step: Step) -> list[Comparison]:
    """Each distinct one of a value with a fixed number."""
    trees, found = _trees(step), dict[str, Comparison]()
    # An option sets the limits that move when it does.
    options: dict[int, str] = {}
    for name, value in step:
        if LIMIT in type(step).model_fields[name].metadata and type(value) in (int, float):
            moved = _all_sides(_trees(step.model_copy(update={name: value + 1})))
            options |= {
                n: name
                for n, (a, b) in enumerate(zip(_all_sides(trees), moved, strict=False))
                if a[-1] == value != b[-1]
            }
    for number, (reason, node, value, sign, limit) in enumerate(_all_sides(trees)):
        if (holds := json.dumps(node)) not in found:
            either = (
                pl.any_horizontal(
                    parsed(json.dumps(_replaced(tree, node, truth))).fill_null(False) for tree in trees.values()
                )
                for truth in (False, True)
            )
            found[holds] = Comparison(
                reason=reason,
                label=_label(value),
                sign=sign,
                limit=limit,
                option=options.get(number),
                value=json.dumps(value),
                holds=holds,
                dropped_if=tuple(each.meta.serialize(format="json") for each in either),
            )
    return list(found.values())


def _trees(step: Step) -> dict[str, Any]:
    def public(node: dict[str, Any]) -> Any:
        return (
            {"Column": step.public(node["Column"])}
            if node.keys() == {"Column"} and node["Column"] in step.columns
            else node
        )

    try:
        return {
            name: json.loads(rule.meta.serialize(format="json"), object_hook=public)
            for name, rule in step.drop_reasons().items()
        }
    except pl.exceptions.PolarsError:  # a user's rule with Python in it
        return {}


def _all_sides(trees: dict[str, Any]) -> list[tuple[str, Any, Any, str, float]]:
    return [(reason, *sides) for reason, tree in trees.items() for sides in _sides(tree)]


def _sides(node: Any) -> Iterator[tuple[Any, Any, str, float]]:
    match node:
        case {"BinaryExpr": {"left": left, "op": op, "right": right}} | {
            "Function": {"input": [left, right], "function": {"Sql": {"Binary": op}}}
        } if op in _SIGNS:
            for value, other, sign in ((left, right, _SIGNS[op]), (right, left, _MIRRORED[_SIGNS[op]])):
                if _columns(value) and not _columns(other):
                    limit = pl.select(parsed(json.dumps(other))).to_series()
                    if limit.dtype.is_numeric() and not limit.has_nulls():
                        yield node, value, sign, float(limit.cast(pl.String).item())
        case dict() | list():
            for child in node.values() if isinstance(node, dict) else node:
                yield from _sides(child)


def _columns(node: Any) -> list[str]:
    return list(dict.fromkeys(parsed(json.dumps(node)).meta.root_names()))


def _label(value: Any) -> str:
    names = ", ".join(_columns(value))
    return (
        names
        if "Column" in value
        else f"length({names})"
        if '"LenChars"' in json.dumps(value)
        else f"an expression of {names}"
    )


def _replaced(tree: Any, node: Any, truth: bool) -> Any:
    """A NULL value is on neither side of any limit, so there the comparison stays NULL."""
    holds = parsed(json.dumps(node))
    fixed = json.loads(pl.when(holds.is_not_null()).then(truth).meta.serialize(format="json"))
    return json.loads(json.dumps(tree), object_hook=lambda part: fixed if part == node else part)
