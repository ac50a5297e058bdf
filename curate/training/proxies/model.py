"""The proxy: a small transformer, and one run of training it."""

import math
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import nn
from torch.nn import functional

from curate.engine.tasks import advance
from curate.formats.tokens import TokenFormat
from curate.kernels.text import combine
from curate.steps.arrays import list_arrays
from curate.training.loading.loader import Loader
from curate.training.loading.sources import Source, mapped
from curate.training.proxies.runs import CHECKPOINTS, END, Losses, Run, Size
from curate.training.temperature import TempBalance

_HEAD = 32


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleDict({name: nn.LayerNorm(width) for name in ("attention", "feed")})
        self.mix, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 4 * width, bias=False), nn.Linear(4 * width, width, bias=False)

    def forward(self, x: torch.Tensor, turn: torch.Tensor, sees: torch.Tensor) -> torch.Tensor:
        query, key, value = self.mix(self.norms["attention"](x)).unflatten(2, (3, -1, _HEAD)).permute(2, 0, 3, 1, 4)
        query, key = (
            torch.view_as_real(torch.view_as_complex(each.float().unflatten(3, (-1, 2))) * turn)
            .flatten(3)
            .type_as(value)
            for each in (query, key)
        )
        x = x + self.out(functional.scaled_dot_product_attention(query, key, value, sees).transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norms["feed"](x))))  # type: ignore[no-any-return]


class Transformer(nn.Module):
    """Pre-norm, with rotary positions and tied embeddings. A token sees only its own piece of a document."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(size.vocabulary, size.width), nn.LayerNorm(size.width)
        self.blocks = nn.ModuleList(_Block(size.width) for _ in range(size.layers))
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0.4 / size.width**0.5)

    def forward(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """The loss of each token but the first, in nats; 0 where a piece begins."""
        at = torch.arange(ids.shape[1], device=ids.device)
        sees = ((at <= at[:, None]) & (at >= (at - positions)[:, :, None]))[:, None]
        angles = positions[:, None, :, None] * 10_000 ** -torch.arange(0, 1, 2 / _HEAD, device=ids.device)
        x, turn = self.embedding(ids), torch.polar(torch.ones_like(angles), angles)
        for block in self.blocks:
            x = block(x, turn, sees)
        logits = (self.norm(x[:, :-1]) @ self.embedding.weight.T).flatten(0, 1).float()
        return functional.cross_entropy(logits, ids[:, 1:].flatten(), reduction="none").view(len(ids), -1) * (
            positions[:, 1:] > 0
        )


def train(run: Run) -> Losses:
    """Train, and measure at each checkpoint."""
    size, device = run.size, "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(run.seed)
    model = Transformer(size).to(device)
    groups = [
        {"params": [p for p in model.parameters() if (p.dim() > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, 0.5 / size.width, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / (0.05 * size.steps), 0.55 + 0.45 * math.cos(math.pi * step / size.steps)),
    )
    if run.temp_balance:
        TempBalance(model, optimizer, every=max(size.steps // 20, 1))
    half = torch.autocast(device, torch.bfloat16, enabled=device == "cuda")
    windows, losses = _windows(run.evaluation(), size.length), []
    checkpoints = [-(-size.steps * (n + 1) // CHECKPOINTS) for n in range(CHECKPOINTS)]
    with tempfile.TemporaryDirectory(prefix="curate-proxy-") as folder:
        sources = [_source(run, name, Path(folder, str(n))) for n, name in enumerate(run.pools) if run.weights[name]]
        weights = {source.name: run.weights[source.name] for source in sources}
        shape = {"length": size.length, "global_batch": size.batch, "steps": size.steps, "rank": 0, "world_size": 1}
        for step, batch in enumerate(Loader(sources, weights=weights, seed=run.seed, **shape), 1):  # type: ignore[arg-type]
            with half:
                loss = model(batch["input_ids"].to(device), batch["position_ids"].to(device)).mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            advance(step / size.steps)
            if step in checkpoints:
                with half, torch.inference_mode():
                    losses += [
                        {domain: _nats(model, rows, size.batch, device) for domain, rows in windows.items()}
                    ] * checkpoints.count(step)
        mapped.cache_clear()
    return Losses(nats=losses)


def _source(run: Run, name: str, stem: Path) -> Source:
    """As much of a pool as the run will read, drawn by its seed, in the pool's order: a curriculum passes whole."""
    pool, format = run.pools[name](), TokenFormat("nanotron", "proxy", run.size.vocabulary, END, END)
    ids, offsets = list_arrays(pool["ids"])
    order, lengths = np.argsort(combine(np.arange(len(pool)), run.seed)), np.diff(offsets) + format.added
    rows = np.sort(order[: np.searchsorted(np.cumsum(lengths[order]), run.weights[name] * run.size.tokens) + 1])
    files = [stem.with_suffix(suffix) for suffix in (".ds", ".index", ".metadata")]
    format.write(ids, offsets[rows], offsets[rows + 1], files)
    return Source(
        name, format, [(str(files[0]), str(files[1]))], [len(rows)], [int(lengths[rows].sum())], [0], not run.ordered
    )


def _windows(evaluation: pl.DataFrame, length: int) -> dict[str, torch.Tensor]:
    """By domain: rows, padded with -1, in which each token of each text is predicted once."""
    rows: dict[str, list[list[int]]] = {}
    for domain, ids in evaluation.select("domain", "ids").iter_rows():
        rows.setdefault(domain, []).extend([END, *ids][at : at + length] for at in range(0, len(ids), length - 1))
    return {
        domain: nn.utils.rnn.pad_sequence([torch.tensor(row) for row in sorted(own, key=len)], True, -1)
        for domain, own in rows.items()
    }


def _nats(model: Transformer, rows: torch.Tensor, batch: int, device: str) -> float:
    total = 0.0
    for some in rows.split(2 * batch):
        some = some[:, : (some >= 0).sum(1).max()].to(device)
        total += (
            model(some.clamp(min=0), torch.arange(some.shape[1], device=device) * (some >= 0)).double().sum().item()
        )
    return total
