import os
import random
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter

import polars as pl
import pytest
from fake_llm import RESET, FakeLlm, paraphrase, passage, prompt_tokens
from helpers import NO_CHECKS, pages, prose

import curate
from curate import CurateError, PipelineError
from curate.engine.tasks import Progress


def parents(project):
    return {d["parent"] for d in project.documents()} - {None}


def test_no_reply_is_paid_for_twice(project, llm, rewrite, tokenizer):
    rewrite(pages(5), tokenizer=tokenizer)
    shutil.rmtree(project.folder / ".curate/curate-cache")
    rewrite(pages(6)[::-1], name="other", checks={"max_repetition": 0.9}, more={"seed": 7})
    assert len(llm.requests) == 6
    rewrite(tokenizer=tokenizer, more={"llm": {"backend": "vllm"}})  # which is not even installed
    assert len(parents(project)) == 6
    rewrite(seed=1)
    assert len(llm.requests) == 12


def test_equal_documents_in_different_shards_are_asked_once(project, llm, rewrite, many_parts):
    project.spread("data", pages(10) * 4, 7)
    manifest = rewrite()
    assert len(llm.requests) == 10 and manifest["counts"]["written"] == 80
    assert manifest["llm"]["rewritten"]["wrap_medium"]["reply_tokens"] == 800


def test_a_budget_of_documents_is_chosen_by_text_and_can_be_raised(project, llm, rewrite, many_parts):
    project.spread("data", pages(40), 4)
    rewrite(max_documents=10)
    first = parents(project)
    project.spread("data", pages(40)[::-1], 4)
    rewrite(max_documents=15)
    assert len(first) == 10 and first < parents(project) and len(llm.requests) == 15
    assert first != {f"d{n}" for n in range(10)}


def test_a_budget_of_tokens_is_nearly_spent_and_never_passed(project, llm, rewrite):
    project.spread("data", pages(300), 3)
    spent = rewrite(max_tokens="40K")["llm"]["rewritten"]["wrap_medium"]
    paid = sum(prompt_tokens(request) + 80 for request in llm.requests)
    assert 38_000 < paid == spent["prompt_tokens"] + spent["reply_tokens"] <= 40_000
    chosen = parents(project)
    rewrite()
    rewrite(max_tokens="40K", name="again")
    assert parents(project) == chosen and len(llm.requests) == 300


def test_servers_are_kept_full_across_shards(project, many_parts):
    """No shard has as many documents as must be in flight for any to be answered."""
    project.spread("data", pages(60), 12)
    everyone = threading.Barrier(60, timeout=30)
    with FakeLlm() as one, FakeLlm() as other, FakeLlm() as gone:
        one.answer = other.answer = lambda request: (everyone.wait(), paraphrase(passage(request)))[1]
        gone.shutdown(), gone.server_close()
        project.run(steps=[{"rewrite": {"model": "writer"}}], llm={"server": [gone.url, one.url, other.url]})
    assert len(parents(project)) == 60 and min(len(one.requests), len(other.requests)) > 15


def test_concurrency_grows_to_its_limit_and_progress_has_tokens(project, llm):
    project.write("data/a.jsonl", pages(1200, words=9))
    busy, most, tokens = [], [], []

    def answer(request):
        busy.append(0), most.append(len(busy)), time.sleep(1), busy.pop()
        return "Fine."

    llm.answer, progress = answer, Progress()
    progress.update = lambda share, detail, written: tokens.append(written)
    pipeline = project.pipeline(steps=[{"rewrite": {"model": "writer"}}], llm={"server": llm.url, "concurrency": 250})
    curate.run(pipeline, progress=progress)
    assert 200 < max(most) <= 250 and 0 < max(tokens) <= 1200


def test_retry_after_is_honoured(llm, rewrite):
    times = []
    llm.answer = lambda _: (
        times.append(time.monotonic()) or ((429, "wait", ("Retry-After", "1")) if len(times) < 2 else "Hi")
    )
    rewrite(pages(1))
    assert len(times) == 2 and times[1] - times[0] >= 1


def test_a_failing_server_fails_the_run_and_keeps_its_replies(project, llm, rewrite):
    llm.answer = lambda request: (503, "busy") if passage(request) == prose(3) else "Fine."
    with pytest.raises(CurateError, match=r"keeps failing \(503"):
        rewrite(pages(5), checks=NO_CHECKS, more={"llm": {"server": llm.url, "patience": 0.2}})
    assert not (project.folder / "out").exists()
    llm.requests.clear()
    llm.answer = lambda request: ("", "abort") if len(llm.requests) == 1 else "Fine."
    rewrite(checks=NO_CHECKS)
    assert len(parents(project)) == 5 and [passage(request) for request in llm.requests] == [prose(3)] * 2


def test_a_wrong_model_key_or_back_end_fails_before_any_work(project, llm, rewrite):
    with pytest.raises(PipelineError, match=r"does not serve 'writter'. Did you mean 'writer'"):
        rewrite(pages(1), model="writter")
    llm.key = "secret"
    with pytest.raises(CurateError, match=r"llm.api_key"):
        rewrite()
    with pytest.raises(PipelineError, match=r"\[vllm\]"):
        rewrite(more={"llm": {}})
    assert not (project.folder / ".curate").exists()


