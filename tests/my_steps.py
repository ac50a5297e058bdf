"""Steps as a user would write them."""

import os
import time

import polars as pl
import psutil

from curate.steps.base import Corpus, Edit, Measure
from curate.steps.options import Limit

MEASURED = []


class Length(Measure):
    """Drop short documents."""

    shortest: Limit[int] = 0
    factor: float = 1

    columns = {"length": pl.Float64}

    def measure(self, docs):
        MEASURED.extend(docs["text"])
        return docs.select(length=pl.col("text").str.len_chars() * self.factor)

    def drop_reasons(self):
        return {"short": pl.col("length") < self.shortest}


class Replace(Edit):
    old: str
    new: str = ""

    def edit(self, docs):
        return docs.select(pl.col("text").str.replace_all(self.old, self.new))


class Ratio(Measure):
    columns = {"ratio": pl.Float64}

    def measure(self, docs):
        return docs.select(ratio=pl.col("text").str.count_matches("a") / pl.col("text").str.count_matches("[ab]"))


class SameText(Corpus):
    """How many documents have the same length."""

    columns = {"count": pl.Int64}

    def carries(self):
        return {"length": pl.col("text").str.len_chars()}

    def decide(self, rows):
        return rows.group("length").map(lambda part: part.select("doc", count=pl.len().over("length")))


class Process(Measure):
    """Which process ran the step, and where the run's processes listen."""

    columns = {"id": pl.Int64, "listens": pl.String}

    def measure(self, docs):
        me = psutil.Process()
        family = [me, me.parent()] if "curate.engine.worker" in me.cmdline() else [me]
        hosts = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
        return docs.with_columns(id=os.getpid(), listens=pl.lit(" ".join(sorted(hosts))))


class Broken(Measure):
    how: str

    columns = {"value": pl.Int64}

    def measure(self, docs):
        if self.how == "die":
            os._exit(9)
        if self.how == "exit":
            raise SystemExit("no model")
        if self.how == "panic":
            raise pl.exceptions.PanicException("oh")
        if self.how == "hang":
            open(f"hanging-{os.getpid()}", "w").close()
            time.sleep(600)
        return pl.DataFrame({"value": [1]}) if self.how == "rows" else 1 / 0


class OnGpu(Measure):
    turn: int = 0

    columns = {"where": pl.String}
    gpu = True

    def measure(self, docs):
        return pl.DataFrame({"where": [f"{os.environ['CUDA_VISIBLE_DEVICES']} {os.getpid()}"] * len(docs)})


class Mine(Measure):
    """Goes off on a text that has the trigger: every time, or only while `fuse` exists."""

    trigger: str
    how: str = "raise"
    fuse: Limit[str | None] = None

    columns = {"value": pl.Int64}

    def measure(self, docs):
        if docs["text"].str.contains(self.trigger, literal=True).any() and (not self.fuse or os.path.exists(self.fuse)):
            if self.fuse:
                os.unlink(self.fuse)
            if self.how == "raise":
                raise ValueError("boom")
            os.kill(os.getpid(), 9)
        return docs.select(value=pl.col("text").str.len_chars())


class Misspelt(Measure):
    def measure(self, docs):
        return docs

    def drop_reason(self):
        return {"all": pl.lit(True)}


class Mistaken(Edit):
    """Makes one of a newcomer's mistakes."""

    how: str

    columns = {"count": pl.Int32}

    def edit(self, docs):
        if self.how == "raises":
            return 1 / 0
        if self.how == "unread":
            return docs.select("url")
        counted = docs.with_columns(count=pl.lit(0.5 if self.how == "fraction" else 1.0))
        return {"series": docs["text"], "textless": counted.drop("text")}.get(self.how, counted)
