import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SAMPLE, pages, read_jsonl

from curate.engine.pipeline import load
from curate.steps.registry import BUILT_IN, find_step

ROOT = Path(__file__).parents[2]


def test_help_imports_nothing_heavy():
    code = "import sys, curate.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "polars", "pydantic", "numba", "distributed", "rich"}.isdisjoint(modules)


def test_a_run_without_models_does_not_import_torch(project):
    project.write("data/a.jsonl", pages(2))
    code = "import sys, curate; curate.run('dedup', input='data', output='out'); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_steps_lists_every_option_of_every_step(project):
    listing = project.cli("steps").stdout
    for name in BUILT_IN:
        for option, field in find_step(name).model_fields.items():
            assert field.description and re.search(rf"^  {field.alias or option} ", listing, re.MULTILINE)
    assert "minhash" not in project.cli("steps", "keep").stdout


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_are_valid(project, monkeypatch, config):
    for variable in re.findall(r"\$\{(\w+)\}", config.read_text()):
        monkeypatch.setenv(variable, "value")
    assert load(str(project.pipeline()), str(config)).spec != load("pipeline.yaml").spec


@pytest.mark.slow
def test_demo(project):
    result = project.cli("demo", "here")
    assert result.returncode == 0, result.stderr
    assert all(part in result.stdout for part in ("Before: web-", "After: web-", "here/out"))
    documents = project.documents("here/out")
    kinds = [d["meta"]["kind"] for d in documents if d["source"] == "web"]
    assert {d["source"] for d in documents} == {"web", "science", "math", "rewritten"}
    assert "copy" not in kinds and kinds.count("junk") <= 0.05 * len(kinds)
    assert "junk" in {page["kind"] for page in read_jsonl(project.folder / "here/data/web.jsonl")}
    assert "up to date" in project.cli("demo", "here").stderr


def test_demo_leaves_a_users_folder_alone(project):
    project.write("here/pipeline.yaml", "mine")
    assert project.cli("demo", "here").returncode == 2
    assert project.files("here") == {"pipeline.yaml": b"mine"}


def test_init_writes_a_pipeline_that_runs_and_never_overwrites(project):
    project.write("data/web.jsonl", (SAMPLE / "data/web.jsonl").read_bytes())
    assert [project.cli(*command).returncode for command in (["init"], ["run", "pipeline.yaml"], ["init"])] == [0, 0, 2]
    assert 30 < len(project.ids()) < 80
