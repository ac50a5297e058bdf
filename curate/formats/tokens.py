"""Shards of token ids: Megatron-LM's `.bin` and `.idx`, and the `.ds` of nanotron and datatrove."""

import struct
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from curate.kernels.jit import Array, kernel

SUFFIXES = {"megatron": (".bin", ".idx"), "nanotron": (".ds", ".ds.index", ".ds.metadata")}

_HEADER = struct.Struct("<9sQBQQ")
_MEGATRON_CODES = {"uint16": 8, "int32": 4}


class TokenFormat(NamedTuple):
    """How a dataset's documents are written as ids."""

    format: Literal["megatron", "nanotron"]
    tokenizer: str
    vocabulary: int
    bos: int | None
    eos: int

    @property
    def dtype(self) -> str:
        """As each format's own tools choose it."""
        if self.format == "megatron":
            return "uint16" if self.vocabulary < 65_500 else "int32"
        return "uint16" if self.vocabulary <= 65_536 else "uint32"

    @property
    def added(self) -> int:
        """The tokens around a document."""
        return 1 + (self.bos is not None)

    def write(self, ids: Array, starts: Array, ends: Array, files: list[Path]) -> None:
        """Write these spans of `ids` as the documents of a shard, a file for each of `SUFFIXES`."""
        lengths = ends - starts + self.added
        stops = np.cumsum(lengths, dtype="<i8")
        tokens = np.empty(stops[-1], np.dtype(self.dtype).newbyteorder("<"))
        _lay_out(ids, starts, ends, -1 if self.bos is None else self.bos, self.eos, tokens)
        tokens.tofile(files[0])
        if self.format == "megatron":
            header = _HEADER.pack(b"MMIDIDX", 1, _MEGATRON_CODES[self.dtype], len(lengths), len(lengths) + 1)
            tables = (
                lengths.astype("<i4"),
                (stops - lengths) * tokens.itemsize,
                np.arange(len(lengths) + 1, dtype="<i8"),
            )
            files[1].write_bytes(header + b"".join(table.tobytes() for table in tables))
        else:
            stops.tofile(files[1])
            power = min((len(str(len(tokens))) - 1) // 3, 4)
            rounded = f"{len(tokens) / 1000**power:.3g} {' kMGT'[power].strip()}T"
            files[2].write_text(f"{self.tokenizer}|{tokens.itemsize}\n{len(tokens)}\n{rounded}", "utf-8")

    def spans(self, index: Any, rows: Array | None = None) -> tuple[Array, Array]:
        """Where some documents, or all, start and end, in tokens. `index` is the content of a shard's second file."""
        if self.format == "nanotron":
            ends = np.frombuffer(index, "<i8")
            rows = np.arange(len(ends)) if rows is None else rows
            return np.where(rows > 0, ends[rows - 1], 0), ends[rows]
        count, some = _HEADER.unpack_from(index)[3], slice(None) if rows is None else rows
        starts = np.frombuffer(index, "<i8", count, _HEADER.size + 4 * count)[some] // np.dtype(self.dtype).itemsize
        return starts, starts + np.frombuffer(index, "<i4", count, _HEADER.size)[some]


@kernel
def _lay_out(ids: Array, starts: Array, ends: Array, bos: int, eos: int, out: Array) -> None:
    size = 0
    for row in range(len(starts)):
        if bos >= 0:
            out[size], size = bos, size + 1
        for step in range(ends[row] - starts[row]):
            out[np.uint64(size + step)] = ids[np.uint64(starts[row] + step)]
        size += ends[row] - starts[row] + 1
        out[size - 1] = eos
