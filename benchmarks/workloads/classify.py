"""Scores from a fastText model shaped like DCLM's: 100 dimensions, bigrams, 2 million buckets. Or another."""

import random
import sys
from pathlib import Path

from common import load_texts, report

tool, texts, model, label = sys.argv[1], load_texts(sys.argv[2]), Path(sys.argv[3]), sys.argv[4]


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


if tool == "curate":
    import polars as pl

    from curate.models.files import unload
    from curate.steps.score.fasttext import FastText

    step, frame = FastText(model=str(model), label=label), pl.DataFrame({"text": texts})
    step.measure(frame)
    unload()
    before = resident()
    step.measure(frame)
    memory = resident() - before
    report(lambda: step.measure(frame), texts, scores=step.measure(frame)["value"].to_list(), memory=memory)
else:
    import fasttext

    if not model.exists():  # what it learns does not matter for its speed: whether a page has long lines
        examples = [(len(text) > 80 * text.count("\n"), " ".join(text.split()[:500])) for text in texts[::2]]
        random.Random(0).shuffle(examples)
        Path("train.txt").write_text("".join(f"__label__{'hq' if good else 'cc'} {t}\n" for good, t in examples))
        fasttext.train_supervised("train.txt", wordNgrams=2, lr=0.5, thread=10, verbose=0).save_model(str(model))
    before, library = resident(), fasttext.load_model(str(model))
    memory = resident() - before

    def score():
        labels, values = library.predict([" ".join(text.strip().splitlines()) for text in texts], k=-1)
        return [
            float(dict(zip(*pair, strict=True)).get(f"__label__{label}", 0))
            for pair in zip(labels, values, strict=True)
        ]

    report(score, texts, scores=score(), memory=memory)
