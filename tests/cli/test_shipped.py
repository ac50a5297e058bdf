"""Every shipped pipeline runs. Published models are replaced by stand-ins of the same architecture."""

import re

import pytest
import stand_ins
from fake_llm import paraphrase, passage
from helpers import NO_CHECKS, SAMPLE, pages, read_jsonl

import curate
from curate.engine.pipeline import SHIPPED, shipped_pipelines

WEB, GOOD, JUNK = SAMPLE / "data/web.jsonl", SAMPLE / "examples/good.jsonl", SAMPLE / "examples/junk.jsonl"
TESTED = set()


def covers(*names):
    TESTED.update(names)
    return pytest.mark.parametrize("name", names)


@pytest.fixture
def options(project, llm, tokenizer, name):
    """What swaps the models of a shipped pipeline."""
    settings = {"llm.server": llm.url, "tokenizer": tokenizer}
    for number, step in enumerate(re.split(r"\n  - ", (SHIPPED / f"{name}.yaml").read_text())[1:]):
        if "hf://" in step:
            curate.train(GOOD, JUNK, "dclm.bin")
            settings[f"steps.{number}.model"] = "dclm.bin"
        elif step.startswith("classifier"):
            folder = project.folder / f"bert{number}"
            settings[f"steps.{number}.model"] = stand_ins.bert_classifier(folder, 2.5, number, num_labels=1)
        elif step.startswith("rewrite"):
            settings[f"steps.{number}.model"] = llm.model
    return {"set": settings, "input": WEB}


def test_all_are_covered():
    assert set(shipped_pipelines()) == TESTED


@covers("dedup", "fineweb")
def test_those_without_models_run_as_they_are(project, name):
    result = project.cli("run", name, "--input", str(WEB), "--output", "out")
    assert result.returncode == 0 and 0 < len(project.ids()) < 100


@pytest.mark.slow
@covers("dclm", "fineweb-edu", "nemotron-cc")
def test_selection(project, name, options):
    manifest = curate.run(name, output="out", **options)
    documents = project.documents()
    assert 0 < len(documents) < 100 and {"quality", "edu", "rank"} & set(manifest["scores"])
    assert all(d.get("quality", 1) >= 0.018112 and d.get("edu", 3) > 2.5 for d in documents)


@covers("rewire")
def test_rewrite_train_and_rerun_asks_nothing_twice(project, llm, name, options):
    llm.answer = lambda request: f"<plan>p</plan><result>{paraphrase(passage(request))}</result>"
    with pytest.raises(curate.PipelineError, match=r"rewrites.bin does not exist.*curate train"):
        curate.run(name, output="out", **options)
    trained = curate.train(GOOD, name, "models/rewrites.bin", where="source = 'rewritten'", **options)
    asked = len(llm.requests)
    mixture = curate.run(name, output="out", **options)["mixture"][0]
    assert asked == len(llm.requests) == len({page["text"] for page in read_jsonl(WEB)}) > trained.classes["cc"] > 40
    assert mixture["web"]["planned"] == pytest.approx(1.5 * mixture["rewritten"]["planned"], abs=2)


@covers("wrap", "recycle")
def test_rewriting(project, llm, name, options):
    good = read_jsonl(GOOD)[0]["text"]
    llm.answer = lambda r: f"Question: Why?\nAnswer: {paraphrase(passage(r))}" if name == "wrap" else good
    options["set"]["steps.rewrite.checks"] = NO_CHECKS
    manifest = curate.run(name, output="out", **options)
    assert {d["source"] for d in project.documents()} == {"web", "rewritten"}
    assert manifest["counts"]["generated"] == 100 if name == "wrap" else 0 < manifest["counts"]["generated"] < 70


@covers("anneal")
def test_anneal(project, name, tokenizer):
    files = {"crawl": WEB, "clean": GOOD, "domain": SAMPLE / "data/science.jsonl", "code": SAMPLE / "data/math.jsonl"}
    with pytest.raises(curate.PipelineError, match="crawl=DATA"):
        curate.run(name, input=WEB, output="out")
    manifest = curate.run(
        name, input=[f"{k}={v}" for k, v in files.items()], output="out", set={"tokenizer": tokenizer}
    )
    assert [set(phase) for phase in manifest["mixture"]] == [set(files), set(files) - {"crawl"}]


@covers("continue")
def test_replay(project, name, tokenizer):
    curate.run("dedup", input=GOOD, output="old")
    mixture = curate.run(
        name, input=["old=old", f"new={WEB}", f"new={GOOD}"], output="out", set={"tokenizer": tokenizer}
    )["mixture"]
    assert mixture[0]["new"]["planned"] == pytest.approx(19 * mixture[0]["old"]["planned"], abs=19)
    assert {d["source"] for d in project.documents() if d["id"] in project.ids("old")} == {"old"}


@covers("curriculum")
def test_curriculum(project, name, options):
    curate.run(name, output="out", **options)
    found = [d["difficulty_mtld"] for d in project.documents()]
    assert len(found) == 100 and found[:15] == sorted(found[:15]) and found != sorted(found)


@covers("nightly")
def test_nightly_looks_only_at_earlier_dates(project, name):
    days = {"2027-01-01": pages(3), "2027-01-02": pages(3), "2027-01-04": pages(4, 2), "2027-01-03": pages(4, 1)}
    expected = [["d0", "d1", "d2"], [], ["d3", "d4", "d5"], ["d3", "d4"]]
    for (day, records), ids in zip(days.items(), expected, strict=True):
        project.write(f"in/{day}/a.jsonl", records)
        for _ in range(2):
            manifest = curate.run(name, input="in/{date}", output="out/{date}", date=day)
            assert manifest["counts"]["written"] == len(ids) and (not ids or project.ids(f"out/{day}") == ids)
    with pytest.raises(curate.PipelineError, match=r"must have \{date\}"):
        curate.run(name, input="in/2027-01-01", output="elsewhere")
