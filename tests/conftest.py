import os
from pathlib import Path

import pytest
from fake_llm import FakeLlm
from helpers import Project, word_tokenizer

if "PYTEST_XDIST_WORKER" in os.environ:  # each has one core, on which torch's threads would spin for each other
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def many_parts(monkeypatch):
    """A shard for each file and a shuffle of several levels, as a large corpus would have."""
    monkeypatch.setattr("curate.engine.reading.GROUP_BYTES", 1)
    monkeypatch.setattr("curate.engine.shuffle.FAN", 2)
    monkeypatch.setattr("curate.engine.shuffle.PART_BYTES", 2000)
    monkeypatch.setattr("curate.engine.store.MAPPED_AT_ONCE", 2)


@pytest.fixture(scope="session")
def corpus():
    if "CURATE_CORPUS" not in os.environ:
        pytest.skip("CURATE_CORPUS is not set")
    return Path(os.environ["CURATE_CORPUS"])


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """A tokenizer with a token for each run of characters between spaces."""
    return word_tokenizer(tmp_path_factory.mktemp("tokenizer") / "tokenizer.json")


@pytest.fixture
def llm():
    with FakeLlm() as server:
        yield server


@pytest.fixture
def rewrite(project, llm):
    def run(records=None, before=(), after=(), more=None, **options):
        if records:
            project.write("data/a.jsonl", records)
        steps = [*before, {"rewrite": {"model": "writer", **options}}, *after]
        return project.run(**{"steps": steps, "llm": {"server": llm.url}, **(more or {})})

    return run


@pytest.fixture
def s3(monkeypatch):
    from fake_s3 import FakeS3

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with FakeS3() as server:
        yield server
