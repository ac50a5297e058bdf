"""The cache in the work folder: tables named by their content, and results named by what made them.

Nothing is changed once written, and a file that exists is complete. Tables are uncompressed Arrow, which on a
disk is read through a memory map.
"""

import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash
from pydantic import BaseModel, ValidationError

from curate.errors import CurateError, public_url
from curate.formats.locks import locked
from curate.formats.storage import Bucket, Disk, Folder
from curate.kernels.jit import Array

T = TypeVar("T")
R = TypeVar("R", bound=BaseModel)

CACHE, RESULTS, SCRATCH = "curate-cache", "results", "scratch"
TABLE_NAME = re.compile(r"(?:tables|values)/[0-9a-f/]+-\d+\.arrow")

MAPPED_AT_ONCE = 256
_REQUESTS_AT_ONCE, _WORTH_LISTING = 16, 100
_intact: set[tuple[str, int]] = set()  # the files, with their times, that this process has hashed


class Damaged(CurateError):
    """A table is not what its name says."""


def digest(*parts: Any) -> str:
    """A key for JSON values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, default=str).encode())


@dataclass(frozen=True)
class Store:
    """Tasks pass this and the names of tables, never their content."""

    folder: Folder
    """The cache. Deleting it loses only time."""
    checked: bool = True
    """Hash a table before its first use. That reads the columns that a memory map would spare."""
    consulted: set[str] = field(default_factory=set, compare=False)
    """The keys of the results that have been looked for."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder, self.checked)

    @classmethod
    def of(cls, work: Folder, checked: bool = True) -> "Store":
        """In a work folder."""
        return cls(work / CACHE, checked)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the work folder for one run, with an empty scratch folder."""
        with locked(self.folder, f"the work folder {public_url(self.folder.location).removesuffix(f'/{CACHE}')}"):
            self.folder.clear(SCRATCH)
            try:
                yield
            finally:
                with suppress(CurateError):
                    self.folder.clear(SCRATCH)

    def put(self, frame: pl.DataFrame, folder: str = "tables") -> str:
        """Store a table; returns its name."""
        table, disk, name = frame.to_arrow(), self.folder, f"{SCRATCH}/{uuid.uuid4().hex}"
        if isinstance(disk, Disk):
            disk.path(SCRATCH).mkdir(exist_ok=True)
        with pa.OSFile(str(disk.path(name)), "wb") if isinstance(disk, Disk) else pa.BufferOutputStream() as sink:
            with pa.ipc.new_file(sink, table.schema) as writer:
                writer.write_table(table)
            content = None if isinstance(disk, Disk) else sink.getvalue()
        final = name if folder == SCRATCH else _name(folder, self._content(name) if content is None else content)
        if content is not None:
            disk.write(final, content.to_pybytes())
        elif folder != SCRATCH:
            disk.move(name, final)
            _intact.add(self._stamp(final))
        return final

    def get(self, name: str) -> pl.DataFrame:
        """A stored table."""
        content = self._content(name)
        if self.checked and not name.startswith(SCRATCH) and not self._is_intact(name, content):
            raise Damaged(f"{public_url(self.folder.location)}/{name} has been altered.")
        return _frame([pa.ipc.open_file(content).read_all()])

    def put_pieces(self, frame: pl.DataFrame, counts: Array) -> tuple[str, Array, int]:
        """A scratch table whose runs of rows can be read apart. Returns its name, marks at their ends, and its size."""
        rows = np.concatenate([[0], np.cumsum(counts)])
        if isinstance(self.folder, Disk):
            return (name := self.put(frame, SCRATCH)), rows, self.folder.size(name) or 0
        table, sink, marks = frame.to_arrow(), pa.BufferOutputStream(), [0]
        for start, end in pairwise(rows):  # each is a stream of its own, so that one request fetches any run of them
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table[start:end])
            marks.append(sink.tell())
        self.folder.write(name := f"{SCRATCH}/{uuid.uuid4().hex}", sink.getvalue().to_pybytes())
        return name, np.array(marks), table.nbytes

    def gather(self, names: Sequence[str], spans: Array) -> pl.DataFrame:
        """From each of some such tables, the rows between two marks."""
        if isinstance(bucket := self.folder, Disk):
            pieces = zip(names, spans.tolist(), strict=True)
            mapped = (pa.ipc.open_file(self._content(name)).read_all()[a:b] for name, (a, b) in pieces)
            return _frame(unmapped(mapped, lambda some: pa.concat_tables(some).combine_chunks()))
        tables = []
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            for content in pool.map(bucket.read, names, *spans.T.tolist()):
                if content is None:
                    raise Damaged(f"a file in {public_url(bucket.location)}/{SCRATCH} is gone.")
                reader = pa.BufferReader(content)
                while reader.tell() < len(content):
                    tables.append(pa.ipc.open_stream(reader).read_all())
        return _frame(tables)

    def tables(self, folder: str) -> list[str]:
        """The names of the tables that were put in a folder."""
        return sorted(
            name for name, entry in self.folder.files(folder).items() if name.endswith(f"-{entry.size}.arrow")
        )

    def remember(self, key: str, result: R, folder: str = RESULTS) -> R:
        """Record that the work with this key is done."""
        text = result.model_dump_json()
        self.folder.write(result_name(key, folder), f"{digest(text)}\n{text}".encode(), durable=False)
        return result

    def recall(self, key: str, kind: type[R], folder: str = RESULTS, whole: bool = True) -> R | None:
        """The result of the work with this key, if it was done and its tables are still there, or need not be."""
        self.consulted.update([key] if folder == RESULTS else [])
        checksum, _, text = (self.folder.read(result_name(key, folder)) or b"").decode(errors="replace").partition("\n")
        with suppress(ValidationError):
            if checksum == digest(text) and (not whole or self._are_there(set(TABLE_NAME.findall(text)))):
                return kind.model_validate_json(text)
        return None

    def recall_all(self, keys: Sequence[str], kind: type[R]) -> dict[int, R]:
        """Those that there are, by their index."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            found = (pool.map if isinstance(self.folder, Bucket) else map)(lambda key: self.recall(key, kind), keys)
            return {index: result for index, result in enumerate(found) if result}

    def scrub(self) -> None:
        """Delete every table that has been altered, so that it is made again."""
        names = filter(TABLE_NAME.fullmatch, self.folder.files())
        self.folder.remove([name for name in names if not self._is_intact(name, self._content(name))])

    def _content(self, name: str) -> pa.Buffer:
        with suppress(FileNotFoundError):
            if isinstance(self.folder, Disk):
                with pa.memory_map(f"{self.folder.location}/{name}") as mapped:
                    return mapped.read_buffer()
            if (content := self.folder.read(name)) is not None:
                return pa.py_buffer(content)
        raise Damaged(f"{public_url(self.folder.location)}/{name} is gone.")

    def _are_there(self, names: set[str]) -> bool:
        if isinstance(self.folder, Bucket) and len(names) > _WORTH_LISTING:
            return names <= {*self.tables("tables"), *self.tables("values")}
        return all(name.endswith(f"-{self.folder.size(name)}.arrow") for name in names)

    def _is_intact(self, name: str, content: pa.Buffer) -> bool:
        if isinstance(self.folder, Disk) and self._stamp(name) in _intact:
            return True
        intact = name.endswith(_name("", content))
        if intact and isinstance(self.folder, Disk):
            _intact.add(self._stamp(name))
        return intact

    def _stamp(self, name: str) -> tuple[str, int]:
        path = cast(Disk, self.folder).path(name)
        return str(path), path.stat().st_ctime_ns


@dataclass(frozen=True)
class Stored:
    """A table, to be loaded where it is needed."""

    store: Store
    name: str

    def __call__(self) -> pl.DataFrame:
        return self.store.get(self.name)


def unmapped(tables: Iterable[T], copy: Callable[[list[T]], T]) -> list[T]:
    """The tables, with long runs of them copied into one: a process may map only some 65,000 files."""
    copied, mapped = list[T](), list[T]()
    for table in tables:
        mapped.append(table)
        if len(mapped) == MAPPED_AT_ONCE:
            copied, mapped = [*copied, copy(mapped)], []
    return copied + mapped


def result_name(key: str, folder: str = RESULTS) -> str:
    """The file that records some work."""
    return f"{folder}/{key[:2]}/{key}.json"


def _name(folder: str, content: pa.Buffer) -> str:
    hashed = xxhash.xxh3_128_hexdigest(memoryview(content))
    return f"{f'tables/{hashed[:2]}' if folder == 'tables' else folder}/{hashed}-{content.size}.arrow"


def _frame(tables: list[pa.Table]) -> pl.DataFrame:
    return cast(pl.DataFrame, pl.from_arrow(pa.concat_tables(tables), rechunk=False))
