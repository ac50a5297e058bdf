"""For machines to read: progress as JSON lines, and a Prometheus text file."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from curate.engine.tasks import Progress
from curate.errors import public_url
from curate.formats.manifest import Manifest
from curate.formats.storage import Disk
from curate.report import tables

_LINE_SECONDS = 10
_SUCCESS = "curate_last_success_timestamp_seconds"


def log(event: str, level: str = "info", **facts: Any) -> None:
    """One line on standard error."""
    line = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "level": level, "event": event, **facts}
    print(json.dumps(line), file=sys.stderr, flush=True)


class JsonLog(Progress):
    """In place of the display."""

    def __enter__(self) -> Self:
        self._stage, self._began, self._logged = "", 0.0, 0.0
        return self

    def __exit__(self, *_error: object) -> None:
        pass

    def start(self, stage: str, size: int) -> None:
        self._stage, self._began, self._logged = stage, time.monotonic(), time.monotonic()
        if stage:
            log("stage_started", stage=stage, bytes=size)

    def update(self, share: float, detail: str = "", tokens: int = 0) -> None:
        if self._stage and time.monotonic() - self._logged > _LINE_SECONDS:
            self._logged = time.monotonic()
            log("progress", stage=self._stage, share=round(share, 4), detail=detail, tokens=tokens)

    def finish(self, stored: float) -> None:
        if self._stage:
            log(
                "stage_finished",
                stage=self._stage,
                seconds=round(time.monotonic() - self._began, 3),
                stored=round(stored, 4),
            )

    def note(self, message: str) -> None:
        log("note", message=message)

    def published(self, path: str) -> None:
        self._path = public_url(path)

    def summary(self, manifest: Manifest) -> None:
        """The last lines of a run that succeeds."""
        for warning in tables.warnings(manifest):
            log("warning", "warning", message=warning)
        log("published", path=self._path, counts=manifest["counts"])


@contextmanager
def metrics(file: str | None, pipeline: str) -> Iterator[Manifest]:
    """Yields a manifest to fill in. The file is written however the run ends, and remembers the last success."""
    manifest: Manifest = {}
    began = time.monotonic()
    try:
        yield manifest
    finally:
        if file:
            folder, name = Disk(str(Path(file).parent)), Path(file).name
            before = re.search(
                rf"^{_SUCCESS}\{{.*\}} (\S+)$", (folder.read(name) or b"").decode(errors="replace"), re.MULTILINE
            )
            gauges: dict[str, list[tuple[dict[str, str], Any]]] = {
                "curate_success": [({}, int(bool(manifest)))],
                "curate_duration_seconds": [({}, round(time.monotonic() - began, 3))],
                "curate_last_run_timestamp_seconds": [({}, int(time.time()))],
                _SUCCESS: [({}, int(time.time()) if manifest else before[1] if before else 0)],
            }
            folder.write(name, _exposition(gauges | (_counts(manifest) if manifest else {}), pipeline).encode())


def _counts(manifest: Manifest) -> dict[str, list[tuple[dict[str, str], Any]]]:
    counts, spent = manifest["counts"], manifest["llm"]
    return {
        "curate_documents": [({"state": state}, count) for state, count in counts.items() if state != "dropped"],
        "curate_dropped_documents": [
            ({"step": s, "reason": r}, n) for s, reasons in counts["dropped"].items() for r, n in reasons.items()
        ],
        "curate_written_tokens": [({}, sum(shard["tokens"] or 0 for shard in manifest["shards"]))],
        "curate_llm_tokens": [
            ({"step": step, "kind": kind}, sum(style[f"{kind}_tokens"] for style in styles.values()))
            for step, styles in spent.items()
            for kind in ("prompt", "reply")
        ],
    }


def _exposition(gauges: dict[str, list[tuple[dict[str, str], Any]]], pipeline: str) -> str:
    def quoted(value: str) -> str:
        return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")

    lines = []
    for name, samples in gauges.items():
        lines += [f"# TYPE {name} gauge"] * bool(samples)
        for labels, value in samples:
            pairs = ",".join(f'{label}="{quoted(text)}"' for label, text in {"pipeline": pipeline, **labels}.items())
            lines.append(f"{name}{{{pairs}}} {value}")
    return "\n".join(lines) + "\n"
