"""The start of a text as a neural model's token ids, without tokenizing the rest."""

from typing import Any

import tokenizers

_CHARACTERS_PER_TOKEN = 6  # a first guess, widened where it gives too few tokens
_MARGIN = 128  # characters: longer than any token, so that a cut this far on changes none that is read


class Reader:
    """`tokenizer` is the JSON of a Hugging Face tokenizer. Text that spells out a special token is ordinary text."""

    def __init__(self, tokenizer: str, length: int, prefix: str = "") -> None:
        self._tokenizer, self.length, self._prefix = tokenizers.Tokenizer.from_str(tokenizer), length, prefix
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(length)
        self._tokenizer.encode_special_tokens = True

    def read(self, texts: list[str]) -> list[tuple[str, Any]]:
        """For each text: a start that holds all that the model reads, and its encoding."""
        texts, size = [self._prefix + text for text in texts], _CHARACTERS_PER_TOKEN * self.length + _MARGIN
        found: dict[int, tuple[str, Any]] = {}
        while todo := [index for index in range(len(texts)) if index not in found]:
            starts = [texts[index][:size] for index in todo]
            for index, start, encoding in zip(todo, starts, self._tokenizer.encode_batch(starts), strict=True):
                full = len(encoding) == self.length and max(end for _, end in encoding.offsets) < size - _MARGIN
                if full or len(start) < size:
                    found[index] = start, encoding
            size *= 4
        return [found[index] for index in range(len(texts))]
