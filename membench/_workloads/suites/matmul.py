"""The matmul ladder, a transformer's products, and their epilogues. A shape is M, N and K."""

import itertools

from membench import _core
from membench._base.errors import BadInput
from membench._machine.devices import Device
from membench._workloads.problem import Case
from membench._workloads.suites import Flags, Suite, expand
from membench._workloads.suites.decode import MODELS

DTYPES = ["float32", "float16", "bfloat16"]
_VARIANTS = _core.PRODUCT_OPS["matmul"]["gpu_variants"]
_LADDER = tuple(rung for rung in _VARIANTS if rung != "streamed")  # which takes few rows
# N and K in a layer of Llama 2 7B: QKV, the projection, and the MLP's way up and down.
_LAYER = [(12288, 4096), (4096, 4096), (11008, 4096), (4096, 11008)]
_TRAINED = [
    *(shape for model in MODELS.values() for shape in model.linears),
    *[(2304, 768), (768, 768), (3072, 768), (768, 3072)],  # GPT-2
]
_STEP = ["linear", "linear_dx", "linear_dw"]  # whose shapes are given as the first one's
PARTS = {
    "ladder": (["matmul"], [(4096, 4096, 4096)]),
    "plain": (["matmul"], [(8192, 8192, 8192)]),
    "linear": (["linear"], [(m, n, k) for m in (128, 2048, 16384) for n, k in _LAYER]),
    "gelu": (["linear_gelu"], [(8192, 4 * width, width) for width in (1024, 4096)]),
    "qkv": (["qkv"], [(8192, 3 * width, width) for width in (1024, 4096)]),
    "training": (_STEP, [(m, n, k) for m in (2048, 16384) for n, k in _TRAINED]),
    "head": (_STEP, [(8192, 50257, 768)]),
    "tf32": (["matmul_tf32"], [(4096, 4096, 4096)]),
}
USUAL_PARTS = ["ladder", "plain", "linear", "gelu", "qkv"]


def _of_op(op: str, m: int, n: int, k: int) -> tuple[int, int, int]:
    return {"linear_dx": (m, k, n), "linear_dw": (n, k, m)}.get(op, (m, n, k))


def _cases(flags: Flags, _: Device) -> list[Case]:
    named, variants = expand(flags["variant"], _VARIANTS), {}
    for part in expand(flags["part"] or (["plain"] if flags["shape"] else USUAL_PARTS), PARTS):
        ops, shapes = PARTS[part]
        for given, op in itertools.product(flags["shape"] or shapes, ops):
            shape = _of_op(op, *given)
            if part == "qkv" and shape[1] % 3:
                raise BadInput(f"part qkv needs an N that is a multiple of 3, not {shape[1]}")
            if part == "ladder" or (op, shape) not in variants:
                variants[op, shape] = named or (_LADDER if part == "ladder" else ())
    cases = []
    for asked, ((op, (m, n, k)), chosen) in itertools.product(
        expand(flags["dtype"], DTYPES), variants.items()
    ):
        dtype = "float32" if op == "matmul_tf32" else asked
        size = (m * k + k * n + m * n) * _core.DTYPES[dtype]["size"]
        cases.append(Case("matmul", op, dtype, (m, n, k), size, size, 8 * size, chosen))
    return [*dict.fromkeys(cases)]


SUITE = Suite(["membench", "torch", "separate"], _cases)
