import os
import subprocess
import time

import pytest
from clusters import dask_cluster
from helpers import SAMPLE, pages

import curate
from curate import CurateError, PipelineError

pytestmark = pytest.mark.slow

STEP = """
import polars as pl
from curate.steps.base import Measure
from shipped_helper import FACTOR

class Scaled(Measure):
    columns = {"value": pl.Int64}
    def measure(self, docs):
        return docs.select(value=pl.col("text").str.len_chars() * FACTOR)
"""


def certificate(project):
    from distributed import Security

    made = Security.temporary()
    files = {"ca": made.tls_ca_file, "cert": made.tls_client_cert, "key": made.tls_client_key}
    return {name: str(project.write(f"{name}.pem", content)) for name, content in files.items()}


def test_separate_workers_over_tls_that_share_only_s3_give_the_bytes_of_a_local_run(
    project, s3, llm, tokenizer, monkeypatch
):
    monkeypatch.setattr("curate.engine.reading.GROUP_BYTES", 1)
    project.spread("data", [*pages(60), *pages(20, 30), {"text": None}], 4)
    project.write("shipped_step.py", STEP), project.write("shipped_helper.py", "FACTOR = 2")
    project.write("bench/a.jsonl", pages(1, 7))
    curate.train(SAMPLE / "examples/good.jsonl", SAMPLE / "examples/junk.jsonl", "quality.bin")
    fuse, model = str(project.write("fuse", "")), "/proc/self/cwd/quality.bin"  # a path that only we can see

    def run(bench, mine, **more):
        steps = [
            "shipped_step:Scaled",
            {"fasttext": model},
            {"my_steps:Mine": {"trigger": pages(1, 50)[0]["text"], "how": "die", "fuse": mine}},
            "minhash",
            {"rewrite": {"model": "writer", "where": "id LIKE 'd1%'"}},
            {"decontaminate": bench},
        ]
        mix = {"tokens": 6000, "weights": {"web": 4, "rewritten": 1}}
        return project.run(steps=steps, mix=mix, tokenizer=tokenizer, llm={"server": llm.url}, **more)

    local = run("bench", "/nowhere", output={"path": "out", "shard_size": "15KB"})
    s3.put(project.folder / "data", "in"), s3.put(project.folder / "bench", "bench")
    tls = certificate(project)
    with dask_cluster(project.folder / "elsewhere", [[], [], []], tls) as (address, workers):
        remote = {"cluster": {"address": address, "tls": tls}, "storage": s3.storage, "work": s3.url("work")}
        remote |= {"sources": {"web": s3.url("in")}, "output": {"path": s3.url("out"), "shard_size": "15KB"}}
        manifest = run(s3.url("bench"), fuse, **remote)
        assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0, 0]
        assert s3.shards() == project.shards() and manifest["counts"] == local["counts"]
        assert curate.verify(s3.url("out"), config="pipeline.yaml") == manifest
        assert curate.explain("pipeline.yaml", "d7")[0]["dropped_by"] == "decontaminate"
    assert not any(b"s3cr3t" in s3.files.cat(name) for name in s3.files.find(s3.bucket))


