"""TempBalance (Zhou et al. 2023; Liu et al. 2024): higher learning rates for the blocks that are less trained."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal

import torch


def hill_alpha(weight: torch.Tensor) -> float:
    """How light the tail of a matrix's spectrum is, from its upper half. A convolution pools its kernel's positions."""
    matrices = weight.detach().float().flatten(2).permute(2, 0, 1) if weight.dim() > 2 else weight.detach().float()
    eigenvalues = torch.linalg.svdvals(matrices).flatten().double().square().sort().values
    tail = eigenvalues[len(eigenvalues) // 2 :]
    spread = float((tail / tail[0]).log().sum())
    return 1 + len(tail) / spread if 1e-3 < spread < math.inf else math.nan  # a flat or empty spectrum has none


class TempBalance:
    """Scales each block's learning rate inside `optimizer.step()`, and nowhere else, so any schedule goes on as it is.

    A block is all under a numbered module, such as `layers.3`; what lies outside keeps its rate. With `map="sigmoid"`,
    factors lie within 10 to the power of -below / 2 and above / 2; with `"linear"`, from 0.5 to 1.5.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        map: Literal["sigmoid", "linear"] = "sigmoid",
        every: int = 100,
        below: float = 1,
        above: float = 1,
    ) -> None:
        self._map, self._every, self._below, self._above = map, every, below, above
        self._block_of: dict[torch.Tensor, str] = {}
        self._matrices: dict[str, list[torch.Tensor]] = defaultdict(list)
        embeddings = {module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)}
        for name, parameter in model.named_parameters():
            if block := re.match(r"(?:.*?\.)??\d+(?=\.)", name):
                self._block_of[parameter] = block[0]
                if parameter.dim() > 1 and parameter.requires_grad and parameter not in embeddings:
                    self._matrices[block[0]].append(parameter)
        if map not in ("sigmoid", "linear") or every < 1 or len(self._matrices) < 2:
            raise ValueError(
                "TempBalance needs the map sigmoid or linear, and two or more numbered blocks, as in a ModuleList."
            )
        self.factors, self._steps = dict.fromkeys(self._matrices, 1.0), 0
        self._groups: list[dict[str, Any]] | None = None
        optimizer.register_step_pre_hook(self._split)
        optimizer.register_step_post_hook(self._join)

    def factors_for(self, alphas: Mapping[str, float]) -> dict[str, float]:
        """For blocks with these alphas."""
        known = [alpha for alpha in alphas.values() if math.isfinite(alpha)]

        def factor(alpha: float) -> float:
            if not math.isfinite(alpha) or max(known) == min(known):
                return 1.0
            if self._map == "linear":
                return 0.5 + (alpha - min(known)) / (max(known) - min(known))
            gap = alpha - sum(known) / len(known)
            return float(10 ** ((self._above if gap > 0 else self._below) * math.tanh(5 * gap) / 2))

        return {block: factor(alpha) for block, alpha in alphas.items()}

    def state_dict(self) -> dict[str, Any]:
        """To save with the optimizer's."""
        return {"steps": self._steps, "factors": dict(self.factors)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from there."""
        self._steps, self.factors = state["steps"], {block: state["factors"][block] for block in self.factors}

    def _split(self, optimizer: torch.optim.Optimizer, *_arguments: Any) -> None:
        if self._steps % self._every == 0:
            alphas = {
                block: torch.tensor(list(map(hill_alpha, matrices))).nanmean().item()
                for block, matrices in self._matrices.items()
            }
            self.factors = self.factors_for(alphas)
        self._groups, parts = self._groups or optimizer.param_groups, []  # a step that failed was never joined
        for number, group in enumerate(self._groups):
            by_factor = defaultdict(list)
            for parameter in group["params"]:
                by_factor[self.factors.get(self._block_of.get(parameter, ""), 1.0)].append(parameter)
            parts += [
                group | {"params": some, "lr": group["lr"] * factor, "_of": number}
                for factor, some in by_factor.items()
            ]
        optimizer.param_groups = parts

    def _join(self, optimizer: torch.optim.Optimizer, *_arguments: Any) -> None:
        assert self._groups
        for part in optimizer.param_groups:  # some optimizers count their steps there
            self._groups[part["_of"]].update({key: part[key] for key in part.keys() - {"params", "lr", "_of"}})
        optimizer.param_groups, self._groups, self._steps = self._groups, None, self._steps + 1
