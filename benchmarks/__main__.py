"""Prints a Markdown table of ratios. Rates are in MB of text a second."""

import os
import sys
from pathlib import Path

import click
from pydantic import TypeAdapter

from benchmarks import corpus, datasets, matrix, scoring, serving
from benchmarks.duplicates import accuracy, duplicates, scale, semantic
from benchmarks.harness import curate, lid_176, row, timed, workload
from curate.steps.options import Size

_KERNEL_BYTES = 40_000_000


def signatures(real, **_):
    data = corpus.slice_of(real, _KERNEL_BYTES, 1)
    ours = workload("signatures", "curate", data).output["rate"]
    for peer in ("datasketch", "rensa", "daft"):
        row("MinHash signatures, 1 core", ours, peer, workload("signatures", peer, data).output["rate"])


def dedup(data, cores, slice_size, **_):
    small, size = corpus.slice_of(data, slice_size, cores), corpus.text_bytes(data)
    check = curate("dedup", "--input", small, cores=cores, runs=1).output["counts"]["written"]
    ours = curate("dedup", "--input", data, cores=cores)
    theirs, floor = workload("dedup", "datatrove", small, cores=cores), workload("dedup", "polars", data, cores=cores)
    work = f"`curate run dedup`, {size / 1e6:,.0f} MB, {cores} cores"
    note = f"of the slice, it keeps {theirs.output['written']:,} and curate {check:,}"
    row(work, size / ours.seconds, "datatrove, on a slice", corpus.text_bytes(small) / theirs.seconds, note)
    note = f"curate's peak memory is {ours.memory / cores / 1e6:.0f} MB a worker"
    row(work, size / ours.seconds, "only reading and writing (Polars)", size / floor.seconds, note)


def fineweb(real, data, cores, slice_size, **_):
    """The real corpus goes to both whole. Of a grown one, datatrove gets a slice."""
    whole = corpus.slice_of(real, 2**60, 4 * cores)
    for ours_on, theirs_on in dict.fromkeys([(whole, whole), (data, whole if data == whole else None)]):
        theirs_on, size = theirs_on or corpus.slice_of(data, slice_size, cores), corpus.text_bytes(ours_on)
        check = curate("fineweb", "--input", theirs_on, cores=cores, runs=1).output["counts"]["written"]
        ours = curate("fineweb", "--input", ours_on, cores=cores)
        theirs = workload("fineweb", "datatrove", theirs_on, lid_176(), cores=cores)
        note = (
            f"it keeps {theirs.output['written']:,} and curate {check:,}; {ours.memory / cores / 1e6:.0f} MB a worker"
        )
        peer = "datatrove" if theirs_on == ours_on else "datatrove, on a slice"
        work = f"`curate run fineweb`, {size / 1e6:,.0f} MB, {cores} cores"
        row(work, size / ours.seconds, peer, corpus.text_bytes(theirs_on) / theirs.seconds, note)


def steps(real, **_):
    large, small = (corpus.slice_of(real, size, 1) for size in (_KERNEL_BYTES, 1_000_000))
    ours, theirs = (workload("steps", *pair, lid_176()).output for pair in (("curate", large), ("datatrove", small)))
    for name in ours:
        row(f"`{name}`, 1 core", ours[name], "ftfy" if name == "fix_text" else "datatrove", theirs[name])


def agreement(real, cores, **_):
    data = corpus.slice_of(real, 2**60, 4 * cores)
    theirs = workload("agreement", "datatrove", data, lid_176(), cores=cores).output
    ours = workload("agreement", "curate", data, cores=cores).output
    same = sum(ours[key]["kept"] == page["kept"] for key, page in theirs.items()) / len(theirs)
    edited = [ours[key]["c4"] == page["c4"] for key, page in theirs.items() if page["c4"]]
    print(
        f"\nOf {len(theirs):,} English pages, the four rule sets give datatrove's verdict on {same:.2%}. "
        f"Of the {len(edited):,} that its C4 filter alone keeps, `c4` gives the same text for "
        f"{sum(edited) / len(edited):.2%}."
    )


