"""Reading a seeded sample of each source, in a time that does not grow with it."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from curate.engine import reading
from curate.engine.cluster.executor import Executor
from curate.engine.pipeline import Pipeline
from curate.engine.store import Store, digest
from curate.formats.shards import SIZE
from curate.kernels.text import combine
from curate.sources.files import Storage
from curate.sources.read import IN_PYTHON, Batch, batches
from curate.sources.records import common_schema, conform

_SCANNED_BYTES, _LEAST_BYTES = 400 << 20, 1 << 20
_PLACES = 16
_SLOWER = 8  # for formats that are parsed in Python


class Sample(NamedTuple):
    """Of one source."""

    parsed: list[reading.Parsed]
    documents: float
    """An estimate, for the whole source; so is `size`."""
    size: float
    scanned: float
    """The share of its stored bytes that the sample was drawn from."""
    starts_only: bool
    """Of some files, only the start was read."""


def sample(
    pipeline: Pipeline, inputs: list[reading.Input], count: int, store: Store, executor: Executor
) -> dict[str, Sample]:
    """Up to `count` documents in all, as many of each source. They come from places evenly spread over its bytes."""
    each_count, most_places = max(count // len(inputs), 10), max(_PLACES * 4 // len(inputs), 1)
    tasks, owners = [], []
    for each in inputs:
        groups = list(reading.groups(each.files))
        ends = np.cumsum([sum(file.size + 1 for file in group) for group in groups])
        places = min(_PLACES, most_places)
        points = (np.arange(places) + np.random.default_rng(pipeline.spec.seed).random()) / places * ends[-1]
        chosen = range(len(groups)) if len(groups) <= places else np.unique(np.searchsorted(ends, points))
        for number in chosen:
            slow = any(file.format in IN_PYTHON for file in groups[number])
            budget = max(_SCANNED_BYTES // len(inputs) // len(chosen) // (_SLOWER if slow else 1), _LEAST_BYTES)
            tasks.append(
                partial(_scan, each.only(groups[number]), pipeline.spec.storage, budget, each_count, pipeline.spec.seed)
            )
            owners.append(each.name)
    with executor.stage("read", 0):
        scans = executor.map(tasks, [1] * len(tasks))
    samples = {}
    for each in inputs:
        own = [scan for scan, owner in zip(scans, owners, strict=True) if owner == each.name]
        merged = _merged([scan.batch for scan in own], each_count, pipeline.spec.seed)
        parsed = reading.stored(store, each.name, digest(each.name), merged)
        seen = sum(scan.documents for scan in own)
        reading.check(pipeline, each, [parsed.model_copy(update={"documents": seen})], store)
        scanned = sum(scan.stored_bytes for scan in own) / each.size() if each.size() else 1
        size = sum(scan.size for scan in own)
        samples[each.name] = Sample([parsed], seen / scanned, size / scanned, scanned, any(scan.cut for scan in own))
    return samples


class _Scan(NamedTuple):
    batch: Batch
    documents: int
    size: int
    stored_bytes: float
    cut: bool


def _scan(each: reading.Input, storage: Storage, budget: int, count: int, seed: int) -> _Scan:
    shares, kept, marks, documents = [0.0], list[Batch](), [(0.0, 0)], 0
    for parse in batches(each.name, each.source, each.files, storage, shares.append, budget // 4):
        batch = parse()
        documents, kept = documents + len(batch.documents), [_merged([*kept, batch], count, seed)]
        marks.append((shares[-1], marks[-1][1] + batch.documents.select(SIZE.sum()).item()))
        (first_share, first_size), (share, size) = marks[1], marks[-1]
        if len(marks) > 4 and first_share < share < 1 and size > first_size:
            # Readers look ahead, so it is the way since the first batch that tells stored bytes from text.
            share = min((share - first_share) * size / (size - first_size), 1)
            return _Scan(kept[0], documents, size, each.size() * share, True)
    return _Scan(_merged(kept, count, seed), documents, marks[-1][1], each.size(), False)


def _merged(found: list[Batch], count: int, seed: int) -> Batch:
    """The documents with the lowest draws, in order."""
    found = [batch for batch in found if batch.documents.width]
    if not found:
        return Batch(pl.DataFrame(), pl.DataFrame(), 0, [], [])
    schema = common_schema(batch.documents.schema for batch in found)
    documents = pl.concat(conform(batch.documents, schema).select(list(schema)) for batch in found)
    chosen = np.sort(np.argsort(combine(documents["_key"].to_numpy(), seed))[:count])
    return Batch(
        pl.DataFrame(documents[chosen].to_arrow()),  # the round trip frees the text of the others
        pl.concat(batch.rejected for batch in found),
        sum(batch.textless_pages for batch in found),
        [column for column in found[0].absent if all(column in batch.absent for batch in found)],
        list(dict.fromkeys(field for batch in found for field in batch.other_fields)),
    )
