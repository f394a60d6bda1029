"""Attention, and a transformer block. A shape is batch, heads, seq and dim."""

import itertools
import math

from membench import _core
from membench._machine.devices import Device
from membench._workloads.problem import Case
from membench._workloads.suites import Flags, Suite, expand

DTYPES = ["float16", "bfloat16"]
DIMS = ["64", "128"]
_VARIANTS = _core.PRODUCT_OPS["attention"]["gpu_variants"]
_LENGTHS = [512, 1024, 2048, 4096, 8192, 16384]
PARTS = {
    "full": (["attention"], _LENGTHS),
    "causal": (["attention_causal"], _LENGTHS),
    "dropout": (["attention_dropout", "attention_causal_dropout"], [4096]),
    "block": (["block"], [4096]),
    "backward": (["attention_backward", "attention_causal_backward"], [4096]),
}
_TOKENS = 16384  # in a batch
_MLP_WIDTH = 4  # times the model's
_REFERENCE_BYTES = 2**30  # attention's, which works on a part of the scores at a time


def _case(op: str, dtype: str, shape: tuple[int, ...], variants: tuple[str, ...]) -> Case:
    workload, elements = "attention", 4 * math.prod(shape)
    if op.endswith("backward"):
        workload, elements = "attention_backward", 2 * elements
    elif op == "block":
        workload, elements = op, 2 * elements + (4 + 2 * _MLP_WIDTH) * (shape[1] * shape[3]) ** 2
    size = elements * _core.DTYPES[dtype]["size"]
    spare = 8 * size + _REFERENCE_BYTES
    return Case(workload, op, dtype, shape, size, size, spare, variants, {"mlp_width": _MLP_WIDTH})


def _cases(flags: Flags, _: Device) -> list[Case]:
    dims, variants = expand(flags["dim"], DIMS), expand(flags["variant"], _VARIANTS)
    cases = []
    for dtype, part in itertools.product(
        expand(flags["dtype"], DTYPES), expand(flags["part"], PARTS)
    ):
        ops, lengths = PARTS[part]
        for op, dim, seq in itertools.product(ops, dims, flags["seq"] or lengths):
            shape = flags["batch"] or max(1, _TOKENS // seq), flags["heads"], seq, int(dim)
            cases.append(_case(op, dtype, shape, variants))
    return cases


SUITE = Suite(["membench", "flash", "cudnn", "unfused", "torch", "compiled"], _cases)
