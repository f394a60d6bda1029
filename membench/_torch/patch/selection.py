"""Puts the candidates through their trials, and keeps those that pass."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import torch
from torch.nn import Module

from membench._machine.devices import why_no_gpu
from membench._torch.patch import calls, trials
from membench._torch.patch.kinds import is_swapped, kind_of, layers_of
from membench._torch.patch.proof import Trial, fault_of
from membench._torch.patch.twins import Twins, likeness_of


def trial_device(model: Module) -> torch.device | None:
    if calls.KERNELS_RUN_ON != "cuda":
        return torch.device(calls.KERNELS_RUN_ON)
    if why_no_gpu() or not torch.cuda.is_available():
        return None
    places = (x.device for x in model.parameters() if x.is_cuda)
    return next(places, None) or torch.device("cuda", torch.cuda.current_device())


class Selection:
    def __init__(self, kinds: dict[Module, str]) -> None:
        self.kinds = kinds  # of the modules to swap
        self.reasons: dict[Module, str] = {}  # of those that are left alone
        self._faults: dict[Hashable, str | None] = {}

    def leave(self, module: Module, reason: str | None) -> None:
        if reason:
            self.kinds.pop(module, None)
            self.reasons[module] = reason

    def _fault(self, subject: Module, make: partial[Trial], swapped: list[Module]) -> str | None:
        """Subjects that are alike share one trial."""
        kinds = {module: self.kinds[module] for module in swapped}
        key = make.func, likeness_of(subject), *map(kinds.get, subject.modules())
        if key not in self._faults:
            self._faults[key] = fault_of(make, self._twins(), kinds)
        return self._faults[key]

    def _inside(self, subject: Module) -> list[Module]:
        return [module for module in subject.modules() if module in self.kinds]

    def _try_layer(self, trunk: Module, layer: Module) -> None:
        """All of its swaps at once. Only if that fails, one after another, the layer's own last."""
        make, modules = partial(trials.of_layer, trunk, layer), self._inside(layer)
        if not all(map(is_swapped, modules)) and self._fault(layer, make, modules):
            kept: list[Module] = []
            for module in reversed(modules):
                self.leave(module, fault := self._fault(layer, make, [*kept, module]))
                kept += [module] * (not fault)

    def _try_model(self, model: Any) -> None:
        head, layer = model.lm_head, layers_of(model.base_model)[0]
        if head in self.kinds:
            self.leave(head, self._fault(model, partial(trials.of_head, model), [model, head]))
        swapped = [model, *self._inside(layer), *self._inside(head)]
        if fault := self._fault(model, partial(trials.of_generation, model, layer), swapped):
            self.leave(model, f"for generate, {fault}")
            if head in self.kinds:
                self.kinds[model] = "causal lm, in training"

    def _try_alone(self, module: Module, kind: str) -> None:
        if kind.endswith(("norm", "mlp")):
            make = partial(trials.of_norm if kind.endswith("norm") else trials.of_mlp, module)
            self.leave(module, self._fault(module, make, [module]))
        else:
            self.leave(module, "the model round it is unknown, or is left alone")

    def try_all(self, model: Module, device: torch.device) -> None:
        is_half = any(x.dtype == torch.float16 for x in model.parameters())
        self._twins = partial(Twins, device, torch.float16 if is_half else torch.bfloat16)
        trunks = [module for module in model.modules() if kind_of(module) == "trunk"]
        layers = [(trunk, layer) for trunk in trunks for layer in layers_of(trunk)]
        models: list[Any] = [x for x, kind in self.kinds.items() if kind == "causal lm"]
        wholes = [layer for _, layer in layers] + [model.lm_head for model in models]
        covered = {part for whole in wholes for part in whole.modules()}.union(models)
        for module, kind in [*self.kinds.items()]:
            if not is_swapped(module) and (kind.endswith("norm") or module not in covered):
                self._try_alone(module, kind)
        for trunk, layer in layers:
            self._try_layer(trunk, layer)
        for whole in models:
            self._try_model(whole)
