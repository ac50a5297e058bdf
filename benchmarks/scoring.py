"""The benchmarks of scorers, and of what `curate train` makes."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import curate as library
from benchmarks import corpus
from benchmarks.harness import curate, lid_176, row, workload

_KERNEL_BYTES = 40_000_000
TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def fasttext(real, **_):
    data = corpus.slice_of(real, _KERNEL_BYTES, 1)
    for name, model, label in (("quality", data.with_suffix(".bin"), "hq"), ("lid.176.ftz", lid_176(), "en")):
        theirs, ours = (workload("classify", tool, data, model, label).output for tool in ("fasttext", "curate"))
        gap = max(abs(a - b) for a, b in zip(ours["scores"], theirs["scores"], strict=True))
        note = (
            f"scores differ by at most {gap:.1e}; the model takes {ours['memory'] / 1e6:.0f} MB, in the "
            f"library {theirs['memory'] / 1e6:.0f}"
        )
        row(f"`fasttext`, {name}, 1 core", ours["rate"], "fasttext", theirs["rate"], note)


def embedding(**given):
    neural(part=slice(1), **given)


def neural(real, cores, part=slice(1, None), **_):
    """Rates are of whole pages, of which a model reads only the start."""
    for step, size in (("embedding", 1_500_000), ("classifier", 400_000), ("perplexity", 150_000))[part]:
        found = workload("neural", step, corpus.slice_of(real, size, 1), TEACHER, cores=cores).output
        row(
            f"`{step}`, {cores} cores",
            found["ours"],
            found["peer"],
            found["theirs"],
            f"{found['pages']:.1f} pages/s; {found['note']}",
        )


def dsir(real, target, cores, **_):
    if not target:
        return
    data, wanted = corpus.slice_of(real, 2**60, 4 * cores), corpus.slice_of(target, 2**60, 1)
    theirs, size = workload("dsir", "data-selection", data, wanted, cores=cores), corpus.text_bytes(data)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"steps": [{"dsir": str(wanted)}], "work": f"{folder}/work"}
        library.run("dedup", input=data, output=f"{folder}/out", set=settings)
        weights = pl.read_parquet(f"{folder}/out/data/*")["dsir"]
    agreement = pl.DataFrame([weights, pl.Series("theirs", theirs.output["weights"])]).select(
        pl.corr("dsir", "theirs", method="spearman")
    )
    large = corpus.grown(real, 10**9)
    for each in (data, large):
        ours = curate("dedup", "--set", f"steps={json.dumps(settings['steps'])}", "--input", each, cores=cores, runs=1)
        own = corpus.text_bytes(each)
        work = f"`dsir`, a whole run, {own / 1e6:,.0f} MB, {cores} cores"
        row(
            work,
            own / ours.seconds,
            "data-selection, on the real corpus",
            size / theirs.output["seconds"],
            f"Spearman {agreement.item():.3f}",
        )


def head(labelled, **_):
    """Five-fold cross-validation, repeated, of the head that `curate train` fits."""
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import RepeatedStratifiedKFold

    from curate.models.encoder import DEFAULT_ENCODER, Encoder, Head
    from curate.models.files import locate
    from curate.training.classifiers import fit_linear

    if not labelled:
        return
    rows = pl.read_ndjson(labelled)
    vectors, labels, found = Encoder(*locate(DEFAULT_ENCODER)).embed(rows["text"].to_list()), rows["label"], []
    for fit, test in RepeatedStratifiedKFold(n_splits=5, n_repeats=10, random_state=0).split(vectors, labels):
        model = Head("", "", *fit_linear(vectors[fit], labels[fit].cast(pl.String)))
        found.append(roc_auc_score(labels[test], model.predict(vectors[test])[:, 1]))
    length = roc_auc_score(labels, rows["text"].str.len_chars())
    print(f"\nThe embedding head on {len(rows)} labelled pages: AUC {np.mean(found):.3f}. Length alone: {length:.3f}.")


def distil(real, **_):
    """A sentiment model stands in for a quality model of like size."""
    with tempfile.TemporaryDirectory() as folder:
        teacher = {"classifier": {"model": TEACHER, "label": "POSITIVE", "name": "teacher", "max_length": 128}}
        spec = {
            "sources": {"web": str(corpus.slice_of(real, 2**60, 8))},
            "steps": [{"language": "en"}, teacher],
            "output": "out",
        }
        (file := Path(folder, "pipeline.yaml")).write_text(json.dumps(spec))
        for student in ("student.bin", "student.json"):
            began = time.perf_counter()
            found = library.train(data=file, distil="teacher", output=f"{folder}/{student}", max_examples=1500)
            print(
                f"\n{student}: rank correlation {found.spearman:.2f} on {found.held_out} (length alone "
                f"{found.length_alone:.2f}), after {time.perf_counter() - began:.0f} s."
            )
        from curate.steps.registry import find_step

        texts = pl.DataFrame(
            {"text": [record["text"] for _, record in corpus.records(corpus.slice_of(real, 1_500_000, 1))]}
        )
        for kind, options in (*teacher.items(), ("fasttext", {"model": f"{folder}/student.bin"})):
            (step := find_step(kind)(**options)).check()
            step.measure(texts[:2])
            began = time.perf_counter()
            step.measure(texts)
            print(f"`{kind}`: {len(texts) / (time.perf_counter() - began):,.0f} pages/s.")
