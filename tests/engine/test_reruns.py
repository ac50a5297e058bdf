"""A rerun equals a clean run and redoes only what changed; the bytes never depend on how it ran."""

import json
import multiprocessing
import os
import random
import shutil
import signal
from itertools import count

import my_steps
import pytest
from helpers import SAMPLE, pages, prose

import curate
from curate.engine import reading


@pytest.fixture
def job(project, llm, tokenizer, many_parts):
    """A pipeline with a step of each kind."""
    project.spread("data", [*pages(60), *pages(20, 30), {"text": None}], 4)
    curate.train(SAMPLE / "examples/good.jsonl", SAMPLE / "examples/junk.jsonl", "quality.bin")

    def write(shortest=0, threshold=0.8, rank=0.1):
        steps = [
            {"my_steps:Replace": {"old": r"w1\d\d ", "new": "the "}},
            {"my_steps:Length": {"shortest": shortest}},
            {"fasttext": {"model": "quality.bin", "name": "quality"}},
            {"minhash": {"threshold": threshold, "prefer": "quality DESC"}},
            {"rewrite": {"model": "writer", "where": "id LIKE 'd1%'"}},
            {"percentile": {"of": "length(text)", "by": "source", "name": "rank"}},
            {"keep": f"rank >= {rank}"},
        ]
        mix = {"tokens": 6000, "weights": {"web": 4, "rewritten": 1}}
        output = {"path": "out", "shard_size": "15KB"}
        return project.pipeline(steps=steps, mix=mix, tokenizer=tokenizer, llm={"server": llm.url}, output=output)

    return write


def stamps(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*") if file.is_file()}


def measured(run):
    my_steps.MEASURED.clear()
    run()
    return list(my_steps.MEASURED)


def test_an_unchanged_rerun_computes_and_writes_nothing(project, job, llm, monkeypatch):
    first = curate.run(job())
    before, asked = stamps(project.folder), len(llm.requests)
    monkeypatch.setattr("distributed.Client.submit", None)
    assert curate.run("pipeline.yaml") == first
    assert stamps(project.folder) == before and len(llm.requests) == asked


def test_touching_the_input_measures_nothing_and_leaves_the_dataset_untouched(project, job):
    curate.run(job())
    before = stamps(project.folder / "out")
    os.utime("data/000.jsonl", (1, 1))
    assert measured(lambda: curate.run("pipeline.yaml")) == []
    assert stamps(project.folder / "out") == before


@pytest.mark.parametrize("change", [{"shortest": 460}, {"threshold": 0.5, "rank": 0.3}])
def test_a_changed_threshold_measures_nothing_and_equals_a_clean_run(project, job, change):
    curate.run(job())
    before = project.shards()
    assert measured(lambda: curate.run(job(**change))) == []
    assert before != project.shards() == project.clean_shards()


def test_a_looser_limit_measures_only_the_rows_that_newly_reach_a_step(project):
    project.write("data/a.jsonl", pages(10))
    project.run(steps=[{"keep": "id < 'd7'"}, "my_steps:Length"])
    again = measured(lambda: project.run(steps=[{"keep": "id < 'd9'"}, {"my_steps:Length": {"name": "size"}}]))
    assert again == [prose(7), prose(8)]
    assert [d["size"] for d in project.documents()] == [len(prose(n)) for n in range(9)]


def test_a_file_added_replaced_or_removed_equals_a_clean_run(project, job):
    curate.run(job())
    project.write("data/0000.jsonl", [*pages(5, 100), *pages(1, 5)])
    assert len(measured(lambda: curate.run("pipeline.yaml"))) == 6
    assert project.shards() == project.clean_shards()

    file, before = project.folder / "data/001.jsonl", project.shards()
    times = file.stat()
    file.write_bytes(file.read_bytes().replace(b" w2", b" w3"))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))  # as `cp -p` would
    curate.run("pipeline.yaml")
    assert before != project.shards() == project.clean_shards()

    file.unlink()
    curate.run("pipeline.yaml")
    assert project.shards() == project.clean_shards()


def test_a_model_retrained_under_the_same_name_equals_a_clean_run(project, job):
    curate.run(job())
    before = project.shards()
    curate.train(SAMPLE / "examples/junk.jsonl", SAMPLE / "examples/good.jsonl", "quality.bin")
    assert measured(lambda: curate.run("pipeline.yaml")) == []
    assert before != project.shards() == project.clean_shards()


