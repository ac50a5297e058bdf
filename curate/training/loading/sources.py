"""Datasets of token ids as sources of documents, read through memory maps that hold no file open."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from curate.errors import CurateError, PipelineError
from curate.formats.folder import DatasetFolder
from curate.formats.manifest import token_format
from curate.formats.tokens import TokenFormat
from curate.kernels import packing
from curate.kernels.jit import Array

_MAPS = 16_384  # well under what Linux allows a process


@dataclass(frozen=True)
class Source:
    """Shards, in order."""

    name: str
    format: TokenFormat
    files: list[tuple[str, str]]
    """Ids and index. Their names carry the dataset's hash."""
    documents: list[int]
    tokens: list[int]
    phases: list[int]
    shuffled: bool

    @cached_property
    def _firsts(self) -> Array:
        return np.cumsum([0, *self.documents])

    def locate(self, first: int, count: int, seed: int) -> Array:
        """The shard, start and length of some documents of the endless stream. Only indexes are read."""
        numbers, total = np.arange(first, first + count), int(self._firsts[-1])
        numbers = packing.permuted(numbers, total, seed) if self.shuffled else numbers % total
        found = np.empty((count, 3), np.int64)
        found[:, 0] = shards = np.searchsorted(self._firsts, numbers, "right") - 1
        order = np.argsort(shards, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
            shard = shards[rows[0]]
            starts, ends = self.format.spans(mapped(self.files[shard][1]), numbers[rows] - self._firsts[shard])
            found[rows, 1], found[rows, 2] = starts, ends - starts
        return found


def read_pieces(sources: Mapping[int, Source], pieces: Array, out: Array) -> Array:
    """Copy their tokens, end to end."""
    codes, which = np.unique(pieces[:, packing.SOURCE] << 32 | pieces[:, packing.SHARD], return_inverse=True)
    files = [sources[code >> 32].files[code & 0xFFFFFFFF][0] for code in codes.tolist()]
    maps, width = list(map(mapped, files)), np.dtype(next(iter(sources.values())).format.dtype).itemsize
    starts, lengths = pieces[:, packing.START], np.ascontiguousarray(pieces[:, packing.LENGTH])
    addresses, sizes = np.array([(each.address, each.size) for each in maps], np.int64).reshape(-1, 2)[which].T
    if (outside := (starts < 0) | (lengths < 0) | ((starts + lengths) * width > sizes)).any():
        raise CurateError(f"{files[which[outside.argmax()]]} is shorter than its index says. Run `curate verify`.")
    packing.copy_pieces(addresses + starts * width, lengths, width == 4, out)
    return out


@lru_cache(_MAPS)
def mapped(file: str) -> Any:
    """Its content."""
    with pa.memory_map(file) as opened:
        return opened.read_buffer()


def find_sources(datasets: Mapping[str, str], shuffle: bool | None) -> list[Source]:
    """A dataset is one source or, if it is the only one and has a folder for each domain, those."""
    sources = []
    for name, path in datasets.items():
        if "://" in path:
            raise PipelineError(f"{path}: the loader maps files into memory. Copy the dataset to a disk, or mount it.")
        manifest = DatasetFolder(path, {}).dataset()
        if not (format := token_format(manifest)):
            raise PipelineError(f"{path} holds text. Write it with `output.format: megatron` or `nanotron`.")
        by_name: dict[str, list[dict[str, Any]]] = {}
        for shard in manifest["shards"]:
            by_name.setdefault(shard.get("domain", name) if len(datasets) == 1 else name, []).append(shard)
        if not by_name or (len(datasets) > 1 and "domain" in manifest["shards"][0]):
            problem = "has a folder for each domain, so it must be the only dataset" if by_name else "is empty"
            raise PipelineError(f"{path} {problem}.")
        for domain, shards in by_name.items():
            files = [
                tuple(os.path.abspath(os.path.join(path, n)) for n in (s["path"], next(iter(s["indexes"]))))
                for s in shards
            ]
            documents, tokens, phases = ([shard[key] for shard in shards] for key in ("documents", "tokens", "phase"))
            shuffled = not manifest["mixture"] if shuffle is None else shuffle
            sources.append(Source(domain, format, files, documents, tokens, phases, shuffled))  # type: ignore[arg-type]
        kind = manifest["models"]["tokenizer"], format.bos, format.eos, np.dtype(format.dtype).itemsize
        if len(sources) == len(by_name):
            first = path, kind
        elif kind != first[1]:
            raise PipelineError(f"{path} and {first[0]} were written with different tokenizers or types of id.")
    return sources
