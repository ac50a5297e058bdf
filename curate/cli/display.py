"""Progress and results on standard error: live in a terminal, plain lines anywhere else."""

import re
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import polars as pl
from rich import box, filesize
from rich.console import Console, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from curate.engine.gc import Collected
from curate.engine.tasks import Progress
from curate.errors import printable, public_url
from curate.formats.manifest import Manifest
from curate.report import tables
from curate.training.evaluation import Trained

_LINE_SECONDS = 10
_RATE_SECONDS = 60
_MIXTURE_ROWS = 30


class _Log(Console):
    """Lines are not folded early, and not padded."""

    def _render_buffer(self, buffer: Iterable[Segment]) -> str:
        return re.sub(r" +\n", "\n", super()._render_buffer(buffer))


def console(stderr: bool) -> Console:
    """One that takes all text literally."""
    options: dict[str, Any] = {"stderr": stderr, "markup": False, "highlight": False, "emoji": False}
    return made if (made := Console(**options)).is_terminal else _Log(**options, width=160)


class Display(Progress):
    """A line for each stage, with its rate and the time left. If `quiet`, none stays on the screen."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._console = console(stderr=True)
        self._stage, self._detail, self._size, self._share = "", "", 0, 0.0
        self._began = self._started = self._pass_started = self._printed = time.monotonic()
        self._output, self._written = "", deque([(self._began, 0)])
        self._live = Live(console=self._console, transient=True, get_renderable=self._bar, redirect_stdout=False)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start(refresh=False)
        return self

    def __exit__(self, *_error: object) -> None:
        self._stage = ""
        if self._live.is_started:
            self._live.stop()

    def start(self, stage: str, size: int) -> None:
        self._stage, self._detail, self._size, self._share = printable(stage), "", size, 0.0
        self._started = self._pass_started = self._printed = time.monotonic()

    def update(self, share: float, detail: str = "", tokens: int = 0) -> None:
        now = time.monotonic()
        if detail != self._detail:
            self._pass_started = now
        self._share, self._detail = share, detail
        if not tokens:
            self._written = deque([(now, 0)])
        elif now - self._written[-1][0] > 1:
            self._written.append((now, tokens))
            while len(self._written) > 2 and now - self._written[1][0] > _RATE_SECONDS:
                self._written.popleft()
        if self._stage and not self._console.is_terminal and now - self._printed > _LINE_SECONDS:
            self._printed = now
            self.note(f"{self._stage}: {self._status()}")

    def finish(self, stored: float) -> None:
        seconds, stage, self._stage = time.monotonic() - self._started, self._stage, ""
        facts = [
            duration(seconds),
            *[f"{filesize.decimal(self._size)} at {self._rate(1, seconds)}"] * bool(self._size),
        ]
        facts += [f"{stored:.0%} stored"] * (stored >= 0.005)
        if stage and not self._quiet:
            self._console.print(
                Text.assemble((f"{stage}: ", "bold"), "stored" if stored == 1 else ", ".join(facts)), soft_wrap=True
            )

    def note(self, message: str) -> None:
        self._console.print(printable(message), soft_wrap=True)

    def published(self, path: str) -> None:
        self._output = path

    def summary(self, manifest: Manifest) -> None:
        """What each step kept, the mixture, and where the dataset is."""
        self._console.print(table(tables.funnel(manifest), text_columns=(0, -1)))
        if manifest["mixture"] and len(rows := tables.mixture(manifest)) <= _MIXTURE_ROWS:
            self._console.print(table(rows, text_columns=(0, 1)))
        if manifest["llm"]:
            self._console.print(table(tables.spending(manifest), text_columns=(0, 1, -1)))
        if unselected := manifest["counts"]["unselected"]:
            self.note(f"{unselected:,} kept document(s) are not in the mixture.")
        if manifest["lost_survivor"]:
            self.note(f"{manifest['lost_survivor']:,} dropped duplicate(s) lost their survivor to a later step.")
        for warning in tables.warnings(manifest):
            self._console.print(Text(printable(f"Warning: {warning}"), "bold yellow"), soft_wrap=True)
        self.note(
            f"{tables.size(manifest)}, after {duration(time.monotonic() - self._began)}: {public_url(self._output)}"
        )

    def _rate(self, share: float, seconds: float) -> str:
        return f"{filesize.decimal(int(self._size * share / max(seconds, 1e-3)))}/s"

    def _status(self) -> str:
        seconds = time.monotonic() - self._pass_started
        facts = [self._detail, f"{self._share:.0%}"]
        if len(self._written) > 1:
            (began, before), (now, tokens) = self._written[0], self._written[-1]
            facts.append(f"{(tokens - before) / (now - began):,.0f} tokens/s")
        if self._share:
            facts += [
                self._rate(self._share, seconds) if self._size else "",
                f"{duration(seconds / self._share - seconds)} left",
            ]
        return ", ".join(filter(None, facts))

    def _bar(self) -> RenderableType:
        line = Table.grid(padding=(0, 1))
        if self._stage:
            line.add_row(
                Text(self._stage, "bold"), ProgressBar(1, self._share, 24, pulse=not self._share), self._status()
            )
        return line


def duration(seconds: float) -> str:
    """In the unit that suits it."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def table(rows: tables.Rows, text_columns: tuple[int, ...], wrap: bool = False) -> Table:
    """The other columns are numbers."""
    made = Table(box=box.SIMPLE_HEAD)
    for number, header in enumerate(rows[0]):
        is_text = number in text_columns or number - len(rows[0]) in text_columns
        made.add_column(
            printable(header),
            justify="left" if is_text else "right",
            overflow="fold",
            no_wrap=bool(header) and not wrap,
        )
    for row in rows[1:]:
        made.add_row(*map(printable, row))
    return made


