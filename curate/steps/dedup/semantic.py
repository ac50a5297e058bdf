"""`semantic`: SemDeDup (Abbas et al. 2023), with the pruning of D4 (Tirumala et al. 2023) as an option.

Vectors are held as 16-bit integers, so that a verdict's cosine is the same in any order of adding up.
"""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl
from pydantic import Field

from curate.kernels import clusters
from curate.kernels.jit import Array
from curate.steps.dedup.base import Dedup, family
from curate.steps.dedup.minhash import short_signatures
from curate.steps.options import Limit
from curate.steps.table import Rows, Table, running_total, total
from curate.steps.vectors import OverVectors, column, matrix

UNIT = 32_000
_HASHES = 128
_BRUTE_FORCE = 10_000  # up to this many documents are one cluster
_MAX_CLUSTERS, _SAMPLE_PER_CLUSTER, _ROUNDS = 4096, 40, 6
_BLOCK = 2048


class Semantic(OverVectors, Dedup):
    """Drop documents that say the same as one that is kept, in whatever words."""

    threshold: Limit[float] = Field(0.9, ge=0.5, le=1)
    """The cosine from which two documents are duplicates. A value does not carry over between models."""
    probes: Limit[int] = Field(4, ge=1, le=64)
    """How many of its nearest clusters a document is looked for in."""
    prune: Limit[float] = Field(0, ge=0, lt=1)
    """D4: cluster the survivors again, and drop this share of them, those nearest to a centre."""

    columns = {**Dedup.columns, "pruned": pl.Boolean}
    unpublished = (*Dedup.unpublished, "pruned")

    def measure(self, docs: pl.DataFrame) -> pl.DataFrame:
        vectors = np.round(matrix(docs["vector"]) * UNIT).astype(np.int16)
        reading = self._vectors.encoder().reading(docs["text"].to_list())
        heads = pl.DataFrame(reading, {"text": pl.String, "unreadable": pl.Boolean}, orient="row")
        return heads.select(
            "unreadable",
            vector=column(vectors),
            head=pl.Series(short_signatures(heads["text"], 5, _HASHES)),
            whole=pl.Series(short_signatures(docs["text"].str.strip_chars(), 5, _HASHES)),
        )

    def candidates(self, rows: Rows) -> Table:
        probed = rows.map(partial(_probe, _centres(rows, _BRUTE_FORCE), self.probes))
        return probed.group("cluster").map(partial(_neighbours, self.threshold))

    def match(self, part: pl.DataFrame) -> tuple[Array, Array]:
        sets = self.groups(part) + part["component"].to_numpy().astype(np.uint64)
        order = np.argsort(sets, kind="stable")
        part = part[order]
        heads, wholes = (part[name].to_numpy(writable=True).reshape(-1, _HASHES) for name in ("head", "whole"))
        unreadable, settled = (part[name].to_numpy() for name in ("unreadable", "settled"))
        needed = int(min(self.threshold, 0.9995) * UNIT**2)  # rounding leaves a vector just short of length 1
        found, products = clusters.nearest_survivors(
            matrix(part["vector"]), heads, wholes, unreadable, sets[order], family(part), settled, needed
        )
        back = np.argsort(order)
        return order[found][back], (products[back] / UNIT**2).clip(0, 1)

    def decide(self, rows: Rows) -> Table | Iterable[pl.DataFrame]:
        verdicts = rows.join(super().decide(rows))
        if not self.prune:
            return verdicts.map(lambda part: part.select("doc", *Dedup.columns, pruned=False))
        survives = pl.col("duplicate_of").is_null() & ~pl.col("settled")
        centres = _centres(verdicts.map(lambda part: part.filter(survives)), 1)

        def closeness(part: pl.DataFrame) -> pl.DataFrame:
            nearest = _nearest(centres, _floats(part), 1)[1][:, 0].round(5)
            return part.select("doc", *Dedup.columns, survives=survives, closeness=nearest)

        ranked = verdicts.map(closeness).sort("survives", "closeness", "doc", descending=True)
        ranked = running_total(ranked, "survives", ["survives"], "before", "total")
        pruned = pl.col("survives") & (pl.col("before") < (pl.col("total") * self.prune).round())
        return ranked.map(lambda part: part.select("doc", *Dedup.columns, pruned=pruned))

    def drop_reasons(self) -> dict[str, pl.Expr]:
        return {"semantic_duplicate": pl.col("duplicate_of").is_not_null(), "prototypical": pl.col("pruned")}


def _floats(part: pl.DataFrame) -> Array:
    return matrix(part["vector"]).astype(np.float32) / np.float32(UNIT)


def _centres(rows: Table, brute_force: int) -> Array:
    """Spherical k-means on a sample, with about as many clusters as each has members."""
    size = total(rows, pl.len())
    count = min(math.isqrt(size), _MAX_CLUSTERS) if size > brute_force else 1
    share = max(count * _SAMPLE_PER_CLUSTER, 1000) / max(size, 1)
    sample = rows.map(lambda part: part.filter(pl.col("_key") / 2.0**64 < share).select("_key", "doc", "vector"))
    vectors = _floats(pl.concat(sample).sort("_key", "doc"))
    centres = vectors[:count].copy()
    for _ in range(_ROUNDS):
        home = _nearest(centres, vectors, 1)[0][:, 0]
        used, first = np.unique(np.sort(home), return_index=True)
        if len(used):
            sums = np.add.reduceat(vectors[np.argsort(home, kind="stable")], first)
            centres[used] = sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9)
    return centres


def _nearest(centres: Array, vectors: Array, count: int) -> tuple[Array, Array]:
    """For each vector, its nearest centres and their cosines, the nearest first."""
    count = max(min(count, len(centres)), 1)
    which, cosines = np.zeros((len(vectors), count), np.int64), np.zeros((len(vectors), count), np.float32)
    for start in range(0, len(vectors) if len(centres) else 0, _BLOCK):
        block = vectors[start : start + _BLOCK] @ centres.T
        rows = np.arange(len(block))
        for rank in range(count):
            best = block.argmax(axis=1)
            which[start + rows, rank], cosines[start + rows, rank], block[rows, best] = best, block[rows, best], -2
    return which, cosines


def _probe(centres: Array, probes: int, part: pl.DataFrame) -> pl.DataFrame:
    which, _ = _nearest(centres, _floats(part), probes)
    row, rank = np.divmod(np.arange(which.size), which.shape[1])
    return part.select("doc", "vector")[row].with_columns(cluster=which.ravel(), home=rank == 0)


def _neighbours(threshold: float, part: pl.DataFrame) -> pl.DataFrame:
    """Compare each cluster's members with all who probe it. Those that are chained by a near pair share a `key`."""
    keys = [pl.DataFrame(schema={"doc": pl.Int64, "key": pl.Int64})]
    for members in part.sort("home", "doc", descending=[True, False]).partition_by("cluster"):
        vectors, homes, parents = _floats(members), int(members["home"].sum()), np.arange(len(members))
        for start in range(0, homes, _BLOCK):
            for other in range(start, len(vectors), _BLOCK):
                cosines = vectors[start : min(start + _BLOCK, homes)] @ vectors[other : other + _BLOCK].T
                left, right = np.divmod(np.flatnonzero(cosines >= threshold - 1e-3), cosines.shape[1])
                clusters.connect(parents, left + start, right + other)
        clusters.flatten(parents, len(parents))
        linked = members.select("doc", key=members["doc"][parents])
        keys.append(linked.filter(pl.col("key").is_duplicated()))
    return pl.concat(keys)
