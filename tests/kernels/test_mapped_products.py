"""The products that take the next op of a layer into their kernel."""

import pytest
import torch
from matmuls import can_run, gpu

from membench import _core, matmul
from products import HALVES, randn


@gpu
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("variant", [None, "persistent", "multicast"])
def test_each_has_the_bits_of_two_kernels(dtype, variant):
    if not can_run("wgmma"):
        pytest.skip("needs sm_90a")
    torch.manual_seed(0)
    sizes = [(1, 8, 8), (17, 72, 40), (130, 264, 200), (3000, 3080, 72), (2100, 4104, 2056)]
    for m, n, k in [*sizes, (130, 264, 40_000)]:
        a, weight = randn(m, k, dtype=dtype), randn(n, k, dtype=dtype) / k**0.5
        gate, turned = 3 * randn(m, n, dtype=dtype), weight.T.contiguous()
        up = matmul(a, weight.T, variant="persistent:128x256")
        grad = matmul(a, turned, variant="persistent:128x256")
        for op, given, expected in [
            (_core._add_after_matmul, (weight.T, gate), (gate + up,)),
            (_core._add_after_matmul, (turned, gate), (gate + grad,)),
            (_core._swiglu_after_matmul, (weight.T, gate), (up, _core.swiglu(gate, up))),
            (
                _core._swiglu_backward_after_matmul,
                (turned, gate, up),
                _core._swiglu_backward(gate, up, grad),
            ),
        ]:
            rooms = [gate.new_full((m + 1, n), 7) for _ in expected]
            out = tuple(room[:m] for room in rooms)
            op(a, *given, out=out if len(out) > 1 else out[0], variant=variant)
            for room, wanted in zip(rooms, expected, strict=True):
                assert torch.equal(room[:m], wanted) and (room[m] == 7).all(), (op, m, n, k)
    with pytest.raises(ValueError, match="all aligned"):
        _core._swiglu_after_matmul(a[:, 1:], weight.T[1:], gate)


def test_every_array_is_counted_and_must_have_the_product_s_shape():
    a, b, gate = (((*shape,), "bfloat16") for shape in ((2, 3, 8), (8, 16), (2, 3, 16)))
    found = _core.describe("_swiglu_backward_after_matmul", a, b, gate, gate)
    assert (found["outputs"], found["bytes"]) == ([gate, gate], 2 * (48 + 128 + 4 * 96))
    with pytest.raises(ValueError, match=r"gate has shape \(2, 3, 8\) but the product has"):
        _core.describe("_swiglu_after_matmul", a, b, a)
