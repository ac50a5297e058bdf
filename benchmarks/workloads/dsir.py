"""DSIR's own package: fit, and weigh every document. Unpacking its input is not timed."""

import gzip
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from data_selection import HashedNgramDSIR


def unpacked(folder, name):
    files = sorted(Path(folder).glob("*.gz"))
    Path(name).write_bytes(b"".join(gzip.decompress(file.read_bytes()) for file in files))
    return [name]


cores, inputs = (
    len(os.sched_getaffinity(0)),
    (unpacked(sys.argv[2], "pool.jsonl"), unpacked(sys.argv[3], "target.jsonl")),
)
began = time.perf_counter()
model = HashedNgramDSIR(*inputs, cache_dir="cache", num_proc=cores)
model.fit_importance_estimator(num_tokens_to_fit="all")
model.compute_importance_weights()
seconds = time.perf_counter() - began
parts = [np.load(f"cache/log_importance_weights/{number}.npy") for number in range(cores)]
weights = np.empty(sum(map(len, parts)))
for number, part in enumerate(parts):
    weights[number::cores] = part
print(json.dumps({"seconds": seconds, "weights": weights.tolist()}))
