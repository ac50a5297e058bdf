"""A manifest's figures as rows of text, for the terminal and the dataset card alike."""

from collections import Counter
from collections.abc import Iterator

from curate.formats.manifest import Manifest

Rows = list[list[str]]
"""The first is the header."""

_SOURCES_SHOWN, _WARNINGS = 6, 10


def funnel(manifest: Manifest) -> Rows:
    """How many documents of each source are left after each step, and why others went."""
    sources = manifest["sources"]
    left = {name: source["read"] - source["rejected"] for name, source in sources.items() if "read" in source}
    shown = list(sources)[: _SOURCES_SHOWN - (len(sources) > _SOURCES_SHOWN)]
    others = [name for name in sources if name not in shown]

    def row(label: str, notes: dict[str, int]) -> list[str]:
        cells = [f"{left[name]:,}" if name in left else "" for name in shown]
        cells += [f"{sum(left.get(name, 0) for name in others):,}"] * bool(others)
        cells += [f"{sum(left.values()):,}"] * (len(sources) > 1)
        return [label, *cells, ", ".join(f"{note} {count:,}" for note, count in notes.items() if count)]

    rows = [["kept after", *shown, *[f"{len(others)} others"] * bool(others), *["all"] * (len(sources) > 1), ""]]
    rows.append(row("reading", {"set aside": manifest["counts"]["rejected"]}))
    for step in manifest["steps"]:
        notes: dict[str, int] = {}
        for name, entry in step["sources"].items():
            left[name] = entry["kept"]
            found = entry.get("dropped", {}) | {f"would drop {r}": n for r, n in entry.get("flagged", {}).items()}
            found |= {"edited": entry.get("edited", 0), "skipped as `where` is NULL": entry.get("null_where", 0)}
            found |= entry.get("counted", {})
            for note, count in found.items():
                notes[note] = notes.get(note, 0) + count
        rows.append(row(step["name"], dict(sorted(notes.items(), key=lambda note: -note[1]))))
    return rows


def mixture(manifest: Manifest) -> Rows:
    """Planned against achieved tokens, by phase and domain."""
    rows = [["phase", "domain", "planned", "tokens", "share", "documents", "epochs"]]
    for number, phase in enumerate(manifest["mixture"]):
        total = sum(entry["tokens"] for entry in phase.values()) or 1
        for name, entry in phase.items():
            figures = f"{entry['planned']:,}", f"{entry['tokens']:,}", f"{entry['tokens'] / total:.1%}"
            rows.append([str(number), name, *figures, f"{entry['documents']:,}", f"{entry['epochs']:.2f}"])
    return rows


def warnings(manifest: Manifest) -> list[str]:
    """Of a mixture that is probably not as meant, and of each step that dropped over nine tenths of a source."""
    found = list(_about_mixture(manifest)) if manifest["mixture"] else []
    for step in manifest["steps"]:
        for source, entry in step["sources"].items():
            dropped, reached = entry["reached"] - entry["kept"], entry["reached"]
            if 10 * dropped > 9 * reached:
                reason = max(entry["dropped"], key=entry["dropped"].get)
                found.append(
                    f"{step['name']} dropped {dropped / reached:.1%} of {source} ({dropped:,} of "
                    f"{reached:,}), mostly as {reason}."
                )
    return found[:_WARNINGS] + [f"There are {len(found) - _WARNINGS:,} more such cases."] * (len(found) > _WARNINGS)


def _about_mixture(manifest: Manifest) -> Iterator[str]:
    epochs, documents, counts = dict[str, float](), Counter[str](), manifest["counts"]
    for name, entry in (item for phase in manifest["mixture"] for item in phase.items()):
        epochs[name] = epochs.get(name, 0) + entry["epochs"]
        documents[name] += entry["documents"]
    chosen = any(manifest["pipeline"]["mix"].get(key) for key in ("tokens", "select"))
    if not chosen and 2 * counts["unselected"] > counts["kept"] and min(epochs.values()) < 0.5:
        yield (
            f"mix left out {counts['unselected']:,} of {counts['kept']:,} kept documents: without `tokens`, it ends "
            f"when {max(epochs, key=epochs.__getitem__)} is used up. Lower that weight, or set `tokens` to repeat it."
        )
    if empty := [name for name, count in documents.items() if not count]:
        others = f" and {len(empty) - 5:,} more" * (len(empty) > 5)
        yield f"mix has nothing of {', '.join(empty[:5])}{others}: that share of the tokens is less than a document."


def spending(manifest: Manifest) -> Rows:
    """What each LLM step's replies cost, and what came of them, by style."""
    rows = [["LLM step", "style", "prompt tokens", "reply tokens", "documents", "yield", ""]]
    for step, styles in manifest["llm"].items():
        for style, entry in styles.items():
            figures = (f"{entry[key]:,}" for key in ("prompt_tokens", "reply_tokens", "documents"))
            reasons = ", ".join(f"{reason} {count:,}" for reason, count in entry["failed"].items())
            rows.append(
                [step, style, *figures, f"{1 - sum(entry['failed'].values()) / entry['documents']:.0%}", reasons]
            )
    return rows


def size(manifest: Manifest) -> str:
    """Such as "1,200 documents (560,000 tokens) in 2 shards"."""
    documents, shards = manifest["counts"]["written"], manifest["shards"]
    tokens = f" ({sum(shard['tokens'] for shard in shards):,} tokens)" if manifest["tokenizer"] else ""
    return f"{documents:,} document{'s' * (documents != 1)}{tokens} in {len(shards):,} shard{'s' * (len(shards) != 1)}"
