"""Supervised fastText models, read from their own files and scored by our kernel.

The model is linear up to its last function, so the output matrix is multiplied into the input matrix once.
That leaves a float for each row and label: a few megabytes, where the library holds gigabytes. The
result is kept in the user's cache, and all processes share it through a memory map.
"""

import json
import struct
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.format import open_memmap

from curate.errors import PipelineError
from curate.kernels.code import code_hash
from curate.kernels.fasttext import Features, read_vocabulary, sum_rows
from curate.kernels.jit import Array
from curate.kernels.text import Utf8
from curate.models.files import cached_folder, content_hash

_MAGIC, _SUPERVISED = 793712314, 3
_HIERARCHICAL, _SOFTMAX = 1, 3
_ROWS_AT_ONCE = 1 << 13
_CELLS_AT_ONCE = 1 << 22  # texts x labels


class FastTextModel:
    """A classifier in fastText's `.bin` or `.ftz` format."""

    def __init__(self, path: str) -> None:
        try:
            folder = cached_folder("fasttext", [content_hash(path), code_hash(__name__)], partial(_fold, path))
        except (ValueError, IndexError, struct.error, IsADirectoryError):
            raise PipelineError(f"cannot use {path}: it is cut short or not a fastText model.") from None
        self.labels: list[str]
        self.labels, self._loss, self._tree, features = json.loads((folder / "model.json").read_bytes())
        vocabulary, pruned, self._matrix, self._outputs = (
            np.asarray(np.load(folder / f"{name}.npy", "r")) for name in ("vocabulary", "pruned", "matrix", "outputs")
        )
        self._features = Features(vocabulary, pruned, np.packbits(pruned >= 0, bitorder="little"), *features)

    def probabilities(self, texts: Utf8) -> Iterator[Array]:
        """Texts x labels, for some texts at a time."""
        step = max(_CELLS_AT_ONCE // len(self.labels), 1)
        for start in range(0, len(texts.offsets) - 1, step):
            sums = sum_rows(texts.data, texts.offsets[start : start + step + 1], self._features, self._matrix)
            logits = sums[:, :-1] / np.maximum(sums[:, -1:], 1)
            if len(self._outputs):
                logits = np.einsum("td,ld->tl", logits, self._outputs)  # unlike BLAS, the same in any batch
            yield self._activate(logits)

    def _activate(self, logits: Array) -> Array:
        if self._loss == _SOFTMAX:
            return softmax(np.pad(logits, ((0, 0), (1, 0))))
        if self._loss != _HIERARCHICAL:  # one against all: the library reads its sigmoid from a table
            return np.where(abs(logits) > 8, logits > 0, sigmoid(np.floor(logits * 32) / 32))
        labels, right = len(self.labels), sigmoid(logits.T)
        reached = np.ones((2 * labels - 1, len(logits)))
        for node in reversed(range(labels - 1)):
            reached[self._tree[node]] = reached[labels + node] * (np.array([1 - right[node], right[node]]) + 1e-5)
        return reached[:labels].T.clip(0, 1)


def sigmoid(logits: Array) -> Array:
    """The logistic function, without overflow."""
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


def softmax(logits: Array) -> Array:
    """Each row as probabilities."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _fold(path: str, folder: Path) -> None:
    """Read a model file, and write the arrays that scoring maps."""
    whole = np.asarray(np.memmap(path, np.uint8, "r"))
    with open(path, "rb") as file:
        magic, version, dim, _, _, _, _, ngrams, loss, kind, buckets, minn, maxn, _, _ = _unpack(file, "14id")
        entries, words, _, _, kept_buckets = _unpack(file, "3i2q")
        if magic == _MAGIC and kind != _SUPERVISED:
            raise PipelineError(f"cannot use {path}: it holds word vectors, not a classifier.")
        maxn = maxn if version > 11 else 0  # classifiers of version 11 stored a value that they did not use
        if magic != _MAGIC or not 0 <= words < entries < len(whole) or (not buckets and (ngrams > 1 or maxn)):
            raise ValueError
        vocabulary = np.zeros(1 << (3 * entries).bit_length(), np.uint64)
        starts = read_vocabulary(whole, file.tell(), entries, vocabulary)
        labels = [whole[start:end].tobytes() for start, end in pairwise(starts[words:])]

        file.seek(starts[-1])
        pruned = np.full(buckets if kept_buckets >= 0 else 0, -1, np.int32)
        bucket, row = _array(file, "<i4", max(kept_buckets, 0), 2).T
        pruned[bucket] = row

        quantised = _unpack(file, "?")[0]
        rows, inputs = _matrix(file, quantised)
        if rows < words + (pruned.max() + 1 if len(pruned) else buckets):
            raise ValueError
        outputs = _matrix(file, _unpack(file, "?")[0] and quantised)[1](0, len(labels))
        if loss == _SOFTMAX:
            outputs = outputs[1:] - outputs[0]  # it sees only differences, so the first logit can be 0
        folds = len(labels) < dim
        matrix = open_memmap(folder / "matrix.npy", "w+", np.float32, (rows, len(outputs) if folds else dim))
        for start in range(0, rows, _ROWS_AT_ONCE):
            block = inputs(start, min(start + _ROWS_AT_ONCE, rows))
            matrix[start : start + _ROWS_AT_ONCE] = block @ outputs.T if folds else block
        matrix.flush()

    for name, array in (("vocabulary", vocabulary), ("pruned", pruned), ("outputs", outputs[: 0 if folds else None])):
        np.save(folder / f"{name}.npy", array)
    names = [label[:-10].decode(errors="replace").removeprefix("__label__") for label in labels]
    tree = _huffman([int.from_bytes(label[-9:-1], "little") for label in labels]) if loss == _HIERARCHICAL else []
    (folder / "model.json").write_text(json.dumps([names, loss, tree, [words, buckets, ngrams, minn, maxn]]))


def _huffman(counts: list[int]) -> list[list[int]]:
    """The children of each inner node, as fastText builds its tree from the labels' descending counts."""
    weights, leaf, inner, children = list(counts), len(counts) - 1, len(counts), []
    for _ in counts[1:]:
        pair = []
        for _ in range(2):
            takes_leaf = leaf >= 0 and (inner == len(weights) or weights[leaf] < weights[inner])
            pair.append(leaf if takes_leaf else inner)
            leaf, inner = leaf - takes_leaf, inner + (not takes_leaf)
        children.append(pair)
        weights.append(weights[pair[0]] + weights[pair[1]])
    return children


def _matrix(file: BinaryIO, quantised: bool) -> tuple[int, Callable[[int, int], Array]]:
    """Pass over a matrix. Returns its number of rows, and a function that reads a range of them."""
    if not quantised:
        rows, columns = _unpack(file, "2q")
        first = file.tell()
        file.seek(first + 4 * rows * columns)

        def read(start: int, end: int) -> Array:
            file.seek(first + 4 * start * columns)
            return _array(file, "<f4", end - start, columns)

        return rows, read
    has_norms, rows, _, size = _unpack(file, "?2qi")
    codes, codebooks = _array(file, "u1", rows, size // rows), _codebooks(file)
    norms = np.ones((rows, 1), np.float32)
    if has_norms:
        norm_codes = _array(file, "u1", rows, 1)[:, 0]
        norms = _codebooks(file)[0][norm_codes]
    return (
        rows,
        lambda start, end: (
            np.hstack([book[codes[start:end, part]] for part, book in enumerate(codebooks)]) * norms[start:end]
        ),
    )


def _codebooks(file: BinaryIO) -> list[Array]:
    _, parts, width, last_width = _unpack(file, "4i")
    return [_array(file, "<f4", 256, width if part < parts - 1 else last_width) for part in range(parts)]


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


def _array(file: BinaryIO, kind: str, rows: int, columns: int) -> Array:
    return np.fromfile(file, kind, rows * columns).reshape(rows, columns)
