"""Tokenizing with a Hugging Face tokenizer, through the fastest library that gives its ids."""

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from curate.errors import PipelineError, suggest
from curate.kernels.jit import Array
from curate.models.files import hub_file

_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>")
_PROBE = [
    "It's 2024: 1234567.89 naïve cafe\u0301s — WE'LL see…\r\n\r\n\tdef f(x):  return x**2   \n",
    " 数据 テキスト 한국어 Привет مرحبا नमस्ते ไทย 🙂👩‍🔬 \u00a0ﬁ <|endoftext|></s><s>[SEP]",
]


def tokenizer_file(name: str) -> str:
    """The `tokenizer.json` of a local file, a local folder or a model on the hub."""
    if not os.path.isabs(name):
        return hub_file(name, "tokenizer.json")
    return os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name


def configured_eos(name: str) -> str | None:
    """The `eos_token` in the `tokenizer_config.json` that goes with a tokenizer, if there is one."""
    with suppress(PipelineError, OSError, ValueError):
        beside = Path(tokenizer_file(name)).with_name("tokenizer_config.json")
        token = json.loads(Path(beside if os.path.isabs(name) else hub_file(name, beside.name)).read_bytes()).get(
            "eos_token"
        )
        return token["content"] if isinstance(token, dict) else token  # type: ignore[no-any-return]
    return None


class Tokenizer:
    """Adds no special tokens, and reads text that spells one out as ordinary text."""

    def __init__(self, file: str) -> None:
        import fastokens
        import tokenizers

        try:
            self._reference = tokenizers.Tokenizer.from_file(file)
        except Exception as error:  # the library raises nothing narrower
            raise PipelineError(f"{file} is not a Hugging Face tokenizer.json: {error}") from None
        self._reference.no_truncation()
        self._reference.no_padding()
        self._reference.encode_special_tokens = True
        self._fast = None
        with suppress(ValueError):  # it takes BPE only
            fast = fastokens.Tokenizer.from_file(file)
            fast.no_truncation()
            expected = self._reference.encode_batch_fast(_PROBE, add_special_tokens=False)
            found = fast.encode_batch(_PROBE, split_special_tokens=True)
            if [each.ids for each in found] == [each.ids for each in expected]:
                self._fast = fast
        self.vocabulary = 1 + max(self._reference.get_vocab().values())

    def encode(self, texts: list[str]) -> tuple[Array, Array]:
        """The ids of all texts, in the narrowest type that holds them, and the offsets that cut them."""
        kind = np.uint16 if self.vocabulary <= 1 << 16 else np.uint32
        if self._fast:
            ids, offsets = self._fast.encode_batch_flat(texts, split_special_tokens=True)
            return np.frombuffer(ids, np.uint32).astype(kind), np.frombuffer(offsets, np.int64)
        each = [np.array(e.ids, kind) for e in self._reference.encode_batch_fast(texts, add_special_tokens=False)]
        return np.concatenate([np.empty(0, kind), *each]), np.cumsum([0, *map(len, each)])

    def count(self, texts: list[str]) -> Array:
        """The number of tokens in each text."""
        return np.diff(self.encode(texts)[1])

    def boundaries(self, eos: str | None) -> tuple[int | None, int]:
        """The ids that begin a document, if the tokenizer adds one, and end it."""
        added, special = self._reference.encode("a"), self.special_tokens()
        known = [name for name in _ENDS if name in special]
        if eos is None and len(known) != 1:
            raise PipelineError(
                "the tokenizer has no end-of-text token that we can be sure of. Name one with `output.eos_token`"
                + (f", such as one of {', '.join(list(special)[:8])}." if special else ".")
            )
        if (last := self._reference.token_to_id(eos or known[0])) is None:
            raise PipelineError(f"the tokenizer has no token '{eos}'. {suggest(str(eos), list(special)[:20])}")
        return added.ids[0] if added.special_tokens_mask[:1] == [1] else None, last

    def special_tokens(self) -> dict[str, int]:
        """Their ids, by how they are spelled."""
        return {token.content: id for id, token in self._reference.get_added_tokens_decoder().items() if token.special}
