"""Which of torch's modules among the arguments cannot be copied."""

from types import MethodType
from typing import Any

from membench import _core
from membench._base.interop import is_a
from membench._check.arrays import locate
from membench._check.trees import flattened, is_module, leaves


def _is_bound_to_itself(module: Any) -> bool:
    """As by torch.compile or a script: a copy would still run on the first one's weights."""
    own = vars(module)
    return (
        is_a(module, "torch.jit", "ScriptModule")
        or any(own.get(name) for name in ("forward", "_compiled_call_impl"))
        or any(isinstance(value, MethodType) for value in own.values())
    )


def _can_be_copied(module: Any) -> bool:
    if any(map(_is_bound_to_itself, module.modules())):
        return False
    try:
        arrays = {layout for leaf in flattened(module) if (layout := locate(leaf))}
    except (TypeError, ValueError):  # such as a quantized, sharded or lazy weight
        return False
    devices, size = {x.device for x in arrays}, sum(x.distinct_bytes for x in arrays)
    return len(devices) <= 1 and all(4 * size < _core.free_bytes(device) for device in devices)


def left_alone(values: tuple[Any, ...]) -> set[int]:
    """The ids of such modules, and of their tensors, which other arguments may share."""
    found = [leaf for _, leaf in leaves(values, "", enters_modules=False) if is_module(leaf)]
    kept = [module for module in found if not _can_be_copied(module)]
    return {id(x) for module in kept for x in (module, *module.parameters(), *module.buffers())}
