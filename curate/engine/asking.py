"""Getting an LLM step's replies, for the whole corpus at once.

The requests of all shards are matched with the stored replies, as two out-of-core tables. Those that have none
go, each once, to the back end in one stream, so it never runs empty at a shard's end. Then all are matched again.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import polars as pl

from curate.engine.llm import Model
from curate.engine.shuffle import Part, Parts, ShardRows, runs
from curate.engine.tasks import advance
from curate.kernels.text import combine, hash_texts
from curate.models.llm import Reply, Request
from curate.steps.arrays import utf8
from curate.steps.base import Asks
from curate.steps.table import Table, running_total, total

SPENT = pl.col("prompt_tokens") + pl.col("reply_tokens")

_SAVE_SECONDS = 15
_ENOUGH = 0.97  # of `max_tokens`: what is left then is not worth another round
_COMPRESSION = 3


def requests_of(step: Asks, model: Model, docs: pl.DataFrame) -> pl.DataFrame:
    """A row for each request of some documents. Where a budget or a preview needs them, `tokens` are the
    prompt's, and `most` is what it can cost."""
    prompts, window = step.prompts(), model.window()
    rooms = [window.fit(prompt) for prompt in prompts]
    rows = [
        (
            row,
            number,
            text,
            model.replies.key(prompts[number].chat(text), prompts[number].sampling),
            tokens := rooms[number].prompt + window.count(text) if step.max_tokens or model.counted else 0,
            tokens + rooms[number].reply,
        )
        for row, number, text in step.requests(docs.select("text", "_hash"), window)
    ]
    schema = {
        "row": pl.Int64,
        "prompt": pl.Int32,
        "text": pl.String,
        "key": pl.String,
        "tokens": pl.Int64,
        "most": pl.Int64,
    }
    requests = pl.DataFrame(rows, schema, orient="row").with_row_index("turn")
    asked = docs.select("doc", "_hash")[requests["row"]]
    return requests.drop("row").with_columns(asked["doc"], draw=combine(asked["_hash"].to_numpy(), step.seed))


