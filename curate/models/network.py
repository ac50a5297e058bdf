"""Running a transformer over texts, in the fastest way that the machine has.

On a GPU that is torch, in half precision, on batches of like length. On a CPU it is ONNX Runtime. The
exported model is kept in the user's cache, so later runs do not even load the original.
"""

import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from curate.errors import PipelineError, require
from curate.kernels.code import code_hash
from curate.kernels.jit import Array
from curate.models.files import Located, cached_folder, quiet_transformers
from curate.models.reader import Reader
from curate.models.runtime import EXACT, Exported

Forward = Callable[[Any, Any], Any]
"""From tensors of token ids and their attention mask (None if nothing is padded), to a row of numbers a text."""

_GPU_TOKENS = 1 << 16  # in a batch, padding included


class Loaded(NamedTuple):
    """A model in torch."""

    module: Any
    forward: Forward
    tokenizer: Any
    length: int
    prefix: str = ""


class Network:
    """`load` reads the model with transformers' options. With `vectors`, results may be as coarse as cosine 0.99."""

    def __init__(
        self, model: Located, load: Callable[..., Loaded], max_length: int, vectors: bool = False, export: bool = True
    ) -> None:
        import torch

        self._model, self._load, self._max_length = model, load, max_length
        self._exported: Exported | None = None
        if export and not torch.cuda.is_available():
            libraries = [version(name) for name in ("torch", "transformers", "onnxruntime")]
            key = [model.identity, load.__qualname__, code_hash(load.__module__), str(max_length), *libraries]
            folder = cached_folder("networks", key, lambda folder: self._export(folder, vectors))
            if (folder / EXACT).exists():
                self.reader = Reader(*json.loads((folder / "reader.json").read_bytes()))
                self._exported = Exported(folder, torch.get_num_threads())
                return
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        half = self._device == "cuda" and (torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16)
        self._torch = self._loaded(dtype=half or torch.float32)
        self._torch.module.to(self._device)
        self.reader = Reader(*_reading(self._torch))
        self.batch_tokens = _GPU_TOKENS if self._device == "cuda" else 1

    def __call__(self, texts: list[str]) -> Array:
        """A row for each of some texts; there must be at least one."""
        encodings = [encoding for _, encoding in self.reader.read(texts)]
        return (
            self._exported(encodings) if self._exported else self._in_batches([each.ids or [0] for each in encodings])
        )

    def _in_batches(self, ids: list[list[int]]) -> Array:
        import torch

        order, results = sorted(range(len(ids)), key=lambda index: -len(ids[index])), list[Array]()
        done = 0
        while done < len(ids):
            longest = len(ids[order[done]])
            rows = [ids[index] for index in order[done : done + max(self.batch_tokens // longest, 1)]]
            mask = np.arange(longest) < np.array([[len(row)] for row in rows])
            padded = np.full(mask.shape, self._torch.tokenizer.pad_token_id or 0)
            padded[mask] = np.concatenate(rows)
            try:
                with torch.inference_mode():
                    tensors = (
                        torch.as_tensor(array, dtype=torch.long, device=self._device) for array in (padded, mask)
                    )
                    results.append(self._torch.forward(*tensors).float().cpu().numpy())
                done += len(rows)
            except torch.OutOfMemoryError:
                if len(rows) == 1:
                    raise PipelineError(
                        f"{self._model.name} runs out of memory on one text of {longest:,} tokens. "
                        "Use a smaller model, or a lower `max_length` where the step has one."
                    ) from None
                self.batch_tokens = longest * (len(rows) // 2)
        return np.asarray(np.concatenate(results)[np.argsort(order)])

    def _loaded(self, **options: Any) -> Loaded:
        quiet_transformers()
        try:
            loaded = self._load(self._model, **options)
        except (OSError, ValueError) as error:
            raise PipelineError(f"cannot load {self._model.name}: {str(error).splitlines()[0]}") from None
        loaded.module.eval()
        return loaded._replace(length=min(loaded.length, self._max_length))

    def _export(self, folder: Path, vectors: bool) -> None:
        import torch

        from curate.models.export import export

        loaded = self._loaded(dtype=torch.float32, attn_implementation="eager")
        (folder / "reader.json").write_text(json.dumps(_reading(loaded)))
        export(loaded.module, loaded.forward, Reader(*_reading(loaded)), folder, vectors)


def _reading(loaded: Loaded) -> tuple[str, int, str]:
    if not hasattr(loaded.tokenizer, "backend_tokenizer"):
        raise PipelineError("the model has no Hugging Face tokenizer.json, and none can be made from its files.")
    return loaded.tokenizer.backend_tokenizer.to_str(), loaded.length, loaded.prefix


def require_networks() -> None:
    """Fail unless the `models` extra is installed."""
    for module in ("sentence_transformers", "onnxruntime"):
        require(module, "models")
