"""Printing what `preview`, `explain` and `query` found. Users' text is never markup, and steers no terminal."""

import re
import sys
from itertools import groupby
from typing import Any

import polars as pl
import polars.selectors as cs
from rich import filesize
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from curate.cli.display import console, duration, table
from curate.errors import printable

_ROWS, _CELL = 100, 300
_STYLES = {"passed": "green", "edited": "yellow", "dropped": "bold red", "skipped": "dim", "-": "red", "+": "green"}
_CHANGES, _CONTEXT = 6, 30


def _line(text: str, most: int) -> str:
    shown = re.sub(r"\s*\n\s*", " ⏎ ", text[:most]).replace("\t", " ")
    return printable(shown) + "…" * (len(text) > most)


def _number(value: Any) -> str:
    return (
        "NULL"
        if value is None
        else f"{value:.4g}"
        if isinstance(value, float) and value % 1
        else f"{value:,.0f}"
        if type(value) in (int, float)
        else _line(str(value), 80)
    )


def _edit(pieces: list[tuple[str, str]]) -> Text:
    """As `git diff --word-diff` has it, so that it reads without colour too."""
    if any(kind != "=" and piece.strip() for kind, piece in pieces):  # changes to spacing would bury the others
        plain = [("=" if piece.isspace() else kind, piece) for kind, piece in pieces if kind != "-" or piece.strip()]
        pieces = [(kind, "".join(piece for _, piece in run)) for kind, run in groupby(plain, lambda pair: pair[0])]
    text, changed = Text(), [n for n, (kind, _) in enumerate(pieces) if kind != "="]
    if not changed:
        return Text("in fields other than the text", "dim")
    for number, (kind, piece) in enumerate(pieces[: changed[:_CHANGES][-1] + 2]):
        if kind != "=":
            text.append(("[-{}-]" if kind == "-" else "{{+{}+}}").format(_line(piece, 100)), _STYLES[kind])
        elif len(piece) > 2 * _CONTEXT:
            text.append(
                _line(
                    piece[:_CONTEXT] * bool(number) + " … " + piece[-_CONTEXT:] * (number < changed[:_CHANGES][-1]), 999
                ),
                "dim",
            )
        else:
            text.append(_line(piece, 999), "dim")
    return text.append(f" and {len(changed) - _CHANGES:,} more changes" * (len(changed) > _CHANGES))


def _verdict(doc: dict[str, Any]) -> Text:
    return (
        Text("kept", "bold green")
        if doc["kept"]
        else Text(printable(f"dropped by {doc['dropped_by']}: {doc['reason']}"), "bold red")
    )


def print_explanations(entries: list[dict[str, Any]]) -> None:
    """Each document's way through the steps."""
    screen = console(stderr=False)
    for entry in entries:
        screen.print(Text.assemble((_line(entry["id"], 200), "bold"), f" of {entry['source']}: ", _verdict(entry)))
        rows = Table.grid(padding=(0, 2))
        for style in ("bold", "none", None):
            rows.add_column(style=style, no_wrap=bool(style), overflow="fold")
        if entry["url"]:
            rows.add_row("url", "", _line(entry["url"], 300))
        for step in entry["steps"]:
            facts = [
                Text.assemble(
                    f"{printable(each['of'].removeprefix(step['name'] + '_'))} = {_number(each['value'])}",
                    (
                        f"  ({each['option'] or 'limit'} "
                        f"{'' if each['option'] else each['sign'] + ' '}{each['limit']:g})",
                        "dim",
                    ),
                    (" ← decides", "red") if step["verdict"] == "dropped" and each["decisive"] else "",
                )
                for each in step["limits"]
            ]
            compared = {each["of"] for each in step["limits"]}
            others = [
                f"{name.removeprefix(step['name'] + '_')} = {_number(value)}"
                for name, value in step["values"].items()
                if name not in compared and value not in (None, False)
            ]
            facts += [Text(printable(", ".join(others)))] * bool(others) + (
                [_edit(step["edit"])] if step["edit"] is not None else []
            )
            rows.add_row(step["name"], Text(step["verdict"], _STYLES[step["verdict"]]), Text("\n").join(facts))
        for rewrite in entry["rewrites"]:
            rows.add_row(
                "rewrite",
                "",
                Text.assemble(_line(rewrite["id"], 200), ", ", _verdict(rewrite), "\n", _line(rewrite["text"], _CELL)),
            )
        if entry["kept"]:
            held = printable("\n".join(entry["shards"])) or "none: the mixture left it out, or the run did not end"
            rows.add_row("shards", "", held)
        screen.print(Padding(rows, (0, 0, 1, 2), expand=False))
        texts = [["this document"], [_line(entry["text"], 800)]]
        if survivor := entry["survivor"]:
            later = "" if survivor["kept"] else f", later dropped by {survivor['dropped_by']}"
            texts[0].append(
                f"survivor {_line(survivor['id'], 80)} of {survivor['source']}, similarity "
                f"{entry['similarity']:.2f}{later}"
            )
            texts[1].append(_line(survivor["text"], 800))
        beside = Table.grid(*[""] * len(texts[0]), padding=(0, 3), expand=True)
        for column in beside.columns:
            column.ratio, column.overflow = 1, "fold"
        beside.add_row(*texts[0], style="bold")
        beside.add_row(*texts[1])
        screen.print(Padding(beside, (0, 0, 1, 2)))


