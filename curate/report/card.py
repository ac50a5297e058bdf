"""The dataset card: `README.md`, with the header that Hugging Face's `datasets` reads."""

import io
import json
import re
import textwrap
from typing import Any

from ruamel.yaml import YAML

from curate.formats.manifest import Manifest
from curate.report import tables
from curate.sources.source import BASE_COLUMNS


def card(manifest: Manifest) -> str:
    """The card of a dataset. It names the exact shards, so a loader never picks up a stray file."""
    ids = manifest["token_format"]
    if ids:
        ends = f"each begins with {ids['bos']} and ends" if ids["bos"] is not None else "each ends"
        content = f"Documents are {ids['dtype']} ids in {ids['format']}'s format; {ends} with {ids['eos']}."
    else:
        content = f"Columns: {', '.join(map(_escape, [*BASE_COLUMNS, *manifest['columns']]))}."
    held = sum(shard["documents"] for shard in manifest["validation"])
    sections = [
        *([] if ids else [f"---\n{_header(manifest)}---"]),
        "# Dataset",
        f"{tables.size(manifest)}, made with curate. Sorted by name, the shards in `data/` are in training order. "
        + f"`validation/` holds {held:,} other documents. " * bool(held)
        + "`manifest.json` has their checksums and every count.",
        content,
        "## What each step kept",
        _table(tables.funnel(manifest)),
    ]
    if manifest["mixture"]:
        sections += ["## Mixture", f"Tokenizer: {_escape(manifest['tokenizer'])}.", _table(tables.mixture(manifest))]
    sections += ["## Pipeline", textwrap.indent(json.dumps(manifest["pipeline"], indent=1), "    ")]
    return "\n\n".join(sections) + "\n"


def _header(manifest: Manifest) -> str:
    """The files of each split and, since JSON does not keep them, the columns' types."""
    splits = {"train": manifest["shards"], "validation": manifest["validation"]}
    files = [
        {"split": split, "path": [shard["path"] for shard in shards]} for split, shards in splits.items() if shards
    ]
    header: dict[str, Any] = {"configs": [{"config_name": "default", "data_files": files}]}
    kinds = dict.fromkeys(BASE_COLUMNS, "String") | {"meta": "Json"} | manifest["columns"]
    if not any(shard["path"].endswith(".parquet") for shard in manifest["shards"]):
        header["dataset_info"] = {"features": [{"name": name, **_feature(kind)} for name, kind in kinds.items()]}
    YAML().dump(header, text := io.StringIO())
    return text.getvalue()


def _feature(kind: str) -> dict[str, Any]:
    if inner := re.fullmatch(r"List\((.*)\)", kind):
        return {"list": _feature(inner[1]).get("dtype") or _feature(inner[1])}
    plain = re.fullmatch(r"U?Int(8|16|32|64)|Float(32|64)|String|Json", kind)
    return {"dtype": kind.lower() if plain else {"Boolean": "bool"}.get(kind, "json" if "Struct" in kind else "string")}


def _escape(text: str) -> str:
    """Users' names stay text in Markdown."""
    return re.sub(r"[^\w ,.%/-]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"&#{ord(match[0])};", text)


def _table(rows: tables.Rows) -> str:
    lines = [" | ".join(map(_escape, row)) for row in rows]
    return "\n".join(f"| {line} |" for line in [lines[0], " | ".join(["---"] * len(rows[0])), *lines[1:]])
