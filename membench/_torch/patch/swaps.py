"""The table of swaps, and putting one on a module or taking it off."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, wraps
from types import MethodType
from typing import Any, NamedTuple

from torch.nn import Module

from membench._torch.patch import causal_lm, gpt2, llama, norms
from membench._torch.patch.calls import Swap, count, with_own_code
from membench._torch.patch.generation import kept_steps
from membench._torch.patch.kinds import TALLY, class_of, has_foreign, is_ours


class Entry(NamedTuple):
    gives: str
    methods: Mapping[str, Swap]


SWAPS = {
    "layer norm": Entry("layer_norm", {"forward": norms.layer_norm}),
    "rms norm": Entry("rms_norm", {"forward": norms.rms_norm}),
    "llama norm": Entry("rms_norm", {"forward": norms.llama_norm}),
    "llama mlp": Entry("swiglu or geglu, and matmul", {"forward": llama.mlp}),
    "llama attention": Entry("rope, attention and matmul", {"forward": llama.attention}),
    "llama layer": Entry("one node for all its parts, or add_rms_norm", {"forward": llama.layer}),
    "gpt2 mlp": Entry("bias_gelu and matmul", {"forward": gpt2.mlp}),
    "gpt2 attention": Entry("attention and matmul", {"forward": gpt2.attention}),
    "gpt2 layer": Entry("one node for all its parts, or add_layer_norm", {"forward": gpt2.layer}),
    "head": Entry("linear_cross_entropy and matmul", {"forward": causal_lm.head}),
    "causal lm": Entry(
        "its head's loss, and a captured step for generate",
        {"forward": causal_lm.forward, "generate": causal_lm.generate},
    ),
    "causal lm, in training": Entry("its head's loss", {"forward": causal_lm.forward}),
}
_REPLICATE = "_replicate_for_data_parallel"


@cache
def _method(cls: type, name: str, swap: Swap) -> Callable[..., Any]:
    """One for each class, so that layers share what torch.compile makes of it."""

    @with_own_code
    @wraps(getattr(cls, name))
    def membench_swap(module: Module, *args: Any, **options: Any) -> Any:
        if TALLY in module.__dict__:  # after an undo, somebody's wrapper may still call this
            result = swap(module, *args, **options)
            if not isinstance(result, str):
                return result
            count(module, result)
        return getattr(cls, name)(module, *args, **options)

    # Trainer and generate read the signature; accelerate would follow __wrapped__ past the swap.
    vars(membench_swap)["__signature__"] = inspect.signature(vars(membench_swap).pop("__wrapped__"))
    return membench_swap


def _our_methods(module: Module) -> dict[str, Any]:
    return {name: own.__func__ for name, own in vars(module).items() if is_ours(own)}


def _replicate_for_data_parallel(module: Module) -> Module:
    """torch's shallow copy would call the first GPU's module."""
    replica: Module = getattr(type(module), _REPLICATE)(module)
    functions = _our_methods(module) | {_REPLICATE: _replicate_for_data_parallel}
    vars(replica).update({name: MethodType(f, replica) for name, f in functions.items()})
    return replica


def put_on(module: Module, kind: str) -> None:
    functions = {_REPLICATE: _replicate_for_data_parallel}
    for name, swap in SWAPS[kind].methods.items():
        if not has_foreign(module, name):
            functions[name] = _method(class_of(module), name, swap)
    vars(module).update(
        {name: MethodType(function, module) for name, function in functions.items()}
    )
    vars(module).setdefault(TALLY, Counter())


def take_off(module: Module) -> None:
    for name in (*_our_methods(module), _REPLICATE, TALLY):
        vars(module).pop(name, None)
    kept_steps.pop(module, None)
