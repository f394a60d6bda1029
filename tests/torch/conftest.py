from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import references
from membench import _core
from membench._base.interop import fresh_seed
from membench._torch.operators.row import ROWS
from membench._torch.patch import calls, passes, products, step
from op_examples import EXAMPLES


def example(op, **given):
    inputs = [x for x in given.values() if isinstance(x, torch.Tensor)]
    return EXAMPLES[op][1](*(x.float() for x in inputs)).to(inputs[0].dtype)


def gradients(op, grad, second_grad=None, column_sums=True, **given):
    if op == "softmax":
        return given["result"] * (grad - (given["result"] * grad).sum(-1, keepdim=True))
    names = ROWS[f"_{op}_backward"].facts["output_names"]
    if op == "rope":  # it is linear
        given |= {"q": grad, "k": second_grad}
    weights = [given[name] for name in ("weight", "bias") if given.get(name) is not None]
    for name, fill in {"weight": 1, "bias": 0}.items():
        if name in names and given.get(name) is None:
            given[name] = [*weights, grad][0].new_full(grad.shape[-1:], fill)
    tracked = {name: given[name].detach().requires_grad_() for name in names if name in given}
    results = tree_leaves(getattr(references, op)(**given | tracked))
    first, *rest = torch.autograd.grad(
        results, [*tracked.values()], [grad, second_grad][: len(results)]
    )
    if op == "cross_entropy":
        rest = [references.cross_entropy(**given | {"reduction": "none"}).detach()]
    if op.endswith("norm") and second_grad is not None:
        first = first + second_grad
    return first, *(x if column_sums else x[:0] for x in rest)


def attend(q, k, v, key_range=None, causal=False, scale=None, dropout=0.0, **more):
    """Its mask depends on the seed alone, as the kernel's does."""
    seed = next((int(x) for x in map(more.get, ("seed", "drawn_seed")) if x is not None), None)
    generator = torch.Generator().manual_seed(
        fresh_seed() if seed is None and dropout else seed or 0
    )
    kept = (torch.rand(*q.shape[:3], k.shape[2], generator=generator) >= dropout) / (1 - dropout)
    causal = "last" if more.get("aligns_last") else causal
    return references.attention(q.float(), k.float(), v.float(), causal, scale, key_range, kept).to(
        q.dtype
    )


def attend_and_save(q, **given):
    return attend(q, **given), q.new_zeros(q.shape[:3]).float(), q.new_zeros(()).int()


def attend_backward(q, k, v, result, grad, statistics, replay, **given):
    tracked = [x.requires_grad_() for x in (q, k, v)]
    found = torch.autograd.grad(attend(*tracked, **given), tracked, grad)
    *_, (shape, _) = _core.describe(
        "_attention_backward",
        q.detach(),
        k.detach(),
        v.detach(),
        None,
        result,
        grad,
        statistics,
        replay,
    )["outputs"]
    return *found, torch.zeros(shape)


ATTENTION = {
    "attention": attend,
    "_attention_saving": attend_and_save,
    "_attention_backward": attend_backward,
}


def stand_in(row):
    function = getattr(references, row.name, partial(example, row.name))
    if row.name in ATTENTION:
        function = ATTENTION[row.name]
    elif row.name.endswith("_backward"):
        function = partial(gradients, row.name[1:].removesuffix("_backward"))
    elif row.name == "_rescale":
        function = lambda x, grad: (x * grad).to(x.dtype)  # noqa: E731

    def kernel(*args, variant=None, **options):
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, row.named(args, options))
        with pytest.raises(_core.DeviceError):  # the last check of all
            row.kernel(**given)
        with ThreadPoolExecutor(1) as pool:  # a kernel's own thread has autograd switched off
            results = tree_leaves(pool.submit(function, **given).result())
        if row.facts["family"] in ("rotary", "attention gradient"):
            laid_out = zip(args[:3], results, strict=False)
            return *(torch.empty_like(x).copy_(y) for x, y in laid_out), *results[3:]
        return row.packed([x.clone(memory_format=torch.contiguous_format) for x in results])

    return kernel


def writing(kernel, out, *args, accumulate=False, **options):
    for place, result in zip(out, tree_leaves(kernel(*args, **options)), strict=True):
        place.add_(result) if accumulate else place.copy_(result)


@pytest.fixture
def stand_ins():
    """On the host, plain torch serves as each operator's kernel."""
    with torch.library._scoped_library("membench", "IMPL") as library:
        for op in ROWS.keys() - _core.OPS.keys():
            library.impl(op, kernel := stand_in(ROWS[op]), "CPU")
            library.impl(ROWS[op].writing_name, partial(writing, kernel), "CPU")
        yield


def validated(kernel, instead, *args, **options):
    with pytest.raises(_core.DeviceError):
        kernel(*args, **options)
    return instead(*args, **options)


@pytest.fixture
def place(device, request, monkeypatch):
    """Where a patched model's swaps run. On the host nothing is captured: the step runs again."""
    if device == "cpu":
        request.getfixturevalue("stand_ins")
        monkeypatch.setattr(calls, "KERNELS_RUN_ON", "cpu")
        monkeypatch.setattr(products, "is_hopper", lambda _: True)
        direct = {
            op: partial(validated, getattr(_core, op), f) for op, f in passes.OPERATORS.items()
        }
        monkeypatch.setattr(passes, "KERNELS", direct)
        monkeypatch.setattr(
            _core,
            "_rope_into_cache",
            partial(validated, _core._rope_into_cache, references._rope_into_cache),
        )
        monkeypatch.setattr(step, "captured", lambda run, _: run)
    return device


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()
