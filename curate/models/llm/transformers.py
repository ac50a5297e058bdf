"""Hugging Face transformers: slow, but it runs a small model anywhere."""

import json
import random
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from curate.errors import PipelineError
from curate.models.files import quiet_transformers
from curate.models.llm import TOO_LONG, Reply, Request, Sink

_SORTED_AT_ONCE = 512
_TOKENS_AT_ONCE = 16_384  # prompts and replies in a batch, which bounds the attention cache


class Transformers:
    """`options` is a JSON object of arguments for `from_pretrained`."""

    def __init__(self, model: str, options: str) -> None:
        quiet_transformers()
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(model, padding_side="left")
            network: Any = AutoModelForCausalLM.from_pretrained(model, **{"dtype": dtype, **json.loads(options)})
        except (TypeError, ValueError, OSError) as error:
            raise PipelineError(f"transformers cannot load {model}: {str(error).splitlines()[0]}") from None
        if not self._tokenizer.chat_template:
            raise PipelineError(f"{model} has no chat template. Use an instruction-tuned model.")
        self._model = network.to(device)
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token

    def complete(self, requests: Iterator[Request], sink: Sink) -> None:
        context = self._model.config.get_text_config().max_position_embeddings
        while some := list(islice(requests, _SORTED_AT_ONCE)):
            chats = [request.chat for request in some]
            prompts = self._tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
            todo = sorted(zip(some, prompts, strict=True), key=lambda pair: (pair[0].sampling[:3], -len(pair[1])))
            while todo:
                sampling, longest = todo[0][0].sampling, len(todo[0][1])
                room = min(sampling.max_tokens, context - longest)
                # A prompt that leaves less room than was asked for goes alone, or it would cut others short.
                size = max(1, _TOKENS_AT_ONCE // (longest + room)) if room == sampling.max_tokens else 1
                batch = [pair for pair in todo[:size] if pair[0].sampling[:3] == sampling[:3]]
                todo = todo[len(batch) :]
                if room > 0:
                    self._generate(batch, room, sink)
                else:
                    sink.deliver(batch[0][0], TOO_LONG)

    def _generate(self, batch: list[tuple[Request, list[int]]], room: int, sink: Sink) -> None:
        """Not `generate`: here each request draws from its own seed, and leaves the batch as soon as it ends."""
        import torch
        from transformers import Cache, TopPLogitsWarper

        device, (temperature, top_p, _, _) = self._model.device, batch[0][0].sampling
        inputs = self._tokenizer.pad({"input_ids": [ids for _, ids in batch]}, return_tensors="pt").to(device)
        ends = np.ravel(self._model.generation_config.eos_token_id or self._tokenizer.eos_token_id).tolist()
        rows = [(request, len(ids), list[int](), random.Random(request.sampling.seed)) for request, ids in batch]
        ids, mask, caches = inputs["input_ids"], inputs["attention_mask"], dict[str, Any]()
        with torch.inference_mode():
            while rows:
                positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
                state = {"attention_mask": mask, "position_ids": positions, **caches}
                output = self._model(input_ids=ids, **state, use_cache=True, logits_to_keep=1)
                logits = output.logits[:, -1].float()
                caches = {name: value for name, value in output.items() if isinstance(value, Cache)}  # its name varies
                if not caches:
                    raise PipelineError(f"{self._model.name_or_path} keeps no attention cache. Use the vllm back end.")
                if temperature:
                    below = TopPLogitsWarper(top_p)(ids, logits / temperature).double().softmax(1).cumsum(1)
                    draws = below.new_tensor([[1 - draw.random()] for *_, draw in rows]) * below[:, -1:]
                ids = torch.searchsorted(below, draws) if temperature else logits.argmax(1, keepdim=True)
                going = []
                for row, token in enumerate(ids[:, 0].tolist()):
                    request, prompt_tokens, written, _ = rows[row]
                    written.append(token)
                    if token in ends or len(written) == room:
                        text = self._tokenizer.decode(
                            written[: -1 if token in ends else None], skip_special_tokens=True
                        )
                        sink.deliver(
                            request, Reply(text, "stop" if token in ends else "length", prompt_tokens, len(written))
                        )
                    else:
                        going.append(row)
                if 0 < len(going) < len(rows):
                    (cache,) = caches.values()
                    cache.reorder_cache(kept := torch.tensor(going, device=device))
                    ids, mask = ids[kept], mask[kept]
                rows, mask = [rows[row] for row in going], torch.nn.functional.pad(mask, (0, 1), value=1)
                sink.tick()
