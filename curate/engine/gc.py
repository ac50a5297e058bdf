"""Freeing what no current pipeline uses of a work folder."""

import json
import os
import re
from typing import NamedTuple

from curate.engine.record import RUNS, Record
from curate.engine.replies import REPLIES
from curate.engine.store import RESULTS, TABLE_NAME, Store, result_name
from curate.errors import PipelineError, public_url
from curate.formats.storage import Folder

_VALUES = re.compile(r'"(values/[0-9a-f]+/[0-9a-f]+)"')


class Collected(NamedTuple):
    """In bytes."""

    pipelines: dict[str, int]
    """What each current one uses. Two may share some."""
    kept: int
    freed: int
    replies: int


def collect(work: Folder, dry_run: bool, replies: bool) -> Collected:
    """A pipeline is current if its file exists. Its last run counts: for each output, but only the last of any
    dates."""
    store = Store.of(work)
    if not (store.folder.size("lock") is not None or store.folder.files(RESULTS) or work.files(REPLIES)):
        raise PipelineError(f"{public_url(work.location)} is not a work folder of curate's.")
    with store.claimed():
        files = {name: entry.size for name, entry in store.folder.files().items() if not name.startswith("lock")}
        by_folder: dict[str, list[str]] = {}
        for name in files:
            by_folder.setdefault(os.path.dirname(name), []).append(name)
        current: dict[tuple[str, str], tuple[str, Record]] = {}
        for name in (name for name in files if name.startswith(f"{RUNS}/")):
            record = store.recall(os.path.basename(name).removesuffix(".json"), Record, RUNS, whole=False)
            if record and os.path.exists(record.file):
                key = record.file, json.dumps(record.pipeline["output"]) if record.dated else record.output
                if key not in current or record.time > current[key][1].time:
                    current[key] = name, record
        uses, needed = {}, set[str]()
        for name, record in current.values():
            names = {name, *map(result_name, record.results)} & files.keys()
            for text in [(store.folder.read(each) or b"").decode(errors="replace") for each in names]:
                names.update(TABLE_NAME.findall(text))
                names.update(table for folder in _VALUES.findall(text) for table in by_folder.get(folder, ()))
            needed |= names
            uses[f"{record.file} -> {public_url(record.output)}"] = sum(files.get(each, 0) for each in names)
        unused, stored = files.keys() - needed, work.files(REPLIES)
        if not dry_run:
            store.folder.remove(unused)
            work.remove(stored if replies else ())
    freed = sum(files[name] for name in unused)
    return Collected(uses, sum(files.values()) - freed, freed, sum(entry.size for entry in stored.values()))
