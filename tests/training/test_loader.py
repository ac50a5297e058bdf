import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
import tokenizers
from helpers import read_jsonl

from curate import CurateError, PipelineError

pytestmark = pytest.mark.slow


@pytest.fixture
def dataset(project):
    """Every token but the end of a document occurs once in all datasets, so the stream can be read off its ids."""
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({"</s>": 0} | {str(n): n for n in range(1, 60_000)}, "1")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save("tokenizer.json")

    def write(name, first, tokens, format="megatron", output=None, **more):
        generator, records, at = random.Random(first), [], first
        while tokens:
            size = min(int(generator.lognormvariate(2.5, 1.2)) + 1, tokens - 1)
            size -= tokens - size == 2 and size > 1
            records.append(
                {"text": " ".join(map(str, range(at, at + size))), "n": len(records), "d": "ab"[len(records) % 2]}
            )
            at, tokens = at + size, tokens - size - 1
        project.write(f"{name}.jsonl", records)
        options = {"path": name, "format": format, "shard_size": 9000, **(output or {})}
        project.run(
            sources={name: {"path": f"{name}.jsonl", "columns": ["n", "d"]}},
            tokenizer="tokenizer.json",
            output=options,
            **more,
        )
        return [list(map(int, record["text"].split())) for record in records]

    return write


def loader(*arguments, **options):
    from curate.training import Loader

    return Loader(*arguments, **{"length": 32, "global_batch": 8} | options)


def rows(batches):
    return [row for batch in batches for row in batch["input_ids"].tolist()]


def tokens(batches):
    return [token for row in rows(batches) for token in row if token]


@pytest.mark.parametrize("format", ["megatron", "nanotron"])
def test_an_epoch_has_each_token_once_with_positions_that_start_at_each_piece(dataset, format):
    documents = dataset("a", 1, 5120, format)
    batches = list(loader("a"))
    assert len(batches) == 20 and sorted(tokens(batches)) == [token for ids in documents for token in ids] != tokens(
        batches
    )
    for batch in batches:
        ids, positions = batch["input_ids"].flatten().tolist(), batch["position_ids"].flatten().tolist()
        begins = [at % 32 == 0 or ids[at - 1] == 0 for at in range(256)]
        assert positions == [at - max(n for n in range(at + 1) if begins[n]) for at in range(256)]
        assert batch["cu_seqlens"].tolist() == [*np.flatnonzero(begins), 256]
    twice = tokens(loader("a", steps=40, seed=1))
    assert tokens(batches) != twice[: len(twice) // 2] != twice[len(twice) // 2 :] and set(Counter(twice).values()) == {
        2
    }


def test_a_written_curriculum_keeps_its_order_and_a_split_one_its_phases(dataset):
    documents = dataset("a", 1, 5120, mix={"order": "n DESC"})
    assert tokens(loader("a", seed=5)) == [token for ids in reversed(documents) for token in ids]
    phases = [{"share": 1, "weights": weights} for weights in ({"a": 9, "b": 1}, {"a": 1, "b": 9})]
    dataset("b", 1, 20_000, mix={"domains": "d", "tokens": 10_240, "phases": phases}, output={"split_by": "domain"})
    split = loader("b")
    shares = [float(b["cu_seqlens"].diff()[b["sources"] == split.names.index("a")].sum()) / 256 for b in split]
    mixture = json.loads(Path("b/manifest.json").read_text())["mixture"]
    written = [phase["a"]["tokens"] / (phase["a"]["tokens"] + phase["b"]["tokens"]) for phase in mixture]
    assert [np.mean(shares[:18]), np.mean(shares[22:])] == pytest.approx(written, abs=0.02) and written[0] > 0.8


def test_weights_follow_the_step_to_within_a_sequence(dataset):
    dataset("a", 1, 9000), dataset("b", 30_000, 9000, "nanotron")
    weights = lambda step: {"a": step, "b": 39 - step}  # noqa: E731
    taken = np.cumsum(
        [
            int(b["cu_seqlens"].diff()[b["sources"] == 0].sum())
            for b in loader({"a": "a", "b": "b"}, weights=weights, steps=40)
        ]
    )
    assert abs(taken - np.cumsum(np.arange(40) / 39 * 256)).max() <= 40
    with pytest.raises(PipelineError, match="'b' has no weight"):
        loader({"a": "a", "b": "b"}, weights={"a": 1})


