"""The costs of `torch.ops.membench`, by the op table."""

import math
from typing import Any

from membench import _core
from membench._base.operators import argument_names, writing_name
from membench._profile.trace.cost import Cost, table_cost
from membench._profile.trace.product_costs import attention_backward_flops
from membench._profile.trace.tensors import Operands

_PREFIX = "membench::"
OPS_OF_WRITERS = {_PREFIX + writing_name(op): _PREFIX + op for op in _core.ALL_OPS}


def _described(op: str, given: Operands, inputs: int, **settings: Any) -> Cost:
    specs = (x and (x.shape, x.dtype) for x in map(given.tensors.get, range(inputs)))
    found = _core.describe(op, *specs, **settings)
    numel = math.prod(found["outputs"][0][0])
    return Cost(found["bytes"], found["flops"], numel, given.tensors[0].itemsize)


def operator(name: str, given: Operands) -> Cost:
    """Its settings change next to nothing, and text ones are not recorded."""
    facts = _core.ALL_OPS[op := name.removeprefix(_PREFIX)]
    settings = {"alpha": 1} if facts["takes_alpha"] else {}
    return _described(op, given, facts["input_count"], **settings)


def qkv(name: str, given: Operands) -> Cost:
    x, weight = given.tensors[0], given.tensors[1]
    moved, flops = table_cost("matmul", x.shape, weight.shape[::-1])
    return Cost(moved * x.itemsize, flops, x.numel // x.shape[-1] * weight.shape[0], x.itemsize)


def attention(name: str, given: Operands) -> Cost | None:
    names = argument_names(name.removeprefix(_PREFIX))
    key_range, causal, last = map(names.index, ("key_range", "causal", "aligns_last"))
    if key_range in given.tensors or causal not in given.values:
        return None
    cost = _described(
        "attention", given, 3, causal=given.is_set(causal), aligns_last=given.is_set(last)
    )
    if not name.endswith("backward"):
        return cost
    return cost._replace(bytes=2 * cost.bytes, flops=attention_backward_flops(cost.flops))
