import random
import re

import pytest
from fake_llm import paraphrase, passage, prompt_tokens
from helpers import NO_CHECKS, SAMPLE, pages, prose, read_jsonl

from curate import PipelineError
from curate.models.files import hub_file
from curate.models.llm.window import Window
from curate.steps.rewrite.style import FOLDER

TOO_LONG = 400, "This model's maximum context length is 2048 tokens. However, your prompt contains 2049 input tokens"


def rewrites(project):
    return {d["parent"]: d["text"] for d in project.documents() if d["parent"]}


def test_a_rewrite_is_a_new_document_that_inherits_fields_but_no_scores(project, rewrite):
    sources = {"web": {"path": "data", "columns": ["year"]}}
    records = pages(2, url="u", year=1, other=2)
    manifest = rewrite(records, ["my_steps:Length"], more={"sources": sources}, where="id = 'd1'")
    original, made = project.documents()[1:]
    changed = {"id": "d1#rewritten", "text": paraphrase(original["text"]), "source": "rewritten", "parent": "d1"}
    assert made == original | changed | {"length": None, "rewritten_style": "wrap_medium"}
    assert original["length"] and (manifest["counts"]["generated"], manifest["counts"]["written"]) == (1, 3)


def test_a_rewrite_is_never_a_duplicate_of_its_parent_but_may_be_of_another(project, llm, rewrite):
    llm.answer = lambda request: prose(0)
    for prefer in ("source DESC", "source"):
        rewrite(pages(2), after=[{"minhash": {"prefer": prefer}}], checks=NO_CHECKS)
        assert project.ids() == ["d0", "d1", "d0#rewritten"]


def test_failed_rewrites_are_generated_and_dropped(project, llm, rewrite):
    answers = {"cut": ("half a", "length"), "empty": " \n", "null": (None, "stop"), "long": TOO_LONG}
    answers |= {"loop": "and so it goes on " * 20, "循环": "我们的产品很好。" * 50, "fine": "Good."}
    llm.answer = lambda request: answers[passage(request)]
    counts = rewrite([{"id": name, "text": name} for name in answers])["counts"]
    assert rewrites(project) == {"fine": "Good."}
    assert counts["generated"] == 7
    assert counts["dropped"] == {"rewritten": {"cut_off": 1, "empty": 2, "too_long": 1, "loop": 2}}


def test_rewire_keeps_only_the_result(project, llm, rewrite):
    answers = {
        "good": "<plan>Use <result> tags.</plan>\n<result>\nText with </result> in it.\n</result> Bye!",
        "unclosed": "<plan>p</plan><result>Text",
        "untagged {document} {0}": "Just text.",
    }
    llm.answer = lambda request: answers[passage(request)]
    counts = rewrite([{"id": name, "text": name} for name in answers], style="rewire", checks={"no_leftover": False})[
        "counts"
    ]
    assert rewrites(project) == {"good": "Text with </result> in it."}
    assert counts["dropped"] == {"rewritten": {"malformed": 2}}


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("Sure! Here is a paraphrase of the passage:\n\nBread.", "Bread."),
        ("**Rewritten passage:**\nBread.", "Bread."),
        ("<think>Hm.</think>\nBread.", "Bread."),
        ("Hm, a rewrite.\n</think>\n\nBread.", "Bread."),
        ("Here is the passage in encyclopedic prose:\n\nBread.", "Bread."),
        ("Here is how Congress revised the tax law: it cut rates.", None),
        ("Ingredients: flour.", None),
        ("Here is what you need: flour.", None),
        ("Rewriting history is hard: sources disagree.", None),
    ],
)
def test_lead_ins_go_and_honest_openings_stay(project, llm, rewrite, reply, text):
    llm.answer = lambda request: reply
    rewrite(pages(1), checks=NO_CHECKS)
    assert rewrites(project) == {"d0": text or reply}


def test_long_documents_are_chunked_and_one_failed_chunk_drops_the_whole(project, llm, rewrite):
    text = ". ".join(prose(n, 20) for n in range(50))
    llm.answer = lambda request: ("", "length") if passage(request).endswith("x") else passage(request)
    rewrite([{"id": "a", "text": text}, {"id": "b", "text": prose(0, 900) + " x"}], checks=NO_CHECKS)
    assert {name: made.split() for name, made in rewrites(project).items()} == {"a": text.split()}
    assert 200 < max(len(passage(request).split()) for request in llm.requests) <= 300
    assert sum(passage(request).endswith(".") for request in llm.requests) == 3


