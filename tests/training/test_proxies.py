import json
import random

import numpy as np
import pytest
from helpers import SAMPLE, pages, read_jsonl
from ruamel.yaml import YAML
from scipy.stats import ttest_ind

import curate
from curate.training.proxies.ablate import difference
from curate.training.proxies.tune import draws, fit


def chatter(seed, count):
    generator, words = random.Random(seed), ["the", "cat", "sat", "on", "a", "warm", "mat", "and", "slept", "well"]
    return [{"text": " ".join(generator.choices(words, k=60))} for _ in range(count)]


def test_a_difference_is_judged_as_welch_does():
    generator = np.random.default_rng(0)
    for gap in np.linspace(0, 4, 9):
        one, other = generator.normal(gap, 1, 3), generator.normal(0, 0.3, 3)
        test, found = ttest_ind(one, other, equal_var=False), difference(one, other)
        assert found["within_noise"] == (test.pvalue > 0.05)
        assert found["bits_per_byte"] + found["interval"] == pytest.approx(test.confidence_interval().high)
    assert difference(np.array([1.0]), np.array([9.0]))["within_noise"]


def test_the_search_recovers_the_optimum_of_a_made_up_loss_within_its_caps():
    natural, best = np.array([0.7, 0.2, 0.05, 0.05]), np.array([0.2, 0.4, 0.3, 0.1])
    for most, expected in ((np.ones(4), best), (np.array([1, 1, 0.1, 1]), [0.257, 0.514, 0.1, 0.129])):
        tried = draws(natural, most, 64, 0)
        losses = -np.log(tried + 0.01) @ best + np.random.default_rng(0).normal(0, 0.01, 64)
        found, correlation, (tuned, usual) = fit(tried, losses, draws(natural, most, 20_000, 1), natural)
        assert (
            found == pytest.approx(expected, abs=0.05)
            and (found <= most + 1e-3).all()
            and correlation > 0.95
            and tuned < usual
        )


@pytest.mark.slow
def test_the_proxy_sees_no_other_document_and_no_later_token():
    import torch

    from curate.training.proxies.model import Transformer
    from curate.training.proxies.runs import Size

    model, ids, positions = (
        Transformer(Size.for_tokens(10_000)),
        torch.arange(10, 20)[None],
        torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3, 4, 5]]),
    )
    packed, alone = model(ids, positions), model(ids[:, 4:8], positions[:, 4:8])
    assert packed[0, 3] == 0 and torch.allclose(packed[:, 4:7], alone, atol=1e-5)


@pytest.mark.slow
def test_ablate_tells_useful_data_from_useless_in_any_format(project):
    project.write("useful.jsonl", chatter(0, 300)), project.write("useless.jsonl", pages(300))
    project.write("eval/cats.jsonl", [*chatter(1, 8), *chatter(0, 300)[:4]])
    project.run(sources={"a": "useless.jsonl"}, output="useless")
    project.run(
        sources={"a": "useful.jsonl"},
        output={"path": "useful", "format": "megatron"},
        tokenizer="openai-community/gpt2",
    )
    arguments = [
        "ablate",
        "useless",
        "useful",
        "useful.jsonl",
        "--eval",
        "eval/cats.jsonl",
        "--tokens",
        "20K",
    ]
    useless, useful, same = json.loads(project.cli(*arguments, "--json").stdout)
    # Ten words, equally likely and 4.3 bytes long with their space.
    assert np.log2(10) / 4.3 < useful["bits_per_byte"] == same["bits_per_byte"] < 1 < 2 < useless["bits_per_byte"]
    assert not useful["difference"]["within_noise"] and useful["curve"][0]["bits_per_byte"] > useful["bits_per_byte"]
    assert (
        "evaluation texts occur" in useful["warnings"][0]
        and not useless["warnings"]
        and list(useful["domains"]) == ["cats"]
    )
    again = project.cli(*arguments)
    assert "useful is better than useless" in again.stdout and "models: stored" in again.stderr


@pytest.mark.slow
def test_tune_prints_weights_that_favour_the_useful_domain_and_run(project, tokenizer):
    project.write("useful.jsonl", chatter(0, 60)), project.write("useless.jsonl", pages(400))
    project.write("left out.jsonl", read_jsonl(SAMPLE / "data/math.jsonl")), project.write("eval.jsonl", chatter(1, 20))
    spec = {
        "sources": {"useful": "useful.jsonl", "useless": "useless.jsonl", "math": "left out.jsonl"},
        "tokenizer": tokenizer,
    }
    project.pipeline(**spec, mix={"upsample": {"math": 0}})
    printed = project.cli("tune", "pipeline.yaml", "--eval", "eval.jsonl", "--tokens", "10K", "--runs", "10").stdout
    mix = YAML(typ="safe").load(printed)["mix"]
    assert "rank correlation" in printed and mix["weights"]["math"] == 0 and not (project.folder / "out").exists()
    assert 1.5 < project.run(**spec, mix=mix)["mixture"][0]["useful"]["epochs"] <= 4
    with pytest.raises(curate.PipelineError, match="from 2 to 100 domains"):
        curate.tune(project.pipeline(sources={"a": "useful.jsonl"}, tokenizer=tokenizer), "eval.jsonl")