def trained(file: str, result: Trained) -> None:
    """How good a new classifier is."""
    screen, classes = console(stderr=False), ", ".join(f"{name} {count:,}" for name, count in result.classes.items())
    screen.print(
        printable(f"Wrote {file}, from {result.examples:,} examples{f' ({classes})' * bool(classes)}."), soft_wrap=True
    )
    if result.length_alone is None:
        screen.print("There were too few to hold any out and measure it.")
        return
    figure = f"AUC {result.auc:.3f}" if classes else f"rank correlation {result.spearman:.3f}"
    screen.print(f"On {result.held_out:,} held out: {figure}. Length alone gives {result.length_alone:.3f}.")
    rows = [[name, f"{limit:.4g}", *(f"{share:.0%}" for share in shares)] for name, limit, *shares in result.thresholds]
    screen.print(table([["label", "score from", "keeps", "precision", "recall"], *rows], text_columns=(0,)))


def collected(found: Collected, dry_run: bool, replies: bool) -> None:
    """What `gc` kept and freed."""
    screen, size = console(stderr=False), filesize.decimal
    for name, used in found.pipelines.items():
        screen.print(printable(f"In use: {size(used)} by {name}"), soft_wrap=True)
    fate = ("would go too" if dry_run else "were deleted") if replies else "were spared"
    stored = f" {size(found.replies)} of LLM replies {fate}." * bool(found.replies)
    screen.print(f"{'Would free' if dry_run else 'Freed'} {size(found.freed)}, leaving {size(found.kept)}.{stored}")


def before_and_after(folder: str, manifest: Manifest) -> None:
    """End the demo with one page and its rewrite, and where to look next."""
    out, screen = Path(folder, "out"), console(stderr=False)
    shards = [out / shard["path"] for shard in manifest["shards"] if shard["path"].endswith(".parquet")]
    if shards and "parent" in manifest["columns"]:
        rewrites = pl.read_parquet(shards, glob=False).drop_nulls("parent")
        pages = pl.read_ndjson(Path(folder, "data/web.jsonl").read_bytes())
        for page in rewrites.join(pages, left_on="parent", right_on="id", suffix="_before").head(1).to_dicts():
            for title, text in (
                (f"Before: {page['parent']}", page["text_before"]),
                (f"After: {page['id']}", page["text"]),
            ):
                screen.print(
                    Panel(
                        printable(text), title=Text(printable(title)), title_align="left", width=min(screen.width, 100)
                    )
                )
    screen.print(
        f"The dataset is in {out}. To make your own, edit {folder}/pipeline.yaml and `curate run` it.", soft_wrap=True
    )
