"""The store that keeps any reply from being paid for twice.

Replies lie in `WORK/curate-replies/v1/MODEL/*.parquet`, with the columns of `SCHEMA`. `key` is a hash of
the model, the messages and the sampling, seed included; never of a shard, a back end or our code.
"""

import hashlib
import io
import json
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from curate.errors import CurateError
from curate.formats.folder import sync
from curate.models.llm import Chat, Reply, Sampling
from curate.models.llm.endpoint import Served

SCHEMA = pl.Schema(
    {"key": pl.String, "text": pl.String, "finish": pl.String, "prompt_tokens": pl.Int64, "reply_tokens": pl.Int64}
)


@dataclass(frozen=True)
class Replies:
    """One model's."""

    work: str
    identity: str
    """Its name; a local model's content."""

    @property
    def _folder(self) -> Path:
        return Path(self.work, "curate-replies", "v1", _hash(self.identity))

    def key(self, chat: Chat, sampling: Sampling) -> str:
        """Of a request."""
        return _hash([self.identity, chat, sampling._asdict()])

    def files(self) -> dict[str, int]:
        """Their sizes, the oldest first."""
        return {file.name: file.stat().st_size for file in sorted(self._folder.glob("*.parquet"))}

    def read(self, files: Iterable[str], columns: list[str]) -> pl.DataFrame:
        """Some columns of some files, in order."""
        frames = [pl.DataFrame(schema=SCHEMA).select(columns)]
        for name in files:
            try:
                frames.append(pl.read_parquet(self._folder / name, columns=columns, glob=False))
            except pl.exceptions.PolarsError:
                raise CurateError(
                    f"{self._folder / name} is damaged. Restore it, or delete it to ask for its replies again."
                ) from None
        return pl.concat(frames)

    def save(self, replies: list[tuple[str, Reply]]) -> None:
        """Add a file."""
        content = io.BytesIO()
        pl.DataFrame([(key, *reply) for key, reply in replies], SCHEMA, orient="row").write_parquet(content)
        self._write(f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet", content.getvalue())

    def served(self) -> Served | None:
        """What the back end said of the model when it was last asked for replies."""
        file = self._folder / "model.json"
        return Served(**json.loads(file.read_bytes())) if file.exists() and self.files() else None

    def remember(self, served: Served) -> None:
        """Keep that, so that the same requests can be made up without it."""
        self._write("model.json", json.dumps(served._asdict()).encode())

    def _write(self, name: str, content: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        (partial := self._folder / f"{name}.partial").write_bytes(content)
        sync(partial)
        partial.replace(self._folder / name)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
