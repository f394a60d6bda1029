"""KernelBench's `Model` and `ModelNew`: built alike, run alike, and given new weights alike."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from membench._base.errors import BadInput
from membench._check.expectation import Function
from membench._check.trees import leaves
from membench._machine.devices import Device
from membench._torch.weights import Weights, twins

_STATISTICS = ("running_mean", "running_var")


def weights_of(model: torch.nn.Module) -> dict[str, Tensor]:
    """Its floats: parameters first, then buffers, then any that it has not registered."""
    named = [*model.named_parameters(), *model.named_buffers(), *leaves(model, "")]
    first_names = {id(x): (name, x) for name, x in reversed(named) if isinstance(x, Tensor)}
    kept = [(name, x) for name, x in named if first_names.get(id(x), [None])[0] == name]
    return {name: x for name, x in kept if x.is_floating_point() and x.numel()}


def statistics_of(weights: Weights) -> list[str]:
    return [name for name in weights if name.endswith(_STATISTICS)]


def training_step(model: Function, statistics: Weights, seed: int, device: Device) -> Function:
    """Every call starts from the same seed and statistics, and returns the new statistics too."""
    generators = [torch.default_generator]
    generators += [torch.cuda.default_generators[device.index]] if device.is_gpu else []
    live = list(statistics.values())

    def step(*inputs: Any) -> Any:
        for generator in generators:
            generator.manual_seed(seed)
        if not live:
            return model(*inputs)
        before = torch._foreach_mul(live, 1)  # one kernel copies them all
        try:
            output = model(*inputs)
            return dict(zip(statistics, torch._foreach_mul(live, 1), strict=True), output=output)
        finally:
            torch._foreach_copy_(live, before)

    return step


def _randomise(tensor: Tensor, start: float | None, seed: int) -> None:
    draws = torch.Generator(tensor.device if start is None else "cpu").manual_seed(seed)
    noise = (
        torch.rand(tensor.numel(), generator=draws, device=draws.device).view(tensor.shape) - 0.5
    )
    if start is None:
        tensor.mul_(noise.add_(1))
    else:
        tensor.copy_(start + noise * (abs(start) or 1))


class MatchedWeights:
    """A candidate's weights, by the reference's names. They match by value, from the one seed."""

    def __init__(self, reference: torch.nn.Module, candidate: object) -> None:
        learned = dict(reference.named_parameters())
        self._ours = weights_of(reference)
        self._ours = {
            n: x for n, x in self._ours.items() if n in learned or n.endswith(_STATISTICS)
        }
        own = weights_of(candidate) if isinstance(candidate, torch.nn.Module) else {}
        self._theirs = twins(self._ours, own)

    def statistics(self) -> Mapping[str, Tensor]:
        names = statistics_of(self._ours)
        for name in sorted(set(names) - self._theirs.keys()):
            raise BadInput(f"it holds nothing that starts as the model's {name}")
        return {name: self._theirs[name].view(self._ours[name].shape) for name in names}

    @torch.no_grad()
    def randomise(self, seed: int) -> bool:
        """Whether any changed. Random weights that the candidate holds in another form must stay.

        Constant ones that start alike end alike, since nothing tells which twin is whose."""
        changed = False
        for index, (name, ours) in enumerate(self._ours.items()):
            low, high = (float(bound) for bound in ours.aminmax())
            start, theirs = low if low == high else None, self._theirs.get(name)
            if theirs is not None or start is not None:
                _randomise(ours, start, seed + (index + 1 if start is None else hash(start) % 9973))
                changed = True
            if theirs is not None:
                theirs.copy_(ours.reshape(theirs.shape))
        return changed
