"""A call of a public function that torch must see becomes a call of the operator.

The C sends a call here when autograd or a tracer is at work. torch.compile traces this in place of
the C, so nothing here may rely on the C having read the arguments."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from membench._torch.operators.gradients import DIFFERENTIABLE, lacks_backward
from membench._torch.operators.row import ROWS, Row

_NUMBERS: dict[str, Callable[[Any], Any]] = {"float": float, "int": int, "bool": bool}
_PLAIN = {"float": (float, int), "int": (int,), "bool": (bool,), "str": (str,)}


def _obstacle(
    row: Row, given: dict[str, Any], outputs: list[Any], options: dict[str, Any]
) -> str | None:
    """What the operator cannot do of this call, as the end of a sentence about it."""
    arrays = [(name, given[name]) for name in row.inputs if given.get(name) is not None]
    arrays += [("out", value) for value in outputs]
    for name, value in arrays:
        if not isinstance(value, Tensor):
            return f"{name} must be a torch tensor, in a call that autograd or a tracer follows"
    for name, value in arrays:
        is_dropped = outputs or name not in DIFFERENTIABLE[row.name]
        if value.requires_grad and torch.is_grad_enabled() and is_dropped:
            return lacks_backward(name, "a call with out=" if outputs else row.name)
    if outputs and torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return "jit.trace cannot record a call with out="
    for name, value in options.items():
        if value is not None:
            advice = "; use `with torch.cuda.stream(...)`" if name == "stream" else ""
            return f"{name}= cannot be given in a call that autograd or a tracer follows{advice}"
    if outputs and len(outputs) != row.facts["output_count"]:
        return f"out must be a tuple of {row.facts['output_count']} arrays"
    if given.get("seed") is not None and not 0 <= given["seed"] < 2**63:
        return "seed must be in [0, 2**63) in a call that autograd or a tracer follows"
    return None


def _is_plain(row: Row, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Whether the arguments fit the signature, and each is of a kind that dynamo can record."""
    given = {**dict(zip(row.keywords, args, strict=False)), **keywords}
    return (
        len(args) <= row.keywords.index("out") + 1
        and all(name in row.keywords[len(args) :] for name in keywords)
        and all(name in given for name in row.required)
        and all(
            name in row.nullable
            if value is None
            else _is_last(name, value) or _is_of_kind(value, row.kinds.get(name))
            for name, value in given.items()
        )
    )


def _is_last(name: str, value: Any) -> bool:
    return name == "causal" and isinstance(value, str) and value == "last"


def _is_of_kind(value: Any, kind: str | None) -> bool:
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    if isinstance(value, Tensor):  # dynamo cannot give a subclass to a custom operator
        return kind not in _PLAIN and type(value) in (Tensor, torch.nn.Parameter)
    if kind not in _PLAIN:
        return True
    if type(value) not in _PLAIN[kind]:
        return False
    # A number that comes from a tensor's data has no known sign.
    return kind == "str" or guard_or_false(value > 0) or guard_or_false(value <= 0)


def uncast(operator: Callable[..., Any], first: Tensor, **arguments: Any) -> Any:
    """A function keeps its dtype under autocast, whether or not the call is diverted."""
    device = first.device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return operator(**arguments)
    with torch.autocast(device, enabled=False):
        return operator(**arguments)


def _call(row: Row, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    options = {**dict(zip(row.keywords, args, strict=False)), **keywords}
    given = {
        name: options.pop(name) for name in row.keywords if name in options and name in row.kinds
    }
    out, variant = options.pop("out", None), options.pop("variant", None)
    are_several = row.facts["output_count"] > 1 and isinstance(out, (tuple, list))
    outputs = [*out] if are_several else [] if out is None else [out]

    # After a break the C takes the call, outside the graph, and serves or refuses it.
    is_compiling = torch.compiler.is_dynamo_compiling()
    if is_compiling and not _is_plain(row, args, keywords):
        torch._dynamo.graph_break(f"{row.name}: it takes plain tensors and constant settings")
    if reason := _obstacle(row, given, outputs, options):
        if is_compiling:
            torch._dynamo.graph_break(reason)
        raise ValueError(f"{row.name}: {reason}")

    if _is_last("causal", given.get("causal")):
        given.update(causal=True, aligns_last=True)
    if "tf32" in row.kinds:  # only the operator follows torch's setting
        given.setdefault("tf32", False)
    for name, value in given.items():
        if value is not None and row.kinds[name] in _NUMBERS:
            given[name] = _NUMBERS[row.kinds[name]](value)
    if outputs:
        getattr(torch.ops.membench, row.writing_name).default(outputs, **given, variant=variant)
        results = row.packed(outputs)
    else:
        operator = getattr(torch.ops.membench, row.name).default
        results = uncast(operator, given[row.inputs[0]], **given, variant=variant)
    if given.get("key_heads"):
        return results.split([given["heads"], given["key_heads"], given["key_heads"]], 1)
    return results.unbind() if row.facts["returns_slices"] else results


def diversion_of(name: str) -> Callable[..., Any]:
    def diversion(*args: Any, **keywords: Any) -> Any:
        return _call(ROWS[name], args, keywords)  # dynamo can follow a global, but no closure

    return diversion
