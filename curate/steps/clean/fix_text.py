"""`fix_text`: undo damage from wrong encodings."""

import re
import unicodedata
from functools import cache

import numpy as np
import polars as pl

from curate.kernels.flags import flags_in
from curate.kernels.jit import Array, table
from curate.kernels.unicode import CODE_POINTS
from curate.steps.arrays import replace_rows, utf8
from curate.steps.base import Edit

_NOT_ASCII, _CONTROL, _MAY_COMPOSE = 1, 2, 4
_LINE_ENDS = r"\r\n?|[\x0b\x0c\x85\u2028\u2029]"
_CONTROLS = r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\ufeff]"  # terminal colours go whole
_PIECES = re.compile(r"[^\n]{1,2000}(?:[\n ]|$)|[^\n]{1,2000}|\n")  # ftfy's time grows faster than its input


class FixText(Edit):
    """Repair mojibake such as `cafÃ©`, remove control characters, and normalise Unicode."""

    mojibake: bool = True
    """Repair text that was decoded with the wrong encoding, by ftfy."""
    control_characters: bool = True
    """Remove them, but for tabs, and make each line end a line feed."""
    nfc: bool = True
    """Compose accents with their letters."""

    holds_gil = False  # ftfy does, but few pages need it

    def edit(self, docs: pl.DataFrame) -> pl.DataFrame:
        text = docs["text"]
        flags = flags_in(*utf8(text), _flags())
        if self.mojibake:  # first, since control characters are part of the evidence
            from ftfy import fix_encoding

            rows = np.flatnonzero(flags & _NOT_ASCII)
            suspects = rows[text[rows].str.contains(_badness()).to_numpy()].tolist()
            text = replace_rows(text, {row: "".join(map(fix_encoding, _PIECES.findall(text[row]))) for row in suspects})
            flags[suspects] |= _CONTROL | _MAY_COMPOSE
        if self.control_characters:
            rows = np.flatnonzero(flags & _CONTROL)
            text = _replaced(text, rows, text[rows].str.replace_all(_LINE_ENDS, "\n").str.replace_all(_CONTROLS, ""))
        if self.nfc:
            rows = np.flatnonzero(flags & _MAY_COMPOSE)
            text = _replaced(text, rows, text[rows].str.normalize("NFC"))
        return text.to_frame()


def _replaced(text: pl.Series, rows: Array, values: pl.Series) -> pl.Series:
    return replace_rows(text, dict(zip(rows, values, strict=True)))


@cache
def _badness() -> str:
    """ftfy's own test of whether a text needs it, for Polars' far faster regular expressions."""
    from ftfy.badness import BADNESS_RE

    # In verbose mode only Python keeps the spaces inside brackets, and calls just ASCII ones spaces.
    token = re.compile(r"(\[[^\]]*\]|\\.)|#.*|\s", re.ASCII)
    return "(?m)" + token.sub(lambda match: match[1] or "", BADNESS_RE.pattern)


@table
def _flags() -> Array:
    flags, controls = np.zeros(CODE_POINTS, np.uint8), re.compile(f"{_LINE_ENDS}|{_CONTROLS}")
    flags[0x80:] = _NOT_ASCII
    for code in range(CODE_POINTS):
        character = chr(code)
        joins = unicodedata.category(character)[0] == "M" or 0x1160 <= code <= 0x11FF  # the latter: parts of Hangul
        if joins or not unicodedata.is_normalized("NFC", character):
            flags[code] |= _MAY_COMPOSE
        elif controls.match(character):
            flags[code] |= _CONTROL
    return flags
