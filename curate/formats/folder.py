"""The output folder: replacing one dataset by the next, so that the manifest always names a whole one.

New files are written out of sight, moved in, and committed by replacing the manifest. Before the first
move, a journal lists every file that is ours, so that after a crash they are told from a user's.
"""

import filecmp
import json
import posixpath
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from curate.errors import PipelineError, public_url
from curate.formats.locks import locked
from curate.formats.manifest import MANIFEST, Manifest, dataset_files, parse_manifest
from curate.formats.storage import Disk, open_folder

_STAGING, _JOURNAL = ".curate-staging", "journal.json"
_BYSTANDERS = {".DS_Store", "Thumbs.db"}  # what file managers leave in any folder that they show


class DatasetFolder:
    """Where a dataset is, or is to be."""

    def __init__(self, location: str, storage: dict[str, Any]) -> None:
        self.folder, self._name = open_folder(location, storage), public_url(location)
        self.staging = self.folder / _STAGING

    def manifest(self) -> Manifest | None:
        """That of the dataset that is there now."""
        content = self.folder.read(MANIFEST)
        return parse_manifest(content, f"{self._name}/{MANIFEST}") if content else None

    def dataset(self) -> Manifest:
        """The same, where there must be one."""
        if not (manifest := self.manifest()):
            raise PipelineError(f"{self._name} is not a dataset: it has no {MANIFEST} that curate can read.")
        return manifest

    def stamps(self, staged: bool = False) -> dict[str, str]:
        """Every file in the folder, with what changes when it does."""
        found = (
            (name, entry) for name, entry in self.folder.files().items() if posixpath.basename(name) not in _BYSTANDERS
        )
        return {name: entry.stamp for name, entry in found if staged or not name.startswith(f"{_STAGING}/")}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder, which must hold only our files, and offer `staging` to write in."""
        path = Path(self.folder.location)
        created = [path / _STAGING, *(each for each in (path, *path.parents) if not each.exists())]
        if not self.staging.files():
            self._refuse_others()
        try:
            with locked(self.staging, f"the output folder {self._name}") as self._confirm:
                try:
                    self._refuse_others()
                    self._clear_staging()
                    yield
                finally:
                    self._clear_staging()
                    self.staging.remove(["lock"])
        finally:
            for each in created if isinstance(self.folder, Disk) else ():
                with suppress(OSError):
                    each.rmdir()

    def publish(self, manifest: Manifest, staged: dict[str, str]) -> None:
        """Make some files of `staging`, given by their names in the manifest, the dataset."""
        self._refuse_others()
        self._confirm()
        self.staging.write(MANIFEST, (json.dumps(manifest, indent=1) + "\n").encode())
        ours = self._ours() | {*staged, MANIFEST}
        self.staging.write(_JOURNAL, json.dumps(sorted(ours)).encode())
        with ThreadPoolExecutor(1 if isinstance(self.folder, Disk) else 16) as pool:
            list(pool.map(self._move_in, staged.values(), staged))
        self.folder.settle(staged)
        self._move_in(MANIFEST, MANIFEST)
        self.folder.settle([MANIFEST])
        self.folder.remove(ours - {*staged, MANIFEST})
        self.staging.remove([_JOURNAL])

    def _move_in(self, staged: str, name: str) -> None:
        """A file that is there already is left untouched, for the sake of tools that go by its time."""
        folder, source = self.folder, f"{_STAGING}/{staged}"
        if not (
            isinstance(folder, Disk)
            and folder.size(name)
            and filecmp.cmp(folder.path(source), folder.path(name), False)
        ):
            folder.move(source, name)

    def _ours(self) -> set[str]:
        manifest, journal = self.manifest(), json.loads(self.staging.read(_JOURNAL) or "[]")
        return {*(dataset_files(manifest) if manifest else ()), *journal}

    def _refuse_others(self) -> None:
        if others := self.stamps().keys() - self._ours():
            raise PipelineError(
                f"the output folder {self._name} holds {min(others)}, which curate did not write and will not "
                "touch. Choose a new or empty folder, or move that file."
            )

    def _clear_staging(self) -> None:
        self.staging.remove(name for name in self.staging.files() if name != _JOURNAL and not name.startswith("lock"))
