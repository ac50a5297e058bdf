"""The loader's speed against datatrove's dataset class, its balance, and what serving it from Dask saves."""

import json
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

from curate.training import Loader

what, folder, LENGTH = sys.argv[1], Path(sys.argv[2]), 8192


def rate(batches):
    best = 0
    for _ in range(3):
        began = time.perf_counter()
        tokens = sum(batch["input_ids"].numel() for batch in islice(batches(), 1000))
        best = max(best, tokens / (time.perf_counter() - began))
    return best / 1e6


def held(processes):
    """Mapped shards and open files, and memory that is a process's own."""
    maps = sum(".ds" in area.path for each in processes for area in each.memory_maps())
    files = sum(".ds" in file.path for each in processes for file in each.open_files())
    return f"{maps} files mapped, {files} open"


if what == "speed":
    sys.path.append(str(next((Path(__file__).parents[1] / ".peers/datatrove-tokens/lib").glob("*/site-packages"))))
    from datatrove.utils.dataset import DatatroveFolderDataset
    from torch.utils.data import DataLoader

    ours = rate(lambda: Loader(folder / "one", length=LENGTH, global_batch=8))
    theirs = [
        rate(
            lambda on=on: DataLoader(
                DatatroveFolderDataset(str(folder / "one/data"), LENGTH - 1, return_positions=on), 8
            )
        )
        for on in (True, False)
    ]
    says = f"""The loader gives {ours:.0f}M tokens/s; datatrove {theirs[0]:.0f}M with positions
        (**{ours / theirs[0]:.1f}x**) and
        {theirs[1]:.0f}M without ({ours / theirs[1]:.1f}x)."""
elif what == "balance":
    says = "The heaviest of 8 ranks, over the mean:"
    for hidden in (1024, 4096):

        def costs(batch, hidden=hidden):
            lengths, ends = batch["cu_seqlens"].diff().numpy().astype(float), batch["cu_seqlens"][1:].numpy()
            return np.bincount((ends - 1) // (8 * LENGTH), lengths + lengths**2 / (6 * hidden))

        options = {"length": LENGTH, "global_batch": 64, "hidden_size": hidden}
        ranks = zip(*(Loader(folder / "many", **options, rank=n, world_size=8) for n in range(8)), strict=True)
        ours, plain = (
            np.array([[costs(batch)[0] for batch in step] for step in ranks]),
            np.array([costs(b) for b in Loader(folder / "many", **options)]),
        )
        over = [each.max(axis=1) / each.mean(axis=1) - 1 for each in (ours, plain)]
        says += (
            f" hidden size {hidden}: {over[0].mean():.2%} (at most {over[0].max():.2%}), plain packing "
            f"{over[1].mean():.1%} ({over[1].max():.1%});"
        )
elif what == "rank":
    from distributed import Client

    client = Client(sys.argv[4]) if sys.argv[4:] else None
    before = psutil.Process().memory_info().rss
    for _ in (
        kept := Loader(
            folder / "many", length=LENGTH, global_batch=64, rank=int(sys.argv[3]), world_size=8, client=client
        )
    ):
        pass
    print(psutil.Process().memory_info().rss - before, flush=True)
    sys.stdin.read()
    sys.exit()
else:
    from distributed import Client, LocalCluster

    def ranks(*address):
        command = [sys.executable, __file__, "rank", folder]
        started = [
            psutil.Popen([*command, str(n), *address], stdin=subprocess.PIPE, stdout=subprocess.PIPE) for n in range(8)
        ]
        return started, sum(int(each.stdout.readline()) for each in started) / 1e6

    alone, grown = ranks()
    says = f"100 sources, 8 ranks. A loader in each: {held(alone)}, {grown:.0f} MB more memory."
    [each.communicate() for each in alone]
    local = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with LocalCluster(n_workers=3, threads_per_worker=1, processes=False, protocol="tcp://", **local) as cluster:
        before = psutil.Process().memory_info().rss
        served, grown = ranks(cluster.scheduler_address)
        says += (
            f" Served: {held([psutil.Process(), *served])}; {grown:.0f} MB more in the ranks, and "
            f"{(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB in the cluster."
        )
        [each.communicate() for each in served]
print(json.dumps({"says": says}))
