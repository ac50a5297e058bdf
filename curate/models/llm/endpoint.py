"""One OpenAI-compatible server: what it says of its model, and what its answers mean."""

import json
import re
import time
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib import request as http
from urllib.error import HTTPError
from urllib.parse import urlsplit

from curate.errors import CurateError, PipelineError, public_url, suggest
from curate.models.llm import Reply

OVERFLOW = re.compile(r"context (length|size|window)|max_model_len|maximum model length", re.IGNORECASE)

_WAITS = (0.2, 0.5, 1, 2, 4)


class Served(NamedTuple):
    """What is known of a model before any request."""

    context: int | None
    name: str
    """Its name on the hub, as far as we know."""
    counts: bool = False
    """The server counts tokens."""


class Unavailable(CurateError):
    """The back end is not there, which matters only once something must be asked."""


@dataclass(frozen=True)
class Endpoint:
    """`url` ends in /v1 or the like."""

    url: str
    model: str
    api_key: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"the LLM server at {public_url(self.url)}"

    def headers(self) -> dict[str, str]:
        """For every request."""
        return {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        )

    def describe(self) -> Served:
        """Fail now if the server is down, refuses the key, or serves other models."""
        listed = self._call(f"{self.url}/models", None, patient=False)
        try:
            entries = {entry["id"]: entry for entry in listed["data"]}
        except (KeyError, TypeError):
            entries = {self.model: {}}  # not every server lists its models
        if self.model not in entries:
            raise PipelineError(f"{self} does not serve '{self.model}'. {suggest(self.model, entries)}")
        entry = entries[self.model]
        context = entry.get("max_model_len") or (entry.get("meta") or {}).get("n_ctx")
        return Served(context, entry.get("root") or self.model)

    def count(self, text: str, patient: bool) -> int:
        """Its tokens, by vLLM's or llama.cpp's extension; 0 from a server that has neither."""
        body = {"model": self.model, "prompt": text, "content": text, "add_special_tokens": False}
        counted = self._call(f"{self.url.removesuffix('/v1')}/tokenize", body, patient)
        return len(counted.get("tokens") or ()) if isinstance(counted, dict) else 0

    def reply(self, body: bytes) -> Reply | None:
        """What a 200 holds; None if the server gave up on the request."""
        try:
            answer = json.loads(body)
            choice, usage = answer["choices"][0], answer.get("usage") or {}
            text = (choice["message"]["content"] or "").encode(errors="replace").decode()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise CurateError(f"{self} did not answer as OpenAI's API does: {body[:200]!r}") from None
        if choice.get("finish_reason") in ("abort", "error"):
            return None
        tokens = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
        return Reply(text, "stop" if choice.get("finish_reason") == "stop" else "length", *tokens)

    def refusal(self, status: int, body: bytes) -> CurateError:
        """For an answer that trying again would not change."""
        if status in (401, 403):  # the body may quote the key
            return CurateError(f"{self} refused the key (HTTP {status}). Set `llm.api_key`.")
        hint = " Check the model's name, and that `llm.server` ends in /v1." if status == 404 else ""
        return CurateError(f"{self} refused the request (HTTP {status}: {body[:300].decode(errors='replace')}).{hint}")

    def _call(self, url: str, body: dict[str, Any] | None, patient: bool) -> Any:
        # Like the requests for replies, these go through no proxy, and the key follows no redirect.
        opener, call = http.build_opener(http.ProxyHandler({})), http.Request(url, body and json.dumps(body).encode())  # type: ignore[arg-type]
        for name, value in self.headers().items():
            call.add_unredirected_header(name, value)
        for wait in (*_WAITS, 0):
            try:
                with opener.open(call, timeout=30) as response:
                    return json.load(response)
            except ValueError:
                return None
            except HTTPError as error:
                if error.code in (401, 403):
                    raise self.refusal(error.code, b"") from None
                if not is_passing(error.code):
                    return None
                cause = f"HTTP {error.code}"
            except (OSError, HTTPException) as error:
                cause = type(getattr(error, "reason", error)).__name__
                if not patient and cause in ("ConnectionRefusedError", "gaierror"):
                    break
            time.sleep(wait)
        raise Unavailable(f"cannot reach {self} ({cause}). Is it running?")


def is_passing(status: int) -> bool:
    """Whether a later try may do better. Status 0 is no answer."""
    return status in (0, 408, 429) or (status >= 500 and status != 501)


def checked_url(url: str) -> str:
    """A server's address as users type it, in the form that requests are added to."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
        raise ValueError("write such as http://localhost:8000/v1, and any key under `api_key`.")
    return url.rstrip("/").removesuffix("/chat/completions") + "/v1" * (not parts.path.strip("/"))
