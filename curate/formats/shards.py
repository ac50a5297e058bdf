"""The output's options, and writing one shard. The same documents always give the same bytes."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip
from pydantic import Field, model_validator

from curate.formats.tokens import SUFFIXES
from curate.steps.arrays import utf8
from curate.steps.options import Location, OptionError, Options, Size

_GROUP_BYTES = 16 << 20

SIZE = (pl.col("text").str.len_bytes().cast(pl.Int64) + pl.col("meta").str.len_bytes()).alias("size")
"""What a document counts for in `shard_size`."""


class Output(Options):
    """The dataset to write."""

    path: Location
    """A folder, or an object store's URL, that is new, empty, or holds an earlier dataset to replace."""
    format: Literal["parquet", "jsonl", "megatron", "nanotron"] = "parquet"
    """Text with all columns; or only token ids, for which the pipeline must name its `tokenizer`."""
    compression: Literal["zstd", "gzip", "none"] = "zstd"
    shard_size: Size = Field(128_000_000, le=1_000_000_000)
    """About how much `text` and `meta` go in a shard, before compression. A worker holds one in memory."""
    split_by: Literal["domain", "source"] | None = None
    """A folder of shards for each domain. Without `mix.domains`, those are the sources."""
    eos_token: str | None = None
    """What ends a document in shards of ids. Default: the tokenizer's own."""
    examples: bool = True
    """Show excerpts of documents, dropped ones too, and their sites in `report.html`. Personal data in them is
    masked."""
    allow_empty: bool = False
    """Publish a dataset even if it has no documents."""

    shorthand = "path"

    @model_validator(mode="after")
    def _is_folder(self) -> Self:
        if Path(self.path).exists() and not Path(self.path).is_dir():
            raise OptionError(f"{self.path} is a file. The output is a folder of shards.", "path")
        unused = "compression" if self.format in SUFFIXES else "eos_token"
        if unused in self.model_fields_set:
            raise OptionError(f"it does not apply to the format {self.format}.", unused)
        return self

    def suffixes(self) -> tuple[str, ...]:
        """The endings of a shard's files."""
        endings = {"zstd": ".jsonl.zst", "gzip": ".jsonl.gz", "none": ".jsonl"}
        return SUFFIXES.get(self.format) or (".parquet" if self.format == "parquet" else endings[self.compression],)

    def write(self, documents: pl.DataFrame, file: Path) -> None:
        """Write a shard of text."""
        if self.format == "parquet":
            self._write_parquet(documents, file)
        else:
            self._write_jsonl(documents, file)

    def _write_parquet(self, documents: pl.DataFrame, file: Path) -> None:
        kinds = documents.schema
        with pq.ParquetWriter(
            file,
            documents.clear().to_arrow().schema,
            compression=self.compression,
            compression_level=None if self.compression == "none" else 1,
            use_dictionary=["source"],
            write_statistics=["source", *(name for name in kinds if kinds[name].is_numeric())],
            store_schema=False,  # so that readers see plain strings
        ) as writer:
            for group in _groups(documents):
                writer.write_table(group.to_arrow().combine_chunks())

    def _write_jsonl(self, documents: pl.DataFrame, file: Path) -> None:
        # `meta` is JSON already, so it is set between the encoded columns before and after it.
        at = documents.columns.index("meta")
        before, after = documents.columns[:at], documents.columns[at + 1 :]
        opening = pl.struct(before).struct.json_encode().str.strip_suffix("}")
        closing = "," + pl.struct(after).struct.json_encode().str.strip_prefix("{") if after else pl.lit("}")
        line = pl.concat_str(opening, pl.lit(',"meta":'), "meta", closing, pl.lit("\n"))
        with file.open("wb") as raw, self._compressed(raw) as stream:
            for group in _groups(documents):
                data, offsets = utf8(group.select(line).to_series())
                stream.write(data[offsets[0] : offsets[-1]].data)

    def _compressed(self, raw: Any) -> Any:
        if self.compression == "gzip":
            return igzip.IGzipFile(filename="", mode="wb", fileobj=raw, mtime=0)
        return pa.CompressedOutputStream(raw, "zstd") if self.compression == "zstd" else nullcontext(raw)


def _groups(documents: pl.DataFrame) -> Iterator[pl.DataFrame]:
    group = documents.select(SIZE.cum_sum() - SIZE).to_series().to_numpy() // _GROUP_BYTES
    starts = np.flatnonzero(np.diff(group, prepend=-1)).tolist()
    for start, end in pairwise([*starts, len(documents)]):
        yield documents[start:end]
