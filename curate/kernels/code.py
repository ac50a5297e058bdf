"""Fingerprints of source code, so that nothing computed by older code is served from a cache."""

import os
import re
import sys
from functools import cache
from pathlib import Path

import xxhash

# Lazy imports count too, so the text is searched rather than the loaded module.
_IMPORT = re.compile(r"^[ \t]*(?:from (\.*)([\w.]*) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


def cache_folder(*names: str) -> Path:
    """A place in the user's cache for what every run on this machine can share."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "curate", *names)


@cache
def code_hash(module: str, _loaded: object = None) -> str:
    """Hash a loaded module's source and that of every module it imports from its own project.

    The hash is taken once, as the module is loaded once. Something that it defines, as `_loaded`, notices a reload.
    """
    return xxhash.xxh3_64_hexdigest(b"\0".join(path.read_bytes() for path in source_files(module)[1]))


def source_files(module: str) -> tuple[Path, list[Path]]:
    """The folder that a loaded module is imported from, and those files."""
    file = Path(str(sys.modules[module].__file__))
    root = file.parents[module.count(".") + (file.name == "__init__.py")]
    # Beside an installed package lie other libraries; beside a loose module, its author's helpers.
    project = root / module.split(".")[0] if root.name.endswith("-packages") else root
    reached, todo = {file}, [file]
    while todo:
        file = todo.pop()
        imported = _imports(file, file.stat().st_mtime_ns, root)
        found = {other for other in imported if other.is_relative_to(project)} - reached
        reached |= found
        todo += found
    return root, sorted(reached)


@cache
def _imports(file: Path, _changed: int, root: Path) -> list[Path]:
    paths = []
    for dots, package, names, plain in _IMPORT.findall(file.read_text("utf-8")):
        parent = (file.parents[len(dots) - 1] if dots else root).joinpath(*(package or plain).split("."))
        for path in (parent, *(parent / name for name in re.findall(r"\w+", names))):
            paths += [Path(f"{path}.py"), path / "__init__.py"]
    # The top package re-exports the whole product, which would tie every step to all of it.
    return [path for path in paths if path.is_file() and path != root / "curate" / "__init__.py"]
