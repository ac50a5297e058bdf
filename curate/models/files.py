"""Where a model's files are, what identifies them, and loading them once a process."""

import fcntl
import gc
import hashlib
import json
import os
import shutil
import sys
import threading
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import xxhash

from curate.errors import PipelineError
from curate.kernels.code import cache_folder

T = TypeVar("T")

_loaded: dict[Hashable, tuple[Hashable, Any]] = {}
_loading = threading.RLock()


def model_files(path: str) -> list[Path]:
    """A file, or all in a folder that is not hidden."""
    root = Path(path)
    inside = (file for file in root.rglob("*") if not file.relative_to(root).parts[0].startswith("."))
    return sorted(file for file in (root, *inside) if file.is_file())


def _stamps(path: str) -> tuple[tuple[Path, int, int, int], ...]:
    return tuple((file, (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in model_files(path))


@cache
def _file_hash(file: Path, *_stamp: int) -> str:
    with file.open("rb") as stream:
        return str(hashlib.file_digest(stream, cast(Any, xxhash.xxh3_128)).hexdigest())


def content_hash(path: str) -> str:
    """Identify a local file or folder by what it holds."""
    parts = [f"{stamp[0].relative_to(path)} {_file_hash(*stamp)}" for stamp in _stamps(path)]
    return xxhash.xxh3_128_hexdigest("\n".join(parts).encode())


def hub_file(repository: str, name: str, revision: str | None = None) -> str:
    """The local copy of one file of a model on the Hugging Face hub, downloaded if it is not current."""
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, name, revision=revision)
    except Exception as error:  # its HTTP, validation and offline errors share no base class
        raise PipelineError(
            f"'{repository}' is not a local path, and the hub did not give its {name}: "
            f"{str(error).strip().splitlines()[0]} Check the name, the network and, for a private model, HF_TOKEN."
        ) from None


class Located(NamedTuple):
    """A model, and which state of it is meant."""

    name: str
    """An absolute path, or a name on the hub."""
    identity: str
    """A local model's content hash, or a hub model's name and revision."""

    @property
    def revision(self) -> str | None:
        """As the Hugging Face libraries take it."""
        return None if os.path.isabs(self.name) else self.identity.rpartition("@")[2]


def locate(model: str) -> Located:
    """A model as it is now."""
    if os.path.isabs(model):
        return Located(model, content_hash(model))
    return Located(model, f"{model}@{Path(hub_file(model, 'config.json')).parent.name}")


def read_config(model: Located) -> dict[str, Any]:
    """A Hugging Face model's `config.json`."""
    file = hub_file(model.name, "config.json", model.revision) if model.revision else f"{model.name}/config.json"
    try:
        return dict(json.loads(Path(file).read_bytes()))
    except (OSError, ValueError):
        raise PipelineError(f"{model.name} is not a Hugging Face model: it has no readable config.json.") from None


def cached_folder(kind: str, key: list[str], fill: Callable[[Path], None]) -> Path:
    """A folder in the user's cache that one process fills, and all on this machine share."""
    folder = cache_folder(kind, xxhash.xxh3_128_hexdigest("\0".join(key).encode()))
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (folder.parent / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                shutil.rmtree(partial := folder.with_name("partial"), ignore_errors=True)
                partial.mkdir()
                fill(partial)
                partial.rename(folder)
    return folder


def local_file(location: str) -> str:
    """A path for `location`: itself, a hub file (`hf://owner/model/file`) or a URL, downloaded once."""
    if "://" not in location:
        return location
    if location.startswith("hf://") and not location.startswith("hf://datasets/"):
        owner, model, name = [*location.removeprefix("hf://").split("/", 2), "", ""][:3]
        return hub_file(f"{owner}/{model}", name)
    import fsspec

    try:
        files, path = fsspec.url_to_fs(location)
        name = os.path.basename(path.split("?")[0])
        copy = cache_folder("downloads", xxhash.xxh3_128_hexdigest(f"{path} {files.info(path)}".encode()), name)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            partial = copy.with_name(f"{threading.get_native_id()}.partial")
            files.get_file(path, str(partial))
            partial.replace(copy)
    except (OSError, ImportError, ValueError) as error:
        raise PipelineError(f"cannot download {location.split('?')[0]}: {type(error).__name__}") from None
    return str(copy)


def loaded(load: Callable[..., T], model: Hashable, *options: Hashable) -> T:
    """`load(model, *options)`, shared by a process's threads until a local model changes on disk."""
    key, stamps = (load, model, options), _stamps(model) if isinstance(model, str) and os.path.isabs(model) else ()
    with _loading:
        if key not in _loaded or _loaded[key][0] != stamps:
            _loaded[key] = stamps, load(model, *options)
        return cast(T, _loaded[key][1])


def unload() -> None:
    """Forget every loaded model, to make room for the next stage's."""
    with _loading:
        _loaded.clear()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def quiet_transformers() -> None:
    """Keep the library's loading bars and advice out of our progress display."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
