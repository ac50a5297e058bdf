"""Users' SQL, checked to be one whole, row-wise, deterministic expression, and run by Polars."""

import io
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

import polars as pl
from pydantic import AfterValidator

_QUOTED_OR_COMMENT = re.compile(r"'[^']*'|\"[^\"]*\"|`[^`]*`|--[^\n]*|/\*.*?\*/", re.DOTALL)
# Polars turns the clock into a constant as it parses, so this cannot be seen in the expression.
_UNREPEATABLE = re.compile(
    r"\b(?:(now|rand|random|uuid|today)\s*\(|(current_(?:date|time|timestamp)|localtime|localtimestamp)\b)", re.I
)
_MAKES_NAN = re.compile(r'"(Div|Rem|Log|Log1p|Pow|Trigonometry)"')
_DIRECTION = re.compile(r"(?:\s+(asc|desc))?(?:\s+nulls\s+last)?\s*$", re.I)


def _bare(sql: str) -> str:
    """The same length as `sql`, with quoted text and comments blanked out."""
    return _QUOTED_OR_COMMENT.sub(lambda match: " " * len(match[0]), sql)


def _split(sql: str) -> list[str]:
    """Cut at the commas that are outside brackets and quotes."""
    cuts, depth = [-1], 0
    for at, character in enumerate(_bare(sql)):
        depth += (character in "([") - (character in ")]")
        if depth < 0:
            raise ValueError(f"`{sql}` closes a bracket that it never opened.")
        if character == "," and not depth:
            cuts.append(at)
    return [sql[start + 1 : end] for start, end in zip(cuts, [*cuts[1:], len(sql)], strict=True)]


def expression(sql: str) -> pl.Expr:
    """Parse one SQL expression, or raise `ValueError`."""
    if len(_split(sql)) > 1:
        raise ValueError(f"`{sql}` is a list, not one expression. Join conditions with AND or OR.")
    if match := _UNREPEATABLE.search(_bare(sql)):
        raise ValueError(f"`{sql}` uses {match[1] or match[2]}, which differs between runs. Write a fixed value.")
    if re.search(r"\bselect\b|\bcolumns\s*\(", _bare(sql), re.I):
        raise ValueError(f"`{sql}`: subqueries and column patterns are not allowed.")
    try:
        parsed = pl.sql_expr(f"({sql}\n)")  # without the brackets, Polars ignores trailing words
    except pl.exceptions.PolarsError as error:
        cause = "" if "unable to parse" in str(error) else f" ({str(error).splitlines()[0]})"
        raise ValueError(f"`{sql}` is not one whole SQL expression{cause}.") from None
    if not set("/%^(") & set(sql):
        return parsed
    # Polars holds NaN > 0.9 true. No column holds NaN, but 0 / 0 and ln(-1) would make one.
    tree = json.loads(parsed.meta.serialize(format="json"), object_hook=_nan_to_null)
    return pl.Expr.deserialize(io.StringIO(json.dumps(tree)), format="json")


def _nan_to_null(node: dict[str, Any]) -> Any:
    if not _MAKES_NAN.search(json.dumps(node.get("Function", {}).get("function"))):
        return node
    template = pl.when(pl.col("_").cast(pl.Float64).is_not_nan()).then("_").meta.serialize(format="json")
    return json.loads(template, object_hook=lambda part: node if part == {"Column": "_"} else part)


def check_row_wise(parsed: pl.Expr, schema: Mapping[str, pl.DataType]) -> None:
    """Raise `ValueError` if an expression's value for one document depends on others."""
    if not parsed.meta.is_row_separable(schema=schema):
        raise ValueError(
            "this looks beyond one document: aggregates and windows are not allowed. "
            "To compare a document with the corpus, use the `percentile` step; to search a list, array_contains()."
        )


def compared_with(column: str, sql: str) -> list[str]:
    """The strings that `sql` tests a column against with =, <> or IN."""
    tests = re.findall(rf"\b{column}\s*(?:=|!=|<>|(?:not\s+)?in\s*\()((?:\s*'[^']*'\s*,?)+)", sql, re.I)
    return re.findall(r"'([^']*)'", " ".join(tests))


def ordering(sql: str) -> list[tuple[pl.Expr, bool]]:
    """Parse the terms of an ORDER BY into (expression, descending)."""
    terms = [(term, _DIRECTION.search(term)) for term in _split(sql)]
    return [(expression(term[: end.start()]), (end[1] or "").lower() == "desc") for term, end in terms if end]


def _valid(sql: str) -> str:
    expression(sql)
    return sql


def _valid_order(sql: str) -> str:
    ordering(sql)
    return sql


Sql = Annotated[str, AfterValidator(_valid)]
OrderBy = Annotated[str, AfterValidator(_valid_order)]
