"""`pii`: mask personal data and secrets."""

import json
import re
from typing import Any, Literal, get_args

import numpy as np
import polars as pl
from pydantic import Field

from curate.errors import CurateError
from curate.kernels.text import Utf8
from curate.steps.arrays import replace_rows, utf8
from curate.steps.base import FIELDS, Edit
from curate.steps.clean.personal_data import masked
from curate.steps.options import Many

Kind = Literal["email", "ip", "phone", "card", "key"]

_PERSONAL_NUMBER = re.compile(r"(?i)card|phone|mobile|(?<![a-z])(tel|fax|cc)(?![a-z])")
_MAY_HIDE = r'\\[bf/]|\\u00[2-7a]|\\u201[0-3]|\\u0[0-5].{2,9}@|@.{0,64}\\u0[0-5]|(?i)(_ip|_tel|ip_\w+|tel_\w+)":'


class Pii(Edit):
    """Replace personal data by `<EMAIL>`, `<IP>` and so on: in `text`, `meta` and `columns`, but not `id` or `url`."""

    mask: Many[Kind] = Field(list(get_args(Kind)), min_length=1)
    """Any of: e-mail addresses, public IP addresses, phone numbers, payment card numbers, API and private keys."""

    columns = {f"{kind}_count": pl.Int32 for kind in get_args(Kind)}
    reads = ("text", "meta", FIELDS)
    shorthand = "mask"
    holds_gil = False

    def edit(self, docs: pl.DataFrame) -> pl.DataFrame:
        masker = _Masker(self.mask, len(docs))
        edited = [masker.column(column) for column in docs]
        return pl.DataFrame(edited).with_columns(**{f"{kind}_count": counts for kind, counts in masker.counts.items()})

    def hide(self, texts: list[str]) -> list[str]:
        found = {row: text for row, text, _ in masked(Utf8.of(texts), self.mask)}
        return [found.get(row, text) for row, text in enumerate(texts)]


class _Masker:
    def __init__(self, kinds: list[Kind], rows: int) -> None:
        self._kinds = kinds
        self.counts = {kind: np.zeros(rows, np.int32) for kind in get_args(Kind)}

    def column(self, column: pl.Series) -> pl.Series:
        if column.name == "text":
            found = masked(utf8(column), self._kinds)
            return replace_rows(column, {row: self._counted(row, text, kinds) for row, text, kinds in found})
        is_list = isinstance(column.dtype, pl.List)
        texts = column.cast(pl.List(pl.String)).list.join("\n") if is_list else column.cast(pl.String)
        if column.dtype not in (pl.String, pl.List(pl.String)):
            if _PERSONAL_NUMBER.search(column.name) and self._rows_with_any(_cue(column.name) + texts):
                raise CurateError(
                    f"the column '{column.name}' holds personal data as numbers, which cannot take a mask. "
                    "Take it out of `columns`, and it is masked in `meta`."
                )
            return column
        rows = self._rows_with_any(_cue(column.name) + texts)
        if is_list:
            return replace_rows(column, {row: self._value(row, column.name, column[row].to_list()) for row in rows})
        # A field may be JSON, which must stay valid, and whose escapes and underscores could hide a match.
        rows.update(column.str.contains(_MAY_HIDE).arg_true())
        return replace_rows(column, {row: self._field(row, column.name, column[row]) for row in rows})

    def _rows_with_any(self, texts: pl.Series) -> set[int]:
        return {row for row, _, _ in masked(utf8(texts), self._kinds)}

    def _counted(self, row: int, text: str, kinds: list[str]) -> str:
        for kind in kinds:
            self.counts[kind][row] += 1
        return text

    def _field(self, row: int, name: str, text: str) -> Any:
        try:
            value = json.loads(text) if text.startswith(("{", "[")) else text
            result = self._value(row, name, value)
        except (ValueError, RecursionError):
            return self._value(row, name, text)
        return result if value is text else text if result == value else json.dumps(result, ensure_ascii=False)

    def _value(self, row: int, name: str, value: Any) -> Any:
        """A field's name, such as `phone`, counts as the words before its value."""
        if isinstance(value, str) or (isinstance(value, int) and _PERSONAL_NUMBER.search(name)):
            found = masked(Utf8.of([f"{_cue(name)}{value}"]), self._kinds)
            return next((self._counted(row, text, kinds).partition(": ")[2] for _, text, kinds in found), value)
        if isinstance(value, list):
            return [self._value(row, name, item) for item in value]
        if not isinstance(value, dict):
            return value
        result: dict[str, Any] = {}
        for key, item in value.items():
            safe = self._value(row, "", key)
            result[f"{safe} {len(result)}" if safe in result else safe] = self._value(
                row, key, item
            )  # two may be equal
        return result


def _cue(name: str) -> str:
    return f"{re.sub('[^A-Za-z]', ' ', name)}: "
