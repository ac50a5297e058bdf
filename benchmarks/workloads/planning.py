"""Planning a two-phase mixture from a made-up inventory, in parts as large as the largest shards have."""

import os
import sys
from functools import partial

import numpy as np
import polars as pl

from curate.engine.cluster.embedded import Embedded
from curate.engine.cluster.executor import Executor
from curate.engine.shuffle import ShardRows
from curate.engine.store import Store
from curate.engine.tasks import Progress
from curate.formats.storage import Disk
from curate.mix.options import Mix
from curate.mix.plan import plan
from curate.mix.steps import Inventory
from curate.sources.read import BATCH_RECORDS as ROWS
from curate.steps.table import total

names = [f"domain{number}" for number in range(500)]


def part(seed):
    generator = np.random.default_rng(seed)
    tokens, keys = generator.lognormal(6, 1, ROWS).astype(int) + 1, generator.integers(0, 2**64, ROWS, np.uint64)
    columns = {"doc": np.arange(ROWS), "domain": pl.Series(names)[generator.integers(0, 500, ROWS)], "tokens": tokens}
    return pl.DataFrame(columns | {"size": 4 * tokens, "key": keys}).with_columns(score=pl.lit(None, pl.Float64))


store, mix = Store.of(Disk("work")), Mix(phases=[{"share": 4}, {"share": 1, "temperature": 3}])
with store.claimed(), Executor(Embedded(len(os.sched_getaffinity(0)), False, False), store, Progress()) as executor:
    rows = ShardRows.of(executor, store, [partial(part, seed) for seed in range(-(-int(sys.argv[2]) // ROWS))])
    planned = plan(Inventory(mix=mix, added_tokens=0, has_parents=False), rows, names, 0, 128_000_000, False)
    print(f'{{"copies": {total(rows.by_shard(planned.training.copies), pl.len())}}}')
