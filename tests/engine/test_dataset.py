import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import pages, prose, read_shard

import curate
from curate import CurateError, PipelineError

TESTS = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}


@pytest.mark.parametrize(
    ("output", "suffix"),
    [
        ({}, ".parquet"),
        ({"format": "jsonl"}, ".jsonl.zst"),
        ({"format": "jsonl", "compression": "gzip"}, ".jsonl.gz"),
        ({"format": "jsonl", "compression": "none"}, ".jsonl"),
    ],
)
def test_the_manifest_describes_the_shards(project, many_parts, output, suffix):
    records = pages(200, url='a "url"\n', other={"é": [1, "}"]})
    project.spread("data", [*records, records[0], {"text": ""}], 7)
    manifest = project.run(steps=["minhash"], output={"path": "out", "shard_size": "20KB", **output})
    files = project.files()
    assert manifest == json.loads(files["manifest.json"]) and manifest["format_version"] == 1
    assert manifest["counts"] == {
        "read": 202,
        "rejected": 1,
        "generated": 0,
        "dropped": {"minhash": {"near_duplicate": 1}},
        "kept": 200,
        "unselected": 0,
        "repeats": 0,
        "written": 200,
    }
    assert [shard["path"] for shard in manifest["shards"]] == sorted(project.shards())
    for shard in manifest["shards"]:
        assert shard["path"].endswith(suffix) and shard["path"] in files["README.md"].decode()
        assert shard["sha256"] == hashlib.sha256(files[shard["path"]]).hexdigest()
        assert 35 <= shard["documents"] == len(read_shard(project.folder / "out" / shard["path"])) <= 45
    documents = project.documents()
    assert list(documents[0]) == ["id", "text", "source", "url", "meta", "cluster_size"]
    assert [{"id": d["id"], "text": d["text"], "url": d["url"], **d["meta"]} for d in documents] == records


def test_a_document_larger_than_a_shard(project):
    records = [*pages(3), *pages(1, 3, words=9000), *pages(3, 4)]
    project.write("data/a.jsonl", records)
    manifest = project.run(output={"path": "out", "shard_size": 2000})
    assert project.ids() == [r["id"] for r in records] and all(shard["documents"] for shard in manifest["shards"])


@pytest.mark.parametrize("name", ["notes.txt", "README.md", "manifest.json", "data/mine.parquet", ".git/config"])
def test_an_output_folder_with_other_files_is_refused(project, name):
    project.write("data/a.jsonl", pages(1))
    project.write(f"out/{name}", '{"mine": true}')
    with pytest.raises(PipelineError, match="did not write"):
        project.run()
    assert project.files() == {name: b'{"mine": true}'}


def test_a_manifest_cannot_have_files_outside_its_folder_removed(project):
    project.write("data/a.jsonl", pages(1))
    manifest = project.run()
    project.write("out/manifest.json", json.dumps(manifest | {"files": ["README.md", "../data/a.jsonl"]}))
    with pytest.raises(PipelineError):
        project.run(seed=1)
    assert (project.folder / "data/a.jsonl").exists()


def test_a_failed_run_leaves_the_previous_dataset_whole(project):
    project.write("data/a.jsonl", pages(5))
    project.run()
    before = project.files()
    with pytest.raises(ZeroDivisionError) as failure:
        project.run(steps=[{"my_steps:Broken": {"how": "raise"}}])
    assert "steps.my_steps:Broken" in failure.value.__notes__[0]
    with pytest.raises(CurateError, match="Broken: the step exited: no model"):
        project.run(steps=[{"my_steps:Broken": {"how": "exit"}}])
    with pytest.raises(RuntimeError, match="Panic"):
        project.run(steps=[{"my_steps:Broken": {"how": "panic"}}])
    with pytest.raises(CurateError, match="returned 1 rows for 5 documents"):
        project.run(steps=[{"my_steps:Broken": {"how": "rows"}}])
    assert project.files() == before


def test_no_secret_is_published(project, llm, monkeypatch):
    project.write("s3cr3t-folder/a.jsonl", [{"text": prose(0)}, {"text": None}])
    monkeypatch.setenv("FOLDER", "s3cr3t-folder")
    llm.key = "s3cr3t-key"
    manifest = project.run(
        sources={"web": "${FOLDER}/a.jsonl"},
        steps=[{"rewrite": {"model": "writer"}}],
        llm={"server": llm.url, "api_key": llm.key},
        storage={"secret": "s3cr3t-storage"},
        output={"path": "out", "format": "jsonl", "compression": "none"},
    )
    assert manifest["pipeline"]["sources"] == {"web": "${FOLDER}/a.jsonl"}
    assert not any(b"s3cr3t" in content or llm.url.encode() in content for content in project.files().values())


def test_a_users_corpus_step(project, many_parts):
    project.spread("data", [{"text": "x" * (n % 7 + 1)} for n in range(70)], 5)
    project.run(steps=["my_steps:SameText"])
    assert [d["same_text"] for d in project.documents()] == [10] * 70


@pytest.mark.parametrize("processes", [False, True])
def test_everything_listens_on_loopback_only(project, many_parts, monkeypatch, processes):
    monkeypatch.setattr("curate.engine.job._PROCESS_BYTES", 0 if processes else 1 << 40)
    project.spread("data", pages(4), 4)
    project.run(steps=["my_steps:Process"], cluster={"workers": 2})
    assert {(d["process_listens"], d["process_id"] != os.getpid()) for d in project.documents()} == {
        ("127.0.0.1", processes)
    }
    assert not [child for child in psutil.Process().children() if "curate.engine.cluster.worker" in child.cmdline()]


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "documents"), [(signal.SIGKILL, 6000), (signal.SIGTERM, 6000), (signal.SIGINT, 1)])
def test_a_second_run_exits_75_until_the_first_ends_and_no_worker_outlives_it(project, ending, documents):
    project.write("data/a.jsonl", pages(documents))
    project.pipeline(steps=[{"my_steps:Broken": {"how": "hang"}}], cluster={"workers": 2})
    command = [sys.executable, "-m", "curate", "run", "pipeline.yaml"]
    first = subprocess.Popen(command, env=TESTS, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        while not list(project.folder.glob("hanging-*")):
            assert first.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(first.pid).children()
        project.pipeline()
        assert project.cli("run", "pipeline.yaml", "--output", "elsewhere").returncode == 75
        assert project.cli("run", "pipeline.yaml", "--set", "work=elsewhere").returncode == 75
        first.send_signal(ending)
        assert first.wait(20) == {signal.SIGINT: 130, signal.SIGTERM: 143}.get(ending, -signal.SIGKILL)
    finally:
        first.kill()
    alive = psutil.wait_procs(workers, 5)[1]
    assert [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE] == []
    assert curate.run("pipeline.yaml")["counts"]["written"] == documents