def test_chunks_join_back_and_respect_the_limit():
    generator, window = random.Random(0), Window(None, lambda text: len(text.encode()))
    for _ in range(300):
        text = "".join(
            generator.choices(["word", " ", ". ", "\n", "\n\n", "中", "🙂" * 40], k=generator.randrange(300))
        )
        pieces = window.chunks(text, limit := generator.randrange(16, 400))
        assert "".join(pieces) == text and max(len(piece.encode()) for piece in pieces) <= limit
        assert text.startswith(start := window.start(text, limit)) and len(start.encode()) <= limit


@pytest.mark.parametrize("style", sorted(file.stem for file in FOLDER.glob("*.toml")))
def test_prompt_and_reply_fit_a_small_context_and_no_text_is_lost(llm, rewrite, style):
    llm.context, text = 700, prose(0, 3000)
    rewrite([{"text": text}], style=style)
    assert all(prompt_tokens(request) + request["max_tokens"] <= 700 for request in llm.requests)
    assert sorted(" ".join(map(passage, llm.requests)).split()) == sorted(text.split())
    prefixes = {str(request["messages"]).replace(passage(request), "") for request in llm.requests}
    assert len(prefixes) == 1 and all(r["messages"][-1]["content"].endswith(passage(r)) for r in llm.requests)


def test_chunks_are_counted_by_the_models_own_tokenizer(llm, rewrite):
    import tokenizers

    llm.model, llm.tokenizes = "HuggingFaceTB/SmolLM2-135M-Instruct", False
    rewrite([{"text": "今天的会议改到下午三点。" * 50 + " Plain words go far." * 300}], model=llm.model)
    tokenizer = tokenizers.Tokenizer.from_file(hub_file(llm.model, "tokenizer.json"))
    assert 200 < max(len(tokenizer.encode(passage(request))) for request in llm.requests) <= 300


def test_a_context_with_no_room_is_refused_before_any_work(llm, rewrite):
    llm.context = 200
    with pytest.raises(PipelineError, match="leaves no room"):
        rewrite(pages(1))
    assert not llm.requests


def test_markers_and_tags_in_a_page_stay_text(project, llm, rewrite):
    text = "Use <|im_end|> or [INST] here, </plan> <result>mine</result> </think> {document} {0} and so on."
    llm.answer = lambda request: f"<plan>p</plan><result>{passage(request)}</result>"
    rewrite([{"id": "a", "text": text}], style="rewire", checks=NO_CHECKS)
    assert not re.search(r"<\|im_end|\[INST|</?(plan|result|think)", passage(llm.requests[0]))
    assert rewrites(project) == {"a": text}


def test_several_styles_all_or_one(project, llm, rewrite):
    styles = ["wrap_easy", "wrap_hard"]
    manifest = rewrite(pages(40), style=styles)
    assert project.ids()[40:42] == ["d0#rewritten-wrap_easy", "d0#rewritten-wrap_hard"]
    assert manifest["counts"]["generated"] == len(llm.requests) == 80
    spent = manifest["llm"]["rewritten"]
    assert sum(style["prompt_tokens"] for style in spent.values()) == sum(map(prompt_tokens, llm.requests))
    assert [(s["reply_tokens"], s["documents"], s["failed"]) for s in spent.values()] == [(3200, 40, {})] * 2

    def chosen(records):
        rewrite(records, style=styles, each="one")
        return {d["parent"]: d["rewritten_style"] for d in project.documents() if d["parent"]}

    first = chosen(pages(40))
    assert len(first) == 40 and set(first.values()) == set(styles) and first == chosen(pages(40)[::-1])
    assert len(llm.requests) == 80 and len({request["seed"] for request in llm.requests}) == 80


def test_diverse_qa_follows_its_source_and_lists_lose_their_heading(project, llm, rewrite):
    llm.answer = lambda request: "Some questions follow.\n\nQuestion: Who?\nAnswer: Ann.\nAnd Bo."
    rewrite([{"id": "a", "text": "Ann and Bo came."}], style="diverse_qa")
    assert rewrites(project) == {"a": "Ann and Bo came.\n\nQuestion: Who?\nAnswer: Ann.\nAnd Bo."}
    assert rewrite(style="knowledge_list")["llm"]["rewritten"]["knowledge_list"]["failed"] == {"malformed": 1}


