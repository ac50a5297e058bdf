"""From files to batches of documents, with every record either kept or set aside with its cause."""

import codecs
import io
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from typing import IO, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from curate.errors import CurateError, PipelineError, public_url
from curate.kernels import jsonl as kinds
from curate.kernels.text import Utf8, combine, hash_texts
from curate.sources import delimited, jsonl, pages, tables, warc
from curate.sources.earlier import Earlier, restored
from curate.sources.files import InputFile, Storage, file_system, stamp
from curate.sources.records import NO_MAIN_TEXT, NOT_UTF8, Chunk, Convert, common_schema, conform, refusal, too_large
from curate.sources.source import BASE_COLUMNS, Source
from curate.sources.streams import COMPRESSIONS, Salvage, is_damage
from curate.steps.arrays import utf8

BATCH_BYTES, BATCH_RECORDS = 32 << 20, 1 << 17
IN_PYTHON = {"html", "warc"}
"""Formats whose reading holds the GIL."""

_READERS: dict[str, Callable[[IO[bytes], Source], Iterator[Chunk]]] = {
    "json": jsonl.read_json,
    "parquet": tables.read_parquet,
    "arrow": tables.read_arrow,
    "csv": delimited.read_csv,
    "text": pages.read_text,
    "html": pages.read_html,
    "warc": warc.read_warc,
}
_TEXT_FORMATS = {"json", "csv", "text", "html"}
_ONE_DOCUMENT = {"text", "html"}


class Batch(NamedTuple):
    """About 32 MB of one source."""

    documents: pl.DataFrame
    """`id`, `text`, `url`, `meta`, the columns that were found, `_key` (which record) and `_hash` (of the text)."""
    rejected: pl.DataFrame
    """`file`, `line` and `cause`."""
    textless_pages: int
    """Of those, the ones that are no sign of a misread source."""
    absent: list[str]
    """The columns whose field no record has."""
    other_fields: list[str]
    """Some that they do have, to name in a message."""


class _Piece(NamedTuple):
    file: InputFile
    first_record: int
    chunk: Chunk


def batches(
    name: str,
    source: Source,
    files: Sequence[InputFile],
    storage: Storage,
    advance: Callable[[float], None] = lambda share: None,
    batch_bytes: int | None = None,
) -> Iterator[Callable[[], Batch]]:
    """Stream the files, and yield the work of parsing each batch, which any thread may do."""
    pieces: list[_Piece] = []
    size = records = done = 0
    total = sum(file.size for file in files) or 1
    for file in files:
        record = 1
        for chunk, position in _chunks(file, source, storage):
            advance((done + position) / total)
            if len(chunk.lines):
                pieces.append(_Piece(file, record, chunk))
            size, records, record = size + chunk.size, records + len(chunk.lines), record + len(chunk.lines)
            if pieces and (size >= (batch_bytes or BATCH_BYTES) or records >= BATCH_RECORDS):
                yield partial(_parse, name, source, pieces)
                pieces, size, records = [], 0, 0
        done += file.size
    if pieces:
        yield partial(_parse, name, source, pieces)


def _chunks(file: InputFile, source: Source, storage: Storage) -> Iterator[tuple[Chunk, int]]:
    """A file's chunks, each with how many of its stored bytes have been read."""
    files, path = file_system(file.url, storage)
    where, line, salvage, damage = public_url(file.url), 0, None, None
    try:
        with ExitStack() as stack:
            opener = files.open if "://" in file.url else open
            stream = raw = stack.enter_context(opener(path, "rb"))
            if file.size or "://" in file.url:
                if file.compression:
                    stream = COMPRESSIONS[file.compression](raw)
                    if file.format in ("parquet", "arrow"):  # these are read from their ends
                        whole = stack.enter_context(tempfile.TemporaryFile())
                        shutil.copyfileobj(stream, whole)
                        stream = whole
                        whole.seek(0)
                    elif source.on_damaged == "salvage":
                        stream = io.BufferedReader(salvage := Salvage(stream))
                if file.format in _TEXT_FORMATS and codecs.lookup(source.encoding).name != "utf-8":
                    stream = pa.transcoding_input_stream(pa.input_stream(stream), source.encoding, "utf-8")
                for chunk in _READERS[file.format](stream, source):
                    line = chunk.lines[-1] if len(chunk.lines) else line
                    yield chunk, raw.tell() if chunk.through is None else int(chunk.through * file.size)
    except CurateError as error:
        raise type(error)(f"{where}: {error}") from None
    except UnicodeError as error:
        problem = f"it is not {source.encoding}; correct the source's `encoding`"
        raise CurateError(f"cannot read {where}: {NOT_UTF8 if source.encoding == 'utf-8' else problem}.") from error
    except Exception as error:
        if not is_damage(error):
            if isinstance(error, OSError | pa.ArrowException):
                raise CurateError(f"cannot read {where}: {public_url(str(error))}") from None
            raise
        damage = error
    if stamp(files.info(path if "://" in file.url else os.path.realpath(path))) != file.stamp:
        raise CurateError(f"{where} changed while it was being read. Run again once it is complete.")
    if damage := damage or (salvage.damage if salvage else None):
        cause = f"is cut short or corrupt ({str(damage).splitlines()[0]})"
        if source.on_damaged == "fail":
            raise CurateError(f"{where} {cause}. Replace it, or set `on_damaged: salvage` to keep what can be read.")
        yield refusal(f"the file {cause}; all from here on is lost", line + 1), file.size


