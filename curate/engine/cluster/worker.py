"""A worker process of the embedded cluster: `python -m curate.engine.cluster.worker SCHEDULER NAME`."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading

import dask
from distributed import Worker

from curate.engine.cluster.pool import DASK_CONFIG, NO_DASHBOARD


def _die_with_parent() -> None:
    """The parent holds our standard input open until it ends, however it ends."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


async def _serve(scheduler: str, name: str) -> None:
    """Its name is a resource, which a task can wait for: before the worker has joined, and after it was replaced."""
    async with Worker(
        scheduler, nthreads=1, host="127.0.0.1", resources={name: 1}, memory_limit=0, **NO_DASHBOARD
    ) as worker:
        await worker.finished()


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(100_000)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    dask.config.set(DASK_CONFIG)
    asyncio.run(_serve(*sys.argv[1:]))
