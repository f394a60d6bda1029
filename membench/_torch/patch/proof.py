"""Tries swaps on a twin, under the checker, in 16 bits."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import Module
from torch.nn.attention import SDPBackend, sdpa_kernel

from membench._base.errors import first_line
from membench._base.interop import dtype_name
from membench._check.allowance import UNITS
from membench._check.arguments import Arguments
from membench._check.checker import Checker
from membench._check.expectation import wrong
from membench._check.given import Given
from membench._check.reference import Standard
from membench._check.trees import leaves
from membench._machine.devices import HOST, Device
from membench._record.row import Correctness
from membench._torch.backward import with_backward
from membench._torch.patch.calls import SERVED, within
from membench._torch.patch.kinds import TALLY
from membench._torch.patch.swaps import put_on, take_off
from membench._torch.patch.twins import Twins


class Trial(NamedTuple):
    twin: Module
    call: Callable[[Any, Tensor], Any]  # of the twin and x
    x: Tensor
    has_gradients: bool = True


class _LikeTheOriginal:
    """Each output and gradient may be twice as far from the exact one as the original's is, and a
    unit of roundoff more. Values have no allowances of their own: a key's bias, for one, has a
    gradient that is all rounding, and each way of computing it rounds differently."""

    def __init__(self, original: Any, exact: Any, unit: float) -> None:
        self._original, self._exact = (dict(leaves(x, "result")) for x in (original, exact))
        self._unit = unit

    def reference(self, *_: Any) -> list[Tensor]:
        return [x.detach().clone() for x in self._original.values()]

    @torch.no_grad()
    def __call__(self, result: Any) -> Correctness:
        for (path, exact), (_, got) in zip(self._exact.items(), leaves(result, ""), strict=True):
            what, original = (
                "a gradient" if "gradient" in path else "an output",
                self._original[path],
            )
            if (got.shape, got.dtype) != (original.shape, original.dtype):
                return wrong(f"{what} has another shape or dtype")
            size, theirs, ours = (
                float(x.norm())
                for x in (exact.float(), original.float() - exact, got.float() - exact)
            )
            if not ours <= 2 * theirs + self._unit * size:
                size = size or 1
                return wrong(
                    f"{what} is off by {ours / size:.2%}, and the original's by {theirs / size:.2%}"
                )
        return Correctness(True, True)


class _Calling(Module):
    """functional_call replaces weights only while it calls a module."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.twin, self.forward = trial.twin, partial(trial.call, trial.twin)


def in_float32(module: Module, *args: Any, **options: Any) -> Any:
    """Its weights are widened for this call, and still get their gradients."""
    weights = {name: weight.float() for name, weight in module.named_parameters()}
    return functional_call(module, weights, args, options)


def _swapped(trial: Trial, swaps: Mapping[Module, str], x: Tensor) -> Any:
    for module, kind in swaps.items():
        put_on(module, kind)
    try:
        with within(is_trial=True):
            result = trial.call(trial.twin, x)
        for module in swaps:
            if not (tally := vars(module)[TALLY])[SERVED]:
                raise NotImplementedError(next(iter(tally), "the model never calls it"))
        return result
    finally:
        for module in swaps:
            take_off(module)


def _checked(trial: Trial, swaps: Mapping[Module, str]) -> str | None:
    args: tuple[Any, ...] = (trial.x,)
    functions: list[Any] = [
        partial(trial.call, trial.twin),
        partial(_swapped, trial, swaps),
        lambda x: in_float32(_Calling(trial), x.float()),
    ]
    if trial.has_gradients:
        functions, args, *_ = with_backward(functions, args)
    original, swapped, exact = functions
    device = Device.at(HOST if trial.x.is_cpu else trial.x.device.index)
    rule = _LikeTheOriginal(original(*args), exact(*args), UNITS[dtype_name(trial.x.dtype)])
    expected = Given(Arguments(args), device, Standard(rule.reference, rule=rule)).expectation()
    return Checker(partial(partial, swapped), expected).first_call().correctness.fault


def fault_of(
    make: Callable[[Twins], Trial], twins: Twins, kinds: Mapping[Module, str]
) -> str | None:
    """`kinds` has the swap for each module whose twin is to get one."""
    device = twins.device
    try:
        with (
            torch.inference_mode(False),
            torch.autocast(device.type, enabled=False),
            torch.cuda.device(device if device.type == "cuda" else -1),
            sdpa_kernel(SDPBackend.MATH),  # cuDNN's plans would take longer than all the rest
        ):
            trial = make(twins)
            fault = _checked(trial, {twins.made[module]: kind for module, kind in kinds.items()})
    except NotImplementedError as error:
        return first_line(error)
    except Exception as error:  # code that has changed may fail in any way
        return f"it could not be checked: {type(error).__name__}: {first_line(error)}"
    return fault and f"it fails the check: {fault}"
