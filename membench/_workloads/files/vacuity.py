"""Could a problem's own inputs tell a right candidate from one that does nothing?"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor

from membench._base.units import listed
from membench._check.checker import Checker
from membench._check.expectation import Expectation, Function
from membench._check.trees import flattened, substitute
from membench._record.warnings import Caveat, caveat
from membench._workloads.files.inputs import Inputs


def _outputs(result: Any) -> list[Any]:
    kinds = Tensor | numpy.ndarray | numpy.generic | float
    return [leaf for leaf in flattened(result) if isinstance(leaf, kinds)]


def outline(result: Any) -> Any:
    """The same nest, in which each array holds only its mean, and takes no memory."""

    def mean_of(x: Any) -> Any:
        if isinstance(x, Tensor):
            return (
                (x.sum(dtype=torch.promote_types(x.dtype, torch.float32)) / x.numel())
                .to(x.dtype)
                .expand(x.shape)
            )
        return (
            numpy.broadcast_to(x.mean().astype(x.dtype), x.shape)
            if isinstance(x, numpy.ndarray)
            else x
        )

    return substitute(result, {id(x): mean_of(x) for x in _outputs(result)})


def _zero(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x.new_zeros(()).expand(x.shape)
    return (
        numpy.broadcast_to(numpy.zeros((), x.dtype), x.shape)
        if isinstance(x, numpy.ndarray)
        else type(x)(0)
    )


def _shortcuts(inputs: Inputs, means: Any) -> Iterator[tuple[str, Function]]:
    outputs = _outputs(means)
    zeros = substitute(means, {id(x): _zero(x) for x in outputs})
    yield "zeros", lambda *_: zeros
    yield "a constant", lambda *_: means
    for index, given in enumerate(inputs if len(outputs) == 1 else ()):
        if getattr(given, "shape", None) == numpy.shape(outputs[0]) != ():
            yield "the input", partial(lambda index, *arguments: arguments[index], index)


def vacuity(expected: Expectation, inputs: Inputs, means: Any) -> list[Caveat]:
    """`means` is the outline of the result for another seed."""
    passing = [
        name
        for name, shortcut in (_shortcuts(inputs, means) if _outputs(means) else ())
        if Checker(partial(partial, shortcut), expected).first_call().correctness.passed
        is not False
    ]
    if not passing:
        return []
    names = listed(list(dict.fromkeys(passing)), "or")
    return [caveat("vacuous", f"on the problem's own inputs, {names} would pass")]
