"""The first stage: from the sources' files to shards in the store."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice, zip_longest

import polars as pl
import xxhash
from pydantic import BaseModel

from curate.engine.check import Fields
from curate.engine.cluster.executor import Executor, remembered
from curate.engine.document import Keys
from curate.engine.documents import Shard
from curate.engine.pipeline import Pipeline
from curate.engine.store import Store, digest
from curate.engine.tasks import advance
from curate.errors import CurateError, PipelineError, suggest
from curate.formats.shards import SIZE
from curate.kernels.code import code_hash
from curate.sources.files import InputFile, Storage, list_files
from curate.sources.read import Batch, batches
from curate.sources.records import NO_MAIN_TEXT, common_schema
from curate.sources.source import Source
from curate.steps.options import OptionError

GROUP_BYTES = 8 << 20
_FILE_BYTES = 4096  # what opening a file costs, in bytes read
_MAX_PARSERS = 4  # more than keep up with one stream


class Parsed(BaseModel):
    """One batch of a source."""

    shard: Shard | None
    blank: str | None
    """An empty table with its columns."""
    documents: int
    rejected: int
    rejected_table: str | None
    textless_pages: int
    absent: list[str]
    other_fields: list[str]


class _GroupResult(BaseModel):
    batches: list[Parsed]


@dataclass(frozen=True)
class Input:
    """A source and its files."""

    name: str
    keys: Keys
    source: Source
    files: list[InputFile]
    skipped: list[str]

    def identity(self, files: list[InputFile]) -> list[object]:
        """All that reading these of its files depends on."""
        return [self.name, self.source.model_dump(exclude={"path", "max_rejected"}), files]

    def only(self, files: list[InputFile]) -> "Input":
        """What a task is sent: naming all files in each would take time with the square of their number."""
        return replace(self, source=self.source.model_copy(update={"path": []}), files=files, skipped=[])

    def size(self) -> int:
        """Its bytes as stored."""
        return sum(file.size for file in self.files)


def find_inputs(pipeline: Pipeline) -> tuple[list[Input], dict[str, Input]]:
    """List the files of every source and, by its step's name, of every `against`."""

    def listed(name: str, keys: Keys, source: Source) -> Input:
        with pipeline.at(*keys):
            files, skipped = list_files(source.path, pipeline.spec.storage, pipeline.spec.output.path)
            if source.text != "text" and all(file.format in ("text", "html", "warc") for file in files):
                hint = "If it is a table, end its name in .csv or .tsv." * (files[0].format == "text")
                raise OptionError(f"{files[0].name} has no fields to take the text from. {hint}".strip(), "text")
        return Input(name, keys, source, files, skipped)

    sources = [listed(name, ("sources", name), source) for name, source in pipeline.spec.sources.items()]
    return sources, {name: listed(f"{name} {given[0][-1]}", *given) for name, given in pipeline.against.items()}


def shards_of(found: Iterable[Parsed]) -> list[Shard]:
    """Those of some batches that have documents."""
    return [batch.shard for batch in found if batch.shard]


def declared_fields(inputs: list[Input]) -> Fields:
    """The columns that the sources will bring, before their types are known."""
    names, scores = list[str](), set[str]()
    for each in inputs:
        for earlier in {id(file.earlier): file.earlier for file in each.files if file.earlier}.values():
            names += earlier.fields(each.name)
            scores.update(earlier.scores)
        names += each.source.columns
    return Fields(dict.fromkeys(names, pl.Unknown()), frozenset(scores))


def found_fields(store: Store, declared: Fields, found: Iterable[Parsed]) -> Fields:
    """The same columns with the types that hold their values in all shards."""
    types = common_schema(store.get(name).schema for name in dict.fromkeys(batch.blank for batch in found) if name)
    known = {name: types.get(name, pl.Null()) for name in declared.types}
    return Fields(known, declared.scores)


