"""Samples of text for proxies, from datasets in any format, and the small tokenizer that they all share."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tokenizers

from curate.engine.store import Store, Stored
from curate.errors import CurateError, PipelineError, public_url
from curate.formats.folder import DatasetFolder
from curate.formats.manifest import Manifest, token_format
from curate.kernels.text import combine
from curate.models.tokenizer import tokenizer_file
from curate.sources.earlier import ORIGINAL_SOURCE
from curate.sources.files import Storage, list_files
from curate.sources.read import batches
from curate.sources.source import Source
from curate.steps.arrays import row_hashes
from curate.steps.dedup.decontaminate import Decontaminate
from curate.steps.options import OptionError, model_name
from curate.training.proxies.runs import Size

BYTES = pl.col("text").str.len_bytes().cast(pl.Int64)

_FILES = 64  # of a large dataset, evenly spread
_POOL_BYTES_PER_TOKEN = 12  # enough for each seed to draw other documents
_TOKENIZER_BYTES = 4 << 20


def pool(frames: Iterable[pl.DataFrame], size: Size, share: float = 1) -> pl.DataFrame:
    """A sample of `text` that is some times what a run reads, in its order."""
    limit, sample, seen = _POOL_BYTES_PER_TOKEN * size.tokens * share, pl.DataFrame(), 0
    for frame in frames:
        places = np.arange(seen, seen := seen + len(frame))
        # One book must not be all that a small run reads.
        frame = frame.select(
            pl.col("text").str.head(max(size.tokens // 20, 8192)), place=places, draw=combine(places, 0)
        )
        sample = pl.DataFrame(
            pl.concat([sample, frame]).sort("draw").filter(BYTES.cum_sum() - BYTES < limit).to_arrow()
        )
    return sample.sort("place").select("text") if seen else pl.DataFrame(schema={"text": pl.String})


def read(
    location: str, storage: Storage, tokenizer: str | None = None
) -> tuple[Iterator[pl.DataFrame], Manifest | None]:
    """The texts of a dataset or of any files; and the manifest, if there is one."""
    dataset = DatasetFolder(location, dict(storage))
    manifest = dataset.manifest() if "://" not in location or not re.search(r"[*?]", location) else None
    if manifest and manifest.get("token_format"):
        return _decoded(dataset, manifest, tokenizer), manifest
    source = Source(path=[location])
    try:
        files, _ = list_files(source.path, storage)
    except OptionError as error:
        raise PipelineError(str(error)) from None

    def frames() -> Iterator[pl.DataFrame]:
        found = 0
        for parse in batches("proxy", source, files[:: max(len(files) // _FILES, 1) if manifest else 1], storage):
            found += len(documents := parse().documents)
            yield documents
        if not found:
            raise CurateError(f"{public_url(location)} has no document with a field `text`.")

    return frames(), manifest


def _decoded(dataset: DatasetFolder, manifest: Manifest, tokenizer: str | None) -> Iterator[pl.DataFrame]:
    format = token_format(manifest)
    assert format
    try:
        decoder = tokenizers.Tokenizer.from_file(tokenizer_file(model_name(tokenizer or format.tokenizer)))
    except (ValueError, PipelineError):
        raise PipelineError(
            f"the ids in {public_url(dataset.folder.location)} are those of {format.tokenizer}. Say where "
            "that is with --tokenizer."
        ) from None
    if 1 + max(decoder.get_vocab().values()) != format.vocabulary:
        raise PipelineError(
            f"{public_url(dataset.folder.location)} was not written with the tokenizer {tokenizer or format.tokenizer}."
        )
    for shard in manifest["shards"][:: max(len(manifest["shards"]) // _FILES, 1)]:
        ids = np.frombuffer(dataset.folder.read(shard["path"]) or b"", format.dtype)
        starts, ends = format.spans(dataset.folder.read(next(iter(shard["indexes"]))))
        texts = (ids[start + format.added - 1 : end - 1].tolist() for start, end in zip(starts, ends, strict=True))
        yield pl.DataFrame({"text": decoder.decode_batch(list(texts), skip_special_tokens=False)})


def evaluation(given: list[str], storage: Storage, size: Size) -> pl.DataFrame:
    """`domain` and `text`. A domain is one of `given`, as DATA or NAME=DATA; or a source of a dataset of ours."""
    by_domain: dict[str, list[pl.DataFrame]] = {}
    for each in given:
        named = not os.path.exists(each) and re.fullmatch(r"([\w.-]+)=(.+)", each)
        name, location = named.groups() if named else (Path(public_url(each)).name.split(".")[0], each)
        for frame in read(location, storage)[0]:
            split = ORIGINAL_SOURCE in frame and not named
            for (domain,), part in frame.group_by(ORIGINAL_SOURCE if split else pl.lit(name), maintain_order=True):
                by_domain.setdefault(domain, []).append(part.select("text"))
    share = 1 / (_POOL_BYTES_PER_TOKEN * 4 * len(by_domain) ** 0.5)  # evaluating then costs a tenth of training
    texts = {
        domain: (frame.select(pl.col("text").str.head(2000)) for frame in frames)
        for domain, frames in by_domain.items()
    }
    return pl.concat(pool(frames, size, share).with_columns(domain=pl.lit(domain)) for domain, frames in texts.items())


def seen_in(training: pl.DataFrame, evaluation: pl.DataFrame) -> int:
    """How many texts of the evaluation occur in some training texts, whole or in large part."""
    items = evaluation.select(pl.int_range(pl.len()).cast(pl.String).alias("id"), "text")
    found = set(items.filter(pl.Series(np.isin(row_hashes(items, ["text"]), row_hashes(training, ["text"]))))["id"])
    with suppress(PipelineError):  # they are all too short to look for
        overlaps = (
            Decontaminate(against="").given(lambda: items).measure(training.select("text", _ancestors=pl.lit("")))
        )
        found.update(overlaps.filter(pl.col("overlap") >= 0.4)["item"].drop_nulls())
    return len(found)


def tokenized(
    pools: dict[str, pl.DataFrame], held: pl.DataFrame, size: Size, store: Store
) -> tuple[dict[str, Stored], Stored]:
    """Under a byte-level BPE learned from all pools alike. A large vocabulary would be nearly all of a small model."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = bytewise = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    options: dict[str, Any] = {
        "special_tokens": ["<end>"],
        "initial_alphabet": sorted(bytewise.alphabet()),
        "show_progress": False,
    }
    even = (
        each[np.argsort(row_hashes(each, ["text"]))].filter(BYTES.cum_sum() - BYTES < _TOKENIZER_BYTES / len(pools))
        for each in pools.values()
    )
    tokenizer.train_from_iterator(
        pl.concat(even)["text"], tokenizers.trainers.BpeTrainer(vocab_size=size.vocabulary, **options)
    )
    tokenizer.encode_special_tokens = True

    def stored(texts: pl.DataFrame) -> Stored:
        encodings = (tokenizer.encode_batch_fast(some["text"].to_list()) for some in texts.iter_slices(1024))
        ids = pl.concat(pl.Series([each.ids for each in some], dtype=pl.List(pl.UInt16)) for some in encodings)
        return Stored(store, store.put(texts.with_columns(ids=ids, bytes=BYTES).drop("text").rechunk()))

    return {name: stored(texts) for name, texts in pools.items()}, stored(held)
