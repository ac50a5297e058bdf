"""One of two ranks that train together, over gloo on loopback."""

import json
import os
import sys
from pathlib import Path

import torch

from curate.training import Loader

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
rank = int(sys.argv[1])
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(8, 8))
optimizer, seen, losses = torch.optim.Adam(model.parameters(), 0.2), [], []
for batch in Loader("a", length=32, global_batch=8):
    seen += batch["input_ids"].flatten().tolist()
    ids = batch["input_ids"] % 8
    loss = torch.nn.functional.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
    loss.backward(), optimizer.step(), optimizer.zero_grad(), losses.append(loss.item())
Path(f"rank{rank}.json").write_text(
    json.dumps({"seen": seen, "losses": losses, "weights": model.module.weight.tolist()})
)
torch.distributed.destroy_process_group()