def test_a_server_without_extensions_works(project, llm, rewrite):
    llm.context, llm.tokenizes = None, False
    rewrite(pages(1, words=1000), more={"llm": {"server": llm.url.removesuffix("/v1")}})
    assert parents(project) == {"d0"} and max(len(passage(request)) for request in llm.requests) <= 900


@pytest.mark.slow
def test_faults_a_restart_and_a_kill_change_nothing_and_no_stored_reply_is_asked_again(project):
    generator = random.Random(0)

    def faulty(request):
        time.sleep(0.2)
        if generator.random() < 0.2:
            fault = generator.choice([(429, "slow down"), (500, "oops"), RESET, None])
            return fault or time.sleep(3) or RESET
        return paraphrase(passage(request))

    def stored():
        return [
            text
            for file in project.folder.glob(".curate/curate-replies/**/*.parquet")
            for text in pl.read_parquet(file)["text"]
        ]

    project.spread("data", pages(600), 6)
    code = "import curate, curate.engine.asking as a; a._SAVE_SECONDS = 0.3; curate.run('pipeline.yaml')"
    with FakeLlm() as first:
        first.answer = faulty
        project.pipeline(
            steps=[{"rewrite": {"model": "writer"}}], llm={"server": first.url, "timeout": 1, "concurrency": 30}
        )
        run = subprocess.Popen([sys.executable, "-c", code])
        while len(first.requests) < 100 and run.poll() is None:
            time.sleep(0.02)
    time.sleep(1.5)
    with FakeLlm(first.server_port) as second:
        second.answer = faulty
        while len(second.requests) < 200 and run.poll() is None:
            time.sleep(0.02)
        run.kill()
        assert run.wait() == -9
        time.sleep(0.3)
        before, second.requests = stored(), []
        curate.run("pipeline.yaml")
        assert len(before) > 100 and set(before).isdisjoint(paraphrase(passage(r)) for r in second.requests)
        assert set(Counter(stored()).values()) == {1} and len(parents(project)) == 600
        second.answer = lambda request: paraphrase(passage(request))
        assert project.shards() == project.clean_shards()


@pytest.mark.slow
def test_each_gpu_gets_a_process_that_ends_with_its_stage(project, many_parts, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    project.spread("data", pages(8), 4)
    project.run(steps=["my_steps:OnGpu", {"my_steps:OnGpu": {"turn": 1}}])
    first, second = ({tuple(d[name].split()) for d in project.documents()} for name in ("on_gpu", "on_gpu_2"))
    assert {gpu for gpu, _ in first} == {gpu for gpu, _ in second} == {"4", "7"} and len(first | second) == 4
    assert not any(os.path.exists(f"/proc/{process}") for _, process in first | second)


def rewrite_for_real(project, llm):
    project.write("data/a.jsonl", [{"id": "short", "text": "cats sleep alot, like most of the day"}])
    step = {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "temperature": 0,
        "checks": NO_CHECKS | {"no_leftover": False},
    }
    steps = [{"rewrite": step | {"max_reply_tokens": limit, "where": "source = 'web'"}} for limit in (200, 2)]
    manifest = project.run(steps=steps, llm=llm)
    assert (
        manifest["counts"]["dropped"] == {"rewritten_2": {"cut_off": 1}} and "sleep" in project.documents()[1]["text"]
    )
    assert manifest["llm"]["rewritten_2"]["wrap_medium"]["reply_tokens"] == 2


@pytest.mark.slow
def test_transformers(project):
    rewrite_for_real(project, {"backend": "transformers"})


@pytest.mark.slow
def test_transformers_replies_do_not_depend_on_the_batch_and_equal_generate():
    from types import SimpleNamespace

    from transformers import pipeline

    from curate.models.llm import Request, Sampling
    from curate.models.llm.transformers import Transformers

    name, replies = "HuggingFaceTB/SmolLM2-135M-Instruct", []
    chats = [[{"role": "user", "content": text}] for text in ("Say only: yes", "Tell me about the rivers of Spain.")]
    sink = SimpleNamespace(deliver=lambda request, reply: replies.append((request.key, reply.text)), tick=lambda: None)
    model = Transformers(name, "{}")

    def ask(numbers, temperature):
        replies.clear()
        model.complete((Request(str(n), chats[n], Sampling(temperature, 0.9, 12, n)) for n in numbers), sink)
        return [text for _, text in sorted(replies)]

    generate = pipeline("text-generation", name, dtype="float32")
    assert ask([0, 1], 0) == [
        generate(c, max_new_tokens=12, do_sample=False)[0]["generated_text"][-1]["content"] for c in chats
    ]
    assert ask([0, 1], 1) == ask([0], 1) + ask([1], 1) != ask([0, 1], 0)


@pytest.mark.skipif("CURATE_TEST_VLLM" not in os.environ, reason="CURATE_TEST_VLLM is not set")
def test_a_real_vllm(project):
    where = os.environ["CURATE_TEST_VLLM"]
    options = {"max_model_len": 2048, "enforce_eager": True}
    rewrite_for_real(project, {"server": where} if "://" in where else {"backend": "vllm", "options": options})
