"""The `curate` command: parse, call, print. Heavy imports wait inside the commands, so `--help` is quick."""

import atexit
import gc
import json
import os
import signal
import sys
import sysconfig
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import click

from curate.errors import CurateError, printable

F = TypeVar("F", bound=Callable[..., Any])


def _terminate(_number: int, _frame: object) -> None:
    raise KeyboardInterrupt("SIGTERM")


def _in_users_code(error: Exception) -> str | None:
    """A traceback with only the frames that are neither ours nor a library's, if it has any."""
    others = os.path.dirname(os.path.dirname(__file__)) + os.sep, sysconfig.get_path("stdlib")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if os.path.isfile(frame.filename)
        and "-packages" not in frame.filename
        and not frame.filename.startswith(others)
    ]
    lines = ["in your code:\n", *traceback.format_list(frames), *traceback.format_exception_only(error)]
    return "".join(lines).rstrip() if frames else None


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        # Imports make a great many objects that last. Searching them for cycles was a third of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        signal.signal(signal.SIGTERM, _terminate)
        try:
            return super().invoke(context)
        except CurateError as error:
            message, status = str(error), error.exit_status
        except BrokenPipeError:
            raise
        except OSError as error:  # a full disk, a folder that may not be written
            message, status = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}", 1
        except KeyboardInterrupt as stop:
            message, status = "interrupted. Finished work is stored; run again to resume.", 143 if stop.args else 130
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            if not (own := _in_users_code(error)) and context.meta.get("log") != "json":
                raise
            message, status = own or traceback.format_exc(), 1
        if context.meta.get("log") == "json":
            from curate.cli.unattended import log

            log("failed", "error", message=message, status=status)
        else:
            click.echo(f"Error: {printable(message)}", err=True)
        sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="curate")
def main() -> None:
    """Turn raw text into LLM pretraining data.

    Exit status: 0 done, 1 failed, 2 bad pipeline or usage, 75 another run holds the lock.
    """


