"""Every reader, writer and step that needs no neural model, on one folder, from Python. Prints the rate of each."""

import html
import json
import shutil
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pyarrow as pa
from isal import igzip

import curate
from curate.engine.tasks import Progress

data, wanted = Path(sys.argv[2]), sys.argv[3:]
files, sample = sorted(data.iterdir()), Path(curate.__file__).parents[1] / "pipelines/demo/examples"
GPT2 = {"tokenizer": "openai-community/gpt2"}
STEPS = {
    **{name: {} for name in ("language", "gopher_repetition", "gopher_quality", "c4", "fineweb", "pii", "fix_text")},
    "url_filter": {"domains": [f"site-{number}.example" for number in range(100)]},
    **{name: {} for name in ("exact", "minhash", "lines", "substring", "difficulty")},
    "decontaminate": {"against": str(sample)},
    "fasttext": {"model": "quality.bin"},
    "dsir": {"target": str(sample / "good.jsonl")},
    "percentile": {"of": "length(text)"},
    "keep": {"if": "length(text) % 9 > 0"},
}
OUTPUTS = {
    "parquet": {},
    "jsonl.zst": {"output.format": "jsonl"},
    "jsonl.gz": {"output.format": "jsonl", "output.compression": "gzip"},
    "nanotron": {"output.format": "nanotron", **GPT2},
    "megatron, tokens stored": {"output.format": "megatron", **GPT2},
    "shuffled parquet, tokens stored": {"mix": {}, **GPT2},
}


def as_warc(frame, file):
    with open(file, "wb") as stream:
        for url, text in frame.select("url", "text").iter_rows():
            head = f"WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: {url}\r\nContent-Type: text/plain\r\n"
            stream.write(f"{head}Content-Length: {len(text.encode())}\r\n\r\n{text}\r\n\r\n".encode())


def as_files(frame, file):
    """At most 10,000."""
    (folder := file.with_suffix("")).mkdir()
    for number, text in enumerate(frame["text"][:2500]):
        page = f"<html><body><p>{html.escape(text).replace(chr(10), '</p><p>')}</p></body></html>"
        (folder / f"{number}{file.suffix}").write_text(page if file.suffix == ".html" else text)
    return frame["text"][:2500].str.len_bytes().sum()


SOURCES = {
    "jsonl": pl.DataFrame.write_ndjson,
    "jsonl.zst": lambda frame, file: file.write_bytes(pa.compress(frame.write_ndjson().encode(), "zstd")) and None,
    "json": pl.DataFrame.write_json,
    "parquet": pl.DataFrame.write_parquet,
    "arrow": lambda frame, file: frame.write_ipc(file, compat_level=pl.CompatLevel.oldest()),
    "csv": pl.DataFrame.write_csv,
    "wet": as_warc,
    "txt": as_files,
    "html": as_files,
}


class Clock(Progress):
    def __init__(self):
        self.seconds = Counter()

    def start(self, stage, size):
        self.stage, self.began = stage, time.perf_counter()

    def finish(self, stored):
        self.seconds[self.stage] += time.perf_counter() - self.began


def stages(source=data, **settings):
    """The seconds of each stage of a run."""
    clock = Clock()
    curate.run("dedup", input=source, output="out", set={"steps": []} | settings, progress=clock)
    return clock.seconds


def convert(file):
    (frame := pl.read_ndjson(igzip.decompress(file.read_bytes()))).write_parquet(file.name, compression_level=1)
    return frame


def chosen(kind, entries):
    return [
        (f"{kind} {name}", name, entry) for name, entry in entries.items() if not wanted or {kind, name} & {*wanted}
    ]


curate.train(sample / "good.jsonl", sample / "junk.jsonl", "quality.bin")
began = time.perf_counter()
with ThreadPoolExecutor(2) as pool:
    frames = list(pool.map(convert, files))
size = sum(frame["text"].str.len_bytes().sum() for frame in frames)
rates = {"only reading and writing, with Polars": size / (time.perf_counter() - began)}
rates["read jsonl.gz"] = size / stages()["read"]
for label, name, options in chosen("step", STEPS):
    took = stages(steps=[{name: options}], **{"output.allow_empty": True})
    rates[label] = size / (took.total() - took["read"] - took["write"] - took["report"])
for label, _, settings in chosen("write", OUTPUTS):
    took = stages(**settings)
    rates[label] = size / (took.total() - took["read"] - took["report"])
    if "mix" in settings:
        rates["report"] = size / took["report"]
for label, name, save in chosen("read", SOURCES):
    shutil.rmtree(".curate")
    (folder := Path("in")).mkdir()
    saved = [save(frame, folder / f"{number}.{name}") for number, frame in enumerate(frames)]
    rates[label] = (sum(filter(None, saved)) or size) / stages(folder)["read"]
    shutil.rmtree(folder)
print(json.dumps(rates))
