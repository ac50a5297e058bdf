import os
import tracemalloc

import fasttext
import numpy as np
import psutil
import pytest
from helpers import SAMPLE, read_jsonl

from curate import PipelineError
from curate.kernels.text import Utf8
from curate.models.fasttext import FastTextModel

PAGES = read_jsonl(SAMPLE / "data/web.jsonl")
AWKWARD = [
    "one\ntwo\r\nthe\u2028the\x85the\x1cthe\x00the\x1fthe",
    "\u00a0 the\u00a0of and\u3000",
    "the __label__hq of __label__new and __label_",
    "the of </s> and buy now",
    "数据 テキスト Привет 🙂 é",
    "x" * 40_000,
    "the and of " * 9000,
    # fastText's hash of a character outside ASCII often equals that of some word inside it.
    *(f"{chr(code)} the" for code in range(0xA1, 0x180)),
]


def library_scores(model, texts, label):
    labels, values = fasttext.load_model(str(model)).predict([" ".join(t.strip().splitlines()) for t in texts], k=-1)
    return [v[names.index(f"__label__{label}")] for names, v in zip(labels, values, strict=True)]


def our_scores(project, texts, step):
    project.write("data/a.jsonl", [{"text": text} for text in texts])
    project.run(steps=[step])
    return [document[next(iter(step))] for document in project.documents()]


def train_with_library(project, examples, **options):
    file = project.write("train.txt", "".join(f"__label__{k} {' '.join(text.split())}\n" for k, text in examples))
    options = {"dim": 10, "epoch": 30, "lr": 0.5, "bucket": 50_021, "thread": 1, "verbose": 0, **options}
    fasttext.train_supervised(str(file), **options).save_model("model.bin")
    return "model.bin"


@pytest.mark.parametrize(
    "options",
    [{}, {"wordNgrams": 3}, {"minn": 1, "maxn": 4}, {"wordNgrams": 2, "minn": 3, "maxn": 6, "dim": 2, "minCount": 2}],
)
def test_fasttext_scores_equal_the_librarys(project, options):
    pairs = " ".join(chr(a) + chr(b) for a in range(33, 127) for b in range(33, 127, 2))
    model = train_with_library(project, [*((p["kind"], p["text"]) for p in PAGES), ("junk", pairs)], **options)
    texts = [page["text"] for page in PAGES] + AWKWARD
    ours = our_scores(project, texts, {"fasttext": {"model": model, "label": "junk"}})
    assert ours == pytest.approx(library_scores(model, texts, "junk"), abs=1e-4)
    assert np.std(ours) > 0.005


def test_fasttext_scores_equal_the_librarys_on_real_pages(project, corpus):
    files = ["web/wcxb-pages-00", "web/hplt-raw-mixed-00", "multilingual/hplt2-excerpts-00"]
    texts = [r["text"] for name in files for r in read_jsonl(corpus / f"{name}.jsonl.gz")[::3] if r["text"].strip()]
    model = train_with_library(project, [(len(t) % 2, t[:2000]) for t in texts[::2]], wordNgrams=2, epoch=10)
    ours = our_scores(project, texts, {"fasttext": {"model": model, "label": "__label__1"}})
    assert ours == pytest.approx(library_scores(model, texts, "1"), abs=1e-4)


def test_a_wrong_label_or_file_is_refused_before_any_work(project):
    model = train_with_library(project, [("good", "a"), ("bad", "b")])
    with pytest.raises(PipelineError, match=r"no label 'hq'.*good"):
        our_scores(project, ["a"], {"fasttext": model})
    whole = (project.folder / model).read_bytes()
    for content in (b"", b"not a model" * 99, whole[:100], whole[:-9]):
        with pytest.raises(PipelineError, match="cut short or not a fastText model"):
            our_scores(project, ["a"], {"fasttext": str(project.write("broken.bin", content))})
    assert not (project.folder / ".curate").exists()


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_every_loss_and_kind_equals_the_library_in_every_script(project, corpus, loss, quantised):
    records = read_jsonl(corpus / "multilingual/hplt2-excerpts-00.jsonl.gz")
    examples = [(record["lang"], record["text"][:300]) for record in records[::7]]
    dim = 48 if quantised else 10  # more than there are labels, and fewer
    model = train_with_library(project, examples, loss=loss, minn=2, maxn=4, wordNgrams=2, epoch=8, dim=dim)
    library, texts = fasttext.load_model(model), [record["text"] for record in records[3::10]]
    if quantised:
        library.quantize(cutoff=2000, qnorm=True, dsub=5)
        library.save_model(model := "model.ftz")
    assert {record["lang"] for record in records[3::10]} == {record["lang"] for record in records}
    ours = FastTextModel(os.path.abspath(model))
    found = np.concatenate(list(ours.probabilities(Utf8.of(texts))))
    names, values = library.predict([" ".join(text.strip().splitlines()) for text in texts], k=-1)
    expected = [
        [dict(zip(n, v, strict=True)).get(f"__label__{k}", 0) for k in ours.labels]
        for n, v in zip(names, values, strict=True)
    ]
    gaps = abs(found - expected)
    if loss == "ova":  # the library's sigmoid is a staircase, and its float32 sums may fall on the other side of a step
        assert (gaps > 1e-4).mean() < 5e-4 and gaps.max() < 0.008
    else:
        assert gaps.max() < 1e-4


def test_a_folded_model_is_shared_through_a_map_and_small(project):
    model = os.path.abspath(
        train_with_library(project, [("hq", "a b"), ("cc", "c d")], dim=100, wordNgrams=2, bucket=200_000)
    )
    FastTextModel(model)
    tracemalloc.start()
    again = FastTextModel(model)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    mapped = [area.size for area in psutil.Process().memory_maps() if area.path.endswith("matrix.npy")]
    assert again.labels and held < 100_000 and 0 < min(mapped) < os.path.getsize(model) / 90


def test_numeric_labels_give_their_expectation_and_sql_sees_the_likeliest(project):
    model = train_with_library(project, [(1, "low"), (5, "high"), (3, "mid")] * 20)
    project.write("data/a.jsonl", [{"id": text, "text": text} for text in ("low", "mid", "high")])
    project.run(steps=[{"fasttext": model}, {"keep": "fasttext_label <> '3'"}])
    assert [d["fasttext"] for d in project.documents()] == pytest.approx([1, 5], abs=0.1)
