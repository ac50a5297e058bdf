"""Checking a dataset against its manifest."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip

from curate.formats.folder import DatasetFolder
from curate.formats.manifest import Manifest, all_shards, dataset_files, imbalance, token_format
from curate.formats.storage import Folder


def problems(dataset: DatasetFolder, manifest: Manifest) -> list[str]:
    """All that is wrong, a sentence each."""
    present, listed = dataset.stamps().keys(), set(dataset_files(manifest))
    found = [f"{name} is missing" for name in sorted(listed - present)]
    found += [f"{name} is not in the manifest" for name in sorted(present - listed)]
    found += filter(None, [imbalance(manifest)])
    whole = [shard for shard in all_shards(manifest) if present >= {shard["path"], *shard.get("indexes", ())}]
    with ThreadPoolExecutor(8) as pool:
        return found + list(filter(None, pool.map(lambda shard: _problem(dataset.folder, manifest, shard), whole)))


def _problem(folder: Folder, manifest: Manifest, shard: dict[str, Any]) -> str | None:
    path = shard["path"]
    for name, expected in {path: shard["sha256"], **shard.get("indexes", {})}.items():
        with folder.open(name) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected:  # type: ignore[call-overload]
                return f"{name} has changed: its checksum is not the manifest's"
    if tokens := token_format(manifest):
        starts, ends = tokens.spans(folder.read(next(iter(shard["indexes"]))))
        documents, lengths = len(starts), ends - starts
        if not lengths.sum() == shard["tokens"] == (folder.size(path) or 0) / np.dtype(tokens.dtype).itemsize:
            return f"{path} has {lengths.sum():,} tokens, and the manifest says {shard['tokens']:,}"
    else:
        with folder.open(path) as file:
            documents = pq.read_metadata(file).num_rows if path.endswith(".parquet") else _lines(file, path)
    if documents != shard["documents"]:
        return f"{path} has {documents:,} documents, and the manifest says {shard['documents']:,}"
    return None


def _lines(file: IO[bytes], path: str) -> int:
    stream = (
        igzip.open(file) if path.endswith(".gz") else pa.input_stream(file, "zstd" if path.endswith(".zst") else None)
    )
    return sum(block.count(b"\n") for block in iter(lambda: stream.read(1 << 22), b""))
