"""What workers on other machines need: our version, the work folder, users' steps, and local model files."""

import importlib
import io
import os
import pickle
import sys
import threading
import uuid
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from curate.engine.store import SCRATCH, Store, digest
from curate.errors import CurateError, public_url
from curate.formats.storage import Disk
from curate.kernels.code import code_hash, source_files
from curate.models.files import cached_folder, content_hash, model_files

if TYPE_CHECKING:
    from distributed import Client

FILES = "files"

_lock = threading.Lock()
_ready: dict[str, dict[str, str]] = {}  # on a worker: by a run's mark, where its files are here


@dataclass(frozen=True)
class Needs:
    """Of a run."""

    store: Store
    places: list[str]
    """Local paths that every worker must see: too large to send, or to be written."""
    files: list[str]
    """Local models and lists."""
    modules: list[str]
    """Those that define users' steps."""
    gpus: dict[str, int]
    """By a step's place, the GPUs that it cannot do without."""


@dataclass(frozen=True)
class Shipment:
    """It comes with every task, so that a worker that joins late is checked and supplied too."""

    version: str
    store: Store
    mark: str
    """A file that this run has put in the store."""
    places: list[str]
    files: dict[str, tuple[str, list[str]]]
    """By their path here: the content hash, and the files that are in the store under it."""
    modules: dict[str, bytes]
    """Source files, by their paths from where they are imported."""
    installed: dict[str, str]
    """The code hash of each module that is part of an installed package."""

    def dumps(self, task: object) -> bytes:
        """A task, in which the paths of files are marked."""
        pickler = cloudpickle.Pickler(content := io.BytesIO())
        if self.files:
            pickler = type("Marking", (cloudpickle.Pickler,), {"persistent_id": staticmethod(self._marked)})(content)
        pickler.dump(task)
        return content.getvalue()

    def loads(self, content: bytes) -> Any:
        """On a worker: the task, with the paths that its files have there."""
        return type("Mapping", (pickle.Unpickler,), {"persistent_load": self.unpack().get})(io.BytesIO(content)).load()

    def unpack(self) -> dict[str, str]:
        """On a worker, once a run: raise unless it is fit for it."""
        with _lock:
            if self.mark not in _ready:
                self._check()
                self._import()
                _ready[self.mark] = {path: self._fetch(path) for path in self.files}
            return _ready[self.mark]

    def lacking(self) -> list[str]:
        """On a worker: the files that it does not have."""
        self._check()
        return [
            path
            for path, (content, _) in self.files.items()
            if not os.path.exists(path) or content_hash(path) != content
        ]

    def _marked(self, value: object) -> str | None:
        return str(value) if isinstance(value, str) and value in self.files else None

    def _check(self) -> None:
        if self.version != our_version():
            raise CurateError(
                f"a worker has {our_version()}, and this machine {self.version}. Install the same on all."
            )
        if not self.store.folder.size(self.mark):
            work = public_url(os.path.dirname(self.store.folder.location))
            raise CurateError(
                f"a worker does not see the work folder {work}. Set `work` to a shared folder or an object store."
            )
        for place in self.places:
            if not os.path.exists(place):
                raise CurateError(f"a worker does not see {place}. Sources and output must be on shared storage.")

    def _import(self) -> None:
        def fill(folder: Path) -> None:
            for name, content in self.modules.items():
                Disk(str(folder)).write(name, content, durable=False)

        if self.modules:
            sys.path.insert(0, str(cached_folder("steps", [digest(self.modules)], fill)))
            for name in self.modules:  # an earlier run may have imported other versions
                sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
            importlib.invalidate_caches()
        for module, expected in self.installed.items():
            try:
                same = code_hash(importlib.import_module(module).__name__) == expected
            except ImportError:
                same = False
            if not same:
                raise CurateError(f"a worker does not have this version of {module}. Install it on all.")

    def _fetch(self, path: str) -> str:
        content, names = self.files[path]

        def fill(folder: Path) -> None:
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                self.store.folder.download(f"{FILES}/{content}/{name}", folder / name)

        if names:
            return str(cached_folder("shipped", [content, *names], fill) / os.path.basename(path))
        if not os.path.exists(path) or content_hash(path) != content:
            raise CurateError(f"a worker that joined late does not have {path}. Run again, and it is sent.")
        return path


def ship(needs: Needs, client: "Client") -> Shipment:
    """Check every worker, and put in the store what any of them lacks."""
    store, modules, installed = needs.store, dict[str, bytes](), dict[str, str]()
    store.folder.write(mark := f"{SCRATCH}/{uuid.uuid4().hex}", b"here")
    for module in needs.modules:
        root, files = source_files(module)
        if root.name.endswith("-packages"):
            installed[module] = code_hash(module)
        else:
            modules |= {
                str(file.relative_to(root)): file.read_bytes() for file in files if not file.is_relative_to(_PACKAGE)
            }
    hashed = {path: (content_hash(path), list[str]()) for path in needs.files}
    shipment = Shipment(our_version(), store, mark, needs.places, hashed, modules, installed)
    for path in {path for paths in _on_workers(client, shipment.lacking) for path in paths}:
        content, names = hashed[path]
        for file in model_files(path):
            names.append(str(file.relative_to(os.path.dirname(path))))
            if store.folder.size(f"{FILES}/{content}/{names[-1]}") != file.stat().st_size:
                store.folder.upload(file, f"{FILES}/{content}/{names[-1]}")
    _on_workers(client, (shipment := replace(shipment, files=hashed)).unpack)
    return shipment


def _on_workers(client: "Client", method: Any) -> list[Any]:
    """In a thread, so that a worker stays alive to the scheduler. It may have no curate to unpickle the method with."""

    async def call(content: bytes) -> Any:
        import asyncio
        import pickle

        return await asyncio.to_thread(lambda: pickle.loads(content)())

    answers = client.run(partial(call, pickle.dumps(method)), on_error="return")
    for worker, answer in answers.items():
        if isinstance(answer, CurateError):
            raise CurateError(f"{worker}: {answer}")
        if isinstance(answer, Exception):
            raise CurateError(f"{worker} cannot run {our_version()}: {answer!r}. Install the same on all workers.")
    return list(answers.values())


_PACKAGE = Path(__file__).parents[2]


@cache
def our_version() -> str:
    """With the libraries that the bytes of a dataset depend on."""
    source = digest(
        [
            file.read_bytes()
            for file in sorted(_PACKAGE.rglob("*.py"))
            if "pipelines" not in file.relative_to(_PACKAGE).parts
        ]
    )
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "pyarrow", "tokenizers"))
    return f"curate {version('curate')} ({source[:8]}; Python {sys.version_info[0]}.{sys.version_info[1]}, {libraries})"