def warc(warcs, cores, **_):
    if not warcs:
        return
    size, small = 4_000_000_000, 100_000_000  # about one file of Common Crawl
    data = corpus.crawl(warcs, size, cores)
    curate("dedup", "--input", corpus.crawl(warcs, small, cores), cores=cores, runs=1)
    ours = size / curate("dedup", "--set", "steps=[]", "--input", data, cores=cores, runs=1).seconds
    work = f"WARC to text, {size / 1e6:,.0f} MB of HTML, {cores} cores"
    bare = workload("warc", "resiliparse", data, cores=cores).seconds
    row(work, ours, "FastWARC and Resiliparse alone, writing nothing", size / bare)
    seconds = workload("warc", "datatrove", corpus.crawl(warcs, small, cores), cores=cores).seconds
    row(work, ours, "datatrove (trafilatura), on a slice", small / seconds)


def startup(real, cores, **_):
    few = corpus.slice_of(real, 100_000, 1)
    run = curate("dedup", "--input", few, cores=cores, runs=5)
    help_seconds = min(
        timed(["sh", "-c", '"$0" -m curate --help >&2', sys.executable], cores).seconds for _ in range(5)
    )
    documents = run.output["counts"]["read"]
    print(f"\n`curate --help`: {help_seconds:.2f} s. A run on {documents} documents: {run.seconds:.1f} s.")


BENCHMARKS = {
    function.__name__: function
    for function in (
        signatures,
        *(
            scoring.fasttext,
            scoring.embedding,
            scoring.neural,
            scoring.dsir,
            scoring.head,
            scoring.distil,
            serving.slots,
            serving.server,
        ),
        *(datasets.tokens, datasets.planning, datasets.inspection, datasets.loader, datasets.growth),
        *(datasets.cost, datasets.shards),
        *(matrix.matrix, matrix.matrix_peers, matrix.commands),
        steps,
        dedup,
        fineweb,
        warc,
        duplicates,
        agreement,
        accuracy,
        semantic,
        scale,
        startup,
    )
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--corpus", "real", required=True, type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--warcs", type=click.Path(exists=True, resolve_path=True), help="A folder with .warc.gz files.")
@click.option("--items", type=click.Path(exists=True, resolve_path=True), help="Benchmark items, as .jsonl.gz.")
@click.option(
    "--target", type=click.Path(exists=True, resolve_path=True), help="For DSIR: a folder of JSONL to resemble."
)
@click.option("--labelled", type=click.Path(exists=True, resolve_path=True), help="JSONL with `label` 0 or 1.")
@click.option("--unseen", multiple=True, help="For the matrix: folders of JSONL, with English and Chinese.")
@click.option("--only", multiple=True, help="Of the matrix: `read`, `step`, `write`, or a name such as `csv`.")
@click.option("--server", metavar="URL", help="A running vLLM, such as http://localhost:8000/v1.")
@click.option("--size", help="Grow the corpus to this much text for the whole runs, such as 1GB.")
@click.option("--slice", "slice_size", default="40MB", help="How much of it a slow peer gets.")
@click.option("--cores", default=len(os.sched_getaffinity(0)))
def main(names, real, size, slice_size, cores, **given):
    """Time curate and its peers on CORPUS, a folder of .jsonl or .jsonl.gz files with a `text` field."""
    parse = TypeAdapter(Size).validate_python
    data = corpus.grown(real, parse(size)) if size else corpus.slice_of(real, 2**60, 4 * cores)
    print("| Work | curate, MB/s | Peer | Peer, MB/s | Ratio | Notes |\n|---|--:|---|--:|--:|---|")
    for name in names or BENCHMARKS:
        BENCHMARKS[name](real=real, **given, data=data, cores=cores, slice_size=parse(slice_size))


main()
