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

import polars as pl

from curate.errors import CurateError, public_url
from curate.formats.storage import Folder
from curate.models.llm import Chat, Reply, Sampling
from curate.models.llm.endpoint import Served

REPLIES = "curate-replies"
SCHEMA = pl.Schema(
    {"key": pl.String, "text": pl.String, "finish": pl.String, "prompt_tokens": pl.Int64, "reply_tokens": pl.Int64}
)


@dataclass(frozen=True)
class Replies:
    """One model's."""

    work: Folder
    identity: str
    """Its name; a local model's content."""

    @property
    def _folder(self) -> Folder:
        return self.work / f"{REPLIES}/v1/{_hash(self.identity)}"

    def key(self, chat: Chat, sampling: Sampling) -> str:
        """Of a request."""
        return _hash([self.identity, chat, sampling._asdict()])

    def files(self) -> dict[str, int]:
        """Their sizes, the oldest first."""
        return {name: entry.size for name, entry in sorted(self._folder.files().items()) if name.endswith(".parquet")}

    def read(self, files: Iterable[str], columns: list[str]) -> pl.DataFrame:
        """Some columns of some files, in order."""
        frames = [pl.DataFrame(schema=SCHEMA).select(columns)]
        for name in files:
            try:
                frames.append(pl.read_parquet(self._folder.read(name) or b"", columns=columns))
            except pl.exceptions.PolarsError:
                raise CurateError(
                    f"{public_url(self._folder.location)}/{name} is damaged. "
                    "Restore it, or delete it to ask for its replies again."
                ) from None
        return pl.concat(frames)

    def save(self, replies: list[tuple[str, Reply]]) -> None:
        """Add a file."""
        content = io.BytesIO()
        pl.DataFrame([(key, *reply) for key, reply in replies], SCHEMA, orient="row").write_parquet(content)
        self._folder.write(f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet", content.getvalue())

    def served(self) -> Served | None:
        """What the back end said of the model when it was last asked for replies."""
        content = self._folder.read("model.json")
        return Served(**json.loads(content)) if content and self.files() else None

    def remember(self, served: Served) -> None:
        """Keep that, so that the same requests can be made up without it."""
        self._folder.write("model.json", json.dumps(served._asdict()).encode())


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
