"""Exported models on a CPU. Each core takes texts of its own, and none is padded."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from curate.kernels.jit import Array

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports its use home

EXACT, COARSE = "float32.onnx", "int8.onnx"

_TOKENS_AT_ONCE = 256


class Exported:
    """The files that `export` wrote."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._exact, self._threads = open_session(folder / EXACT), threads
        self._coarse = open_session(folder / COARSE, coarse=True) if (folder / COARSE).exists() else None

    def __call__(self, encodings: list[Any]) -> Array:
        ids = [encoding.ids or [0] for encoding in encodings]
        kinds = [(len(encoding) or 1, bool(self._coarse) and robust(encoding)) for encoding in encodings]
        order, calls = sorted(range(len(ids)), key=kinds.__getitem__, reverse=True), []
        for (length, coarse), group in groupby(order, kinds.__getitem__):
            rows = [ids[index] for index in group]
            # In 8 bits, a batch would share its scales, and a text's vector depend on its neighbours.
            session, size = (self._coarse, 1) if coarse else (self._exact, max(_TOKENS_AT_ONCE // length, 1))
            calls += [(session, rows[start : start + size]) for start in range(0, len(rows), size)]
        with ThreadPoolExecutor(self._threads) as pool:
            results = pool.map(lambda call: call[0].run(None, {"ids": call[1]})[0], calls)
            return np.asarray(np.concatenate(list(results))[np.argsort(order)])


def robust(encoding: Any) -> bool:
    """Whether the rounding errors of 8 bits average out. Not over few tokens, nor where words are spelled out."""
    return len(set(encoding.ids)) > 40 and len(encoding) < 1.6 * len(set(encoding.word_ids))


def open_session(file: Path, coarse: bool = False) -> Any:
    """A model that computes on the thread that calls it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("optimization.enable_gelu_approximation", str(int(coarse)))
    slower = ["SkipLayerNormFusion"]  # than the two operations that it fuses
    return onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"], disabled_optimizers=slower)
