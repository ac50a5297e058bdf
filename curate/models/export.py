"""From torch to ONNX, in 8-bit integers where that keeps the vectors. Each export is checked against the original."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from curate.kernels.jit import Array
from curate.models.reader import Reader
from curate.models.runtime import COARSE, EXACT, open_session, robust

_MAX_PARAMETERS = 450_000_000  # an ONNX file holds 2 GB
_COSINE = 0.993  # on the probes, so that other texts keep 0.99
# Model-written, and as unlike each other as web pages are.
_PROBES = [
    "Glaciers form where more snow falls in winter than melts in summer. Over the years the lower layers are pressed "
    "into ice, which creeps downhill under its own weight and grinds the valley into the shape of a U. When it "
    "warms, the front retreats and leaves ridges of rubble, from which geologists can tell how far it once reached.",
    "Home | Shop | Sale | My account | Cart (0) | Log in\nFREE shipping over $49.99!!! Sign up & save 15%\n"
    "Men's trail shoes 4.5/5 (1,203 reviews) Add to cart\nPrivacy policy - Terms - (c) 2019 All rights reserved",
    "The court held that the tenant's notice of 3 March was valid, and dismissed the appeal with costs. lol i cant "
    "believe he said that, anyway my sister made the lasagna again last night and it was sooo good, thanks!",
    "def area(r):\n    return 3.14159 * r ** 2  # see https://example.org/docs?page=2\nSolve 4x + 7 = 31, so x = 6.",
    "Der Zug nach Hamburg fährt heute später ab. Le musée est fermé le lundi. 会议改到三点。Спасибо.",
    "Thanks!",
]


class _Whole(torch.nn.Module):
    def __init__(self, module: Any, forward: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.module, self.call = module, forward

    def forward(self, ids: Any) -> Any:
        return self.call(ids, None)


class _Levelled(torch.nn.Module):
    """The same linear layer, with inputs of even size: one scale must fit them all into 8 bits.

    After a layer norm a few channels are far larger than the rest, which is moved into the weights
    (SmoothQuant, Xiao et al. 2023). After the activation it is a few tokens, so each gets its own scale.
    """

    def __init__(self, linear: torch.nn.Linear, seen: Any) -> None:
        super().__init__()
        self.by_token = linear.in_features > 2 * linear.out_features
        self.centre = seen.mean(0) * (not self.by_token)
        self.scale = (seen - self.centre).abs().amax(0).clamp(min=1e-3) ** (0 if self.by_token else -0.5)
        self.weight = torch.nn.Parameter((linear.weight / self.scale).T.contiguous())
        self.bias = linear(self.centre).detach()

    def forward(self, inputs: Any) -> Any:
        if not self.by_token:
            return ((inputs - self.centre) * self.scale) @ self.weight + self.bias
        largest = inputs.amax(-1, keepdim=True).clamp(min=1)
        return (inputs / largest) @ self.weight * largest + self.bias


def export(module: Any, forward: Callable[[Any, Any], Any], reader: Reader, folder: Path, vectors: bool) -> None:
    """Write those exports that give the model's results. The module is used up."""
    if sum(parameter.numel() for parameter in module.parameters()) > _MAX_PARAMETERS:
        return
    encodings = [encoding for _, encoding in reader.read([*_PROBES, "\n".join(_PROBES)])]
    whole, probes = _Whole(module, forward).eval(), [encoding.ids for encoding in encodings]
    with torch.no_grad():
        with _inputs_seen(module) as seen:
            expected = np.concatenate([whole(torch.tensor([ids])).numpy() for ids in probes])
        for name, inputs in seen.items() if vectors else ():
            module.set_submodule(name, _Levelled(module.get_submodule(name), torch.cat(inputs)))

    trial = folder / "trial"

    def results(coarse: bool) -> Array:
        session, copies = open_session(trial, coarse), 1 if coarse else 2
        return np.array([session.run(None, {"ids": [ids] * copies})[0][-1] for ids in probes])

    # Exporters fail on unusual architectures in every way there is. Those models stay in torch.
    with _silence(), suppress(Exception):
        shapes: Any = {"input_names": ["ids"], "dynamic_axes": {"ids": {0: "texts", 1: "length"}}}
        torch.onnx.export(whole, (torch.tensor(probes[:1]),), trial, dynamo=False, opset_version=18, **shapes)
        if np.allclose(results(coarse=False), expected, atol=1e-3):
            trial.replace(folder / EXACT)
        if vectors and (folder / EXACT).exists():
            from onnxruntime.quantization import quantize_dynamic

            # Weights of 7 bits, or sums overflow on processors without VNNI.
            quantize_dynamic(folder / EXACT, trial, ["MatMul"], per_channel=True, reduce_range=True)
            if (results(coarse=True) * expected).sum(axis=1)[list(map(robust, encodings))].min() >= _COSINE:
                trial.replace(folder / COARSE)
    trial.unlink(missing_ok=True)


@contextmanager
def _inputs_seen(module: Any) -> Iterator[dict[str, list[Any]]]:
    """What each linear layer is given, by its name."""
    seen: dict[str, list[Any]] = {}
    hooks = [
        layer.register_forward_pre_hook(lambda _, x, name=name: seen.setdefault(name, []).append(x[0].flatten(0, -2)))
        for name, layer in module.named_modules()
        if type(layer) is torch.nn.Linear
    ]
    yield seen
    for hook in hooks:
        hook.remove()


@contextmanager
def _silence() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
