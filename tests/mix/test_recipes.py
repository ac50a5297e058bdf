import math
import random
import re
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest
from helpers import NO_CHECKS, pages, prose, read_shard
from ruamel.yaml import YAML

from curate import PipelineError
from curate.mix.options import Selection
from curate.mix.streams import quality_rates


@pytest.fixture
def mix(project, tokenizer):
    """Documents are given as (domain, tokens, value)."""

    def run(documents=None, steps=(), more=None, **mix):
        if documents:
            records = [{"id": n, "text": f"{n} " * size, "d": d, "v": v} for n, (d, size, v) in enumerate(documents)]
            project.spread("data", records, 4)
        sources = {"web": {"path": "data", "columns": ["d", "v"]}}
        return project.run(
            sources=sources, steps=steps, tokenizer=tokenizer, mix={"domains": "d", **mix}, **(more or {})
        )

    return run


def size(document):
    return len(document["text"].split())


def tokens(documents):
    counts = Counter()
    for document in documents:
        counts[document["d"]] += size(document)
    return counts


def shards(project, entries):
    return [row for entry in entries for row in read_shard(project.folder / "out" / entry["path"])]


def domains(**sizes):
    return [(name, 1, 0) for name, count in sizes.items() for _ in range(count)]


@pytest.mark.parametrize(
    ("sizes", "options", "expected"),
    [
        ((900, 100), {"temperature": 2, "tokens": 400}, (300, 100)),
        ((900, 100), {"temperature": 2}, (300, 100)),
        ((900, 100), {"weights": "natural", "tokens": 100}, (90, 10)),
        ((900, 100), {"upsample": {"b": 3}, "tokens": 1200}, (900, 300)),
        ((900, 100), {"upsample": {"a": 0}}, (0, 100)),
        ((10, 100, 1000), {"unimax": 1, "tokens": 300}, (10, 100, 190)),
        ((10, 100, 1000), {"unimax": 2, "tokens": 300}, (20, 140, 140)),
        ((10, 100, 1000), {"unimax": 2}, (10, 100, 1000)),
    ],
)
def test_rules_for_weights(project, mix, sizes, options, expected):
    mix(domains(**dict(zip("abc", sizes, strict=False))), **options)
    assert tuple(tokens(project.documents())[name] for name in "abc"[: len(sizes)]) == expected


def test_an_impossible_plan_names_the_nearest_that_work(project, mix):
    with pytest.raises(PipelineError, match=r"'a' must give 500 tokens, but has 10") as error:
        mix(domains(a=10, b=100, c=1000), tokens=1500, weights={"a": 1, "b": 1, "c": 1})
    assert not (project.folder / "out").exists()
    mix(tokens=int(re.search(r"`tokens` to (\d+)", str(error.value))[1]), weights={"a": 1, "b": 1, "c": 1})
    mix(
        tokens=1500,
        weights={"a": 1, "b": 1, "c": 1},
        max_epochs=int(re.search(r"epochs to (\d+)", str(error.value))[1]),
    )
    mix(tokens=1500, weights=YAML(typ="safe").load(re.search(r"\{.*\}", str(error.value))[0]))
    assert tokens(project.documents()) == {"a": 40, "b": 400, "c": 1060}
    for options, message in (
        ({"tokens": 2000, "unimax": 1}, "there are 1,110 tokens, not 2,000"),
        ({"upsample": {"bb": 2}}, "Did you mean 'b'"),
        ({"unimax": 1, "temperature": 2}, "not both"),
        ({"select": {"quality": "NULLIF(v, 0)"}}, "is NULL for 10 of the 10 documents of 'a'"),
    ):
        with pytest.raises(PipelineError, match=message):
            mix(**options)


