"""`manifest.json`, which is what makes a folder one of our datasets."""

import json
import re
from typing import Any

from curate.errors import PipelineError
from curate.formats.tokens import TokenFormat

MANIFEST = "manifest.json"
FORMAT_VERSION = 1

Manifest = dict[str, Any]


def parse_manifest(content: bytes, place: str) -> Manifest | None:
    """The manifest, or None if the file is some other program's."""
    try:
        manifest: Manifest = json.loads(content)
        if "curate" not in manifest["versions"]:
            return None
        if manifest["format_version"] > FORMAT_VERSION:
            raise PipelineError(f"{place} was written by a newer curate. Upgrade to use it.")
        # These names get deleted when the dataset is replaced, so none may lead out of its folder.
        inside = all(
            re.fullmatch(r"((data|validation)/(\w[\w.-]*/)?)?\w[\w.-]*", name) for name in dataset_files(manifest)
        )
    except (ValueError, KeyError, TypeError):
        return None
    return manifest if inside else None


def all_shards(manifest: Manifest) -> list[dict[str, Any]]:
    """For training, then for validation."""
    return [*manifest["shards"], *manifest.get("validation", ())]


def dataset_files(manifest: Manifest) -> list[str]:
    """Every file of a dataset, the manifest last."""
    shards = (name for shard in all_shards(manifest) for name in (shard["path"], *shard.get("indexes", ())))
    return [*shards, *manifest["files"], MANIFEST]


def token_format(manifest: Manifest) -> TokenFormat | None:
    """None if the shards hold text."""
    stored = manifest.get("token_format")
    return TokenFormat(*(stored[field] for field in TokenFormat._fields)) if stored else None


def imbalance(manifest: Manifest) -> str | None:
    """Says so, unless every document is accounted for."""
    counts = manifest["counts"]
    dropped = sum(count for reasons in counts["dropped"].values() for count in reasons.values())
    written = sum(shard["documents"] for shard in manifest["shards"])
    through_steps = counts["read"] + counts["generated"] == counts["rejected"] + dropped + counts["kept"]
    through_mix = written == counts["written"] == counts["kept"] - counts["unselected"] + counts["repeats"]
    return None if through_steps and through_mix else f"documents are unaccounted for: {counts}, {written} in shards"
