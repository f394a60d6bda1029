"""Calls the `solve` of a .cu or .c file as a candidate. docs/checking.md has the convention."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from membench._base.errors import BadInput
from membench._base.units import counted
from membench._check.expectation import Function
from membench._check.trees import flattened, substitute
from membench._loader.kernel import Kernel
from membench._workloads.files.inputs import Inputs
from membench._workloads.files.problem import ProblemFile


def _is_array(value: object) -> bool:
    return isinstance(value, Tensor | numpy.ndarray)


def _contiguous(value: Any) -> Any:
    if isinstance(value, numpy.ndarray):
        return numpy.ascontiguousarray(value)
    return value.contiguous() if isinstance(value, Tensor) else value


def _empty_like(model: Any, device: str) -> Any:
    if isinstance(model, Tensor):
        return torch.empty(model.shape, dtype=model.dtype, device=device)
    return numpy.empty(numpy.shape(model), numpy.asarray(model).dtype)


def _sizes(names: Sequence[str], problem: ProblemFile, shape: Sequence[int]) -> list[Any]:
    known = {n: v for n, v in vars(problem.module).items() if isinstance(v, numbers.Real)}
    if all(name in known for name in names):
        return [known[name] for name in names]
    if len(names) in (1, len(shape)):
        return list(shape) if len(names) > 1 else [int(numpy.prod(shape))]
    raise BadInput(
        f"its sizes, {', '.join(names)}, must be named after the problem's globals "
        f"({', '.join(known) or 'none'}), or be the first input's "
        f"{len(shape)} lengths or its size"
    )


def native_candidate(kernel: Kernel, problem: ProblemFile, inputs: Inputs, result: Any) -> Function:
    """`result` is the reference's, whose tensors may be on the meta device."""
    given, weights = flattened(inputs), list(problem.weights.values())
    # What works in place hands back nothing.
    outputs = [x for x in flattened(result) if _is_array(x) or isinstance(x, numbers.Number)]
    fixed = [*given, *weights, *outputs]
    pointers = sum(parameter.is_pointer for parameter in kernel._parameters)
    arrays = sum(map(_is_array, given))
    if pointers != arrays + len(weights) + len(outputs):
        parts = [
            counted(arrays, "input"),
            counted(len(weights), "weight"),
            counted(len(outputs), "output"),
        ]
        raise BadInput(f"solve takes {counted(pointers, 'pointer')}, for {', '.join(parts)}")
    names = [parameter.name for parameter in kernel._parameters[len(fixed) :]]
    sizes = _sizes(names, problem, next((x.shape for x in given if _is_array(x)), ()))
    device = problem.device.label
    if names:
        print("solve gets", ", ".join(map("{}={}".format, names, sizes)))

    def solve(*arguments: Any) -> Any:
        made = [_empty_like(model, device) for model in outputs]
        kernel(*map(_contiguous, [*flattened(arguments), *weights]), *made, *sizes)
        return substitute(result, {id(old): new for old, new in zip(outputs, made, strict=True)})

    return solve