def read(pipeline: Pipeline, inputs: list[Input], store: Store, executor: Executor) -> dict[str, list[Parsed]]:
    """Each source's batches, in input order."""
    units = [(each, files) for each in inputs for files in groups(each.files)]
    keys = [digest(code_hash(__name__), each.identity(files)) for each, files in units]
    sizes = [sum(file.size for file in files) for _, files in units]
    results = store.recall_all(keys, _GroupResult)
    left = sum(size for index, size in enumerate(sizes) if index not in results)
    jobs = []
    for index, (each, files) in enumerate(units):
        if index in results:
            continue
        # A file that is much of the input gets as many of the cores. Each streams it, if parsing holds the GIL.
        cores = min(max(round(executor.workers * sizes[index] / (left or 1)), 1), _MAX_PARSERS)
        stripes = cores if files[-1].format == "warc" and sizes[index] > GROUP_BYTES else 1
        for stripe in range(stripes):
            task = partial(
                _read_group, store, each.only(files), pipeline.spec.storage, cores // stripes, stripe, stripes
            )
            jobs.append(
                (index, task if stripes > 1 else partial(remembered, store, keys[index], task), sizes[index] // stripes)
            )
    with executor.stage("read", left, 1 - (left + len(jobs)) / (sum(sizes) + len(jobs) + len(results))):
        done = executor.map([task for _, task, _ in jobs], [size for _, _, size in jobs])
    for index, stripes_done in groupby(zip(jobs, done, strict=True), lambda pair: pair[0][0]):
        parts = [result.batches for _, result in stripes_done]
        results[index] = _GroupResult(batches=[batch for turn in zip_longest(*parts) for batch in turn if batch])
        if len(parts) > 1:
            store.remember(keys[index], results[index])

    found: dict[str, list[Parsed]] = {each.name: [] for each in inputs}
    for index, (each, _) in enumerate(units):
        found[each.name] += results[index].batches
    for each in inputs:
        check(pipeline, each, found[each.name], store)
    return found


def first_rejected(store: Store, found: list[Parsed]) -> str:
    """Where and why the first record was set aside; a page without text only if there is nothing worse."""
    batch = next((b for b in found if b.rejected > b.textless_pages), None) or next(b for b in found if b.rejected)
    table = store.get(str(batch.rejected_table))
    return "{}:{}: {}".format(*table.sort(pl.col("cause") == NO_MAIN_TEXT, maintain_order=True).row(0))


def groups(files: list[InputFile]) -> Iterator[list[InputFile]]:
    """Small files share a task. A file's own name and size say if it ends a group, so a new one changes one group."""
    group: list[InputFile] = []
    for file in files:
        group.append(file)
        if xxhash.xxh3_64_intdigest(file.name.encode(errors="replace")) % GROUP_BYTES < file.size + _FILE_BYTES:
            yield group
            group = []
    if group:
        yield group


def stored(store: Store, source: str, place: str, batch: Batch) -> Parsed:
    """Keep a batch in the store."""
    documents, rejected, textless_pages, absent, other_fields = batch
    shard = None
    if len(documents):
        shard = Shard(
            source=source, place=place, documents=store.put(documents), size=documents.select(SIZE.sum()).item()
        )
    return Parsed(
        shard=shard,
        blank=shard and store.put(documents.clear()),
        documents=len(documents),
        rejected=len(rejected),
        rejected_table=store.put(rejected) if len(rejected) else None,
        textless_pages=textless_pages,
        absent=absent,
        other_fields=other_fields,
    )


def _read_group(store: Store, each: Input, storage: Storage, parsers: int, stripe: int, stripes: int) -> _GroupResult:
    def keep(number: int, parse: Callable[[], Batch]) -> Parsed:
        return stored(store, each.name, digest(each.files[0].url, number), parse())

    work = islice(enumerate(batches(each.name, each.source, each.files, storage, advance)), stripe, None, stripes)
    if parsers < 2:
        return _GroupResult(batches=[keep(*item) for item in work])
    done, pending = [], deque[Future[Parsed]]()
    with ThreadPoolExecutor(parsers) as pool:
        for item in work:
            pending.append(pool.submit(keep, *item))
            if len(pending) > parsers:
                done.append(pending.popleft().result())
    return _GroupResult(batches=done + [future.result() for future in pending])


def check(pipeline: Pipeline, each: Input, found: list[Parsed], store: Store) -> None:
    """Refuse a source that is probably misread."""
    source, place = each.source, pipeline.place(*each.keys)
    documents, rejected = sum(batch.documents for batch in found), sum(batch.rejected for batch in found)
    others = list(dict.fromkeys(name for batch in found[:100] for name in batch.other_fields))
    for column, field in source.fields().items():
        asked = column not in ("id", "url") or column in source.model_fields_set
        if asked and (documents or others) and all(column in batch.absent for batch in found):
            option = "columns" if column in source.columns else column
            hint = suggest(field, others) if others else ""
            hint = hint if hint.endswith("?") else f"They have: {', '.join(others)}." if others else ""
            raise PipelineError(
                f"{pipeline.place(*each.keys, option)}: no record has the field '{field}'. {hint} "
                f"Name the right one with the source's `{option}:` option."
            )
    if not documents:
        why = (
            f"all {rejected:,} records were set aside, first {first_rejected(store, found)}"
            if rejected
            else "its files are empty"
        )
        raise CurateError(f"{place}: the source has no documents: {why}.")
    if source.too_many(rejected - sum(batch.textless_pages for batch in found), documents + rejected):
        setting = ".".join(key for key in (*each.keys, "max_rejected") if isinstance(key, str))
        enough = math.ceil(100 * rejected / (documents + rejected)) / 100
        raise CurateError(
            f"{place}: {rejected:,} of {documents + rejected:,} records cannot be read, first "
            f"{first_rejected(store, found)}. Mend them, or allow more than {source.max_rejected:g}, "
            f"such as with --set {setting}={enough:g}"
        )
