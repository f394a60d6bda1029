"""The fused ops of a transformer, forward and backward together."""

import itertools
from collections.abc import Iterator

from membench import _core
from membench._base.errors import BadInput
from membench._machine.devices import Device
from membench._workloads.problem import Case
from membench._workloads.suites import Flags, Suite, expand, refuse_copy_alone
from membench._workloads.suites.fused import DTYPES, INPUT_BYTES

# How many arrays of the first input's size a step reads or writes.
PASSES = {
    "layer_norm": 5,
    "rms_norm": 5,
    "add_layer_norm": 8,
    "add_rms_norm": 8,
    "softmax": 5,
    "bias_gelu": 5,
    "swiglu": 8,
    "geglu": 8,
    "rope": 5,
    "cross_entropy": 3,
}
OPS = [*PASSES, "linear_cross_entropy"]
HEADS, KEY_HEADS = 32, 8


def _shapes(flags: Flags, op: str, size: int) -> Iterator[tuple[int, ...]]:
    if op == "linear_cross_entropy":
        lengths = flags["rows"] or [8192], flags["classes"] or [128_256], flags["width"] or [2048]
        yield from itertools.product(*lengths)
    elif op == "cross_entropy":
        yield from itertools.product(flags["rows"] or [4096], flags["classes"] or [128_256, 50_257])
    else:
        for width in flags["width"] or [4096]:
            if op == "rope" and width % (2 * HEADS):
                raise BadInput(f"rope has {HEADS} heads, so a width is a multiple of {2 * HEADS}")
            yield from (
                (rows, width) for rows in flags["rows"] or [-(-INPUT_BYTES // (width * size))]
            )


def _cases(flags: Flags, _: Device) -> list[Case]:
    refuse_copy_alone(flags)
    cases = []
    for op, dtype in itertools.product(expand(flags["op"], OPS), expand(flags["dtype"], DTYPES)):
        size = _core.DTYPES[dtype]["size"]
        for shape in _shapes(flags, op, size):
            rows, columns, *width = shape
            array = size * rows * columns
            moved = 2 * size * (rows + columns) * width[0] if width else PASSES[op] * array
            # The reference keeps several arrays in a wider dtype, for its backward pass.
            memory = moved, 2 * moved, 5 * moved + 12 * array
            cases.append(Case("training", f"{op}+backward", dtype, shape, *memory))
    return cases


SUITE = Suite(["membench", "torch", "compiled", "liger", "copy"], _cases)