@pytest.mark.parametrize("count", [3, 500])
def test_every_domain_is_within_one_document_in_every_phase_and_even_in_every_window(project, mix, count):
    generator = random.Random(count)
    documents = [(f"d{n % count}", min(int(generator.lognormvariate(3, 1)) + 1, 400), 0) for n in range(9000)]
    weights = [{f"d{n}": generator.choice([1, 2, 3]) for n in range(count)} for _ in range(3)]
    phases = [{"share": share, "weights": w} for share, w in zip((6, 3, 1), weights, strict=True)]
    manifest = mix(
        documents, tokens=400_000, phases=phases, max_epochs=20, more={"output": {"path": "out", "shard_size": "100KB"}}
    )
    for number, (total, wanted) in enumerate(zip((240_000, 120_000, 40_000), weights, strict=True)):
        written = shards(project, [shard for shard in manifest["shards"] if shard["phase"] == number])
        found, share = tokens(written), {name: weight / sum(wanted.values()) for name, weight in wanted.items()}
        longest = {name: max(n for d, n, _ in documents if d == name) for name in wanted}
        assert all(abs(found[name] - total * share[name]) <= longest[name] for name in wanted)
        for start in range(0, len(written) - 2000, 250):
            window = tokens(written[start : start + 2000])
            assert all(abs(window[name] / window.total() - share[name]) < 0.02 for name in wanted)
    uses, by_domain = Counter(project.ids()), defaultdict(set)
    for number, (name, _, _) in enumerate(documents):
        by_domain[name].add(uses[str(number)])
    assert all(max(counts) - min(counts) <= 1 for counts in by_domain.values())
    sizes = [shard["tokens"] for shard in manifest["shards"] if shard["phase"] == 0]
    assert len(sizes) > 5 and max(sizes) < 1.25 * min(sizes)


def test_copies_lie_an_epoch_apart(project, mix):
    mix(domains(a=200), tokens=700, phases=[{"share": 1}, {"share": 2}])
    assert project.ids()[:500] == project.ids()[200:] and len(set(project.ids())) == 200


@pytest.mark.parametrize("seed", range(4))
def test_a_book_among_tweets_is_whole_and_taken_only_if_most_of_it_fits(project, mix, seed):
    documents, more = [*[("a", 10, 0)] * 500, ("a", 50_000, 0), *[("b", 10, 0)] * 500], {"seed": seed}
    mix(documents, tokens=8000, weights={"a": 1, "b": 1}, more=more)
    assert tokens(project.documents())["a"] <= 4000 <= tokens(project.documents())["b"] <= 4010
    assert mix(more=more | {"output": {"path": "out", "shard_size": "5KB"}})["counts"]["written"] == 1001
    assert max(map(size, project.documents())) == 50_000


def test_best_first_takes_the_best_and_shuffles_them_over_all_phases(project, many_parts, mix):
    values = random.Random(0).sample(range(300), 300)
    documents = [("a", 2, v) for v in values] + [("a", 2, None), *[("b", 2, v) for v in values]]
    select = {"best": "v", "domains": "a"}
    mix(documents, tokens=400, select=select, phases=[{"share": 1, "weights": {"a": 1, "b": 1}}] * 2)
    a, b = ([d["v"] for d in project.documents() if d["d"] == name] for name in "ab")
    assert sorted(a) == list(range(200, 300)) and min(b) < 100 and abs(np.mean(a[:50]) - np.mean(a[50:])) < 15
    mix(tokens=602 + 100, select=select, weights={"a": 1, "b": 0})
    assert {v for v, uses in Counter(d["v"] for d in project.documents()).items() if uses == 2} == set(range(250, 300))


def test_the_quality_curve_rises_keeps_its_cap_and_meets_the_target():
    for ratio in (0.05, 0.5, 1, 2.5, 4.2):
        rates = quality_rates(Selection(quality="v"), ratio)
        assert not rates[:8].any() and (np.diff(rates) > -1e-9).all() and rates[-1] <= 7
        assert rates.mean() == pytest.approx(ratio)


def test_quality_upsampling_follows_the_curve_with_copies_apart(project, many_parts, mix):
    generator = random.Random(0)
    documents = [("a", generator.randrange(1, 9), v) for v in range(2000)]
    total = sum(n for _, n, _ in documents)
    mix(documents, tokens=2 * total, select={"quality": "v"})
    uses = Counter(d["v"] for d in project.documents())
    assert abs(tokens(project.documents())["a"] - 2 * total) < 9 and min(uses) > 760 and max(uses.values()) == 7
    by_tenth = [np.mean([uses[v] for v in range(start, start + 200)]) for start in range(0, 2000, 200)]
    assert by_tenth == pytest.approx(quality_rates(Selection(quality="v"), 2).reshape(10, 2).mean(axis=1), abs=0.2)
    places = defaultdict(list)
    for place, name in enumerate(project.ids()):
        places[name].append(place)
    assert min(b - a for each in places.values() for a, b in pairwise(each)) > uses.total() / 10
    with pytest.raises(PipelineError, match="its `select` allows"):
        mix(tokens=5 * total, max_epochs=9, select={"quality": "v"})