def print_preview(found: dict[str, Any]) -> None:
    """Steps first, then the estimates, which are what stays on the screen."""
    screen, estimate = console(stderr=False), found["estimate"]
    for step in found["steps"]:
        reasons = ", ".join(f"{reason} {share:.1%}" for reason, share in step["reasons"].items())
        does = [f"drops {step['dropped']:.1%} ({printable(reasons)})"] * bool(reasons) + [
            f"edits {step['edited']:.1%}"
        ] * bool(step["edited"])
        said = (
            f"{', '.join(does) or 'drops none'} of {step['reached']:,} sampled"
            if step["reached"]
            else "has no replies to show"
            if step["name"] in estimate["llm"]
            else "no document of the sample reaches it"
        )
        screen.print(Text.assemble((step["name"], "bold"), ": ", (said, "bold red" if step["dropped"] > 0.9 else "")))
        lines = [
            Text.assemble(
                (printable(doc["reason"]), "red"), (f" {_line(doc['id'], 50)} ", "dim"), _line(doc["text"], 200)
            )
            for doc in step["examples"]
        ]
        lines += [
            Text.assemble(("edit", "yellow"), (f" {_line(doc['id'], 50)} ", "dim"), _edit(doc["edit"]))
            for doc in step["edits"]
        ]
        lines += [
            Text.assemble(("new", "green"), (f" {_line(doc['id'], 50)} ", "dim"), _line(doc["text"], 600))
            for doc in step["made"]
        ]
        for line in lines:
            screen.print(Padding(line, (0, 0, 0, 2), expand=False), overflow="fold")
    rows = [
        [
            name,
            f"{s['sampled']:,}",
            f"{s['documents']:,}",
            filesize.decimal(s["bytes"]),
            f"{s['kept']:,}",
            *[f"{s['tokens'] or 0:,}"] * (s["tokens"] is not None),
        ]
        for name, s in found["sources"].items()
    ]
    screen.print(
        table(
            [["source", "sampled", "documents", "size", "kept", "tokens kept"][: len(rows[0])], *rows],
            text_columns=(0,),
        )
    )
    work, output = (filesize.decimal(estimate[key]) for key in ("work_bytes", "output_bytes"))
    besides = ", besides the LLM" * bool(estimate["llm"])
    screen.print(
        f"The whole run: roughly {duration(estimate['seconds'])} on {estimate['workers']} "
        f"core(s){besides}; {work} of work folder; {output} of output."
    )
    for name, cost in estimate["llm"].items():
        budget = f" Its max_tokens stops it at {cost['max_tokens']:,}." if "max_tokens" in cost else ""
        screen.print(
            f"{name}: {cost['documents']:,} documents; at most {cost['prompt_tokens']:,} tokens in prompts, and "
            f"{cost['reply_tokens_at_most']:,} in replies.{budget}"
        )
    for note in found["notes"]:
        screen.print(Text(f"Note on {printable(note)}", "dim"))


def print_result(result: pl.LazyFrame, format: str) -> None:
    """A query's rows."""
    if format == "table":
        first = result.head(_ROWS + 1).collect(engine="streaming")
        rows = [
            [_line(value, _CELL) if isinstance(value, str) else _number(value) for value in row]
            for row in first.head(_ROWS).iter_rows()
        ]
        text_columns = tuple(n for n, kind in enumerate(first.dtypes) if not kind.is_numeric())
        console(stderr=False).print(table([first.columns, *rows], text_columns, wrap=True))
        if len(first) > _ROWS:
            console(stderr=True).print(
                f"These are the first {_ROWS} rows. For all, add --format csv, jsonl or parquet."
            )
    elif format == "parquet":
        result.sink_parquet(sys.stdout.buffer)
    else:
        for number, batch in enumerate(result.collect_batches()):
            text = _csv(batch, header=not number) if format == "csv" else batch.write_ndjson()
            sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())


def _csv(rows: pl.DataFrame, header: bool) -> str:
    """A spreadsheet would run a cell that begins like a formula, unless an apostrophe comes first."""
    nested = [
        pl.struct(v=name).struct.json_encode().str.slice(5).str.strip_suffix("}").alias(name)
        for name, kind in rows.schema.items()
        if kind.is_nested()
    ]
    return (
        rows.with_columns(nested)
        .with_columns(cs.string().str.replace(r"^([=+\-@\t\r])", "'$1"))
        .write_csv(include_header=header)
    )
