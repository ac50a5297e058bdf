"""How full `rewrite` keeps a server: a real one against a bare client, and a fake one with 1,024 slots."""

import asyncio
import json
import random
import resource
import tempfile
import threading
import time
from pathlib import Path

import aiohttp
import numpy as np
from aiohttp import web

import curate as library
from benchmarks import corpus
from benchmarks.harness import curate
from curate.engine.tasks import Progress
from curate.steps.rewrite.step import Rewrite

_SLOTS, _REPLY_SECONDS, _REQUESTS = 1024, 2, 20_000


def slots(cores, **_):
    """Requests beyond the slots wait, as in vLLM."""
    busy, samples, ready, port = [0], [], threading.Event(), []

    async def serve():
        room = asyncio.Semaphore(_SLOTS)

        async def complete(request):
            await request.read()
            async with room:
                busy[0] += 1
                await asyncio.sleep(_REPLY_SECONDS)
                busy[0] -= 1
            return web.json_response({"choices": [{"message": {"content": "Fine."}, "finish_reason": "stop"}]})

        app = web.Application()
        app.router.add_post("/v1/chat/completions", complete)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        port.append(runner.addresses[0][1]), ready.set()
        while True:
            await asyncio.sleep(0.02)
            samples.append(busy[0])

    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start(), ready.wait()
    with tempfile.TemporaryDirectory() as folder:
        generator = random.Random(0)
        for number in range(40):
            texts = (" ".join(f"w{generator.randrange(9999)}" for _ in range(130)) for _ in range(_REQUESTS // 40))
            Path(folder, f"{number}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        settings = "--set", "steps=[{rewrite: {model: fake}}]", "--set", f"llm.server=http://127.0.0.1:{port[0]}/v1"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        run = curate("dedup", *settings, "--input", folder, cores=cores, runs=1)
    after, found = resource.getrusage(resource.RUSAGE_CHILDREN), np.array(samples)
    used, full, working = (
        after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
        np.flatnonzero(found >= _SLOTS),
        np.flatnonzero(found),
    )
    print(
        f"\n{_REQUESTS:,} requests, {_SLOTS:,} slots: first full after {(full[0] - working[0]) / 50:.1f} s, then "
        f"{found[full[0] : full[-1]].mean() / _SLOTS:.1%} full until the work ran out. The whole run used "
        f"{used / run.seconds:.2f} cores."
    )


def server(real, server, **_):
    """Both send the same kind of request on like pages, with the same reply limit, at temperature 0."""
    if not server:
        return

    async def ask(path, body=None):
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
            session.request("POST" if body else "GET", server + path, json=body) as answer,
        ):
            return await answer.json()

    async def bare(texts):
        bodies = (
            {"model": options["model"], "messages": prompt.chat(text), **prompt.sampling._asdict()} for text in texts
        )
        return sum(
            answer["usage"]["completion_tokens"]
            for answer in await asyncio.gather(*(ask("/chat/completions", body) for body in bodies))
        )

    class Clock(Progress):
        def start(self, stage, size):
            self.stage, self.began = stage, time.perf_counter()

        def finish(self, stored):
            self.seconds = time.perf_counter() - self.began if "LLM" in self.stage else getattr(self, "seconds", 0)

    options = {"model": asyncio.run(ask("/models"))["data"][0]["id"], "temperature": 0, "max_reply_tokens": 64}
    prompt = Rewrite(**options).prompts()[0]
    texts = [record["text"].strip()[:400].strip() for _, record in corpus.records(real) if record["text"].isascii()][
        ::7
    ][:64]
    asyncio.run(bare(texts))  # both then find every prompt in the server's cache
    began = time.perf_counter()
    theirs = asyncio.run(bare(texts)) / (time.perf_counter() - began)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        settings = {"steps": [{"rewrite": options}], "llm.server": server, "work": f"{folder}/work"}
        manifest = library.run(
            "dedup", input=f"{folder}/a.jsonl", output=f"{folder}/out", set=settings, progress=(clock := Clock())
        )
    ours = manifest["llm"]["rewritten"]["wrap_medium"]["reply_tokens"] / clock.seconds
    print(
        f"\nAgainst {options['model']}: {ours:.1f} tokens/s, and a bare async client {theirs:.1f}: "
        f"**{ours / theirs:.0%}**."
    )
