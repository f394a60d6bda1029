"""The rowwise ops and the gated activations, forward and backward."""

import pytest
import torch

import membench
import references
from membench import _core
from training import NARROW, draw, faults, step

pytestmark = pytest.mark.gpu
BF16 = torch.bfloat16
NORMS = ["layer_norm", "rms_norm", "add_layer_norm", "add_rms_norm"]
WEIGHTED = [*NORMS, "bias_gelu"]
OPS = [*WEIGHTED, "softmax", "swiglu", "geglu"]
# Teams within a warp, of a warp and of several; the widest that are held, and the next; clusters.
WIDTHS = [5, 8, 100, 768, 1024, 1032, 4096, 4097, 5120, 8191, 8193, 8200, 16384, 16392, 70_001]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def operands(op, shape, dtype, offset=0, weights=None):
    return [
        draw(*shape, dtype=dtype, offset=offset * (k + 1))
        if role == "array"
        else draw(shape[-1], dtype=weights or dtype, offset=offset)
        for k, role in enumerate(_core.ALL_OPS[op]["input_roles"])
    ]


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("op", OPS)
def test_every_plan(op, dtype, offset):
    shapes = [(max(9, 200_000 // width) | 1, width) for width in WIDTHS]
    assert not [f for shape in shapes for f in faults(op, *operands(op, shape, dtype, offset))]


@pytest.mark.parametrize(
    "shape",
    [(70_001, 128), (4099, 1024), (1001, 4096), (301, 16392), (1, 64), (64,), (3, 2**20)],
    ids=str,
)
@pytest.mark.parametrize("op", OPS)
def test_teams_that_take_many_rows_or_none(op, shape):
    assert not faults(op, *operands(op, shape, BF16))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("op", ["bias_gelu", "geglu"])
def test_the_tanh_form_and_the_tails(op, dtype):
    x, *rest = operands(op, (67, 1000), dtype)
    x[0, 0] = -2e3 if dtype == torch.float16 else -1e15
    assert not faults(op, 4 * x, *rest, approximate="tanh") + faults(op, 4 * x, *rest)


@pytest.mark.parametrize("dtype", NARROW[1:], ids=str)
@pytest.mark.parametrize("op", NORMS)
def test_float32_weights(op, dtype):
    cases = [operands(op, (33, width), dtype, 0, torch.float32) for width in WIDTHS]
    assert not [fault for inputs in cases for fault in faults(op, *inputs)]


@pytest.mark.parametrize("weights", [BF16, torch.float32], ids=str)
@pytest.mark.parametrize("given", [(0, 0), (0, 1), (1, 0)], ids=str)
def test_weights_that_are_left_out_or_frozen(given, weights):
    x, *both = operands("layer_norm", (67, 768), BF16, 0, weights)
    some = [w if is_given else None for w, is_given in zip(both, given, strict=True)]
    assert not faults("layer_norm", x, *some) + faults("rms_norm", x, some[0], eps=0.5)
    assert not faults("layer_norm", x, *both, fixed=[1 + k for k in (0, 1) if not given[k]])
    assert not faults("layer_norm", x, *both, fixed=[0])


LAYOUTS = {
    "the last token": lambda x, width: x[:, :, -1, :width],
    "a half": lambda x, width: x[..., width : 2 * width],
    "some heads": lambda x, width: x[:, :, 1:4, :width],
    "three strides": lambda x, width: x[:, :5, :3, :width].transpose(1, 2),
    "off a pack": lambda x, width: x[..., 3 : width + 3],
    "broadcast": lambda x, width: x[:1, :1, :, :width].expand(3, 2, -1, -1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", OPS)
def test_rows_with_strides(op, layout):
    found = []
    for width in (24, 128, 1001, 4096, 40_000):

        def strided(width=width):
            return LAYOUTS[layout](draw(3, 7, 5, 2 * width, dtype=BF16), width)

        inputs = [strided() if x.ndim > 1 else x for x in operands(op, (1, width), BF16)]
        grads = [strided() for _ in range(_core.ALL_OPS[op]["output_count"])]
        found += faults(op, *inputs, grads=grads)
    assert not found


@pytest.mark.parametrize("op", OPS)
def test_a_gradient_that_is_transposed_or_one_number(op):
    inputs, count = operands(op, (64, 64), BF16), _core.ALL_OPS[op]["output_count"]
    grads = [draw(64, 64, dtype=BF16).T, draw(64, 1, dtype=BF16).expand(64, 64)]
    assert not faults(op, *inputs, grads=grads[:count])


@pytest.mark.parametrize("op", WEIGHTED)
def test_the_same_bits_on_every_run_and_stream_and_in_a_graph(op):
    inputs, function = operands(op, (20_001, 768), torch.float32), getattr(membench, op)
    grads = [torch.randn_like(inputs[0]) for _ in range(_core.ALL_OPS[op]["output_count"])]
    first, graph = step(function, inputs, grads), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step(function, inputs, grads)
    for _ in range(5):
        graph.replay()
        assert all(map(torch.equal, first, replayed))
        assert all(map(torch.equal, first, step(function, inputs, grads)))
    assert (
        membench.reduction_sum(torch.ones(2**22, device="cuda")) == 2**22
    )  # in the same workspace


@pytest.mark.parametrize("shape", [(0, 16), (0, 20_000), (3, 0)], ids=str)
@pytest.mark.parametrize("op", OPS)
def test_no_elements(op, shape):
    inputs = operands(op, shape, BF16)
    found = step(getattr(membench, op), inputs, None)[-len(inputs) :]
    assert all(map(torch.equal, found, map(torch.zeros_like, inputs)))


@pytest.mark.parametrize("width", [16, 512, 4096, 20_000])
@pytest.mark.parametrize("op", NORMS[:2])
def test_rows_whose_squares_overflow_or_whose_mean_is_large(op, width):
    x, *weights = operands(op, (41, width), torch.float32)
    x[::3] *= 1e30
    x[1::3] += 5e4
    got = step(getattr(membench, op), [x, *weights], None)
    exact = step(getattr(references, op), [a.double() for a in (x, *weights)], None)
    for ours, truth in zip(got, exact, strict=True):
        assert ((ours - truth).abs().amax(-1) <= 1e-5 * truth.abs().amax(-1)).all()
