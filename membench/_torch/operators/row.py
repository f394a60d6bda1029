"""A row of the op table, in torch's terms."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from membench import _core
from membench._base.operators import argument_names, parameters_of, writing_name
from membench._torch.settings import allows_tf32


def _declaration(kind: str, parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return f"{kind} {parameter.name}"
    # The kernel misses one that is required. With no tf32, it follows torch's setting.
    if parameter.default in (None, ...) or parameter.name == "tf32":
        return f"{kind}? {parameter.name}=None"
    return f"{kind} {parameter.name}={parameter.default!r}"


def _following_torch(
    kernel: Callable[..., Any], *args: Any, tf32: bool | None = None, **options: Any
) -> Any:
    return kernel(*args, tf32=allows_tf32() if tf32 is None else tf32, **options)


class Row:
    def __init__(self, name: str) -> None:
        self.name, self.facts, self.kernel = name, _core.ALL_OPS[name], _core.kernel_of(name)
        self.inputs = [*self.facts["input_names"]]
        kinds = dict.fromkeys(self.inputs, "Tensor")
        kinds.update(zip(self.facts["setting_names"], self.facts["setting_types"], strict=True))
        parameters, names = parameters_of(name), argument_names(name)
        self.kinds = {n: kinds[n] for n in names if n in kinds}  # in the operator's order
        self.keywords = [*inspect.signature(getattr(_core, name)).parameters]  # of the function
        self.required = [n for n, one in parameters.items() if one.default in (one.empty, ...)]
        self.nullable = [n for n, one in parameters.items() if one.default is None]
        self.is_private = name.startswith("_")
        self.writing_name = writing_name(name)
        if "tf32" in kinds:
            self.kernel = partial(_following_torch, self.kernel)
        self._declared = ", ".join(
            "*, str? variant=None" if n == "variant" else _declaration(kinds[n], parameters[n])
            for n in names
        )

    @property
    def schema(self) -> str:
        results = ", ".join(["Tensor"] * self.facts["output_count"])
        return f"{self.name}({self._declared}) -> ({results})"

    @property
    def writing_schema(self) -> str:
        return f"{self.writing_name}(Tensor(a!)[] out, {self._declared}) -> ()"

    def named(self, args: tuple[Any, ...], options: dict[str, Any] | None = None) -> dict[str, Any]:
        """An operator's arguments. Those at their defaults may be missing."""
        return dict(zip(self.kinds, args, strict=False), **options or {})

    def operands(self, args: tuple[Any, ...], options: dict[str, Any]) -> list[tuple[str, Any]]:
        return [(name, x) for name, x in self.named(args, options).items() if name in self.inputs]

    def packed(self, outputs: list[Any]) -> Any:
        """As the kernel takes and gives them."""
        return tuple(outputs) if self.facts["output_count"] > 1 else outputs[0]


# An op that writes its inputs, as the optimizers' step does, has no operator.
ROWS = {name: Row(name) for name, facts in _core.ALL_OPS.items() if facts["output_count"]}
