"""Every part on texts of each size and in two scripts, and every command on few and on many documents."""

import sys
import tempfile
from itertools import product

from benchmarks import corpus
from benchmarks.harness import lid_176, timed, workload


def _table(columns, cell):
    print(f"\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(cell(column[name]) for column in columns.values())} |", flush=True)


def _shapes(unseen):
    return {
        f"{s}, {language}": corpus.shaped(unseen, language, s) for s, language in product(corpus.SHAPES, ("en", "zh"))
    }


def matrix(unseen, cores, only, **_):
    found = {
        name: workload("matrix", "curate", data, *only, cores=cores).output for name, data in _shapes(unseen).items()
    }
    _table(found, lambda rate: f"{rate / 1e6:,.0f}" if rate >= 1e7 else f"{rate / 1e6:.1f}")


def matrix_peers(unseen, **_):
    """The steps that a peer has too, as ratios, on 1 core."""
    found = {}
    for name, data in _shapes(unseen).items():
        large, small = (corpus.slice_of(data, size, 1) for size in (20_000_000, 500_000))
        ours, theirs = (
            workload("steps", *pair, lid_176()).output for pair in (("curate", large), ("datatrove", small))
        )
        found[name] = {step: ours[step] / theirs[step] for step in ours}
        ours, theirs = (workload("signatures", tool, large).output["rate"] for tool in ("curate", "daft"))
        found[name]["MinHash signatures"] = ours / theirs
    _table(found, lambda ratio: f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.1f}x")


def commands(unseen, cores, **_):
    sizes = {"1,000 pages": ("pages", 1000), "1 million tweets": ("tweets", 1_000_000)}
    with tempfile.TemporaryDirectory() as folder:
        found = {
            name: _commands(corpus.shaped(unseen, "en", *size), f"{folder}/{size[0]}", cores)
            for name, size in sizes.items()
        }
    _table(found, lambda took: f"{took:.1f} s")


def _commands(data, folder, cores):
    def seconds(*arguments, **environment):
        command = "env", *map("=".join, environment.items()), sys.executable, "-m", "curate", *arguments
        return timed(["sh", "-c", '"$@" >&2', "sh", *command], cores).seconds

    def which(name):
        """With limits that short texts pass, so that every step has work."""
        limits = "--set", "steps.gopher_quality.min_words=5", "--set", "steps.c4.min_sentences=1"
        return "fineweb", "--input", data, *limits, "--set", f"work={folder}/{name}", "--output", f"{folder}/{name}-out"

    fresh = {"XDG_CACHE_HOME": f"{folder}/cache"}
    plain = {"XDG_CACHE_HOME": f"{folder}/plain", "NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": ""}
    seconds("run", *which("compiling"), **plain)
    return {
        "`run fineweb`, the first after installing": seconds("run", *which("first"), **fresh),
        "`run fineweb`": seconds("run", *which("work"), **fresh),
        "`run fineweb`, with kernels for a CPU without AVX": seconds("run", *which("old"), **plain),
        "`run fineweb`, unchanged": seconds("run", *which("work"), **fresh),
        "`preview`": seconds("preview", *which("work")[:-2]),
        "`explain`": seconds("explain", *which("work"), "999"),
        "`query`": seconds("query", *which("work"), "SELECT reason, count(*) FROM documents GROUP BY 1"),
        "`verify`": seconds("verify", f"{folder}/work-out"),
        "`gc`": seconds("gc", f"{folder}/work"),
        "`train`": seconds("train", data, "--label", "year", "--output", f"{folder}/year.bin"),
    }
