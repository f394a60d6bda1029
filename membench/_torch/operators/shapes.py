"""What an operator gives under tracing. The C validates the call, but it knows
only numbers, so the lengths, which may be symbols, are worked out here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from membench import _core
from membench._base.interop import dtype_name
from membench._torch.operators.row import Row


def _by_heads(
    x: Tensor, weight: Tensor, heads: int, key_heads: int | None = None, **_: Any
) -> tuple[int, ...]:
    batch, seq, _width = x.shape
    if key_heads:
        return batch, heads + 2 * key_heads, seq, weight.shape[0] // (heads + 2 * key_heads)
    return 3, batch, heads, seq, weight.shape[0] // (3 * heads)


def _of_product(a: Tensor, b: Tensor, gated: bool = False, **more: Any) -> tuple[int, ...]:
    if b.ndim == 2:
        arrays = b, more.get("second_b"), more.get("third_b")
        columns = sum(x.shape[1] for x in arrays if x is not None)
        return *a.shape[:-1], columns // 2 if gated else columns
    return *torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]


# By family. The others' results have the shape of their first input.
_SHAPES: dict[str, Callable[..., tuple[int, ...]]] = {
    "reduction": lambda **_: (),
    "transposing": lambda x, **_: (x.shape[-1], *x.shape[:-1]),
    "product": _of_product,
    "projecting": _by_heads,
}
_SETTLED_LATER = {"drawn_seed", "tf32"}  # and of no matter to the shapes


def _spec(value: Any) -> Any:
    """With the lengths of the example that is traced. Reading them so adds no guard."""
    if not isinstance(value, Tensor):
        return value
    lengths = [n.node.hint if isinstance(n, torch.SymInt) else n for n in value.shape]
    return tuple(lengths), dtype_name(value.dtype)


def validate(row: Row, out: list[Tensor], *args: Any, **options: Any) -> None:
    """A length that depends on data has no example, and leaves the shapes to the kernel."""
    for name, value in [*row.operands(args, options), *(("out", x) for x in out)]:
        if value is not None and value.device != args[0].device:
            raise ValueError(
                f"{row.name}: {name} is on device {value.device} but {row.inputs[0]} is on "
                f"{args[0].device}"
            )
    given = {n: _spec(x) for n, x in row.named(args, options).items() if n not in _SETTLED_LATER}
    outputs = [*map(_spec, out)]
    if not any(isinstance(spec, tuple) and None in spec[0] for spec in (*outputs, *given.values())):
        _core.describe(row.name, **given, out=row.packed(outputs) if out else None)


def scratch_for(q: Tensor) -> Tensor:
    """Of attention's backward pass."""
    batch, heads, queries, dim = q.shape
    shape = batch, heads, (queries + 127) // 128 * 128, (dim + 63) // 64 * 64 + 2
    return q.new_empty(shape, dtype=torch.float32)


def _empty_result(row: Row, index: int, given: dict[str, Any]) -> Tensor:
    first: Tensor = given[row.inputs[0]]
    role = row.facts["output_roles"][index]
    if row.facts["output_names"][index] == "scratch":
        return scratch_for(first)
    if role == "indices":
        return first.new_empty((), dtype=torch.int32)
    if row.facts["family"] in ("rotary", "attention gradient"):
        return torch.empty_like(given[row.inputs[index]])
    if role in ("loss", "losses"):
        is_each = role == "losses" or given.get("reduction") == "none"
        return first.new_empty(first.shape[:-1] if is_each else (), dtype=torch.float32)
    if role in ("weight", "bias"):
        like: Tensor = next(
            x for x in (given.get("weight"), given.get("bias"), first) if x is not None
        )
        return like.new_empty([first.shape[-1] if given.get("column_sums", True) else 0])
    dtype = torch.promote_types(first.dtype, torch.float32) if row.facts["reduces"] else None
    shape_of = _SHAPES.get(row.facts["family"])
    return first.new_empty(shape_of(**given) if shape_of else first.shape, dtype=dtype)


def empty_results(row: Row, *args: Any, **options: Any) -> Any:
    validate(row, [], *args, **options)
    given = row.named(args, options)
    return row.packed([_empty_result(row, k, given) for k in range(row.facts["output_count"])])
