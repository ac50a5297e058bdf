"""Hugging Face sequence classifiers and causal language models, as scorers of texts."""

from functools import partial
from typing import Any

import numpy as np

from curate.errors import PipelineError
from curate.kernels.jit import Array
from curate.models.fasttext import sigmoid, softmax
from curate.models.files import Located, read_config
from curate.models.network import Loaded, Network

_LOGITS_AT_ONCE = 1024  # tokens whose probabilities are held in full precision


def classes(model: Located) -> list[str]:
    """A classifier's labels. A regressor has one."""
    config = read_config(model)
    if not any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or ()):
        raise PipelineError(
            f"{model.name} is not a sequence classifier: its scores would come from an untrained layer."
        )
    labels = config.get("id2label") or {number: f"LABEL_{number}" for number in range(config.get("num_labels", 2))}
    return [labels[number] for number in sorted(labels, key=int)]


class Classifier:
    """Reads as much of the start of a text as the model takes, or `max_length` tokens."""

    def __init__(self, name: str, identity: str, max_length: int) -> None:
        self._network = Network(Located(name, identity), _classifier, max_length)
        self._problem = read_config(Located(name, identity)).get("problem_type")

    def predict(self, texts: list[str]) -> Array:
        """Texts x labels: probabilities or, from a regressor, its output as it is."""
        logits = self._network(texts)
        if self._problem == "multi_label_classification":
            return sigmoid(logits)
        return logits if self._problem == "regression" or logits.shape[1] == 1 else softmax(logits)


class LanguageModel:
    """Any causal model."""

    def __init__(self, name: str, identity: str, max_length: int) -> None:
        self._network = Network(Located(name, identity), _causal, max_length, export=False)

    def perplexity(self, texts: list[str]) -> Array:
        """Of the tokens after the first; NaN for a text that has only one."""
        return np.asarray(np.exp(self._network(texts)[:, 0]))


def _classifier(model: Located, **options: Any) -> Loaded:
    from transformers import AutoModelForSequenceClassification

    module, tokenizer, length = _pretrained(AutoModelForSequenceClassification, model, options)
    if getattr(module.config, "pad_token_id", None) is None:  # a causal model finds a text's end by it
        module.config.pad_token_id = tokenizer.pad_token_id = tokenizer.pad_token_id or tokenizer.eos_token_id
    return Loaded(module, lambda ids, mask: module(input_ids=ids, attention_mask=mask).logits, tokenizer, length)


def _causal(model: Located, **options: Any) -> Loaded:
    from transformers import AutoModelForCausalLM

    module, tokenizer, length = _pretrained(AutoModelForCausalLM, model, options)
    if any(name.endswith("ForMaskedLM") for name in module.config.architectures or ()):
        raise ValueError("it is a masked language model, not a causal one.")
    return Loaded(module, partial(_mean_loss, module), tokenizer, length)


def _mean_loss(module: Any, ids: Any, mask: Any) -> Any:
    import torch

    logits = module(input_ids=ids, attention_mask=mask, use_cache=False).logits
    pieces = zip(
        logits.flatten(0, 1).split(_LOGITS_AT_ONCE), ids.roll(-1, 1).flatten().split(_LOGITS_AT_ONCE), strict=True
    )
    losses = torch.cat([torch.nn.functional.cross_entropy(some.float(), to, reduction="none") for some, to in pieces])
    return (losses.view(ids.shape)[:, :-1] * mask[:, 1:]).sum(1, keepdim=True) / mask[:, 1:].sum(1, keepdim=True)


def _pretrained(kind: Any, model: Located, options: dict[str, Any]) -> tuple[Any, Any, int]:
    from transformers import AutoTokenizer

    known = {"revision": model.revision, "trust_remote_code": False}
    module, report = kind.from_pretrained(model.name, **known, **options, output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError(f"it has no weights for {min(report['missing_keys'])}, so it is not this kind of model.")
    tokenizer = AutoTokenizer.from_pretrained(model.name, **known)
    positions = getattr(module.config.get_text_config(), "max_position_embeddings", None) or 512
    # RoBERTa's positions begin after its padding token's.
    offset = getattr(getattr(module.base_model, "embeddings", None), "padding_idx", -1) + 1
    return module, tokenizer, min(tokenizer.model_max_length, positions - offset)