def test_it_resumes_exactly_also_on_another_number_of_ranks(dataset):
    dataset("a", 1, 3000), dataset("b", 30_000, 2000)
    options = {"datasets": {"a": "a", "b": "b"}, "weights": {"a": 1, "b": 2}, "steps": 30}
    whole, first = list(loader(**options)), loader(**options, rank=1, world_size=2)
    for _ in zip(range(11), first, strict=False):
        state = json.loads(json.dumps(first.state_dict()))
    ranks = [loader(**options, rank=rank, world_size=4) for rank in range(4)]
    for each in ranks:
        each.load_state_dict(state)
    assert [sorted(rows(batches)) for batches in zip(*ranks, strict=True)] == [
        sorted(rows([batch])) for batch in whole[11:]
    ]
    with pytest.raises(PipelineError, match="another seed"):
        loader(**options, seed=1).load_state_dict(state)


def test_text_datasets_and_cut_shards_are_refused(project, dataset):
    dataset("a", 1, 5120), dataset("text", 1, 100, "parquet")
    with pytest.raises(PipelineError, match="holds text"):
        loader("text")
    (shard := min(project.folder.glob("a/data/*.bin"))).write_bytes(shard.read_bytes()[:100])
    with pytest.raises(CurateError, match="shorter than its index"):
        list(loader("a"))


def test_ranks_are_balanced_on_real_lengths(project, corpus, tokenizer):
    project.write("data/a.jsonl", [{"text": r["text"]} for file in corpus.glob("web/[fw]*") for r in read_jsonl(file)])
    project.run(tokenizer=tokenizer, output={"path": "out", "format": "megatron", "eos_token": "?"})
    for batches in zip(
        *(loader("out", length=8192, global_batch=64, rank=n, world_size=8, hidden_size=512) for n in range(8)),
        strict=True,
    ):
        costs = [sum(n + n * n / (6 * 512) for n in batch["cu_seqlens"].diff().tolist()) for batch in batches]
        assert max(costs) < 1.02 * np.mean(costs)


def test_two_real_ranks_train_and_together_see_each_token_once(project, dataset):
    documents = dataset("a", 1, 5120)
    script = [sys.executable, Path(__file__).with_name("two_ranks.py")]
    assert [rank.wait(120) for rank in [subprocess.Popen([*script, str(n)]) for n in range(2)]] == [0, 0]
    one, other = (json.loads((project.folder / f"rank{n}.json").read_text()) for n in range(2))
    assert sorted(filter(None, one["seen"] + other["seen"])) == [token for ids in documents for token in ids]
    assert one["weights"] == other["weights"] and one["losses"][-1] < one["losses"][0]


def test_served_from_dask_each_source_is_held_once_and_a_standby_takes_over(project, dataset):
    from clusters import dask_cluster
    from distributed import Client

    names = [f"s{n}" for n in range(4)]
    for number, name in enumerate(names):
        dataset(name, 1 + 9000 * number, 1000)
    options = {"datasets": dict(zip(names, names, strict=True)), "steps": 24, "world_size": 2}
    expected = [rows(loader(**options, rank=rank)) for rank in range(2)]
    with (
        dask_cluster(project.folder / "elsewhere", [[]] * 3) as (address, _),
        Client(address, set_as_default=False) as client,
    ):
        ranks, found = [loader(**options, rank=rank, client=client) for rank in range(2)], [[], []]
        processes = {
            worker: psutil.Process(number) for worker, number in client.run(lambda: __import__("os").getpid()).items()
        }
        for step, batches in enumerate(zip(*ranks, strict=True)):
            for own, batch in zip(found, batches, strict=True):
                own += rows([batch])
            if step == 8:
                held = {
                    w: {Path(m.path).parts[-3] for m in p.memory_maps() if m.path.endswith(".bin")}
                    for w, p in processes.items()
                }
                (standby,) = (worker for worker in held if not held[worker])
                assert sorted(name for each in held.values() for name in each) == names
                processes[ranks[0].served.loaders[0]].kill()
        assert found == expected and ranks[0].served.loaders[0] == standby
