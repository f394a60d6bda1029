"""Makes an operator of every row of the op table, and ties the public functions to them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from wrapt import register_post_import_hook

from membench import _core
from membench._torch.operators import linear_loss, shapes
from membench._torch.operators.autocast import dtype_for, follow_autocast
from membench._torch.operators.autograd import autograd_kernel, refusing_kernel
from membench._torch.operators.diversion import diversion_of
from membench._torch.operators.row import ROWS, Row

_LIBRARY = torch.library.Library("membench", "DEF")  # what it registered goes with it


def _shares_storage(value: object, tensors: list[torch.Tensor]) -> bool:
    return isinstance(value, torch.Tensor) and any(
        value.untyped_storage() is x.untyped_storage() for x in tensors
    )


def _write(row: Row, out: list[torch.Tensor], *args: Any, **options: Any) -> None:
    try:
        row.kernel(*args, out=row.packed(out), **options)
    except ValueError:  # Inductor removes a clone that kept an input apart from `out`
        apart = [x.clone() if _shares_storage(x, out) else x for x in args]
        row.kernel(*apart, out=row.packed(out), **options)


def _define(row: Row, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    if "drawn_seed" in row.kinds:  # both passes read it on the host, which a replay would skip
        tags.append(torch.Tag.cudagraph_unsafe)
    elif "seed" in row.kinds:
        tags.append(torch.Tag.nondeterministic_seeded)
    name = _LIBRARY.define(schema, tags=tags)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"membench::{name}", partial(fake, row), lib=_LIBRARY)
    return getattr(torch.ops.membench, name).default


def _show_to_dynamo(name: str, diversion: Callable[..., Any], _: object) -> None:
    torch.compiler.substitute_in_graph(getattr(_core, name), skip_signature_check=True)(diversion)
    # A call that broke the graph comes here from the C, and is not to be compiled again.
    _core.divert(name, torch.compiler.disable(diversion))


def register_all() -> None:
    linear_loss.register(_LIBRARY)
    for row in ROWS.values():
        writing = _define(row, row.writing_schema, partial(_write, row), shapes.validate)
        _LIBRARY.impl(writing, refusing_kernel(row, writing), "Autograd")
        operator = _define(row, row.schema, row.kernel, shapes.empty_results)
        _LIBRARY.impl(row.name, autograd_kernel(row, operator), "Autograd")
        if not row.is_private:
            follow_autocast(_LIBRARY, row.name, partial(dtype_for, row))
        diversion = diversion_of(row.name)
        _core.divert(row.name, diversion)
        # Importing dynamo takes a second, which a program that never compiles must not pay.
        register_post_import_hook(partial(_show_to_dynamo, row.name, diversion), "torch._dynamo")
