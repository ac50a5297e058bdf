"""The benchmarks of mixing, of looking into a run, of the loader, and of growing."""

import json
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import corpus
from benchmarks.harness import curate, row, timed, workload

TOKENS = (
    "--set",
    "steps=[]",
    "--set",
    "mix={}",
    "--set",
    "tokenizer=openai-community/gpt2",
    "--set",
    "output.format=nanotron",
)


def tokens(data, cores, slice_size, **_):
    size, small = corpus.text_bytes(data), corpus.slice_of(data, slice_size, cores)
    ours, theirs = (
        curate("dedup", *TOKENS, "--input", data, cores=cores),
        workload("tokens", "datatrove-tokens", small, cores=cores),
    )
    work, note = (
        f"text to shuffled token shards, {size / 1e6:,.0f} MB, {cores} cores",
        f"{ours.memory / cores / 1e6:.0f} MB a worker",
    )
    row(work, size / ours.seconds, "datatrove, on a slice", corpus.text_bytes(small) / theirs.output["seconds"], note)


def planning(cores, **_):
    found = workload("planning", "curate", 50_000_000, cores=cores)
    print(
        f"\nPlanning 50 million documents in 500 domains: {found.seconds:.0f} s, "
        f"{found.memory / cores / 1e6:.0f} MB a worker."
    )


def inspection(data, cores, **_):
    with tempfile.TemporaryDirectory() as folder:

        def command(*arguments, more=()):
            where = "--input", data, "--set", f"work={folder}/work", *more
            output = () if arguments[0] == "preview" else ("--output", f"{folder}/out")
            return timed(
                [
                    "sh",
                    "-c",
                    '"$@" 2>>$0/log >/dev/null',
                    folder,
                    sys.executable,
                    "-m",
                    "curate",
                    *arguments,
                    *where,
                    *output,
                ],
                cores,
            ).seconds

        def stage(name):
            lines = (json.loads(line) for line in Path(folder, "log").read_text().splitlines() if line.startswith("{"))
            return [line["seconds"] for line in lines if line["event"] == "stage_finished" and line["stage"] == name][
                -1
            ]

        run, report = command("run", "fineweb", "--log", "json"), stage("report")
        size, wanted = (
            Path(folder, "out/report.html").stat().st_size,
            [r["id"] for _, r in zip(range(99), (r for _, r in corpus.records(data)), strict=False)][-1],
        )
        print(
            f"\nThe FineWeb recipe takes {run:.1f} s, of which the report {report:.2f} s "
            f"({report / (run - report):.1%}); it is {size / 1e6:.2f} MB."
        )
        explain, preview = (
            min(command(*arguments) for _ in range(2))
            for arguments in (("explain", "fineweb", wanted), ("preview", "fineweb"))
        )
        query = command("query", "fineweb", "SELECT reason, count(*) FROM documents GROUP BY 1")
        print(f"`preview` {preview:.1f} s, `explain` {explain:.1f} s, `query` with a GROUP BY {query:.1f} s.")
        again = command("run", "fineweb", "--log", "json", more=("--set", "steps.gopher_quality.min_words=200"))
        print(f"A rerun with a tighter limit: {again:.1f} s, of which writing {stage('write'):.1f} s.")


def loader(real, cores, **_):
    with tempfile.TemporaryDirectory() as folder:
        for name, more in (
            ("one", ()),
            ("many", ("--set", "mix.domains=length(text) % 100", "--set", "output.split_by=domain")),
        ):
            source = "--input", corpus.grown(real, 10**9) if name == "one" else corpus.slice_of(real, 2**60, 8)
            timed(
                [
                    sys.executable,
                    "-m",
                    "curate",
                    "run",
                    "dedup",
                    *TOKENS,
                    *more,
                    *source,
                    "--output",
                    f"{folder}/{name}",
                ],
                cores,
            )
        print()
        for what in ("speed", "balance", "served"):
            print(
                re.sub(
                    r"\s+", " ", workload("loader", what, folder, cores=1 if what == "speed" else cores).output["says"]
                )
            )


def growth(real, cores, **_):
    """A tenfold corpus is ten copies of the grown one, with letters swapped so that no two are alike."""
    mixed, data = ("fineweb", "--set", "mix={}"), corpus.grown(real, 10**9)
    runs = {
        name: curate(*mixed, "--input", each, cores=n, runs=1)
        for name, each, n in (
            ("1 GB", data, cores),
            ("1 GB on 1 core", data, 1),
            ("10 GB", corpus.tenfold(data), cores),
        )
    }
    for name, run in runs.items():
        print(
            f"\n{name}: {run.seconds:.0f} s, {run.allocated / 1e6:.0f} MB in all, or {run.memory / 1e6:.0f} with "
            f"mapped files; {run.output['counts']['kept']:,} kept."
        )


def cost(data, cores, **_):
    found = workload("cost", "curate", data, cores=cores).output
    print(f"\n{', '.join(f'{name}: {count:,}' for name, count in found.items())}.")


def shards(cores, **_):
    for count in (2000, 20_000):
        found = workload("shards", "curate", count, cores=cores)
        peaks = ", ".join(f"{name} {peak / 1e6:.0f} MB" for name, peak in found.output.items())
        print(f"\n{count:,} shards: {found.seconds:.0f} s; {peaks}.")
