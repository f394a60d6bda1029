"""What the workloads that take their operands, references and rivals from torch share."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from membench._base.interop import dtype_name
from membench._check.arguments import Arguments
from membench._check.expectation import Function
from membench._check.given import Given
from membench._check.reference import Rule, Standard
from membench._machine.devices import Device
from membench._workloads.problem import Candidate, Case, Plans, Problem
from membench._workloads.traffic import modelled_bytes

# An unfused chain rounds after every step, so 16-bit dtypes need more room than compare gives.
RTOL = {"float32": 1e-4, "float16": 2**-8, "bfloat16": 2**-5}


def normal_draws(case: Case, device: Device) -> Callable[..., Tensor]:
    """From a shape to a random operand. The same case gets the same sequence."""
    generator = torch.Generator(device.label).manual_seed(0)
    return partial(
        torch.randn, generator=generator, device=device.label, dtype=getattr(torch, case.dtype)
    )


def wider(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.dtype == torch.float32 else tensor.float()


def widened(function: Function) -> Function:
    """A reference: the same steps in a wider dtype, rounded once. A loss stays in float32."""

    def reference(*operands: Tensor) -> Any:
        results = function(*(wider(x) if x.is_floating_point() else x for x in operands))
        return tree_map(lambda x: x.to(operands[0].dtype if x.ndim else torch.float32), results)

    return reference


def compiled(function: Function, backends: Collection[str]) -> dict[str, Function]:
    """Specialised to this case's shapes. Without the reset, torch would stop compiling after a few
    cases and run eagerly."""
    if "compiled" not in backends:
        return {}
    torch.compiler.reset()
    return {"compiled": torch.compile(function, dynamic=False, fullgraph=True)}


def variants_of(function: Function, plans: Plans) -> dict[str, Function]:
    return {f"membench {name}": partial(function, variant=v) for name, v in plans.variants.items()}


def problem_of(
    operands: Iterable[Tensor],
    reference: Function,
    functions: Mapping[str, Function],  # by back end, then a space and the variant if it has one
    plans: Plans,
    device: Device,
    backends: Collection[str],
    rule: Rule | None = None,
    baseline: Function | None = None,
    **facts: Any,
) -> Problem:
    """With a `baseline`, each value has its own allowance, as wide as that one's errors need."""
    arguments = Arguments(tuple(operands))
    first = arguments.values[0]
    rtol = None if baseline else RTOL[dtype_name(first.dtype)] if first.is_floating_point() else 0
    candidates = []
    for who, function in functions.items():
        backend, _, variant = who.partition(" ")
        if backend in backends:
            model = modelled_bytes if backend == "unfused" else None
            candidates.append(Candidate(backend, function, variant or None, model=model))
    given = Given(arguments, device, Standard(reference, rtol, rule=rule, baseline=baseline))
    return Problem(given, candidates, plans.bytes, plans.flops, plans.left_out, **facts)
