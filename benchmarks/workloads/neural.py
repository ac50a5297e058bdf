"""A neural step against the usual call of its library, in turns, on the same pages."""

import json
import sys
import time

import numpy as np
import polars as pl
import torch
import transformers
from common import load_texts

from curate.models.encoder import DEFAULT_ENCODER, Encoder
from curate.models.files import locate
from curate.steps.registry import find_step

kind, texts, classifier = sys.argv[1], load_texts(sys.argv[2]), sys.argv[3]

if kind == "embedding":
    from sentence_transformers import SentenceTransformer

    peer, ours, theirs = (
        "`SentenceTransformer.encode`",
        Encoder(*locate(DEFAULT_ENCODER)).embed,
        SentenceTransformer(DEFAULT_ENCODER).encode,
    )
else:
    options = {"model": classifier, "label": "POSITIVE"} if kind == "classifier" else {"model": "openai-community/gpt2"}
    (step := find_step(kind)(**options)).check()
    ours = lambda some: step.measure(pl.DataFrame({"text": some})).to_series().to_numpy()  # noqa: E731
    tokenizer, peer = transformers.AutoTokenizer.from_pretrained(options["model"]), "transformers, a page at a time"
    auto = (
        transformers.AutoModelForSequenceClassification if kind == "classifier" else transformers.AutoModelForCausalLM
    )
    model = auto.from_pretrained(options["model"])

    @torch.inference_mode()
    def theirs(some):
        inputs = (tokenizer(text, truncation=True, max_length=512, return_tensors="pt").input_ids for text in some)
        return np.array(
            [
                model(ids).logits.softmax(1)[0, 1] if kind == "classifier" else model(ids, labels=ids).loss.exp()
                for ids in inputs
            ]
        )


seconds, results = {ours: [], theirs: []}, {}
for tool in (ours, theirs) * 2:
    tool(texts[:2])
    began = time.perf_counter()
    results[tool] = tool(texts)
    seconds[tool].append(time.perf_counter() - began)
if kind == "embedding":
    cosines = (results[ours] * results[theirs]).sum(axis=1)
    note = f"cosine {cosines.mean():.4f} on average, {cosines.min():.4f} at least"
else:
    note = (
        f"scores differ by at most {np.max(abs(results[ours] - results[theirs]) / np.maximum(results[theirs], 1)):.0e}"
    )
size, best = sum(len(text.encode()) for text in texts), min(seconds[ours])
print(
    json.dumps(
        {
            "ours": size / best,
            "theirs": size / min(seconds[theirs]),
            "peer": peer,
            "pages": len(texts) / best,
            "note": note,
        }
    )
)
