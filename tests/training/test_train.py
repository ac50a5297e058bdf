import random

import fasttext
import numpy as np
import polars as pl
import pytest
import stand_ins
from fake_llm import passage
from helpers import SAMPLE, prose, read_jsonl
from scipy.stats import spearmanr
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import curate
from curate import PipelineError
from curate.training.evaluation import evaluate

GOOD, JUNK = SAMPLE / "examples/good.jsonl", SAMPLE / "examples/junk.jsonl"


def graded(count):
    """A document's grade is how often it says "good" rather than "bad"."""
    words = [[*prose(n, 10).split(), *["good"] * (n % 6), *["bad"] * (5 - n % 6)] for n in range(count)]
    return [{"text": " ".join(random.Random(n).sample(w, 15)), "grade": n % 6} for n, w in enumerate(words)]


def scores(project, records, step):
    project.write("check/a.jsonl", records)
    curate.run("dedup", input="check", output="checked", set={"steps": [step]})
    return [document[next(iter(step))] for document in project.documents("checked")]


def test_a_fasttext_model_is_ordinary_small_repeatable_and_tells_junk_apart(project):
    tricky = project.write("tricky.jsonl", [{"text": "a __label__other b </s> c\n__label__hq"}])
    trained = curate.train(GOOD, [JUNK, tricky], "a.bin")
    curate.train(GOOD, [tricky, JUNK], "b.bin")
    assert trained.examples + trained.held_out == 101 and trained.held_out == 20 and trained.auc > 0.9
    assert (content := (project.folder / "a.bin").read_bytes()) == (project.folder / "b.bin").read_bytes()
    assert sorted(fasttext.load_model("a.bin").labels) == ["__label__cc", "__label__hq"] and len(content) < 1e6
    pages = [page for page in read_jsonl(SAMPLE / "data/web.jsonl") if page["kind"] in ("article", "junk")]
    assert roc_auc_score([p["kind"] == "article" for p in pages], scores(project, pages, {"fasttext": "a.bin"})) > 0.9


def test_mistakes_are_refused_and_only_models_overwritten(project):
    project.write("a.jsonl", [r | {"odd": "n/a" if n == 7 else n, "same": 1} for n, r in enumerate(graded(30))])
    for arguments, message in (
        ({"positive": GOOD, "negative": "nowhere.jsonl"}, r"--negative.*does not exist"),
        ({"positive": GOOD, "negative": GOOD}, "texts that the other does not"),
        ({"positive": GOOD}, "give --positive and --negative"),
        ({"data": "a.jsonl", "label": "grad"}, "Did you mean 'grade'"),
        ({"data": "a.jsonl", "label": "odd"}, "such as 'n/a'"),
        ({"data": "a.jsonl", "label": "same"}, "nothing to learn"),
        ({"data": "a.jsonl", "label": "grade", "where": "true"}, "from a pipeline"),
        ({"positive": GOOD, "negative": JUNK, "output": project.write("notes.txt", "mine")}, "not a model"),
    ):
        with pytest.raises(PipelineError, match=message):
            curate.train(**arguments)
    assert (project.folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("output", ["a.bin", pytest.param("a.json", marks=pytest.mark.slow)])
def test_numbers(project, output):
    records = graded(700)
    project.write("a.csv", "text,grade\n" + "".join(f"{r['text']},{r['grade'] / 2}\n" for r in records[:600]))
    trained = curate.train(data="a.csv", label="grade", output=output)
    found = scores(project, records[600:], {"fasttext" if output == "a.bin" else "embedding": output})
    assert not trained.classes and trained.spearman > 0.8 > 0.5 > trained.length_alone - 0.3
    assert np.mean([abs(score - r["grade"] / 2) for score, r in zip(found, records[600:], strict=True)]) < 0.4


def test_classes_and_truth_values(project):
    names = ["very bad", "middling", "good"]
    records = [r | {"kind": names[r["grade"] // 2], "fine": r["grade"] > 2} for r in graded(600)]
    project.write("a.jsonl", [*records, {"text": "unlabelled"}])
    assert list(curate.train(data="a.jsonl", label="kind", output="kind.bin").classes) == [
        "good",
        "middling",
        "very_bad",
    ]
    found = scores(project, records, {"fasttext": {"model": "kind.bin", "label": "good"}})
    assert roc_auc_score([r["kind"] == "good" for r in records], found) > 0.9
    printed = project.cli("train", "a.jsonl", "--label", "fine", "--output", "fine.bin").stdout
    assert all(part in printed for part in ("held out: AUC", "Length alone", "precision", "recall"))
    assert roc_auc_score([r["fine"] for r in records], scores(project, records, {"fasttext": "fine.bin"})) > 0.9


def test_near_copies_stay_on_one_side_so_random_labels_look_random(project):
    copies = [{"text": f"{prose(n, 60)} copy{k}", "label": n % 2} for n in range(300) for k in range(4)]
    trained = curate.train(data=project.write("a.jsonl", copies), label="label", output="a.bin")
    assert trained.held_out == 240 and trained.auc < 0.75


def test_the_figures_equal_scikit_learns():
    generator = np.random.default_rng(0)
    truth = generator.random(200) < 0.3
    score = (truth + generator.normal(size=200)).round(1)
    test = pl.DataFrame({"text": ["a"] * 200, "target": np.where(truth, "hq", "cc")})
    found = evaluate(test["target"], test, (["hq", "cc"], np.array([score, -score]).T))
    assert found.auc == pytest.approx(roc_auc_score(truth, score)) and len(found.thresholds) == 5
    for row in found.thresholds:
        assert row[3:] == pytest.approx([f(truth, score >= row.threshold) for f in (precision_score, recall_score)])


def test_distilling_a_judge_grades_only_a_sample_and_only_once(project, llm):
    project.write("data/a.jsonl", records := graded(900))
    llm.answer = lambda request: f"Score: {passage(request).count('good')}"
    judge, student = {"judge": {"model": "writer", "rubric": "r", "name": "teacher"}}, {"fasttext": "student.bin"}
    project.pipeline(steps=[judge, {"keep": "teacher > 9"}, student], llm={"server": llm.url})
    for _ in range(2):
        trained = curate.train(data="pipeline.yaml", distil="teacher", output="student.bin", max_examples=400)
    assert len(llm.requests) == trained.examples + trained.held_out == 400 and not (project.folder / "out").exists()
    assert spearmanr(scores(project, records, student), [r["grade"] for r in records]).statistic > 0.8
    with pytest.raises(PipelineError, match="Did you mean 'teacher'"):
        curate.train(data="pipeline.yaml", distil="techer", output="student.bin")
    assert len(llm.requests) == 400


@pytest.mark.slow
def test_distilling_a_classifier_runs_it_on_a_sample(project, monkeypatch):
    from curate.models.scorers import Classifier

    seen, predict = [], Classifier.predict
    monkeypatch.setattr(Classifier, "predict", lambda self, texts: seen.extend(texts) or predict(self, texts))
    project.write("data/a.jsonl", graded(300))
    project.pipeline(steps=[{"classifier": stand_ins.bert_classifier(project.folder / "model", num_labels=1)}])
    trained = curate.train(data="pipeline.yaml", distil="classifier", output="a.bin", max_examples=50)
    assert len(seen) == trained.examples + trained.held_out == 50