def _parse(name: str, source: Source, pieces: list[_Piece]) -> Batch:
    frames = [
        _convert(name, source, convert, earlier, [piece.chunk.payload for piece in run])
        for (convert, earlier), run in groupby(pieces, lambda piece: (piece.chunk.convert, piece.file.earlier))
    ]
    schema = common_schema(frame.schema for frame in frames)
    absent = [column for column in source.fields() if column not in schema]
    schema = {**dict.fromkeys(("id", "text", "url", "meta", "_cause"), pl.String()), "_text_kind": pl.UInt8(), **schema}
    frame = pl.concat(conform(frame, schema).select(list(schema)) for frame in frames)

    counts = [len(piece.chunk.lines) for piece in pieces]
    piece_of = np.repeat(np.arange(len(pieces)), counts)
    records = np.concatenate([piece.first_record + np.arange(n) for piece, n in zip(pieces, counts, strict=True)])
    names = [piece.file.name.encode(errors="replace").decode() for piece in pieces]
    frame = frame.with_columns(
        _key=combine(hash_texts(*Utf8.of(f"{name}/{file}" for file in names))[piece_of], records),
        _file=pl.Series(names).gather(piece_of),
        _line=np.concatenate([piece.chunk.lines for piece in pieces]),
    )
    if frame["id"].has_nulls():
        whole = pl.Series([piece.file.format in _ONE_DOCUMENT for piece in pieces]).gather(piece_of)
        made = pl.when(whole).then("_file").otherwise(pl.format("{}:{}", "_file", pl.lit(pl.Series(records))))
        frame = frame.with_columns(pl.col("id").fill_null(made))

    kind = pl.col("_text_kind").fill_null(kinds.MISSING)
    textless = frame.filter(pl.col("_cause").is_null(), kind == kinds.MISSING)["meta"]
    sample = (textless if len(textless) else frame["meta"].drop_nulls()).head(20)
    other_fields = list(dict.fromkeys(key for meta in sample for key in json.loads(meta)))[:40]
    hint = f"its fields are {', '.join(other_fields)}; name the right one with the source's `text:` option"
    cause = pl.coalesce(
        "_cause",
        pl.when(kind == kinds.MISSING).then(
            pl.lit(f"it has no field '{source.text}'{f': {hint}' * bool(other_fields)}")
        ),
        pl.when(kind == kinds.NULL).then(pl.lit("its text is null")),
        pl.when(kind != kinds.STRING).then(pl.lit("its text is not a string")),
        pl.when(~pl.col("text").str.contains(r"\S")).then(pl.lit("its text is blank")),
        pl.when(pl.col("text").str.len_bytes() > source.max_record_size).then(pl.lit(too_large(source))),
    )
    frame = frame.with_columns(_cause=cause)
    rejected = frame.filter(pl.col("_cause").is_not_null()).select(file="_file", line="_line", cause="_cause")
    documents = frame.filter(pl.col("_cause").is_null()).drop("_file", "_line", "_cause", "_text_kind")
    documents = documents.with_columns(_hash=hash_texts(*utf8(documents["text"])))
    return Batch(documents, rejected, int((rejected["cause"] == NO_MAIN_TEXT).sum()), absent, other_fields)


def _convert(
    name: str, source: Source, convert: Convert, earlier: Earlier | None, payloads: list[object]
) -> pl.DataFrame:
    wanted = source.fields()
    if earlier:
        if any(wanted[column] != column for column in ("id", "text", "url")):
            raise PipelineError(f"source '{name}' is a dataset of curate's, so `text`, `id` and `url` cannot be set.")
        frame = convert(payloads, {c: c for c in BASE_COLUMNS if c != "source"} | earlier.fields(name))
        frame = frame.with_columns(restored(frame[c], kind) for c, kind in earlier.columns.items() if c in frame)
    else:
        frame = convert(payloads, wanted)
    # What is not a column of its own may still be nested in another field.
    nested = {c: field for c, field in wanted.items() if c not in frame.columns and (earlier or "." in field)}
    return frame.with_columns(jsonl.pick(frame["meta"], nested)) if nested and "meta" in frame.columns else frame
