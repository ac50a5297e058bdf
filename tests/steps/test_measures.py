import hashlib
import random
import re
import zlib
from itertools import pairwise

import numpy as np
import pytest
from fake_llm import passage
from helpers import SAMPLE, pages, prose, read_jsonl
from scipy.stats import spearmanr

from curate import PipelineError


def reference_dsir(pool, target):
    def counts(text):
        words = re.findall(r"\w+|[^\w\s]+", text.lower())
        grams = [*words, *map(" ".join, pairwise(words))]
        return np.bincount([int(hashlib.sha256(g.encode()).hexdigest(), 16) % 10_000 for g in grams], minlength=10_000)

    each, wanted = np.array([counts(text) for text in pool]), sum(map(counts, target))
    return each @ (np.log(wanted / wanted.sum() + 1e-8) - np.log(each.sum(axis=0) / each.sum() + 1e-8))


def test_dsir_ranks_real_pages_as_the_papers_method_does(project, corpus):
    pool = (
        read_jsonl(corpus / "web/fineweb-00.jsonl.gz")[:300]
        + read_jsonl(corpus / "science/pubmed-abstracts-00.jsonl.gz")[:60]
    )
    target = read_jsonl(corpus / "science/pubmed-abstracts-00.jsonl.gz")[100:]
    project.write("data/a.jsonl", pool), project.write("target.jsonl", target)
    project.run(steps=[{"dsir": "target.jsonl"}])
    expected = reference_dsir([r["text"] for r in pool], [r["text"] for r in target])
    assert spearmanr([d["dsir"] for d in project.documents()], expected).statistic > 0.95
    project.run(steps=[{"dsir": {"target": "target.jsonl", "keep": 0.15}}])
    assert len(project.ids()) > 50 and set(project.ids()) <= {record["id"] for record in pool[300:]}


def test_dsir_samples_by_seed_and_leaves_out_short_documents(project, many_parts):
    project.spread("data", [*pages(100, words=100), *pages(10, 100, words=99)], 4)

    def sample(**options):
        return project.run(steps=[{"dsir": {"target": "data", **options}}])["counts"]["dropped"], project.ids()

    sample()
    assert {d["dsir"] for d in project.documents()} == {0}
    (dropped, first), (_, second) = sample(keep=0.3), sample(keep=0.3, seed=1)
    assert dropped == {"dsir": {"not_sampled": 70, "too_short": 10}} and first != second
    assert project.shards() == project.clean_shards()


def reference_mtld(words):
    def scan(words):
        factors, seen, length = 0, set(), 0
        for word in words:
            seen, length = seen | {word}, length + 1
            if len(seen) / length <= 0.72:
                factors, seen, length = factors + 1, set(), 0
        return len(words) / ((factors + (length and (1 - len(seen) / length) / 0.28)) or 1)

    return (scan(words) + scan(words[::-1])) / 2


def test_difficulty_follows_the_definitions(project, tokenizer):
    generator = random.Random(0)
    texts = [" ".join(generator.choices(prose(n, n).split(), k=300)) for n in range(1, 200, 9)] + ["a " * 10, "A b, c"]
    project.write("data/a.jsonl", [{"text": text} for text in texts])
    project.run(steps=["difficulty"], tokenizer=tokenizer)
    for text, found in zip(texts, project.documents(), strict=True):
        words = re.findall(r"\w+", text.lower())
        assert found["difficulty_compression"] == pytest.approx(len(text) / len(zlib.compress(text.encode())))
        assert found["difficulty_mtld"] == pytest.approx(reference_mtld(words))
        assert (found["difficulty_length"], found["difficulty_fertility"]) == (len(text.split()), 1)
    assert project.documents()[-2]["difficulty_mtld"] == 2


def test_flesch_counts_english_syllables_and_is_null_for_other_scripts(project, tokenizer):
    texts = [
        "The little cat's tables wanted boxes. She baked cakes and didn’t smile.",
        "今天的会议改到下午三点。",
        "?!",
    ]
    project.write("data/a.jsonl", [{"text": text} for text in texts])
    project.run(steps=["difficulty"], tokenizer=tokenizer)
    english, chinese, marks = project.documents()
    assert english["difficulty_flesch"] == pytest.approx(206.835 - 1.015 * 12 / 2 - 84.6 * 16 / 12)
    assert chinese["difficulty_flesch"] is None and chinese["difficulty_mtld"]
    assert marks["difficulty_mtld"] is marks["difficulty_fertility"] is None


GRADES = {
    "It teaches 2 things.\nScore: 4": 4,
    "**Score:** 3.5/5.": 3.5,
    "<think>Score: 1</think>Educational score: 0": 0,
    '{"score": 2}': 2,
    "5": 5,
    "The score is 3 out of 5, as it is clear.": 3,
    "Score: 3-4": None,
    "Score: 3 or 4": None,
    "Score: 2,5": None,
    "Score: 4/10": None,
    "Score: 7": None,
    "Score: -1": None,
    "Score: 2. On second thought, no.\nScore: 4": None,
    "Score: 2. On second thought, Score: 4": None,
    "It names 3 rivers.": None,
    "Score: N": None,
    "": None,
}


def test_a_judge_never_guesses_a_grade_and_counts_those_it_lacks(project, llm):
    replies = [*GRADES, ("Score: 1", "length")]
    project.write("data/a.jsonl", [{"text": str(n)} for n in range(len(replies))])
    llm.answer = lambda request: replies[int(passage(request))]
    manifest = project.run(steps=[{"judge": {"model": "writer", "rubric": "Is it {useful}?"}}], llm={"server": llm.url})
    assert [d["judge"] for d in project.documents()] == [*GRADES.values(), None]
    assert (
        manifest["steps"][0]["sources"]["web"]["counted"]
        == manifest["llm"]["judge"]["rubric"]["failed"]
        == {"unparsable": 12}
    )
    assert all("Is it {useful}?" in r["messages"][0]["content"] and r["temperature"] == 0 for r in llm.requests)


def test_a_judge_reads_the_start_of_a_sample(project, llm):
    project.write("data/a.jsonl", [*read_jsonl(SAMPLE / "data/math.jsonl"), *pages(9, words=5000)])
    llm.answer = lambda request: "Score: 1"
    step = {"model": "writer", "rubric": "r", "where": "id LIKE 'd%'", "max_documents": 4}
    manifest = project.run(steps=[{"judge": step}], llm={"server": llm.url})
    assert sum(d["judge"] == 1 for d in project.documents()) == len(llm.requests) == 4
    assert manifest["steps"][0]["sources"]["web"]["counted"] == {"over_budget": 5}
    assert all(900 < len(passage(request).split()) <= 1024 for request in llm.requests)
    with pytest.raises(PipelineError, match="lowest grade first"):
        project.run(steps=[{"judge": step | {"scale": [5, 0]}}])