def test_a_change_to_a_users_step_or_its_helper_is_noticed(project):
    project.write("data/a.jsonl", pages(1))
    project.write(
        "mine.py",
        "import polars as pl\nfrom curate.steps.base import Measure\nimport constant\n"
        "class Mine(Measure):\n    columns = {'x': pl.Int64}\n"
        "    def measure(self, docs): return docs.with_columns(x=constant.X)\n",
    )
    project.pipeline(steps=["mine:Mine"])
    for value in (1, 22):
        project.write("constant.py", f"X = {value}")
        assert project.cli("run", "pipeline.yaml").returncode == 0
        assert project.documents()[0]["mine"] == value

    curate.run("pipeline.yaml")
    project.write("constant.py", "X = 333")
    with pytest.raises(curate.PipelineError, match="changed since Python imported it"):
        curate.run("pipeline.yaml")


def test_a_changed_edit_reaches_later_steps(project):
    project.write("data/a.jsonl", [{"text": "aa bb"}, {"text": "cc"}, {"text": "a"}])
    for new, expected in [("xyz", ["xyzxyz b", "cc", "xyz"]), ("", [" b", "cc"])]:
        edits = [
            {"my_steps:Replace": {"old": "a", "new": new}},
            "minhash",
            {"my_steps:Replace": {"old": "bb", "new": "b"}},
        ]
        project.run(steps=[*edits, "my_steps:Length"])
        assert [(d["text"], d["length"]) for d in project.documents()] == [(text, len(text)) for text in expected]


def test_lost_or_cut_files_are_made_again(project, job):
    curate.run(job())
    expected = project.repeatable()
    tables = sorted(project.folder.glob(".curate/curate-cache/**/*.arrow"))
    for file in tables[::3]:
        file.unlink()
    for file in [*tables[1::3], next(project.folder.glob("out/data/*"))]:
        file.write_bytes(file.read_bytes()[:50])
    curate.run("pipeline.yaml")
    assert project.repeatable() == expected


def test_any_worker_count_gives_the_same_bytes(project, job, monkeypatch):
    curate.run(job(), workers=1)
    expected = project.repeatable()
    for workers, process_bytes in [(2, 1 << 40), (2, 0)]:
        monkeypatch.setattr("curate.engine.job._PROCESS_BYTES", process_bytes)
        shutil.rmtree(".curate"), shutil.rmtree("out")
        curate.run("pipeline.yaml", workers=workers)
        assert project.repeatable() == expected


def run_until(folder, fatal, dataset_only):
    """Every result appears by a rename, so dying before one, or before a removal, covers every state."""
    os.chdir(folder)
    reading.GROUP_BYTES, calls = 1, count(1)

    def mortal(function):
        def call(path, *others, **options):
            if (not dataset_only or "/out/" in str(path)) and next(calls) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(path, *others, **options)

        return call

    os.replace, os.unlink = mortal(os.replace), mortal(os.unlink)
    curate.run("pipeline.yaml", workers=2)
    (folder / "moments").write_text(str(next(calls)))


@pytest.mark.slow
@pytest.mark.parametrize("dataset_only", [False, True], ids=["at 20 random moments", "at each step of publishing"])
def test_killed_the_old_dataset_stays_whole_and_a_rerun_gives_the_same_bytes(project, job, dataset_only, monkeypatch):
    monkeypatch.setattr("curate.engine.shuffle.FAN", 256)  # as in the child
    monkeypatch.setattr("curate.engine.shuffle.PART_BYTES", 16 << 20)
    curate.run(job(rank=0.5))
    shutil.copytree("out", "old"), shutil.copytree(".curate", "warm")
    old, new = project.shards(), (job(), project.clean_shards())[1]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["curate.api", "distributed"])

    def status(fatal):
        shutil.rmtree(".curate"), shutil.rmtree("out")
        shutil.copytree("old", "out")
        if dataset_only:
            shutil.copytree("warm", ".curate")
        child = context.Process(target=run_until, args=(project.folder, fatal, dataset_only))
        child.start(), child.join()
        return child.exitcode

    assert status(0) == 0
    moments = range(1, int((project.folder / "moments").read_text()))
    assert len(moments) >= 10
    for fatal in moments if dataset_only else random.Random(0).sample(moments, 20):
        assert status(fatal) == -signal.SIGKILL
        named = [shard["path"] for shard in json.loads(project.files()["manifest.json"])["shards"]]
        assert {name: project.files()[name] for name in named} in (old, new)
        curate.run("pipeline.yaml", workers=1)
        assert project.shards() == new
        assert project.files().keys() - new.keys() == {"manifest.json", "README.md", "report.html", "rejected.jsonl"}