def _settings(_context: click.Context, _option: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    from curate.engine.document import parse_value

    for setting in settings:
        if "=" not in setting:
            raise click.BadParameter(f"'{setting}' is not KEY=VALUE.")
    return {key.strip(): parse_value(value) for key, _, value in (setting.partition("=") for setting in settings)}


def _pipeline_options(command: F) -> F:
    """Those that say which pipeline is meant."""
    for option in (
        click.option(
            "--input",
            metavar="DATA",
            multiple=True,
            help="A file, folder, glob or URL; SOURCE=DATA if there are several.",
        ),
        click.option(
            "--set", metavar="KEY=VALUE", multiple=True, callback=_settings, help="Such as steps.minhash.threshold=0.9."
        ),
        click.option("--date", metavar="DATE", help="For {date}: YYYY-MM-DD or yesterday. Default: today."),
        click.option("--config", metavar="FILE", help="Where to run: work folder, cluster, storage and LLM."),
    ):
        command = option(command)
    return command


@main.command()
@click.argument("pipeline")
@_pipeline_options
@click.option("--output", metavar="FOLDER", help="Where to write the dataset.")
@click.option("--workers", type=click.IntRange(1), help="Shards to work on at once. Default: one a core.")
@click.option("--json", "as_json", is_flag=True, help="Print the manifest.")
@click.option("--log", type=click.Choice(["text", "json"]), default="text", help="The form of progress and errors.")
@click.option(
    "--metrics", metavar="FILE", type=click.Path(dir_okay=False), help="Write a Prometheus text file, however it ends."
)
def run(pipeline: str, as_json: bool, log: str, metrics: str | None, **options: Any) -> None:
    """Run, resume or update a pipeline.

    PIPELINE is a YAML file, or the name of a shipped pipeline with --input and --output.
    """
    from curate import api
    from curate.cli import display, unattended

    click.get_current_context().meta["log"] = log
    shown = unattended.JsonLog() if log == "json" else display.Display()
    with unattended.metrics(metrics, pipeline) as manifest, shown as progress:
        manifest |= api.run(pipeline, progress=progress, **options)
        progress.summary(manifest)
    if as_json:
        click.echo(json.dumps(manifest, indent=1))


@main.command()
@click.argument("pipeline")
@click.option(
    "--documents", type=click.IntRange(1), help="To sample. Default: 2000; 200 with neural models; 20 with --llm."
)
@click.option("--llm", is_flag=True, help="Ask the LLM too. Its replies are stored for the run.")
@_pipeline_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def preview(pipeline: str, as_json: bool, **options: Any) -> None:
    """Try a pipeline on a sample, and estimate the whole run."""
    from curate import api
    from curate.cli import display, inspection

    with display.Display(quiet=True) as progress:
        found = api.preview(pipeline, progress=progress, **options)
    click.echo(json.dumps(found, indent=1)) if as_json else inspection.print_preview(found)


@main.command()
@click.argument("pipeline")
@click.argument("id")
@_pipeline_options
@click.option("--output", metavar="FOLDER", help="As the run had it.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON: a list, with an entry for each such document.")
def explain(pipeline: str, id: str, as_json: bool, **options: Any) -> None:
    """Show what the last run did to a document, by its ID or URL."""
    from curate import api
    from curate.cli import display, inspection

    entries = api.explain(pipeline, id, progress=display.Display(), **options)
    click.echo(json.dumps(entries, indent=1)) if as_json else inspection.print_explanations(entries)


@main.command()
@click.argument("pipeline")
@click.argument("sql")
@_pipeline_options
@click.option("--output", metavar="FOLDER", help="As the run had it.")
@click.option(
    "--format", type=click.Choice(["table", "csv", "jsonl", "parquet"]), default="table", help="On standard output."
)
def query(pipeline: str, sql: str, format: str, **options: Any) -> None:
    """Run a SELECT over all documents of the last run.

    The table `documents` has every column, and `kept`, `dropped_by` and `reason`:

    curate query pipeline.yaml "SELECT reason, count(*) FROM documents GROUP BY 1"
    """
    from curate import api
    from curate.cli import display, inspection
    from curate.report.query import explained

    if format == "parquet" and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal. Add: > result.parquet")
    with explained():
        inspection.print_result(api.query(pipeline, sql, progress=display.Display(), **options), format)


@main.command()
@click.argument("data", nargs=-1)
@click.option("--output", metavar="FILE", required=True, help="Such as quality.bin, or head.json for an embedding.")
@click.option("--positive", metavar="DATA", multiple=True, help="Good documents.")
@click.option("--negative", metavar="DATA", multiple=True, help="Bad or ordinary documents.")
@click.option("--label", metavar="FIELD", help="The field of DATA that holds a class or a number.")
@click.option("--distil", metavar="COLUMN", help="The column to imitate. A sample is graded, if need be.")
@click.option("--classes", is_flag=True, help="Take numbers as names of classes, not as amounts.")
@click.option("--kind", type=click.Choice(["fasttext", "embedding"]), help="Default: embedding for a .json output.")
@click.option("--encoder", metavar="MODEL", help="For an embedding. Default: all-MiniLM-L6-v2.")
@click.option("--text", metavar="FIELD", help="The field that holds the text. Default: text.")
@click.option("--max-examples", type=click.IntRange(1), help="Sampled. Default: 200000, or 10000 to distil.")
@click.option("--where", metavar="SQL", help="Which of a pipeline's documents to take.")
@_pipeline_options
def train(**options: Any) -> None:
    """Train a classifier for the `fasttext` or `embedding` step.

    \b
    curate train --positive wiki/ --negative crawl/ --output quality.bin
    curate train graded.jsonl --label grade --output quality.json
    curate train pipeline.yaml --distil grade --output quality.bin

    Wherever DATA is a pipeline, it is run up to the step that uses the output, and its kept documents are taken.
    """
    from curate import api
    from curate.cli import display

    with display.Display() as progress:
        trained = api.train(**{key: value for key, value in options.items() if value is not None}, progress=progress)
    display.trained(options["output"], trained)


def _proxy_options(command: F) -> F:
    """Those of the commands that train small models."""
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
        click.option("--temp-balance", is_flag=True, help="Give each block of the model a learning rate of its own."),
        click.option(
            "--tokens", metavar="N", help="For each model, whose size follows. Default: 1M, or 50M with a GPU."
        ),
        click.option(
            "--eval", metavar="[NAME=]DATA", multiple=True, required=True, help="Held-out text of one domain."
        ),
    ):
        command = option(command)
    return command


