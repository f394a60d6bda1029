"""What an operator gives under tracing. The C validates the call, but it knows
only numbers, so the lengths, which may be symbols, are worked out here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from membench import _core
from membench._base.interop import dtype_name
from membench._torch.operators.row import Row


def _by_heads(x: Tensor, weight: Tensor, bias: Tensor | None, heads: int) -> tuple[int, ...]:
    return 3, x.shape[0], heads, x.shape[1], weight.shape[0] // (3 * heads)


_SHAPES: dict[str, Callable[..., tuple[int, ...]]] = {
    **dict.fromkeys(
        ("elementwise", "rowwise", "row gradient", "pointwise", "classifying", "attending"),
        lambda first, *_: first.shape,
    ),
    "reduction": lambda *_: (),
    "transposing": lambda x: (x.shape[-1], *x.shape[:-1]),
    "product": lambda a, b, *_: (*a.shape[:-1], b.shape[1]),
    "projecting": _by_heads,
}


def _spec(value: Any) -> Any:
    """With the lengths of the example that is traced. Reading them so adds no guard."""
    if not isinstance(value, Tensor):
        return value
    lengths = [n.node.hint if isinstance(n, torch.SymInt) else n for n in value.shape]
    return tuple(lengths), dtype_name(value.dtype)


def validate(row: Row, out: list[Tensor], *args: Any, variant: str | None = None) -> None:
    """A length that depends on data has no example, and leaves the shapes to the kernel."""
    for name, value in [*zip(row.inputs, args, strict=False), *(("out", x) for x in out)]:
        if value is not None and value.device != args[0].device:
            raise ValueError(
                f"{row.name}: {name} is on device {value.device} but {row.inputs[0]} is on "
                f"{args[0].device}"
            )
    specs = [_spec(value) for value in (*out, *args)]
    if not any(isinstance(spec, tuple) and None in spec[0] for spec in specs):
        given = row.packed(specs[: len(out)]) if out else None
        _core.describe(row.name, *specs[len(out) :], out=given, variant=variant)


def _empty_result(row: Row, index: int, args: tuple[Any, ...]) -> Tensor:
    first: Tensor = args[0]
    role, given = row.facts["output_roles"][index], dict(zip(row.kinds, args, strict=False))
    if row.facts["family"] == "rotary":
        return torch.empty_like(args[index])
    if role in ("loss", "losses"):
        is_each = role == "losses" or given.get("reduction") == "none"
        return first.new_empty(first.shape[:-1] if is_each else (), dtype=torch.float32)
    if role in ("weight", "bias"):
        like: Tensor = next(
            x for x in (given.get("weight"), given.get("bias"), first) if x is not None
        )
        return like.new_empty([first.shape[-1] if given.get("column_sums", True) else 0])
    dtype = torch.promote_types(first.dtype, torch.float32) if row.facts["reduces"] else None
    return first.new_empty(_SHAPES[row.facts["family"]](*args), dtype=dtype)


def empty_results(row: Row, *args: Any, variant: str | None = None) -> Any:
    validate(row, [], *args, variant=variant)
    return row.packed([_empty_result(row, k, args) for k in range(row.facts["output_count"])])
