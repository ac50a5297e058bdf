import json
import random

import numpy as np
import pytest
import stand_ins
from helpers import SAMPLE, read_jsonl

import curate
from curate import PipelineError

pytestmark = pytest.mark.slow

PAGES = read_jsonl(SAMPLE / "data/web.jsonl")
TEXTS = [*(page["text"] for page in PAGES[:30]), "Hi", "a long book " * 50_000, "a" + " " * 30_000 + "late words count"]


def scores(project, texts, kind, options):
    project.write("data/a.jsonl", [{"text": text} for text in texts])
    project.run(steps=[{kind: options}])
    return [document[kind] for document in project.documents()]


def test_vectors_keep_cosine_099_to_the_librarys_on_real_pages(corpus):
    from sentence_transformers import SentenceTransformer

    from curate.models.encoder import DEFAULT_ENCODER, Encoder
    from curate.models.files import locate

    web, scripts = (
        read_jsonl(corpus / f"{name}-00.jsonl.gz") for name in ("web/wcxb-pages", "multilingual/hplt2-excerpts")
    )
    texts = [r["text"] for r in (*web[::30], *scripts[::300])] + [r["text"][:50] for r in web[:20]] + TEXTS[-3:]
    expected = SentenceTransformer(DEFAULT_ENCODER).encode(texts, normalize_embeddings=True)
    cosines = (Encoder(*locate(DEFAULT_ENCODER)).embed(texts) * expected).sum(axis=1)
    assert 0.99 < cosines.min() < 0.9999, "the 8-bit model is not in use, or is too coarse"


def test_a_head_scores_the_librarys_vectors(project):
    from sentence_transformers import SentenceTransformer

    curate.train(SAMPLE / "examples/good.jsonl", SAMPLE / "examples/junk.jsonl", "head.json")
    ours = scores(project, [page["text"] for page in PAGES], "embedding", "head.json")
    head = json.loads((project.folder / "head.json").read_text())
    vectors = SentenceTransformer(head["encoder"]).encode([page["text"] for page in PAGES], normalize_embeddings=True)
    assert head["labels"] == ["cc", "hq"]
    assert ours == pytest.approx(1 / (1 + np.exp(-(vectors @ head["weights"][1] + head["bias"][1]))), abs=0.05)
    good, junk = ([s for s, page in zip(ours, PAGES, strict=True) if page["kind"] == k] for k in ("article", "junk"))
    assert np.mean([g > j for g in good for j in junk]) > 0.9


def test_similarity_to_examples(project):
    project.write(
        "like.jsonl", [{"id": "sea", "text": "Whales swim in the ocean."}, {"id": "tax", "text": "Pay your tax."}]
    )
    found = scores(
        project,
        ["Pay your tax.", "Dolphins live in the sea.", "Bake the cake."],
        "embedding",
        {"examples": "like.jsonl"},
    )
    assert found[0] == pytest.approx(1, abs=1e-4) and found[0] > found[1] > found[2] + 0.3
    project.run(
        steps=[{"embedding": {"examples": "like.jsonl"}}, {"keep": "embedding_label = 'sea' AND embedding > 0.4"}]
    )
    assert [d["text"] for d in project.documents()] == ["Dolphins live in the sea."]
    with pytest.raises(PipelineError, match="either `head`"):
        project.run(steps=["embedding"])


@pytest.mark.parametrize(
    ("config", "label", "read"),
    [
        ({"num_labels": 1, "problem_type": "regression"}, None, lambda logits: logits[0]),
        ({"id2label": {0: "a", 1: "b", 2: "c"}}, "b", lambda logits: logits.softmax(0)[1]),
        ({"id2label": {0: "a", 1: "b"}, "problem_type": "multi_label_classification"}, "a", lambda x: x[0].sigmoid()),
    ],
)
def test_classifier_equals_transformers(project, config, label, read):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = stand_ins.bert_classifier(project.folder / "model", **config)
    network, tokenizer = AutoModelForSequenceClassification.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    inputs = (tokenizer(text, truncation=True, max_length=512, return_tensors="pt") for text in TEXTS)
    expected = [read(network(**each).logits[0]).item() for each in inputs]
    assert scores(project, TEXTS, "classifier", {"model": model, "label": label}) == pytest.approx(expected, abs=1e-4)
    assert np.std(expected) > 0.01


