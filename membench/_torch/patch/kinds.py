"""The classes that are known, and whether a module is just what its class makes it."""

from collections.abc import Hashable
from types import FunctionType, MethodType
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules import module as every_module

TALLY = "_membench_calls"  # an attribute of each swapped module
_LLAMA_PARTS = {
    "RMSNorm": "llama norm",
    "MLP": "llama mlp",
    "Attention": "llama attention",
    "DecoderLayer": "llama layer",
    "Model": "trunk",
    "ForCausalLM": "causal lm",
}
_GPT2_PARTS = {
    "MLP": "gpt2 mlp",
    "Attention": "gpt2 attention",
    "Block": "gpt2 layer",
    "Model": "trunk",
    "LMHeadModel": "causal lm",
}
GELUS = {"gelu": "none", "gelu tanh": "tanh"}  # and each one's `approximate`
_FAMILIES = dict.fromkeys(["Llama", "Mistral", "Qwen2", "Qwen3"], _LLAMA_PARTS)
KINDS = {
    "torch.nn.modules.normalization.LayerNorm": "layer norm",
    "torch.nn.modules.normalization.RMSNorm": "rms norm",
    "torch.nn.modules.linear.Linear": "linear",
    "torch.nn.modules.dropout.Dropout": "dropout",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.pytorch_utils.Conv1D": "conv1d",
    "transformers.activations.SiLUActivation": "silu",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu tanh",
    "transformers.activations.NewGELUActivation": "gelu tanh",
    **{
        f"transformers.models.{family.lower()}.modeling_{family.lower()}.{family}{part}": kind
        for family, parts in (_FAMILIES | {"GPT2": _GPT2_PARTS}).items()
        for part, kind in parts.items()
    },
}
# transformers leaves these on, and they change no value.
_HARMLESS_HOOKS = {"output_capturing_hook", "make_inputs_require_grads"}
_SETTINGS = (bool, int, float, str, tuple, type(None))


def name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def class_of(module: Module) -> type:
    """FSDP gives each module that it shards a subclass, which computes the same."""
    cls = type(module)
    return cls.__bases__[1] if cls.__module__.startswith("torch.distributed.fsdp") else cls


def kind_of(module: Module) -> str | None:
    return KINDS.get(name_of(class_of(module)))


def layers_of(trunk: Any) -> Any:
    return trunk.h if hasattr(trunk, "h") else trunk.layers


def is_swapped(module: Module) -> bool:
    return TALLY in module.__dict__


def is_ours(method: Any) -> bool:
    """By its code's name, which functools.wraps does not copy to somebody's wrapper."""
    is_bound = isinstance(method, MethodType) and isinstance(method.__func__, FunctionType)
    return is_bound and method.__func__.__code__.co_name == "membench_swap"


def has_foreign(module: Module, method: str) -> bool:
    """Whether somebody else has set that method on it."""
    own = module.__dict__.get(method)
    if own is None or is_ours(own):
        return False
    return getattr(own, "__func__", None) is not getattr(type(module), method)


def _hook_tables(module: Module) -> tuple[Any, ...]:
    return (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )


def hooks_of(module: Module) -> list[Any]:
    hooks = (hook for table in _hook_tables(module) for hook in table.values())
    return [hook for hook in hooks if getattr(hook, "__name__", "") not in _HARMLESS_HOOKS]


def is_watched(module: Module) -> bool:
    return bool(hooks_of(module)) or has_foreign(module, "forward")


def all_modules_are_hooked() -> bool:
    return bool(
        every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
    )


def is_ordinary(tensor: object) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)


def plain_kind(module: Module) -> str | None:
    """Its kind, if nobody could tell that its work was done without calling it."""
    for table in _hook_tables(module):
        if table:
            return None
    for parameter in module._parameters.values():
        if parameter is not None and not is_ordinary(parameter):
            return None
    if all_modules_are_hooked() or has_foreign(module, "forward"):
        return None
    return KINDS.get(name_of(type(module)))


def settings_of(module: Module) -> Hashable:
    """What its code may depend on, other than tensors and its place among the layers."""
    own = vars(module).items()
    return type(module), *(x for x in own if type(x[1]) in _SETTINGS and x[0] != "layer_idx")