def test_rehydration_by_cluster_size(project, mix):
    table = {1: 1, 2: 2, 3: 3, 4: 3, 5: 5, 99: 5, 100: 8, 999: 8, 1000: 1, None: 1}
    mix([("a", 3, v) for v in table], select={"cluster_size": "v"})
    assert Counter(d["v"] for d in project.documents()) == table
    project.spread("data", pages(4, d="a", v=0) + pages(2) + pages(1) * 4, 4)
    mix(steps=["exact"], select="cluster_size")
    assert Counter(project.ids()) == {"d0": 5, "d1": 2, "d2": 1, "d3": 1}


@pytest.fixture
def curriculum(project, many_parts, mix):
    values = random.Random(0).sample(range(1010), 1010)

    def run(**order):
        mix([("a", 1, v) for v in values] + [("b", 5, v + 5000) for v in values[:101]], order={"by": "v", **order})
        written = project.documents()
        assert len(written) == len(set(project.ids())) == 1111
        assert all(abs(tokens(written[at : at + 300])["b"] - 136) < 12 for at in range(0, 800, 100))
        return [d["v"] for d in written if d["d"] == "a"]

    return run


def test_sorted_interleaved_and_warm_up(curriculum):
    assert curriculum() == list(range(1010)) == curriculum(by="v DESC")[::-1]
    ramps = curriculum(pacing="interleaved", groups=5)
    assert [at for at, (a, b) in enumerate(pairwise(ramps), 1) if b < a] == [202, 404, 606, 808]
    start, rest = np.split(curriculum(warm_up=0.2), [202])
    assert (np.diff(start) > 0).all() and start[-1] > 950 and 0.4 < (np.diff(rest) > 0).mean() < 0.6


@pytest.mark.parametrize(
    ("pacing", "size_of"),
    [("linear", lambda i: 1), ("quadratic", lambda i: (i + 2) ** 2), ("inverse_quadratic", lambda i: (9 - i) ** 2)],
)
def test_pacing_visits_levels_in_order_and_shuffles_inside(curriculum, pacing, size_of):
    order, sizes = curriculum(pacing=pacing), [size_of(i) for i in range(10)]
    borders = [math.floor(1010 * sum(sizes[:i]) / sum(sizes) + 0.5) for i in range(11)]
    assert all(sorted(order[a:b]) == list(range(a, b)) for a, b in pairwise(borders))
    assert 0.4 < (np.diff(order) > 0).mean() < 0.6


def test_a_curriculum_starts_over_for_each_epoch_and_takes_text_columns(project, mix):
    mix([("a", 1, name) for name in "badc"], tokens=8, order="v")
    assert "".join(d["v"] for d in project.documents()) == "abcdabcd"


def test_validation_shares_no_document_repeat_parent_or_rewrite(project, many_parts, llm, tokenizer):
    edited = [{"id": f"e{n}", "text": f"{prose(n)}zz"} for n in range(150)]
    project.spread("data", [*pages(150), *pages(150), *edited], 4)
    steps = [{"rewrite": {"model": "writer", "checks": NO_CHECKS}}, {"my_steps:Replace": {"old": "zz", "new": ""}}]
    common = {"tokenizer": tokenizer, "llm": {"server": llm.url}}

    def check(manifest, out):
        held = [row for shard in manifest["validation"] for row in read_shard(project.folder / out / shard["path"])]
        ours, theirs = ({frozenset(d["text"].split()) for d in side} for side in (project.documents(out), held))
        counts = manifest["counts"]
        assert len(theirs) > 5 and len(ours) > 80 and ours.isdisjoint(theirs)
        assert counts["written"] == len(project.ids(out)) and counts["unselected"] >= len(held)
        return held

    manifest = project.run(steps=steps, mix={"validation": 0.1, "tokens": "100K"}, **common)
    assert {d["source"] for d in check(manifest, "out")} == {"web", "rewritten"}
    check(project.run(sources={"old": "out"}, output="again", mix={"validation": "20%"}, **common), "again")
    project.run(sources={"old": "out/validation"}, output="held")
    assert project.ids("held") == [d["id"] for d in shards(project, manifest["validation"])]


def test_new_weights_or_order_tokenize_and_score_nothing_again(project, mix, monkeypatch):
    more = {"output": {"path": "out", "format": "megatron", "eos_token": "?"}}
    mix([("a", 3, 1), ("b", 4, 2)] * 9, steps=["my_steps:Length"], more=more)
    monkeypatch.setattr("curate.models.tokenizer.Tokenizer.encode", None)
    monkeypatch.setattr("my_steps.Length.measure", None)
    manifest = mix(steps=["my_steps:Length"], more=more | {"seed": 3}, weights={"a": 1, "b": 0}, order="length")
    assert manifest["shards"][0]["tokens"] == 36