def test_a_cluster_that_is_not_fit_fails_before_any_work(project, monkeypatch):
    project.write("data/a.jsonl", pages(2))
    with pytest.raises(PipelineError, match="allow_plain_tcp"):
        project.run(cluster={"address": "tcp://scheduler.invalid:8786"})
    with dask_cluster(project.folder / "elsewhere", [[]]) as (address, _):
        cluster = {"address": address}
        with pytest.raises(CurateError, match="does not see the work folder"):
            project.run(cluster=cluster, work="/proc/self/cwd/work")
        with pytest.raises(CurateError, match=r"does not see /proc/self/cwd/data/a\.jsonl"):
            project.run(cluster=cluster, sources={"web": "/proc/self/cwd/data"})
        with pytest.raises(PipelineError, match=r"steps\.rewrite: vLLM needs a worker with 1 GPU"):
            project.run(cluster=cluster, steps=[{"rewrite": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"}}])
        with monkeypatch.context() as patch, pytest.raises(CurateError, match=r"this machine curate 0\.0"):
            patch.setattr("curate.engine.cluster.shipping.our_version", lambda: "curate 0.0")
            project.run(cluster=cluster)
        assert not list(project.folder.glob(".curate/curate-cache/tables"))
        assert project.run(cluster=cluster)["counts"]["written"] == 2


def test_a_model_runs_only_on_workers_that_have_a_gpu(project, many_parts, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project.spread("data", pages(6), 6)
    with dask_cluster(project.folder / "elsewhere", [[], ["--resources", "GPU=1"]]) as (address, workers):
        project.run(cluster={"address": address}, steps=["my_steps:OnGpu"])
    assert {int(d["on_gpu"]) for d in project.documents()} == {workers[1].pid}


SBATCH = """#!/bin/sh
cp "$1" "$JOBS/$$.sh"
[ -z "$JOBS_FAIL" ] && {
    CUDA_VISIBLE_DEVICES=0 setsid bash "$JOBS/$$.sh" > "$JOBS/$$.log" 2>&1 &
    echo $! > "$JOBS/$$.pid"
}
echo "Submitted batch job $$"
"""


@pytest.fixture
def slurm(project, monkeypatch):
    """The real one if CURATE_TEST_SLURM is set. Otherwise commands that run the job scripts here."""
    options = {"scheduler_options": {"host": "127.0.0.1"}, "worker_extra_args": ["--host", "127.0.0.1"]}
    if "CURATE_TEST_SLURM" not in os.environ:
        squeue = '#!/bin/sh\nfor f in "$JOBS"/*.pid; do [ -e "$f" ] && basename "$f" .pid; done; true\n'
        scancel = '#!/bin/bash\nkill -9 -- -$(cat "$JOBS/$1.pid"); rm "$JOBS/$1.pid"\n'
        for name, script in {"sbatch": SBATCH, "squeue": squeue, "scancel": scancel}.items():
            project.write(f"jobs/bin/{name}", script).chmod(0o755)
        monkeypatch.setenv("JOBS", str(project.folder / "jobs"))
        monkeypatch.setenv("PATH", f"{project.folder}/jobs/bin:{os.environ['PATH']}")
    jobs = {"cores": 1, "memory": "2GB", "options": options}
    return jobs | {"gpu": jobs | {"options": {"worker_extra_args": options["worker_extra_args"]}}}


def test_slurm_with_cpu_and_gpu_jobs(project, many_parts, slurm, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project.spread("data", pages(6) * 2, 3)
    project.run(steps=["minhash", "my_steps:Process", "my_steps:OnGpu"], cluster={"slurm": slurm})
    documents = project.documents()
    cpu, (gpu,) = {d["process_id"] for d in documents}, {d["on_gpu"] for d in documents}
    assert len(documents) == 6 and gpu.startswith("0 ") and cpu.isdisjoint([os.getpid(), int(gpu[2:])])
    assert {d["process_listens"] for d in documents} == {"127.0.0.1"}
    for _ in range(100):
        if not (queue := subprocess.run(["squeue", "-h"], capture_output=True, text=True).stdout):
            break
        time.sleep(0.1)
    assert not queue


def test_slurm_jobs_that_never_connect_fail_the_run(project, slurm, monkeypatch):
    monkeypatch.setattr("curate.engine.cluster.slurm._LOOK_SECONDS", 0.2)
    project.write("data/a.jsonl", pages(1))
    monkeypatch.setenv("JOBS_FAIL", "1")
    slurm["options"]["python"] = "/nowhere/python"
    with pytest.raises(CurateError, match="ended before its workers connected"):
        project.run(cluster={"slurm": slurm})