@dataclass(frozen=True)
class Asking:
    """One step's."""

    step: Asks
    model: Model
    requests: ShardRows

    def replies(self) -> Parts:
        """A part for each shard: its requests within the budget, in order, each with `reply`, `finish` and its cost."""
        chosen: Parts = self.requests
        if self.model.dry:
            chosen = chosen.map(pl.DataFrame.clear)
        elif self.step.max_documents or self.step.max_tokens:
            chosen = self._within_budget()
        else:
            self._ask(chosen)
        answered = self._matched(chosen, ["text", "finish", "prompt_tokens", "reply_tokens"], _with_replies)
        return self.requests.by_shard(answered).map(
            lambda part: part.sort("turn").drop("turn", "tokens", "most", "draw")
        )

    def _within_budget(self) -> Parts:
        """Ask about documents in a random order. What replies left of their limits pays for further rounds."""
        docs: Table = self.requests.map(
            lambda part: part.group_by("doc", "draw").agg(pl.sum("most")).with_columns(one=1)
        )
        docs = running_total(docs.sort("draw", "doc"), "one", ["one"], "place", "_")
        docs = running_total(docs, "most", ["one"], "before", "_")
        allowed = pl.col("place") < (self.step.max_documents or 2**62)
        ends = docs.map(lambda part: part.filter(allowed).select("doc", end=pl.col("before") + pl.col("most")))
        requests, budget = self.requests.join(ends), self.step.max_tokens or 2**62
        reached, spent = -1, 0
        while spent < _ENOUGH * budget:
            limit = max(reached, 0) + budget - spent
            wave = requests.map(partial(_ending_within, reached, limit))
            if not total(wave, pl.len()):
                break
            self._ask(wave)
            reached = max(part.item() or 0 for part in wave.map(lambda part: part.select(pl.max("end"))))
            so_far = requests.map(partial(_ending_within, -1, reached))
            spent = total(self._matched(so_far, ["prompt_tokens", "reply_tokens"], _with_replies), SPENT.sum())
        return requests.map(partial(_ending_within, -1, reached)).map(lambda part: part.drop("end"))

    def _ask(self, requests: Parts) -> None:
        todo = self._matched(requests, [], _unanswered).stored()
        if not (count := total(todo, pl.len())):
            return
        llm, executor, known = self.model.llm, requests.executor, set(self.model.replies.files())
        llm.describe(self.model.name, self.model.here)
        self.model.replies.remember(self.model.served)
        engines = executor.models(llm.gpus_each(), count, apart=llm.library() == "vllm")
        with engines if llm.library() else nullcontext(1) as lanes:
            task = partial(_answer, self.step, self.model, todo.parts, known, -(-count // lanes), lanes)
            executor.map([partial(task, lane) for lane in range(lanes)], [1] * lanes)

    def _matched(self, requests: Parts, columns: list[str], match: Callable[..., pl.DataFrame]) -> Parts:
        """`match(requests, replies)`, for parts in which equal keys meet. Of replies to one key, the oldest counts."""
        files = self.model.replies.files()
        names, read = list(files), self.model.replies.read

        def stored(start: int, end: int) -> pl.DataFrame:
            replies = read(names[start:end], ["key", *columns]).rename({"text": "reply"}, strict=False)
            return replies.with_columns(age=pl.lit(start, pl.Int64))

        batches = [partial(stored, *run) for run in runs(size * _COMPRESSION for size in files.values())]
        both = requests.beside(batches).map(lambda part: part.with_columns(_hash=hash_texts(*utf8(part["key"]))))

        def matched(part: pl.DataFrame) -> pl.DataFrame:
            own = [name for name in ("reply", *columns) if name in part and name != "text"]
            replies = part.drop_nulls("age").sort("age", maintain_order=True).unique("key", keep="first")
            return match(part.drop_nulls("doc").drop("age", "_hash", *own), replies.select("key", *own))

        return both.group("_hash").map(matched)


def _ending_within(after: int, until: int, part: pl.DataFrame) -> pl.DataFrame:
    return part.filter(pl.col("end").is_between(after, until, "right"))


def _unanswered(requests: pl.DataFrame, replies: pl.DataFrame) -> pl.DataFrame:
    return requests.join(replies, "key", "anti").unique("key").select("key", "prompt", "text").sort("key")


def _with_replies(requests: pl.DataFrame, replies: pl.DataFrame) -> pl.DataFrame:
    """A prompt that was too long has no stored reply. Of equal requests, the first bears the cost."""
    costs = pl.col("prompt_tokens", "reply_tokens").fill_null(0) * pl.col("key").is_first_distinct()
    found = requests.sort("doc", "turn").join(replies, "key", "left", maintain_order="left").with_columns(costs)
    blanks = {"reply": "", "finish": "too_long"}
    return found.with_columns(pl.col(name).fill_null(blanks[name]) for name in blanks if name in found).drop("key")


def _answer(
    step: Asks, model: Model, parts: Sequence[Part], known: set[str], count: int, lanes: int, lane: int
) -> None:
    """One engine's share of the requests."""
    prompts, window = step.prompts(), model.window()
    limits = [window.fit(prompt).reply for prompt in prompts]
    # If Dask has started this task again, after a worker died, some are done.
    done = model.replies.read(model.replies.files().keys() - known, ["key"])

    def requests() -> Iterator[Request]:
        for part in parts:
            for key, number, text in (
                part().gather_every(lanes, lane).join(done, "key", "anti", maintain_order="left").iter_rows()
            ):
                # With one seed for all, every reply would be drawn with the same random numbers.
                sampling = prompts[number].sampling._replace(max_tokens=limits[number], seed=int(key[:8], 16) >> 1)
                yield Request(key, prompts[number].chat(text), sampling)

    saver = _Saver(model, count)
    try:
        model.llm.open(model.name).complete(requests(), saver)
    finally:
        saver.save()


class _Saver:
    def __init__(self, model: Model, count: int) -> None:
        self._model, self._count, self._done, self._tokens = model, count, 0, 0
        self._unsaved: list[tuple[str, Reply]] = []
        self._saved_at = time.monotonic()

    def deliver(self, request: Request, reply: Reply) -> None:
        self._done, self._tokens = self._done + 1, self._tokens + reply.reply_tokens
        if reply.finish != "too_long":  # that cost nothing, and a larger context may take it
            self._unsaved.append((request.key, reply))

    def tick(self) -> None:
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.save()
        advance(min(self._done / self._count, 1), self._tokens)

    def save(self) -> None:
        if self._unsaved:
            self._model.replies.save(self._unsaved)
        self._unsaved, self._saved_at = [], time.monotonic()
