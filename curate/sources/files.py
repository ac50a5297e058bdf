"""Finding a source's files, and telling when one has changed."""

import glob
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import fsspec

from curate.errors import public_url
from curate.sources.earlier import Datasets, Earlier
from curate.sources.streams import COMPRESSIONS, FORMATS
from curate.steps.options import OptionError, missing

Storage = Mapping[str, Any]

_COMPANION = re.compile(
    r"(readme|licen[cs]e|changelog|notice|citation|(md5|sha\d*|check)sums?)\.(md|txt)"
    r"|(dataset_infos?|dataset_dict|state)\.json",
    re.IGNORECASE,
)
"""What describes a download of records, and is not one of its documents."""

WORK_FOLDERS = ("curate-cache", "curate-replies")


class InputFile(NamedTuple):
    """One file to read."""

    url: str
    name: str
    """Relative to the source, so it is the same wherever the data is kept, and holds no secret."""
    size: int
    stamp: str
    format: str
    compression: str | None
    earlier: Earlier | None


def file_system(url: str, storage: Storage) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path in it."""
    if "://" not in url:
        return fsspec.filesystem("file"), url
    # A run must see the store as it is now, not as an earlier run in this process listed it.
    options = {} if url.startswith(("http:", "https:", "hf:", "file:")) else storage
    files, path = fsspec.url_to_fs(url, **options)
    files.invalidate_cache()
    return files, path


def stamp(info: Mapping[str, Any]) -> str:
    """What changes when a file does. Tools that restore a modification time cannot restore `created`."""
    marks = ("size", "mtime", "created", "ETag", "etag", "generation", "blob_id", "Last-Modified")
    return " ".join(str(info[mark]) for mark in marks if info.get(mark) is not None)


def _kind(path: str) -> tuple[str | None, str | None]:
    *_, before, last = ["", *posixpath.basename(path.split("?")[0] if "://" in path else path).lower().split(".")]
    return (FORMATS.get(before), last) if last in COMPRESSIONS else (FORMATS.get(last), None)


def _expand(url: str, storage: Storage) -> tuple[Any, str, dict[str, Any]]:
    """A path's file system, the folder that names are relative to, and its files."""
    files, path = file_system(url, storage)
    web = url.startswith(("http:", "https:"))
    if web or files.isfile(path):
        return files, posixpath.dirname(path.split("?")[0] if web else path), {path: files.info(path)}
    root = path
    while glob.has_magic(root) and not files.isdir(root):
        root = posixpath.dirname(root)
    pattern = path[len(root) :]
    todo = files.glob(glob.escape(root) + pattern, detail=True) if pattern else {path: files.info(path)}
    found, visited = {}, set()
    while todo:
        name, info = todo.popitem()
        if any(part.startswith(".") or part in WORK_FOLDERS for part in name[len(root) :].split("/")):
            continue
        if info.get("islink"):
            info, name = files.info(os.path.realpath(name)), name.rstrip("/")
        if info["type"] != "directory":
            found[name] = info
        elif (real := (info.get("ino"), os.path.realpath(name))) not in visited:  # links may form a ring
            visited.add(real)
            todo |= {entry["name"]: entry for entry in files.ls(name, detail=True) if entry["name"] != name}
    return files, root, found


def list_files(paths: Sequence[str], storage: Storage, output: str | None = None) -> tuple[list[InputFile], list[str]]:
    """The files to read, sorted within each path, and the names of the others."""
    listings = []
    for number, url in enumerate(paths):
        if output and inside(url, output):
            raise OptionError(f"{url} is in the output folder, which the run replaces. Choose another output.", "path")
        try:
            listings.append((url, *_expand(url, storage)))
        except FileNotFoundError as error:
            lost = f"{public_url(url)} does not exist." if "://" in url else missing(error.filename or url)
            raise OptionError(lost, "path", number) from None
        except ImportError as error:
            raise OptionError(f"cannot read {public_url(url)}: {error}", "path", number) from None
        except Exception as error:  # each file system has errors of its own
            cause = public_url(f"{type(error).__name__}: {error}")
            raise OptionError(f"cannot list {public_url(url)}: {cause}", "path", number) from None

    top = posixpath.commonpath([f"/{root}" for _, _, root, _ in listings])
    chosen: dict[str, InputFile] = {}
    skipped: list[str] = []
    for number, (url, files, _, found) in enumerate(listings):
        datasets, before, readable = Datasets(files, found), len(skipped), 0
        in_output = cache(
            lambda folder, url=url: bool(
                output and inside("".join(url.partition("://")[:2]) * ("://" in url) + folder, output)
            )
        )
        has_records = any(_kind(path)[0] not in (None, "text", "html") for path in found)
        for path, info in sorted(found.items()):
            name = posixpath.relpath(f"/{path.split('?')[0] if url.startswith('http') else path}", top)
            (format, compression), (is_ours, earlier) = _kind(path), datasets.lookup(path)
            if in_output(posixpath.dirname(path)) or (is_ours and not earlier):
                continue
            if format is None or (has_records and len(found) > 1 and _COMPANION.fullmatch(posixpath.basename(path))):
                skipped.append(name)
                continue
            address = files.unstrip_protocol(path) if "://" in url else path
            file = InputFile(address, name, info["size"] or 0, stamp(info), format, compression, earlier)
            chosen.setdefault(address, file)
            readable += 1
        if not readable:
            holds = f"no file of a known format (such as {skipped[before]})" if skipped[before:] else "no file"
            known = f"Known: .{', .'.join(FORMATS)}; also compressed as .{', .'.join(COMPRESSIONS)}."
            raise OptionError(f"{public_url(url)} matches {holds}. {known}", "path", number)
    return list(chosen.values()), skipped


def inside(location: str, folder: str) -> bool:
    """Whether a path or URL is a folder, or lies in it."""
    one, other = (each.rstrip("/") if "://" in each else os.path.realpath(each) for each in (location, folder))
    return f"{one}/".startswith(f"{other}/")
