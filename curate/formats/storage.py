"""A folder on a disk or in an object store. A file appears in it whole or not at all, and is never renamed there."""

import os
import posixpath
import random
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar, cast

from curate.errors import CurateError, public_url

T = TypeVar("T")

_WAITS = (0.1, 0.5, 2, 5, 15)  # seconds, on top of the file system's own quick tries
_NOT_PASSING = (FileNotFoundError, FileExistsError, PermissionError, ImportError)


class Entry(NamedTuple):
    """Of a file."""

    size: int
    stamp: str
    """Changes when the file does."""


def retried(call: Callable[[], T], place: str) -> T:
    """Object stores fail now and then, each with errors of its own."""
    for wait in _WAITS:
        try:
            return call()
        except _NOT_PASSING:
            raise
        except Exception:
            time.sleep(wait * random.uniform(0.5, 1))
    try:
        return call()
    except _NOT_PASSING:
        raise
    except Exception as error:
        raise CurateError(public_url(f"{place} keeps failing: {type(error).__name__}: {error}")) from None


def sync(path: Path) -> None:
    """Wait until a file or folder is on the disk, so that a power cut cannot undo it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_folder(location: str, options: dict[str, Any]) -> "Disk | Bucket":
    """`options` are fsspec's."""
    return Bucket(location.rstrip("/"), options) if "://" in location else Disk(location)


@dataclass(frozen=True)
class Disk:
    """Names are relative, with `/`."""

    location: str

    def __truediv__(self, name: str) -> "Disk":
        return Disk(os.path.join(self.location, name))

    def path(self, name: str) -> Path:
        """Where a file is."""
        return Path(self.location, name)

    def files(self, folder: str = "") -> dict[str, Entry]:
        """All below a folder. A link to a folder counts as a file."""
        found = {}
        for parent, folders, files in os.walk(self.path(folder)):
            for name in (*files, *(name for name in folders if os.path.islink(f"{parent}/{name}"))):
                with suppress(FileNotFoundError):
                    stat, relative = os.lstat(f"{parent}/{name}"), os.path.relpath(f"{parent}/{name}", self.location)
                    found[relative] = Entry(stat.st_size, f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ino}")
        return found

    def size(self, name: str) -> int | None:
        """None if there is no such file."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.path(name).stat().st_size
        return None

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.path(name).read_bytes()
        return None

    def open(self, name: str) -> IO[bytes]:
        """For reading."""
        return self.path(name).open("rb")

    def write(self, name: str, content: bytes, durable: bool = True) -> None:
        """Make or replace a file."""
        partial = self.path(f"{name}.{uuid.uuid4().hex[:8]}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            self.take(partial, name, durable)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A local path at which to write a file that nothing reads yet."""
        yield self.path(name)
        sync(self.path(name))

    def take(self, file: Path, name: str, durable: bool = True) -> None:
        """Move a local file in. It must be on the same disk."""
        if durable:
            sync(file)
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(file, self.path(name))

    def upload(self, file: Path, name: str) -> None:
        """Copy a local file in."""
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.take(shutil.copyfile(file, self.path(f"{name}.partial")), name)

    def download(self, name: str, file: Path) -> None:
        """Copy one out."""
        shutil.copyfile(self.path(name), file)

    def move(self, old: str, new: str) -> None:
        """Give a file another name."""
        self.take(self.path(old), new, durable=False)

    def settle(self, names: Iterable[str]) -> None:
        """Wait until these names would outlast a power cut."""
        for folder in {self.path(name).parent for name in names}:
            sync(folder)

    def remove(self, names: Iterable[str]) -> None:
        """Delete files, and the folders that this empties."""
        folders = set[Path]()
        for name in names:
            self.path(name).unlink(missing_ok=True)
            folders.update(Path(name).parents[:-1])
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                self.path(str(folder)).rmdir()

    def clear(self, folder: str) -> None:
        """Delete all below a folder."""
        shutil.rmtree(self.path(folder), ignore_errors=True)


@dataclass(frozen=True)
class Bucket:
    """The same, through fsspec."""

    location: str
    options: dict[str, Any] = field(repr=False, hash=False)

    def __truediv__(self, name: str) -> "Bucket":
        return Bucket(f"{self.location}/{name}", self.options)

    def files(self, folder: str = "") -> dict[str, Entry]:
        root = self._call("", lambda files, path: path)
        found = self._call(folder, lambda files, path: files.find(path, detail=True))
        stamps = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")
        return {
            posixpath.relpath(path, root): Entry(
                info["size"], str(next(filter(None, map(info.get, stamps)), info["size"]))
            )
            for path, info in found.items()
            # A folder that gets its first file while it is listed is itself among what s3fs finds.
            if info["type"] != "directory" and not path.endswith("/")
        }

    def size(self, name: str) -> int | None:
        with suppress(FileNotFoundError):
            return int(self._call(name, lambda files, path: files.size(path)))
        return None

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._call(name, lambda files, path: files.cat_file(path, start=start, end=end)))
        return None

    def open(self, name: str) -> IO[bytes]:
        return cast(IO[bytes], self._call(name, lambda files, path: files.open(path, "rb")))

    def write(self, name: str, content: bytes, durable: bool = True) -> None:
        self._call(name, lambda files, path: files.pipe_file(path, content))

    def create(self, name: str, content: bytes) -> None:
        """Raises `FileExistsError` if there is such a file, also when two try at once."""
        self._call(name, lambda files, path: files.pipe_file(path, content, mode="create"))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            yield (file := Path(folder, "file"))
            self.upload(file, name)

    def upload(self, file: Path, name: str) -> None:
        self._call(name, lambda files, path: files.put_file(str(file), path))

    def download(self, name: str, file: Path) -> None:
        self._call(name, lambda files, path: files.get_file(path, str(file)))

    def move(self, old: str, new: str) -> None:
        """A copy inside the store; the old name stays."""
        source = self._call(old, lambda files, path: path)
        self._call(new, lambda files, path: files.cp_file(source, path))

    def settle(self, names: Iterable[str]) -> None:
        pass

    def remove(self, names: Iterable[str]) -> None:
        if names := list(names):
            with suppress(FileNotFoundError):
                self._call("", lambda files, root: files.rm([f"{root}/{name}" for name in names]))

    def clear(self, folder: str) -> None:
        self.remove(self.files(folder))

    def _call(self, name: str, call: Callable[[Any, str], T]) -> T:
        import fsspec

        try:
            files, root = fsspec.url_to_fs(self.location, **{**self.options, "use_listings_cache": False})
            return retried(lambda: call(files, f"{root}/{name}" if name else root), f"{self.location}/{name}")
        except (PermissionError, ImportError, ValueError) as error:
            raise CurateError(public_url(f"cannot use {self.location}: {error}. Check `storage`.")) from None


Folder = Disk | Bucket