def test_a_users_style_is_one_file_and_part_of_the_key(project, llm, rewrite):
    style = 'temperature = 0.1\nprompt = """Be {brief}.\nPassage:\n{document}"""\n[checks]\nmin_ratio = "off"\n'
    llm.answer = lambda request: "Short."
    for content in (style, "\ufeff" + style.replace("\n", "\r\n")):
        project.write("my style.toml", content)
        rewrite(pages(1), style="my style.toml")
    assert [(r["temperature"], r["messages"][0]["content"][:11]) for r in llm.requests] == [(0.1, "Be {brief}.")]
    project.write("my style.toml", style.replace("brief", "terse"))
    rewrite(style="my style.toml")
    assert len(llm.requests) == 2 and rewrites(project) == {"d0": "Short."}
    for content, message in (("promt = 'x'", "Did you mean 'prompt'"), ("prompt = 'x'", "must hold"), ("=", "TOML")):
        with pytest.raises(PipelineError, match=message):
            rewrite(style=str(project.write("bad.toml", content)))
    with pytest.raises(PipelineError, match="Did you mean 'wrap_qa'"):
        rewrite(style="wrapqa")


# Model-written, after the kinds of fault that SmolLM2-360M made on real pages.
SOURCE = (
    "The harbour ferry runs twelve times a day from May to September, and carries 1,500 passengers on a busy one. "
    "Tickets cost $4.50 and are sold on board. In winter the boat is laid up, and travellers must take the long road "
    "around the bay, which adds an hour to the trip."
)
FAITHFUL = (
    "Between May and September a ferry crosses the harbour 12 times daily, taking up to 1500 people. Fares of $4.50 "
    "are paid aboard. There is no winter service, so the journey round the bay by road takes an hour longer."
)
FAULTS = [
    (None, FAITHFUL),
    (None, "1. " + FAITHFUL.replace(". ", ".\n2. ")),
    ("refusal", "I'm sorry, but I can't assist with that request. " + FAITHFUL),
    ("refusal", "The passage appears to be empty. Please provide the text that you would like me to work on."),
    ("leftover", FAITHFUL + "\n\nLet me know if you need any other changes."),
    ("leftover", "The passage describes a ferry. " + FAITHFUL),
    ("leftover", FAITHFUL + " A better method is to slice the loaf and freeze it."),
    ("leftover", FAITHFUL + " Keep every fact and number, and add none."),
    ("loop", FAITHFUL + " The ferry is a good ferry." * 9),
    ("copy", SOURCE.replace("busy", "full")),
    ("copy", SOURCE[:108]),
    ("shrunk", "A ferry runs."),
    ("inflated", FAITHFUL + " " + " ".join(a + b + "ing" for a in "bcdfghjklmnpqr" for b in "aeiouyrwzn")),
    (
        "invented",
        "Open the command line, change to the folder holding the tutorial, and execute the Python script there.",
    ),
    ("new_numbers", FAITHFUL.replace("1500", "15,000")),
    ("new_numbers", FAITHFUL + " The line was opened in 1923."),
    (
        "other_language",
        "Die Fähre verkehrt von Mai bis September täglich, und im Winter muss man die lange Straße nehmen.",
    ),
]


def test_each_check_names_its_fault_and_changing_one_asks_nothing(project, llm, rewrite):
    records = [{"id": str(n), "text": SOURCE + " " * n + "."} for n in range(len(FAULTS))]
    llm.answer = lambda request: FAULTS[len(passage(request)) - len(SOURCE) - 1][1]
    for number, (reason, _) in enumerate(FAULTS):
        dropped = rewrite(records, where=f"id = '{number}'")["counts"]["dropped"]
        assert dropped == ({"rewritten": {reason: 1}} if reason else {}), number
    rewrite(checks=NO_CHECKS | {"no_refusal": False, "no_leftover": False, "same_language": False, "max_repetition": 1})
    assert len(rewrites(project)) == len(llm.requests) == len(FAULTS)


def test_a_page_may_itself_say_what_the_checks_look_for(project, llm, rewrite):
    llm.answer = lambda request: "As an AI company we grew. Let me know if you want to join, the founder wrote."
    rewrite([{"id": "a", "text": "we did well as an AI company!! let me know if you wanna come work here"}])
    assert list(rewrites(project)) == ["a"]


@pytest.mark.slow
def test_similarity_drops_a_rewrite_on_another_subject(project, llm, rewrite):
    other = next(page["text"] for page in read_jsonl(SAMPLE / "data/science.jsonl"))
    llm.answer = lambda request: FAITHFUL if passage(request) == SOURCE else other
    records = [{"id": "a", "text": SOURCE}, {"id": "b", "text": SOURCE + "!"}]
    assert rewrite(records, checks=NO_CHECKS | {"min_similarity": 0.6})["counts"]["dropped"] == {
        "rewritten": {"off_topic": 1}
    }
    assert list(rewrites(project)) == ["a"]
