import json
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from helpers import pages

import curate
from curate import CurateError, LockedError
from curate.formats import locks
from curate.formats.storage import open_folder


@pytest.fixture
def job(project, tokenizer, many_parts):
    project.spread("data", [*pages(60), *pages(20, 30), {"text": None}], 4)

    def run(first=(), out="out", **more):
        steps = [*first, "minhash", {"percentile": "length(text)"}, {"keep": "percentile > 0.1"}]
        return project.run(
            steps=steps, mix={"tokens": 6000}, tokenizer=tokenizer, output={"path": out, "shard_size": "15KB"}, **more
        )

    return run


@pytest.mark.slow
def test_a_worker_killed_mid_stage_is_replaced(project, job, monkeypatch):
    monkeypatch.setattr("curate.engine.job._PROCESS_BYTES", 0)
    fuse = project.write("fuse", "")
    job([{"my_steps:Mine": {"trigger": pages(1, 9)[0]["text"], "how": "die", "fuse": str(fuse)}}])
    monkeypatch.setattr("curate.engine.job._PROCESS_BYTES", 1 << 40)
    assert not fuse.exists() and project.shards() == project.clean_shards()


@pytest.mark.slow
def test_workers_that_all_die_with_a_finished_result_are_replaced(project, monkeypatch):
    def result(future, *timeout):
        monkeypatch.undo()
        for worker in psutil.Process().children():
            if "curate.engine.cluster.worker" in worker.cmdline():
                worker.kill()
        return future.result(*timeout)

    project.write("data/a.jsonl", pages(3))
    file = project.pipeline(steps=["my_steps:Length"])
    monkeypatch.setattr("curate.engine.job._PROCESS_BYTES", 0)
    monkeypatch.setattr("distributed.Future.result", result)
    assert curate.run(file)["counts"]["written"] == 3


def test_a_document_that_a_step_fails_on_is_named(project, job):
    with pytest.raises(ValueError, match=r"steps\.my_steps:Mine fails on document 'd9' of source 'web'"):
        job([{"my_steps:Mine": {"trigger": pages(1, 9)[0]["text"]}}])
    assert not (project.folder / "out").exists()


@pytest.mark.slow
def test_a_document_that_kills_its_worker_is_named(project, job, monkeypatch):
    monkeypatch.setattr("curate.engine.job._PROCESS_BYTES", 0)
    with pytest.raises(CurateError, match=r"Mine: document 'd9' of source 'web' kills its worker"):
        job([{"my_steps:Mine": {"trigger": pages(1, 9)[0]["text"], "how": "die"}}])


def test_altered_work_files_are_made_again(project, job):
    job()
    expected = project.shards()
    for number, file in enumerate(sorted(project.folder.glob(".curate/curate-cache/*/**/*.*"))):
        content = file.read_bytes()
        if number % 2 and (altered := content.replace(b"w1", b"w2").replace(b'"kept":', b'"kept":1')) != content:
            file.write_bytes(altered)
    next(project.folder.glob("out/data/*")).unlink()
    curate.run("pipeline.yaml")
    assert project.shards() == expected and curate.verify("out")


@pytest.mark.slow
@pytest.mark.parametrize("limit", [3000, 100_000])
def test_a_full_disk_is_one_message_and_leaves_the_old_dataset(project, job, limit):
    """No file may grow beyond the limit: the first stops the work folder, the second the report."""
    job(seed=1)
    before = project.files()
    project.write("data/more.jsonl", pages(20, 100))

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    failed = project.cli("run", "pipeline.yaml", preexec_fn=small_disk)
    assert failed.returncode == 1 and "too large" in failed.stderr and "Traceback" not in failed.stderr
    assert project.files() == before
    curate.run("pipeline.yaml")
    assert project.shards() == project.clean_shards()


@pytest.mark.slow
def test_s3_errors_on_one_request_in_ten(project, s3, tokenizer, monkeypatch):
    monkeypatch.setattr("curate.engine.reading.GROUP_BYTES", 1)
    monkeypatch.setattr("botocore.retryhandler.delay_exponential", lambda *_, **__: 0)
    project.spread("data", [*pages(30), *pages(10, 5)], 2)
    common = {"steps": ["minhash"], "mix": {}, "tokenizer": tokenizer}
    project.run(**common, output={"path": "out", "shard_size": "8KB"})
    s3.put(project.folder / "data", "in")
    remote = {"sources": {"web": s3.url("in")}, "work": s3.url("work"), "storage": s3.storage}
    s3.failing = 0.1
    for seed in (1, 0):
        project.run(**common, **remote, output={"path": s3.url("out"), "shard_size": "8KB"}, seed=seed)
    s3.failing = 0
    assert s3.failed > 20 and s3.shards() == project.shards() and curate.verify(s3.url("out"), config="pipeline.yaml")
    assert not [
        name for name in s3.files.find(s3.bucket) if any(part in name for part in ("staging", "scratch", "lock"))
    ]
    assert curate.gc("pipeline.yaml").freed > 0


