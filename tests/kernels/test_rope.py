import itertools

import numpy
import pytest
import torch

import membench
import references
from membench import _core
from training import NARROW, draw, faults, step

gpu = pytest.mark.gpu
BF16 = torch.bfloat16
TABLES = (2, 3)


def operands(dim, dtype=BF16, batch=2, tables=None, offset=0):
    """q and k are slices of one projection. The tables' halves differ."""
    torch.manual_seed(0)
    joined = draw(2, 37, 9, dim, dtype=dtype, offset=offset).transpose(1, 2)
    cos, sin = (draw(batch, 37, dim, dtype=tables or dtype) for _ in range(2))
    return joined[:, :5], joined[:, 5:7], cos, sin


@gpu
@pytest.mark.parametrize(
    "options", [{}, {"batch": 1}, {"tables": torch.float32}, {"offset": 1}], ids=str
)
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_values_and_gradients(dtype, options):
    cases = [operands(dim, dtype, **options) for dim in (2, 16, 40, 64, 80, 128, 256, 1040)]
    assert not [fault for case in cases for fault in faults("rope", *case, fixed=TABLES)]


@gpu
def test_results_and_gradients_keep_their_layouts():
    q, k, cos, sin = operands(64)
    inputs, grads = [q, k.contiguous(), cos, sin], [q.clone(), k.contiguous()]
    found = step(membench.rope, inputs, grads, TABLES)
    assert [x.stride() for x in found] == [grad.stride() for grad in grads] * 2
    assert found[0].transpose(1, 2).is_contiguous()
    assert not faults("rope", *inputs, fixed=TABLES)


@gpu
def test_in_place_and_with_no_heads():
    q, k, cos, sin = (x.clone() for x in operands(80))
    expected = membench.rope(q, k, cos, sin)
    assert torch.equal(membench.rope(q[:, :0], k, cos, sin)[1], expected[1])
    assert all(map(torch.equal, membench.rope(q, k, cos, sin, out=(q, k)), expected))
    torch.testing.assert_close(
        *(f(*(x.float() for x in (q, k, cos, sin))) for f in (membench.rope, references.rope))
    )


def test_its_cost():
    q, k, table = (((2, 4, 3, 8), "bfloat16"), ((2, 1, 3, 8), "bfloat16"), ((1, 3, 8), "float32"))
    found = _core.describe("rope", q, k, table, table)
    assert (found["outputs"], found["bytes"]) == ([q, k], 2 * 2 * 240 + 2 * 96)


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "with an even dim", lambda q, k, t: (q[..., 1:], k, t, t)),
        (ValueError, r"q has shape \(4, 3, 8\)", lambda q, k, t: (q[0], k, t, t)),
        (ValueError, "only the heads may differ", lambda q, k, t: (q, k[:, :, 1:], t, t)),
        (ValueError, r"cos has shape \(3, 8\)", lambda q, k, t: (q, k, t[0], t)),
        (ValueError, r"sin has shape \(2, 3, 4\)", lambda q, k, t: (q, k, t, t[..., :4])),
        (ValueError, "k is not contiguous along", lambda q, k, t: (q, k[..., ::-1], t, t)),
        (TypeError, "cos has dtype float16", lambda q, k, t: (q, k, t.astype("float16"), t)),
        (ValueError, r"out\[0\] overlaps k", lambda q, k, t: (q, k, t, t, (k, q))),
        (ValueError, "partly overlaps q", lambda q, k, t: (q[:, :2], k, t, t, (q[:, ::2], k))),
        (membench.DeviceError, "needs a CUDA GPU", lambda q, k, t: (q, k, t, t, (q, k))),
    ],
)
def test_refused_before_any_launch(error, message, arguments):
    q, k = numpy.ones((2, 2, 4, 3, 8), "float32")
    with pytest.raises(error, match=message):
        membench.rope(*arguments(q, k, numpy.ones((2, 3, 8), "float32")))


def test_slices_of_one_projection_may_be_turned_in_place_unless_they_meet():
    joined, table = numpy.ones((2, 3, 6, 8), "float32"), numpy.ones((1, 3, 8), "float32")
    flat, taken = joined.reshape(-1), 0
    for shift, heads, gap in itertools.product(range(0, 56, 4), (1, 2, 4), (40, 48, 56)):
        strides = 4 * 3 * gap, 32, 4 * gap, 4
        q = joined[:1, :, :2].transpose(0, 2, 1, 3)
        k = numpy.lib.stride_tricks.as_strided(flat[shift:], (1, heads, 3, 8), strides)
        with pytest.raises((ValueError, membench.DeviceError)) as refusal:
            membench.rope(q, k, table, table, out=(q, k))
        is_taken = refusal.type is membench.DeviceError
        assert is_taken == (not numpy.shares_memory(q, k)) if gap == 48 else not is_taken
        taken += is_taken
    assert taken


@pytest.mark.parametrize("name", ["k", "v"])
def test_q_is_rotated_in_place_so_it_must_not_overlap_what_is_cached(name):
    q, k, v = torch.ones(2, 1, 6, 8).transpose(1, 2).split(2, 1)
    table, caches = torch.ones(1, 1, 8), torch.ones(2, 2, 2, 5, 8)
    rest = torch.zeros(2, 2, dtype=torch.int32), *caches
    with pytest.raises(_core.DeviceError):  # the last check of all
        _core._rope_into_cache(q, k, table, table, v, *rest)
    k, v = (q, v) if name == "k" else (k, q)
    with pytest.raises(ValueError, match=f"q overlaps {name}"):
        _core._rope_into_cache(q, k, table, table, v, *rest)