def test_a_model_of_the_wrong_kind_or_label_is_refused(project):
    with pytest.raises(PipelineError, match="not a sequence classifier"):
        scores(project, ["a"], "classifier", stand_ins.BERT)
    model = stand_ins.bert_classifier(project.folder / "model", id2label={0: "spam", 1: "ham"})
    with pytest.raises(PipelineError, match="Set `label` to one of: spam, ham"):
        scores(project, ["a"], "classifier", model)
    with pytest.raises(PipelineError, match="not this kind of model"):
        scores(project, ["a"], "perplexity", model)


def test_perplexity_equals_the_models_own_loss(project):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = stand_ins.gpt2(project.folder / "model")
    network, tokenizer = AutoModelForCausalLM.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    inputs = [tokenizer(text[:5000], truncation=True, max_length=128, return_tensors="pt").input_ids for text in TEXTS]
    expected = [network(ids, labels=ids).loss.exp().item() if ids.shape[1] > 1 else None for ids in inputs]
    assert None in expected
    assert scores(project, TEXTS, "perplexity", model) == [each and pytest.approx(each, rel=1e-4) for each in expected]


@pytest.mark.parametrize("kind", ["_causal", "_classifier"])
def test_padded_batches_give_the_same_and_halve_when_memory_runs_out(tmp_path, kind):
    """The GPU's path, on the CPU."""
    import torch

    from curate.models import scorers
    from curate.models.files import locate
    from curate.models.network import Network

    model, tried = locate((stand_ins.gpt2 if kind == "_causal" else stand_ins.bert_classifier)(tmp_path)), []

    def small_gpu(*arguments, **options):
        loaded = getattr(scorers, kind)(*arguments, **options)

        def forward(ids, mask):
            tried.append(ids.numel())
            if ids.numel() > 600:
                raise torch.OutOfMemoryError
            return loaded.forward(ids, mask)

        return loaded._replace(forward=forward)

    network = Network(model, small_gpu, 128, export=False)
    texts = [text[: random.Random(text).randrange(20, 900)] for text in TEXTS[:30]]
    alone = network(texts)
    tried.clear()
    network.batch_tokens = 2000
    assert network(texts) == pytest.approx(alone, abs=1e-4)
    assert tried[0] > 1800 and 800 < tried[1] <= 1000 and max(tried[2:]) <= 600 and len(tried) < 15


def test_topics_find_and_name_the_subjects_and_are_domains(project, many_parts, tokenizer):
    subjects = {
        "court": "The court heard the appeal, and the judge ruled on the {} case.",
        "flour": "Mix the flour with butter, and bake the {} cake.",
        "goal": "The striker scored a goal in the {} football match.",
    }
    words = ["first", "old", "small", "famous", "new", "late", "local", "big"]
    project.spread("data", [{"id": k, "text": text.format(w)} for w in words for k, text in subjects.items()], 3)
    project.run(steps=[{"topics": 3}])
    found = {(d["id"], d["topics"]) for d in project.documents()}
    assert len(found) == len({topic for _, topic in found}) == 3
    assert all(word in subjects[subject].lower() for subject, topic in found for word in topic.split("_"))
    mix = {"domains": {"law": f"topics = '{dict(found)['court']}'"}, "weights": {"law": 1, "web": 0}}
    project.run(steps=[{"topics": 3}], mix=mix, tokenizer=tokenizer)
    assert project.ids() == ["court"] * 8
