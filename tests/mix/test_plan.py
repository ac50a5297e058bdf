import json
import random
from collections import Counter
from itertools import pairwise

import pytest
import tokenizers
from helpers import SAMPLE, pages, prose, read_shard

from curate import PipelineError


@pytest.fixture
def mix(project, tokenizer):
    generator = random.Random(0)
    for name, count in {"web": 300, "wiki": 60, "math": 20}.items():
        texts = (prose(f"{name}{n}", generator.randrange(5, 100)) for n in range(count))
        project.spread(name, [{"id": f"{name}{n}", "text": text} for n, text in enumerate(texts)], 3)

    def run(seed=0, **mix):
        sources, output = {name: name for name in ("web", "wiki", "math")}, {"path": "out", "shard_size": "20KB"}
        return project.run(sources=sources, tokenizer=tokenizer, mix=mix, output=output, seed=seed)

    return run


def tokens(documents):
    counts = Counter()
    for document in documents:
        counts[document["source"]] += len(document["text"].split())
    return counts


def phase(project, manifest, number):
    files = (project.folder / "out" / shard["path"] for shard in manifest["shards"] if shard["phase"] == number)
    return [row for file in files for row in read_shard(file)]


@pytest.mark.parametrize("seed", range(4))
def test_each_phases_shares_are_within_one_document_of_the_plan(project, many_parts, mix, seed):
    weights = [{"web": 80, "wiki": 15, "math": 5}, {"web": 1, "wiki": 2, "math": 1}, {"math": 1}]
    shares = [0.75, 0.2, 0.05]
    manifest = mix(
        seed, tokens="20K", phases=[{"share": s, "weights": w} for s, w in zip(shares, weights, strict=True)]
    )
    for number, wanted in enumerate(weights):
        found = tokens(phase(project, manifest, number))
        assert found.keys() == wanted.keys()
        for name in wanted:
            assert abs(found[name] - 20_000 * shares[number] * wanted[name] / sum(wanted.values())) < 100
            assert manifest["mixture"][number][name]["tokens"] == found[name]
    assert [shard["phase"] for shard in manifest["shards"]] == sorted(shard["phase"] for shard in manifest["shards"])
    assert (
        20_000 <= sum(shard["tokens"] for shard in manifest["shards"]) == tokens(project.documents()).total() < 20_100
    )

    uses, counts = Counter(project.ids()), manifest["counts"]
    assert (counts["unselected"], counts["repeats"]) == (380 - len(uses), uses.total() - len(uses))
    maths = [uses[f"math{n}"] for n in range(20)]
    assert max(maths) - min(maths) <= 1 < min(maths)


def test_a_phase_is_shuffled_by_the_seed_and_even_throughout(project, mix):
    orders = []
    for seed in (0, 1):
        mix(seed, tokens=12_000, weights={"web": 3, "wiki": 1, "math": 0})
        orders.append(project.ids())
    numbers = [int(name[3:]) for name in orders[0] if name.startswith("web")]
    assert 0.35 < sum(a < b for a, b in pairwise(numbers)) / len(numbers) < 0.65
    assert set(orders[0]) != set(orders[1])
    for start in range(0, 160, 20):
        window = tokens(project.documents()[start : start + 60])
        assert window["wiki"] / window.total() == pytest.approx(0.25, abs=0.06)


def test_the_order_does_not_depend_on_how_the_work_is_cut(project, mix, request):
    mix(tokens="30K", weights={"web": 6, "wiki": 3, "math": 1})
    whole = project.shards()
    request.getfixturevalue("many_parts")
    assert project.clean_shards() == whole


def test_without_a_budget_nothing_repeats(project, mix):
    assert mix()["counts"]["written"] == len(set(project.ids())) == 380
    counts = mix(weights={"web": 1, "wiki": 1, "math": 1})["counts"]
    assert counts["repeats"] == 0 and sum(name.startswith("math") for name in project.ids()) == 20


def test_domains_are_sql_and_the_first_match_wins(project, mix):
    domains = {"short": "length(text) < 100", "reference": "source IN ('wiki', 'math')"}
    mix(domains=domains, weights={"short": 0, "reference": 1, "web": 0})
    assert {(d["source"], len(d["text"]) < 100) for d in project.documents()} == {("wiki", False), ("math", False)}


def test_impossible_mixtures_say_why(project, mix):
    with pytest.raises(PipelineError, match=r"mix\.tokens: 'math' must give 10,000 tokens.*max_epochs is 4"):
        mix(tokens="30K", weights={"web": 1, "wiki": 1, "math": 1})
    with pytest.raises(PipelineError, match=r"'math' has .* no phase names it"):
        mix(weights={"web": 1, "wiki": 1})
    with pytest.raises(PipelineError, match=r"'none' has a weight, but no kept documents"):
        mix(domains={"none": "false"}, weights={"web": 1, "wiki": 1, "math": 1, "none": 1})
    assert not (project.folder / "out").exists()


def test_hundreds_of_small_domains_do_not_leave_the_mixture_short(project, tokenizer):
    for number in range(200):
        project.write(f"s{number}.jsonl", pages(3, 3 * number, words=40))
    manifest = project.run(
        sources={f"s{n}": f"s{n}.jsonl" for n in range(200)}, tokenizer=tokenizer, mix={"tokens": 3000}
    )
    assert sum(shard["tokens"] for shard in manifest["shards"]) == 3000


@pytest.mark.parametrize("name", ["openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2"])
def test_tokens_are_counted_as_the_tokenizer_does(project, name):
    project.write("data/a.jsonl", (SAMPLE / "data/web.jsonl").read_text() + json.dumps({"text": "<|endoftext|> [SEP]"}))
    reference = tokenizers.Tokenizer.from_pretrained(name)
    reference.no_truncation()
    reference.no_padding()
    reference.encode_special_tokens = True
    manifest = project.run(tokenizer=name)
    expected = sum(len(reference.encode(d["text"], add_special_tokens=False)) for d in project.documents())
    assert manifest["shards"][0]["tokens"] == expected
