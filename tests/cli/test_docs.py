import json
import re
import runpy
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from curate.engine.pipeline import load

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "CONTRIBUTING.md"]
SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "docs/reference/schema.json").read_text()))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_are_valid_and_links_lead_somewhere(project, page):
    for code in blocks(page, "python"):
        if name := re.match(r"# (\w+\.py)", code):
            project.write(name[1], code)
    for example in blocks(page, "yaml"):
        for file in re.findall(r"\b(?:models|lists)/[\w.]+", example):
            project.write(file, "")
        SCHEMA.validate(spec := YAML(typ="safe", pure=True).load(example))
        assert load(str(project.pipeline(**spec))).spec
    for example in blocks(page, "toml"):
        assert load(
            str(project.pipeline(steps=[{"rewrite": {"model": "m", "style": str(project.write("a.toml", example))}}]))
        )
    for file, heading in re.findall(r"\]\((?!http)([\w/.-]+)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(errors="replace"), re.MULTILINE)
        assert not heading or heading in [text.lower().replace(" ", "-").replace("`", "") for text in headings]


def test_the_reference_is_what_the_code_says():
    for name, content in runpy.run_path(str(ROOT / "docs/generate.py"))["files"]().items():
        assert (ROOT / "docs/reference" / name).read_text() == content, "run: make docs"


def test_the_schema_takes_what_is_shipped_and_refuses_slips():
    for file in [*ROOT.glob("pipelines/**/*.yaml"), *ROOT.glob("configs/*.yaml")]:
        SCHEMA.validate(YAML(typ="safe", pure=True).load(file))
    for slip in (
        {"step": []},
        {"steps": ["minhsh"]},
        {"steps": [{"minhash": {"treshold": 1}}]},
        {"output": {"format": "csv"}},
    ):
        assert not SCHEMA.is_valid(slip)
