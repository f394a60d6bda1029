"""Copies of modules to try swaps on: the same classes and settings, with random weights and no
hooks. So a model may be anywhere, even sharded or on the meta device, and is never run."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from membench._torch.patch.kinds import TALLY, class_of, kind_of, layers_of, settings_of

_MOST_WORDS = 1024
_NEVER_FULL = 2**20  # a sliding window


def likeness_of(module: nn.Module) -> Hashable:
    """Modules that are alike in this have the same twin."""
    shapes = [x.shape for x in module.parameters()]
    return *map(settings_of, module.modules()), *shapes


class Twins:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.made: dict[nn.Module, nn.Module] = {}  # by their originals
        self._generator = torch.Generator(device).manual_seed(0)
        self._replaced: dict[nn.Module, nn.Module] = {}

    def draw(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self.device, dtype=self.dtype)

    def _weight(self, *shape: int) -> nn.Parameter:
        values = self.draw(*shape)
        return nn.Parameter(values.mul_(max(shape) ** -0.5) if len(shape) > 1 else values / 4 + 0.5)

    def of(self, original: Any, config: Any = None) -> Any:
        module = self._replaced.get(original, original)
        module = getattr(module, "base_layer", module)  # an adapter is called, never swapped
        if isinstance(module, nn.Linear) and kind_of(module) != "linear":  # nor is a quantized one
            has_bias = module.bias is not None
            module = nn.Linear(module.in_features, module.out_features, has_bias, "meta")
        twin: Any = object.__new__(class_of(module))
        own = {n: x for n, x in vars(module).items() if n != TALLY and not hasattr(type(twin), n)}
        vars(twin).update(own | ({"config": config} if config and "config" in own else {}))
        nn.Module.__init__(twin)
        for name, x in module._parameters.items():
            twin._parameters[name] = None if x is None else self._weight(*x.shape)
        for name, x in module._buffers.items():
            twin._buffers[name] = x
            if x is not None and x.is_floating_point():
                twin._buffers[name] = self.draw(*x.shape).float().sigmoid()
        twin._modules.update({name: self.of(x, config) for name, x in module._modules.items()})
        self.made[original] = twin
        return twin.eval()

    def of_model(self, model: Any, trunk: Any, layers: Sequence[nn.Module]) -> Any:
        """With only those layers, and a small vocabulary that is as well aligned as its own."""
        config = copy.deepcopy(trunk.config)
        words = min(config.vocab_size, _MOST_WORDS + config.vocab_size % 8)
        config.update({"vocab_size": words, "num_hidden_layers": len(layers)})
        config.update({"output_hidden_states": False, "output_attentions": False})
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: len(layers)]
        if getattr(config, "sliding_window", None):
            config.sliding_window = _NEVER_FULL
        self._replaced = {
            layers_of(trunk): nn.ModuleList(layers),
            trunk.get_input_embeddings(): nn.Embedding(words, config.hidden_size, device="meta"),
        }
        if model is not trunk:
            self._replaced[model.lm_head] = nn.Linear(config.hidden_size, words, False, "meta")
        twin = self.of(model, config)
        for module in twin.modules():
            if hasattr(module, "layer_idx"):
                module.layer_idx = 0
        return twin
