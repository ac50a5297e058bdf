import random

import pytest
from helpers import pages
from scipy.stats import percentileofscore

from curate import CurateError

SOURCES = {"web": {"path": "data", "columns": ["score", "lang"]}}


@pytest.mark.parametrize("by", [[], ["lang"]])
@pytest.mark.parametrize("values", [[None, 0, 1, 2], [None, *range(-500, 500)], [7]])
def test_percentile_is_the_exact_mid_rank(project, many_parts, values, by):
    generator = random.Random(0)
    records = [p | {"score": generator.choice(values), "lang": generator.choice(["a", "b", None])} for p in pages(400)]
    project.spread("data", records, 9)
    project.run(
        sources=SOURCES, steps=[{"keep": "id <> 'd7'"}, {"percentile": {"of": "score", "by": by, "name": "rank"}}]
    )
    documents = project.documents()
    assert len(documents) == 399
    for d in documents:
        peers = [o["score"] for o in documents if o["score"] is not None and (not by or o["lang"] == d["lang"])]
        expected = None if d["score"] is None else pytest.approx(percentileofscore(peers, d["score"], "mean") / 100)
        assert d["rank"] == expected


def test_percentile_of_nothing(project, many_parts):
    project.spread("data", pages(9, score=1, lang="a"), 3)
    project.run(sources=SOURCES, steps=[{"percentile": {"of": "score", "where": "lang = 'b'"}}])
    assert [d["percentile"] for d in project.documents()] == [None] * 9


@pytest.fixture
def scored(project):
    project.write("data/a.jsonl", [p | {"score": s, "lang": "a"} for p, s in zip(pages(3), [1, None, 0], strict=True)])
    return lambda *steps, **more: project.run(sources=SOURCES, steps=steps, **more)


def test_a_null_keep_stops_the_run_and_names_the_column(project, scored):
    with pytest.raises(CurateError, match=r"steps\.keep.*'d1'.*column 'score'.*on_null"):
        scored({"keep": "lang = 'a' AND score > 0"})
    scored({"keep": {"if": "score > 0", "on_null": "keep"}})
    assert project.ids() == ["d0", "d1"]
    manifest = scored({"keep": {"if": "score > 0", "on_null": "drop"}})
    assert manifest["counts"]["dropped"] == {"keep": {"condition_false": 1, "condition_null": 1}}


def test_a_null_where_skips_the_document_and_is_counted(project, scored):
    manifest = scored({"keep": {"if": "false", "where": "score > 0"}})
    assert project.ids() == ["d1", "d2"]
    assert manifest["steps"][0]["sources"]["web"]["null_where"] == 1


def test_nan_is_null_whether_measured_or_computed(project, scored):
    scored("my_steps:Ratio", {"keep": {"if": "score / score > 0.9 OR ratio > 0.9", "on_null": "drop"}})
    assert [(d["id"], d["ratio"]) for d in project.documents()] == [("d0", None)]


def test_drop_false_only_counts(project, scored):
    manifest = scored({"keep": {"if": "id = 'd0'", "drop": False}})
    assert len(project.ids()) == 3
    assert manifest["steps"][0]["sources"]["web"]["flagged"] == {"condition_false": 2}


def test_max_drop_is_for_each_source(project):
    project.write("big/a.jsonl", pages(100))
    project.write("small/a.jsonl", pages(2))
    with pytest.raises(CurateError, match=r"2 of the 2 documents of 'small'.*max_drop is 0\.5"):
        project.run(
            sources={"big": "big", "small": "small"}, steps=[{"keep": {"if": "source = 'big'", "max_drop": 0.5}}]
        )


def test_an_empty_result_publishes_nothing_unless_allowed(project, scored):
    with pytest.raises(CurateError, match=r"keep dropped 3.*allow_empty"):
        scored({"keep": "false"}, "minhash")
    assert not (project.folder / "out").exists()
    assert scored({"keep": "false"}, "minhash", output={"path": "out", "allow_empty": True})["shards"] == []


def test_percentile_by_tokens(project, many_parts, tokenizer):
    generator = random.Random(0)
    records = [
        {"text": "a " * generator.randrange(1, 99), "score": generator.randrange(50), "lang": ""} for _ in range(300)
    ]
    project.spread("data", records, 5)
    project.run(sources=SOURCES, steps=[{"percentile": {"of": "score", "weight": "tokens"}}], tokenizer=tokenizer)
    by_token = [record["score"] for record in records for _ in record["text"].split()]
    expected = percentileofscore(by_token, [record["score"] for record in records], "mean") / 100
    assert [d["percentile"] for d in project.documents()] == pytest.approx(expected)


def test_several_scores_are_joined_by_their_highest_rank(project, many_parts):
    generator = random.Random(0)
    records = [p | {k: generator.choice([None, *range(99)]) for k in ("score", "lang")} for p in pages(300, words=2)]
    project.spread("data", [*records, {"text": "a"}], 5)
    project.run(sources=SOURCES, steps=[{"percentile": {"of": ["exp(score / 9.0)", "lang"]}}])
    known = {k: [r[k] for r in records if r[k] is not None] for k in ("score", "lang")}
    ranks = [[percentileofscore(known[k], r[k], "mean") / 100 for k in known if r[k] is not None] for r in records]
    assert [d["percentile"] for d in project.documents()] == pytest.approx(
        [*(max(r, default=None) for r in ranks), None]
    )
