"""Printing what `ablate` and `tune` found."""

import json
from typing import Any

from rich.text import Text

from curate.cli.display import console, table
from curate.errors import printable


def _bits(found: dict[str, Any], sign: str = "") -> str:
    return f"{found['bits_per_byte']:{sign}.3f}" + ("" if found["interval"] is None else f" ± {found['interval']:.3f}")


def print_ablation(entries: list[dict[str, Any]]) -> None:
    """By domain, over training, and then in words."""
    screen, first = console(stderr=False), entries[0]
    names = [entry["dataset"] for entry in entries]
    rows = [[domain, *(_bits(entry["domains"][domain]) for entry in entries)] for domain in first["domains"]]
    screen.print(
        table([["bits per byte on", *names], *rows, *[["their mean", *map(_bits, entries)]] * (len(rows) > 1)], (0,))
    )
    curves = [
        [f"{points[0]['tokens']:,}", *(f"{point['bits_per_byte']:.3f}" for point in points)]
        for points in zip(*(e["curve"] for e in entries), strict=True)
    ]
    screen.print(table([["after tokens", *names], *curves], ()))
    screen.print(f"Lower is better. ± is the 95% interval over {len(first['by_seed'])} seed(s).")
    for entry in entries[1:]:
        gap = entry["difference"]
        verdict = (
            "within noise of" if gap["within_noise"] else "better than" if gap["bits_per_byte"] < 0 else "worse than"
        )
        screen.print(
            printable(f"{entry['dataset']} is {verdict} {first['dataset']}: {_bits(gap, '+')}."), soft_wrap=True
        )
    for entry in entries:
        for warning in entry["warnings"]:
            screen.print(Text(printable(f"Warning: {entry['dataset']}: {warning}"), "bold yellow"), soft_wrap=True)


def print_tuning(found: dict[str, Any]) -> None:
    """YAML, to paste into the pipeline."""
    predicted = found["predicted_bits_per_byte"]
    lines = [
        f"# From {len(found['runs'])} proxy runs. The fit's rank correlation on held-out runs: "
        f"{found['rank_correlation']:.2f}.",
        f"# It predicts {predicted['tuned']:.3f} bits per byte, against {predicted['natural']:.3f} for the "
        "natural shares.",
        *(f"# Warning: {warning}" for warning in found["warnings"]),
        f"mix:\n  tokens: {found['tokens']}\n  weights:",
        *(
            f"    {json.dumps(name)}: {weight:g}  # natural: {found['natural'].get(name, 0):g}"
            for name, weight in found["weights"].items()
        ),
    ]
    print("\n".join(lines))
