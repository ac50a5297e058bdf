"""Datasets that curate wrote, as sources: they are read through their manifests, as they were."""

import posixpath
import re
from typing import Any, NamedTuple

import polars as pl

from curate.errors import CurateError, PipelineError, public_url
from curate.formats.manifest import MANIFEST, all_shards, parse_manifest

ORIGINAL_SOURCE = "original_source"


class Earlier(NamedTuple):
    """What a manifest says of its shards."""

    columns: dict[str, str]
    scores: list[str]
    sources: list[str]

    def fields(self, source: str) -> dict[str, str]:
        """The columns that a shard brings to a source of this name, and their fields."""
        renamed = {} if self.sources == [source] else {ORIGINAL_SOURCE: "source"}
        return renamed | {column: column for column in self.columns}


class Datasets:
    """Tells which of some files belong to datasets."""

    def __init__(self, files: Any, found: dict[str, Any]) -> None:
        self._files, self._found = files, found
        self._shards: dict[str, dict[str, Earlier] | None] = {}

    def lookup(self, path: str) -> tuple[bool, Earlier | None]:
        """Whether the file lies in a dataset and, if it is one of its shards, how to read it."""
        parents = [parent := posixpath.dirname(path), parent := posixpath.dirname(parent), posixpath.dirname(parent)]
        for depth, folder in enumerate(parents):
            whole = posixpath.join(folder, MANIFEST) in self._found
            if posixpath.basename(parents[depth - 1]) in ("data", "validation") if depth else whole:
                if folder not in self._shards:
                    self._shards[folder] = self._read(folder, whole)
                if (shards := self._shards[folder]) is not None:
                    return True, shards.get(path)
        return False, None

    def _read(self, folder: str, whole: bool) -> dict[str, Earlier] | None:
        """A dataset as a whole gives its training shards. Those for validation must be asked for by their folder."""
        path = posixpath.join(folder, MANIFEST)
        try:
            manifest = parse_manifest(self._files.cat_file(path), public_url(path))
        except OSError:  # there is none, or we may see only the folder that we were given
            return None
        if not manifest:
            return None
        if manifest.get("token_format"):
            raise PipelineError(
                f"{public_url(folder)} holds only token ids. Read a dataset in Parquet or JSONL instead."
            )
        earlier = Earlier(manifest["columns"], manifest["scores"], list(manifest["sources"]))
        listed = manifest["shards"] if whole else all_shards(manifest)
        shards = {posixpath.join(folder, shard["path"]): earlier for shard in listed}
        if whole and (lost := shards.keys() - self._found.keys()):
            raise CurateError(f"{public_url(min(lost))} is missing, though its dataset's manifest lists it.")
        return shards


def restored(column: pl.Series, written_as: str) -> pl.Series:
    """A column in the type that the manifest gives it, which JSON does not keep."""
    kind = _parse_type(written_as)
    if kind is None:
        return column
    if column.dtype == pl.String and isinstance(kind, pl.List):
        return column.str.json_decode(kind)
    if column.dtype == pl.String and isinstance(kind, pl.Datetime):
        return column.str.to_datetime(time_unit=kind.time_unit, time_zone=kind.time_zone)
    return column.str.to_date() if column.dtype == pl.String and kind == pl.Date else column.cast(kind)


def _parse_type(name: str) -> pl.DataType | None:
    if re.fullmatch(r"U?Int\d+|Float(32|64)|Boolean|String|Date|Null", name):
        kind: pl.DataType = getattr(pl, name)()
        return kind
    if (match := re.fullmatch(r"List\((.*)\)", name)) and (inner := _parse_type(match[1])):
        return pl.List(inner)
    if match := re.fullmatch(r"Decimal\(precision=(\d+), scale=(\d+)\)", name):
        return pl.Decimal(int(match[1]), int(match[2]))
    if match := re.fullmatch(r"Datetime\(time_unit='(\w+)', time_zone=(?:None|'(.*)')\)", name):
        unit: Any = match[1]
        return pl.Datetime(unit, match[2])
    return None