@main.command()
@click.argument("datasets", nargs=-1, required=True)
@_proxy_options
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True, help="Models for each dataset.")
@click.option("--tokenizer", metavar="MODEL", help="That of datasets of token ids, if it is not where they say.")
@click.option("--config", metavar="FILE", help="With `work`, `storage` and `cluster.workers`.")
def ablate(as_json: bool, **options: Any) -> None:
    """Compare datasets by training a small model on each."""
    from curate import api
    from curate.cli import display, experiments

    with display.Display() as progress:
        found = api.ablate(progress=progress, **options)
    click.echo(json.dumps(found, indent=1)) if as_json else experiments.print_ablation(found)


@main.command()
@click.argument("pipeline")
@_proxy_options
@click.option("--runs", type=click.IntRange(8), help="Mixtures to try. Default: 8 for each domain, and at least 24.")
@_pipeline_options
def tune(as_json: bool, **options: Any) -> None:
    """Search for mixture weights, by training small models."""
    from curate import api
    from curate.cli import display, experiments

    with display.Display() as progress:
        found = api.tune(progress=progress, **options)
    click.echo(json.dumps(found, indent=1)) if as_json else experiments.print_tuning(found)


@main.command()
@click.argument("dataset")
@click.option("--config", metavar="FILE", help="With the `storage` options, for a URL.")
def verify(dataset: str, config: str | None) -> None:
    """Check a dataset's checksums, counts and files."""
    from curate import api
    from curate.report import tables

    click.echo(f"Whole: {tables.size(api.verify(dataset, config=config))}.")


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("pipeline")
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
@click.option("--cron", required=True, metavar="WHEN", help='Such as "0 3 * * *": minute hour day month weekday.')
@click.option("--for", "scheduler", required=True, type=click.Choice(["cron", "systemd", "slurm", "kubernetes"]))
@click.option("--image", default="curate:latest", help="For Kubernetes: an image built from the Dockerfile.")
def schedule(pipeline: str, options: tuple[str, ...], cron: str, scheduler: str, image: str) -> None:
    """Print a job that runs a pipeline on a schedule.

    OPTIONS are those of `curate run`. The job runs in the current folder.
    """
    from curate.cli.schedule import Schedule

    given = run.make_context("run", [pipeline, *options]).params
    job = Schedule.of(cron, pipeline, list(options), given, here=scheduler != "kubernetes")
    click.echo(job.text(scheduler, image), nl=False)


@main.command("gc")
@click.argument("where", default=".curate", metavar="[PIPELINE | WORK]")
@click.option("--config", metavar="FILE", help="As the runs had it.")
@click.option("--dry-run", is_flag=True, help="Only show what would be freed.")
@click.option(
    "--replies", is_flag=True, help="Also delete all stored LLM replies, which would have to be paid for again."
)
def collect(where: str, **options: Any) -> None:
    """Free what no current pipeline uses of a work folder.

    A pipeline is current if its file exists. What its last run used is kept.
    """
    from curate import api
    from curate.cli import display

    display.collected(api.gc(where, **options), options["dry_run"], options["replies"])


@main.command()
@click.argument("name", required=False)
def steps(name: str | None) -> None:
    """List the steps and their options, or those of one step."""
    from curate.cli.reference import print_steps

    print_steps(name)


@main.command()
@click.argument("file", default="pipeline.yaml", type=click.Path(dir_okay=False))
def init(file: str) -> None:
    """Write a starter pipeline to FILE."""
    from curate import api

    api.init(file)
    click.echo(f"Wrote {file}. Point `sources` at your data, then: curate run {file}", err=True)


@main.command()
@click.argument("folder", default="curate-demo", type=click.Path(file_okay=False))
def demo(folder: str) -> None:
    """Run the whole job on a small sample, in FOLDER.

    It needs the `models` extra, and downloads about 800 MB of models once.
    """
    from curate import api
    from curate.cli import display

    with display.Display() as progress:
        manifest = api.demo(folder, progress=progress)
        progress.summary(manifest)
    display.before_and_after(folder, manifest)
