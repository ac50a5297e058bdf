"""vLLM's engine, in the worker's process."""

import json
import os
from collections.abc import Iterator

from curate.errors import CurateError, PipelineError
from curate.models.llm import TOO_LONG, Reply, Request, Sink

_ADDED_AT_ONCE = 64  # between two steps, so that the engine starts before its queue is full


class Vllm:
    """`options` is a JSON object of arguments for `vllm.LLM`."""

    def __init__(self, model: str, options: str) -> None:
        # Otherwise the engine reports its usage home, and its parts listen on the machine's public address.
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        from vllm import LLM
        from vllm.platforms import current_platform

        # On a CPU, a seeded request whose prompt is read in pieces brings the engine down.
        defaults = {"enable_chunked_prefill": False} if current_platform.is_cpu() else {}
        try:
            self._llm = LLM(model, **defaults | json.loads(options))
        except (TypeError, ValueError, OSError, RuntimeError) as error:
            raise PipelineError(f"vLLM cannot start {model} with these `llm.options`: {error}") from None

    def complete(self, requests: Iterator[Request], sink: Sink) -> None:
        """`LLM.generate` would let the batch run empty at the end of each call, so this drives the engine itself."""
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        engine, tokenizer = self._llm.llm_engine, self._llm.get_tokenizer()
        queue, context = 2 * engine.vllm_config.scheduler_config.max_num_seqs, engine.model_config.max_model_len
        running: dict[str, Request] = {}
        waiting = next(requests, None)
        while waiting or running:
            for _ in range(min(queue - len(running), _ADDED_AT_ONCE)):
                if not (request := waiting):
                    break
                waiting = next(requests, None)
                ids = tokenizer.apply_chat_template(request.chat, add_generation_prompt=True, return_dict=False)
                if len(ids) >= context:
                    sink.deliver(request, TOO_LONG)
                    continue
                running[request.key] = request
                sampling = SamplingParams(**request.sampling._asdict(), output_kind=RequestOutputKind.FINAL_ONLY)
                engine.add_request(request.key, {"type": "token", "prompt_token_ids": ids}, sampling)
            for result in engine.step() if running else ():
                if result.finished:
                    output, request = result.outputs[0], running.pop(result.request_id)
                    if output.finish_reason in ("abort", "error"):
                        raise CurateError("vLLM gave up on a request. Its replies so far are stored; run again.")
                    tokens = len(result.prompt_token_ids), len(output.token_ids)
                    sink.deliver(
                        request, Reply(output.text, "stop" if output.finish_reason == "stop" else "length", *tokens)
                    )
            sink.tick()
