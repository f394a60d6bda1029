"""Finds where a model's GPU time goes, makes it faster, and judges kernels fairly.

The public interface is ``__all__``, ``membench.optim`` and ``membench.autotune``, and no more.
"""

import importlib
from typing import TYPE_CHECKING

from membench._torch.arrival import await_torch as _await_torch

if TYPE_CHECKING:
    from membench import autotune as autotune
    from membench import optim as optim
    from membench._bench.api import compare, measure
    from membench._bench.patching import patch
    from membench._bench.tracing import trace
    from membench._core import (
        DeviceError,
        add_layer_norm,
        add_rms_norm,
        attention,
        bias_gelu,
        copy,
        cross_entropy,
        dot,
        geglu,
        layer_norm,
        matmul,
        qkv,
        reduction_sum,
        rms_norm,
        rope,
        scale,
        softmax,
        swiglu,
        transpose,
        triad,
        vector_add,
        view,
    )
    from membench._loader.kernel import load_kernel
    from membench._show.patch import Patch
    from membench._show.results import Comparison, Result, load
    from membench._show.trace.result import Trace
    from membench._torch.operators.linear_loss import linear_cross_entropy

__all__ = [
    "Comparison",
    "DeviceError",
    "Patch",
    "Result",
    "Trace",
    "add_layer_norm",
    "add_rms_norm",
    "attention",
    "bias_gelu",
    "compare",
    "copy",
    "cross_entropy",
    "dot",
    "geglu",
    "layer_norm",
    "linear_cross_entropy",
    "load",
    "load_kernel",
    "matmul",
    "measure",
    "patch",
    "qkv",
    "reduction_sum",
    "rms_norm",
    "rope",
    "scale",
    "softmax",
    "swiglu",
    "trace",
    "transpose",
    "triad",
    "vector_add",
    "view",
]

# Every name is loaded on first use: a program that only calls kernels pays for nothing else, and
# the commands can answer Ctrl-C while NumPy loads. Names that are not here are in _core.
_HOMES = {
    "Comparison": "_show.results",
    "Patch": "_show.patch",
    "Result": "_show.results",
    "Trace": "_show.trace.result",
    "compare": "_bench.api",
    "linear_cross_entropy": "_torch.operators.linear_loss",
    "load": "_show.results",
    "load_kernel": "_loader.kernel",
    "measure": "_bench.api",
    "patch": "_bench.patching",
    "trace": "_bench.tracing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("autotune", "optim"):
            return importlib.import_module(f"membench.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'membench' has no attribute {name!r}")
        home = importlib.import_module(f"membench.{_HOMES.get(name, '_core')}")
        return globals().setdefault(name, getattr(home, name))


def __dir__() -> list[str]:
    return __all__


_await_torch()
