"""The `llm` block: what runs the language models, and what is known of one before any request."""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from curate.engine.replies import Replies
from curate.errors import PipelineError, require
from curate.formats.storage import Folder
from curate.models.files import content_hash, loaded, locate, read_config
from curate.models.llm import Backend
from curate.models.llm.endpoint import Endpoint, Served, Unavailable, checked_url
from curate.models.llm.window import Window
from curate.models.tokenizer import Tokenizer, tokenizer_file
from curate.steps.base import Asks
from curate.steps.options import Many, OptionError, Options

Preview = Literal["dry", "asking"] | None


class Llm(Options):
    """What runs the language models."""

    server: Many[Annotated[str, AfterValidator(checked_url)]] | None = Field(None, min_length=1)
    """An OpenAI-compatible server, such as `http://localhost:8000/v1`, or several that have the same model."""
    api_key: SecretStr | None = None
    """For the server. Write it as `${VAR}`."""
    concurrency: int = Field(2048, ge=1)
    """The most requests to keep open at a server. Below that, their number adapts."""
    timeout: float | None = Field(None, gt=0)
    """Seconds after which a request is sent again. Default: 240, plus 1 for each token that the reply may have."""
    patience: float = Field(300, gt=0)
    """Seconds that a server may be down, or a request keep failing, before the run fails."""
    backend: Literal["vllm", "transformers"] | None = None
    """Without a server: the library that loads the model. Default: vllm."""
    options: dict[str, Any] = {}
    """Passed to `vllm.LLM` or `from_pretrained`, such as `max_model_len` or `tensor_parallel_size`."""

    @model_validator(mode="after")
    def _one_backend(self) -> Self:
        if self.server and self.backend:
            raise OptionError("give `server` or `backend`, not both. Unset one with `null`.", "backend")
        if self.options.get("data_parallel_size", 1) != 1:
            raise OptionError(
                "leave this out: each GPU gets an engine of its own anyway.", "options", "data_parallel_size"
            )
        return self

    def library(self) -> str | None:
        """The library that loads the model, unless a server has it."""
        return None if self.server else self.backend or "vllm"

    def gpus_each(self) -> int:
        """How many GPUs one engine takes."""
        return math.prod(int(self.options.get(f"{kind}_parallel_size", 1)) for kind in ("tensor", "pipeline"))

    def endpoints(self, model: str) -> list[Endpoint]:
        """Its servers."""
        key = self.api_key.get_secret_value().strip() if self.api_key else None
        return [Endpoint(url, model, key) for url in self.server or ()]

    def describe(self, model: str, here: bool) -> Served:
        """Fail now if the model cannot be had. Of several servers, some may be down. `here` is where it will run."""
        if self.server:
            found, down = list[Served](), list[Unavailable]()
            for endpoint in self.endpoints(model):
                try:
                    found.append(endpoint.describe())
                except Unavailable as error:
                    down.append(error)
            if not found:
                raise down[0]
            return min(found, key=lambda served: served.context or math.inf)
        if here:
            vllm = "vllm", "vllm", ". Or set `llm.server`, or for a small model `llm.backend: transformers`."
            require(*(vllm if self.library() == "vllm" else ("transformers", "models")))
        config, given = read_config(locate(model)), self.options.get("max_model_len")
        limit = (config.get("text_config") or config).get("max_position_embeddings")
        return Served(given if isinstance(given, int) and given > 0 else limit, model)

    def open(self, model: str) -> Backend:
        """The model, loaded once a process."""
        if self.server:
            from curate.models.llm.server import Servers

            return Servers(self.endpoints(model), self.concurrency, self.timeout, self.patience)
        from curate.models.llm import transformers, vllm

        backend: Callable[..., Backend] = vllm.Vllm if self.library() == "vllm" else transformers.Transformers
        return loaded(backend, model, json.dumps(self.options))


@dataclass(frozen=True)
class Model:
    """The LLM of one step."""

    llm: Llm
    name: str
    replies: Replies
    served: Served
    tokenizer: str | None
    here: bool
    counted: bool = False
    """For a preview: each request's tokens are counted."""
    dry: bool = False
    """None is sent."""

    @classmethod
    def of(cls, step: Asks, llm: Llm, work: Folder, here: bool, preview: Preview) -> Self:
        """Where replies are stored, a run may need no back end; so one that is missing fails it only when asked."""
        replies = Replies(work, content_hash(step.model) if os.path.isabs(step.model) else step.model)
        try:
            served, live = llm.describe(step.model, here), True
        except (Unavailable, PipelineError):
            if not (remembered := replies.served() or (Served(None, step.model) if preview == "dry" else None)):
                raise
            served, live = remembered._replace(counts=remembered.counts and preview != "dry"), False
        tokenizer = tokenizer_file(step.tokenizer) if step.tokenizer else None
        if not tokenizer and "/" in served.name:
            with suppress(PipelineError):
                tokenizer = file if os.path.isfile(file := tokenizer_file(served.name)) else None
        if live and llm.server and not tokenizer:
            served = served._replace(counts=_count_on_server(llm.endpoints(step.model), "Hello") > 0)
        model = cls(llm, step.model, replies, served, tokenizer, here, preview is not None, preview == "dry")
        for prompt in step.prompts():
            model.window().fit(prompt)
        return model

    def identity(self) -> list[Any]:
        """All that requests depend on, besides the step."""
        return [
            self.replies.identity,
            self.served.context,
            content_hash(self.tokenizer) if self.tokenizer else self.served.counts,
        ]

    def window(self) -> Window:
        """With the best count of tokens to be had."""
        if self.tokenizer:
            tokenizer = loaded(Tokenizer, self.tokenizer)
            return Window(
                self.served.context, lambda text: int(tokenizer.count([text])[0]), tuple(tokenizer.special_tokens())
            )
        if self.served.counts:
            return Window(self.served.context, partial(_count_on_server, self.llm.endpoints(self.name)))
        return Window(self.served.context, lambda text: -(-len(text.encode()) // 3))


def _count_on_server(endpoints: list[Endpoint], text: str) -> int:
    error = Unavailable("the LLM's tokens were counted by its server. Set `llm.server`, or the step's `tokenizer`.")
    for number, endpoint in enumerate([*endpoints, *endpoints[:1]]):  # only when all are down is one waited for
        try:
            return endpoint.count(text, patient=number == len(endpoints))
        except Unavailable as down:
            error = down
    raise error
