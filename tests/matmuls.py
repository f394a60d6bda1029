"""matmul's variants, and how the tests of its kernels judge a result."""

from functools import wraps

import pytest
import torch

from membench import _core, matmul
from products import HALVES, Guarded, assert_none, padded, randn
from references import ACTIVATIONS

gpu = pytest.mark.gpu
RUNGS = [rung for rung in _core.PRODUCT_OPS["matmul"]["gpu_variants"] if rung != "streamed"]
IN_FLOAT32 = [*RUNGS[: RUNGS.index("wmma")], "pipelined"]
NEED_ALIGNMENT = RUNGS[RUNGS.index("pipelined") :]
NEED_HOPPER = RUNGS[RUNGS.index("tma") :]
TILES = ["128x256", "128x192", "128x128", "128x64", "64x192", "64x128", "64x64"]
TILINGS = ["specialized:64x128", *(f"persistent:{tile}" for tile in TILES)]
TILINGS += [f"multicast:{tile}:{cluster}" for tile in TILES for cluster in ("2x1", "1x2")]
LAYOUTS = ["row-major", "transposed"]


def can_run(variant):
    try:
        _core.describe("matmul", randn(256, 256), randn(256, 256), variant=variant)
    except ValueError:
        return False
    return True


def on(variants):
    def decorate(test):
        @wraps(test)
        def seeded(variant, **arguments):
            if str(variant).split(":")[0] in NEED_HOPPER and not can_run("tma"):
                pytest.skip("needs Hopper code")
            torch.manual_seed(0)
            test(variant=variant, **arguments)

        return gpu(pytest.mark.parametrize("variant", variants)(seeded))

    return decorate


def dtypes_of(variant):
    return HALVES + [torch.float32] * (variant is None or variant in IN_FLOAT32)


def laid_out(b, layout, place=padded):
    return place(b) if layout == "row-major" else place(b.mT).mT


def assert_planned(planned, variant, case):
    names = [
        name.partition("/")[0] for name in (planned, planned.split(":")[0], variant or planned)
    ]
    assert names[2] in names[:2], f"{case}: {planned} was planned"


def exact_product(a, b, bias=None, activation=None):
    return ACTIVATIONS[activation](a.double() @ b.double() + (0 if bias is None else bias.double()))


def assert_exact(got, case, *operands):
    """Sums of small integers are exact in float32, so only the last rounding remains."""
    expected = exact_product(*operands).to(operands[0].dtype)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), case
    assert_none(got != expected, case)


def assert_close(got, case, a, b, bias=None, activation=None):
    """Half of the last place, and the errors of float32 sums. TF32 would be far outside."""
    exact, limits = exact_product(a, b, bias, activation), torch.finfo(a.dtype)
    terms = exact_product(a.abs(), b.abs(), None if bias is None else bias.abs())
    slack = 0.51 * limits.eps * (exact.abs() + limits.tiny) + 2**-18 * terms
    if activation not in (None, "relu"):  # GELU's two forms are up to 5e-4 apart
        slack = 2 * slack + 2e-5
    assert_none(~((got - exact).abs() <= slack), case)


def guarded_product(case, a, b, *epilogue, variant, offset=0, is_planned=True, **options):
    guarded = Guarded((a.to("meta") @ b.to("meta")).shape, a.dtype, offset)
    options |= {"out": guarded.out, "variant": variant}
    if is_planned:
        planned = _core.describe("matmul", a, b, *epilogue, **options)["variant"]
        assert_planned(planned, variant, case)
    assert matmul(a, b, *epilogue, **options) is guarded.out
    return guarded.result(case)