@pytest.mark.parametrize("attempt", range(8))
def test_of_runs_started_together_on_s3_one_has_the_lock(s3, attempt):
    folder, outcomes, together = open_folder(s3.url("work"), s3.storage), [], threading.Barrier(4)

    def contend():
        together.wait()
        try:
            with locks.locked(folder, "it"):
                outcomes.append("held")
                while len(outcomes) < 4:
                    time.sleep(0.02)
        except LockedError:
            outcomes.append("refused")
        except Exception as error:
            outcomes.append(repr(error))

    threads = [threading.Thread(target=contend) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert sorted(outcomes) == ["held", "refused", "refused", "refused"] and not folder.files()


def test_a_lease_from_another_machine_holds_only_while_it_is_renewed(s3, monkeypatch):
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.1), monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    folder = open_folder(s3.url("work"), s3.storage)
    with locks.locked(folder, "it") as confirm:
        monkeypatch.setattr("socket.gethostname", lambda: "another")
        with pytest.raises(LockedError), locks.locked(folder, "it"):
            pass
        folder.write("locks/0000000007", b"dead 1 1 1\ntoken")
        with pytest.raises(LockedError):
            confirm()
    with locks.locked(folder, "it") as confirm:
        confirm()


@pytest.mark.slow
def test_killed_while_it_holds_s3_the_dataset_is_whole_and_the_next_run_starts_at_once(project, s3):
    s3.files.pipe(s3.url("in/a.jsonl"), project.write("data/a.jsonl", pages(20)).read_bytes())
    remote = {"sources": {"web": s3.url("in")}, "work": s3.url("work"), "storage": s3.storage, "output": s3.url("out")}
    project.run(**remote)
    project.pipeline(**remote, steps=[{"keep": "id < 'd5'"}])
    run = subprocess.Popen([sys.executable, "-m", "curate", "run", "pipeline.yaml"])
    while not s3.files.exists(s3.url("out/.curate-staging/journal.json")) and run.poll() is None:
        time.sleep(random.random() / 200)
    run.kill(), run.wait()
    manifest = json.loads(s3.files.cat(s3.url("out/manifest.json")))
    assert all(s3.files.exists(s3.url(f"out/{shard['path']}")) for shard in manifest["shards"])
    curate.run("pipeline.yaml")
    assert curate.verify(s3.url("out"), config="pipeline.yaml")["counts"]["written"] == 15


def test_gc_frees_only_what_no_current_pipeline_uses(project, llm, monkeypatch):
    project.write("data/a.jsonl", pages(200))
    project.write("other.yaml", "sources: {old: data}\nsteps: [fix_text]\noutput: other")
    curate.run("other.yaml")
    steps = [{"rewrite": {"model": "writer", "max_documents": 2}}, "my_steps:Length", {"keep": "length > 450"}]
    project.run(steps=[{"my_steps:Replace": {"old": "w", "new": "v"}}, *steps], llm={"server": llm.url})
    project.run(steps=steps, llm={"server": llm.url})
    mine = project.write(".curate/notes.txt", "mine")

    def size():
        return sum(file.stat().st_size for file in project.folder.glob(".curate/curate-cache/**/*") if file.is_file())

    before, planned = size(), curate.gc(dry_run=True)
    assert size() == before and len(planned.pipelines) == 2 and planned.freed > 90_000
    assert "Freed" in project.cli("gc", "pipeline.yaml").stdout and size() == before - planned.freed
    os.unlink("other.yaml")
    assert curate.gc().freed > 90_000 and curate.gc().freed == 0 and mine.exists()
    assert curate.explain("pipeline.yaml", "d3")[0]["columns"]["length"]
    monkeypatch.setattr("my_steps.Length.measure", None), monkeypatch.setattr("curate.engine.reading.batches", None)
    asked = len(llm.requests)
    project.run(steps=[*steps[:2], {"keep": "length > 460"}], llm={"server": llm.url})
    assert len(llm.requests) == asked and curate.gc(replies=True).replies > 0 == curate.gc().replies
    assert project.cli("gc", "data").returncode == 2 and not (project.folder / "data/curate-cache").exists()
