import random
import textwrap

import pytest
from helpers import NO_CHECKS, prose, read_jsonl

from curate import CurateError, PipelineError


def flagged(project, items, texts, **options):
    project.write("bench.jsonl", [{"id": f"q{n}", "text": text} for n, text in enumerate(items)])
    project.write("data/a.jsonl", [{"text": text} for text in texts])
    project.run(steps=[{"decontaminate": {"against": "bench.jsonl", **options, "drop": False}}])
    least = options.get("min_overlap", 0.4)
    return [d["decontaminate_item"] if d["decontaminate_overlap"] >= least else None for d in project.documents()]


def test_an_item_is_caught_in_any_dress_and_named(project):
    item = "Janet’s ducks lay 16 eggs per day. She eats three for breakfast every morning and bakes muffins with four."
    texts = [item, f"{prose(1)}\n{textwrap.fill(item.upper().replace('’', chr(39)), 20)} {prose(2)}", prose(3)]
    texts += [" ".join(prose(0).split()[:count]) for count in (12, 13, 50)]
    assert flagged(project, [prose(0), item], texts) == ["q1", "q1", None, None, None, "q0"]
    assert flagged(project, [prose(0), item], texts, min_overlap=0)[3:] == [None, "q0", "q0"]


def test_a_stock_phrase_is_no_evidence(project):
    for count in (3, 30):
        items = [f"{prose('stock', 40)} {prose(n, 8)}" for n in range(count)]
        assert flagged(project, items, [prose("stock", 40), items[2]]) == [None, "q2"]


def test_short_items_count_where_they_are_distinctive(project):
    items = [
        "Which enzyme unwinds DNA at the replication fork?",
        "Which of the following statements is not true?",
        "Why?",
    ]
    texts = [f"Quiz. {item} Answer below." for item in items] + ["Which enzyme unwinds DNA at the origin?"]
    assert flagged(project, items, texts) == ["q0", None, None, None]
    with pytest.raises(PipelineError, match="no item"):
        flagged(project, items[1:], texts)


def test_any_format_and_listed_columns(project):
    project.write("bench.csv", f"question;answer\n{prose(0, 20)};{prose(1, 20)}\n")
    project.write("data/a.jsonl", [{"id": str(n), "text": prose(n, 20)} for n in range(3)])
    project.run(
        steps=[{"decontaminate": {"against": {"path": "bench.csv", "text": "question", "columns": ["answer"]}}}]
    )
    assert project.ids() == ["2"]


def test_a_list_of_choices_is_an_item_and_an_unreadable_item_is_an_error(project):
    project.write("bench.jsonl", [{"text": prose(0), "choices": [prose(1, 10), prose(2, 10)]}, {"text": None}])
    project.write("data/a.jsonl", [{"id": "a", "text": f"{prose(1, 10)}, {prose(2, 10)}"}, {"id": "b", "text": "b"}])
    with pytest.raises(CurateError, match=r"bench\.jsonl:2.*max_rejected"):
        project.run(steps=[{"decontaminate": "bench.jsonl"}])
    project.run(
        steps=[{"decontaminate": {"against": {"path": "bench.jsonl", "columns": "choices", "max_rejected": 0.5}}}]
    )
    assert project.ids() == ["b"]


def test_a_rewrite_goes_with_its_parent_even_if_that_was_dropped(project, llm):
    project.write("bench.jsonl", [{"text": prose(0)}])
    project.write("data/a.jsonl", [{"id": str(n), "text": prose(n)} for n in range(2)])
    llm.answer = lambda request: prose(f"new {len(llm.requests)} {request}")
    steps = [
        {"rewrite": {"model": "writer", "checks": NO_CHECKS}},
        {"keep": "source <> 'web'"},
        {"rewrite": {"model": "writer", "checks": NO_CHECKS}},
    ]
    manifest = project.run(steps=[*steps, {"decontaminate": "bench.jsonl"}], llm={"server": llm.url})
    assert project.ids() == ["1#rewritten", "1#rewritten#rewritten_2"]
    assert manifest["counts"]["dropped"]["decontaminate"] == {"contaminated_parent": 2}


def test_real_items_planted_in_real_pages(project, corpus):
    generator = random.Random(0)
    pages = [r["text"] for file in sorted(corpus.glob("web/*.gz")) for r in read_jsonl(file) if r["text"].strip()]
    records = [{"text": text, "planted": None} for text in pages]
    for file in sorted(corpus.glob("benchmarks/*.gz")):
        items = [record["text"] for record in read_jsonl(file) if len(record["text"].split()) >= 13]
        for item in generator.sample(items, min(len(items), 1000)):
            dressed = textwrap.fill(
                generator.choice([str.upper, str.lower, str.title])(item), 50, break_long_words=False
            )
            page = generator.choice(pages)[:4000]
            records.append({"text": f"{page[:900]}\n{dressed}\n{page[900:]}", "planted": file.name})
    project.write("data/a.jsonl", records)
    project.run(steps=[{"decontaminate": str(corpus / "benchmarks")}])
    kept = [d["meta"]["planted"] for d in project.documents()]
    assert kept.count(None) > 0.999 * len(pages)
    for name in {record["planted"] for record in records} - {None}:
        assert kept.count(name) <= 0.01 * sum(record["planted"] == name for record in records)
