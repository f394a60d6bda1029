"""A row of the op table, in torch's terms."""

import inspect
from typing import Any

from membench import _core


def _declaration(kind: str, parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return f"{kind} {parameter.name}"
    if parameter.default in (None, ...):  # the kernel misses one that is required
        return f"{kind}? {parameter.name}=None"
    return f"{kind} {parameter.name}={parameter.default!r}"


class Row:
    def __init__(self, name: str) -> None:
        self.name, self.facts, self.kernel = name, _core.ALL_OPS[name], _core.kernel_of(name)
        kinds = ["Tensor"] * self.facts["input_count"] + [*self.facts["setting_types"]]
        parameters = inspect.signature(self.kernel).parameters.values()
        self.keywords = [one.name for one in parameters]
        self.required = [one.name for one in parameters if one.default in (one.empty, ...)]
        self.nullable = [one.name for one in parameters if one.default is None]
        self.kinds = dict(zip(self.keywords, kinds, strict=False))  # of its inputs and settings
        self.inputs = [*self.kinds][: self.facts["input_count"]]
        self.is_private = name.startswith("_")
        self.writing_name = f"_{name.removeprefix('_')}_into"
        self._declared = ", ".join(map(_declaration, kinds, parameters))

    @property
    def schema(self) -> str:
        results = ", ".join(["Tensor"] * self.facts["output_count"])
        return f"{self.name}({self._declared}, *, str? variant=None) -> ({results})"

    @property
    def writing_schema(self) -> str:
        """Of the private operator that stands for a call with `out`."""
        return (
            f"{self.writing_name}(Tensor(a!)[] out, {self._declared}, *, str? variant=None) -> ()"
        )

    def packed(self, outputs: list[Any]) -> Any:
        """As the kernel takes and gives them."""
        return tuple(outputs) if self.facts["output_count"] > 1 else outputs[0]


# The optimizers' step has no operator: it takes lists, and writes its inputs.
ROWS = {name: Row(name) for name, facts in _core.ALL_OPS.items() if facts["output_count"]}
