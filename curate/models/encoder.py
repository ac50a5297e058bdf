"""Sentence embeddings, and the linear heads that score them."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from curate.errors import PipelineError
from curate.kernels.jit import Array
from curate.models.fasttext import softmax
from curate.models.files import Located, locate
from curate.models.network import Loaded, Network

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_MAX_LENGTH = 8192
# A tokenizer has whole words for the languages that its model knows, and spells out the others.
_LETTERS_PER_TOKEN, _ENOUGH_TOKENS = 3.2, 30


class Encoder:
    """A sentence-transformers model."""

    def __init__(self, name: str, identity: str) -> None:
        self._network = Network(Located(name, identity), _load, _MAX_LENGTH, vectors=True)

    def embed(self, texts: list[str]) -> Array:
        """Unit vectors, of as much of the start of each text as the model reads."""
        return self._network([text.strip() for text in texts]) if texts else np.empty((0, 0), np.float32)

    def reading(self, texts: list[str]) -> list[tuple[str, bool]]:
        """The start of each text that the model reads, and whether it sees only scraps of words there."""
        found = []
        for text, encoding in self._network.reader.read([text.strip() for text in texts]):
            pieces = [(text[a:b], token) for (a, b), token in zip(encoding.offsets, encoding.tokens, strict=True)]
            words = [(piece, token) for piece, token in pieces if piece.strip()[:1].isalpha()]
            lengths = [1 if token.lower() in ("[unk]", "<unk>") else len(piece) for piece, token in words]
            least = _LETTERS_PER_TOKEN if len(lengths) >= _ENOUGH_TOKENS else _LETTERS_PER_TOKEN / 2
            end = max((end for _, end in encoding.offsets), default=0)
            found.append((text[:end], sum(lengths) <= least * len(lengths)))
        return found


def _load(model: Located, **options: Any) -> Loaded:
    import torch
    from sentence_transformers import SentenceTransformer

    layers = SentenceTransformer(model.name, revision=model.revision, device="cpu", model_kwargs=options)
    if not hasattr(layers[0], "auto_model"):
        raise ValueError("it does not begin with a transformer.")
    prefix = layers.prompts.get(layers.default_prompt_name or "") or ""

    def forward(ids: Any, mask: Any) -> Any:
        features = {"input_ids": ids} | ({} if mask is None else {"attention_mask": mask})
        for layer in layers:
            features = {"attention_mask": torch.ones_like(ids)} | layer(features)
        return torch.nn.functional.normalize(features["sentence_embedding"].float())

    return Loaded(layers, forward, layers.tokenizer, layers.max_seq_length or _MAX_LENGTH, prefix)


class Head(NamedTuple):
    """A linear model over one encoder's vectors. Stored as JSON, in format version 1."""

    encoder: str
    identity: str
    """The encoder's hub revision or content hash: the weights mean nothing for any other."""
    weights: list[list[float]]
    """A row for each label, or one for a number."""
    bias: list[float]
    labels: list[str]
    """The classes, of which the last is the default. Empty if the head predicts a number."""

    @classmethod
    def load(cls, path: str) -> Self:
        """Read a file that `save` wrote."""
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored.pop("format_version") != 1:
                raise PipelineError(f"{path} was written by a newer curate. Upgrade to use it.")
            return cls(**stored)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise PipelineError(f"{path} is not a head from `curate train --kind embedding`.") from None

    def save(self, path: str) -> None:
        """Write the head."""
        Path(path).write_text(json.dumps({"format_version": 1, **self._asdict()}), "utf-8")

    def locate_encoder(self, instead: str | None) -> Located:
        """The encoder that this head was trained on."""
        encoder = instead or self.encoder
        if (encoder != self.encoder or os.path.isabs(encoder)) and locate(encoder).identity != self.identity:
            raise PipelineError(
                f"the head was trained on {self.encoder}, and {encoder} is missing or is another model. "
                "Point `model` at that encoder, or train the head again."
            )
        return Located(encoder, self.identity)

    def predict(self, vectors: Array) -> Array:
        """Texts x labels: their probabilities, or the one number."""
        linear = np.einsum("td,ld->tl", vectors.astype(np.float64), np.array(self.weights)) + self.bias
        return softmax(linear) if self.labels else linear
