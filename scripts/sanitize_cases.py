"""The launches that scripts/sanitize checks: `sanitize_cases.py SECONDS PART` runs one part.

Each operand ends where its own cudaMalloc does, so that no pool hides an overrun.
"""

import math
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import membench
from membench import _core
from membench._check.pairs import Task

CASE, SKIPPED, DONE, CONTROL = "case: ", "skipped: ", "all cases ran", "control"
NARROW = ("float32", "float16", "bfloat16")
FLOAT32_RUNGS = 3  # of matmul's ladder
TILES = ("128x256", "128x192", "128x128", "128x64", "64x192", "64x128", "64x64")
# By how many elements each operand in turn is misaligned.
ALIGNED, ALIKE, APART = (0, 0, 0, 0), (1, 1, 1, 1), (1, 3, 2, 5)

Shape = tuple[int, ...]
Case = tuple[str, Callable[[], object]]
Cases = Iterator[Case]


def size_of(dtype: str) -> int:
    return _core.DTYPES[dtype]["size"]


@cache
def operand(device: int, shape: Shape, dtype: str, offset: int, seed: int) -> _core.view:
    whole = _core.allocate(device, offset + math.prod(shape), dtype)
    _core.fill(whole, seed)
    return _core.window(whole, offset * size_of(dtype), shape, dtype)


def operands(device: int, shapes: list[Shape], dtype: str, offsets: Shape) -> list[_core.view]:
    return [operand(device, shape, dtype, offsets[k % 4], k) for k, shape in enumerate(shapes)]


def case(op: str, *inputs: object, **options: object) -> Case:
    def describe(value: object) -> str:
        if isinstance(value, tuple):
            return ",".join(map(describe, value))
        if not isinstance(value, _core.view):
            return str(getattr(value, "dtype", value))
        return f"{value.dtype}{list(value.shape)}+{value.address % 256}"

    words = [*map(describe, inputs), *(f"{k}={describe(v)}" for k, v in options.items())]
    return f"{op} {' '.join(words)}", partial(getattr(_core, op), *inputs, **options)


def primitives(device: int) -> Cases:
    for op, row in _core.OPS.items():
        for dtype, facts in _core.DTYPES.items():
            blocks = 70_000 // size_of(dtype) + 3  # several blocks of every variant, and a tail
            for numel, offsets in ((3, ALIKE), (blocks, ALIGNED), (blocks, APART)):
                *inputs, out = operands(
                    device, [(numel,)] * (row["input_count"] + 1), dtype, offsets
                )
                if row["reduces"]:
                    out = operand(device, (), facts["real"], 0, 0)
                for variant in row["gpu_variants" if device >= 0 else "host_variants"]:
                    yield case(op, *inputs, *[1.5] * row["takes_alpha"], out=out, variant=variant)


def row_shapes(dtype: str) -> Iterator[tuple[Shape, Shape]]:
    """A team within a warp, of a warp and of a block; then clusters, small and large."""
    kib = 1024 // size_of(dtype)
    yield from [((37, 8), ALIGNED), ((37, 5), APART), ((5, 2 * kib), ALIGNED)]
    yield from [((3, 9 * kib + 1), APART), ((2, 40 * kib), ALIGNED), ((2, 40 * kib + 3), APART)]
    if dtype == "float32":
        yield (1, 260 * kib + 1), ALIGNED


def fused(device: int) -> Cases:
    for op, row in _core.FUSED_OPS.items():
        count = row["output_count"]  # an op with none works in place, and has a part of its own
        for dtype in NARROW if count else ():
            matrices = [((1, 7), ALIKE), ((136, 72), ALIGNED), ((67, 131), APART)]
            for shape, offsets in matrices if op == "transpose" else row_shapes(dtype):
                shapes = [shape[::-1] if op == "transpose" else shape] * count
                shapes += [shape if role == "array" else shape[-1:] for role in row["input_roles"]]
                arrays = operands(device, shapes, dtype, offsets)
                out, inputs = tuple(arrays[:count]) if count > 1 else arrays[0], arrays[count:]
                for variant in row["gpu_variants"]:
                    yield case(op, *inputs, out=out, variant=variant)
                    if op == "bias_gelu" and shape[0] == 37:
                        yield case(op, *inputs, "tanh", out=out, variant=variant)
                    if op.endswith("_norm") and shape[0] == 37:
                        yield case(
                            op,
                            *inputs[: row["input_roles"].count("array")],
                            out=out,
                            variant=variant,
                        )


def in_torch(device: int, shape: Shape, dtype: str) -> Any:
    """Zeros. A view holds only floats, and has no strides."""
    import torch

    place = operand(device, (), "float32", 0, 0).device
    return torch.zeros(shape, dtype=getattr(torch, dtype), device=place)


def by_role(
    device: int, roles: Sequence[str], shape: Shape, dtype: str, offsets: Shape
) -> list[object]:
    wanted = {"array": (shape, dtype), "loss": ((), "float32"), "losses": (shape[:1], "float32")}
    return [
        in_torch(device, shape[:1], "int64")
        if role == "indices"
        else operand(device, *wanted.get(role, (shape[1:], dtype)), offsets[k % 4], k)
        for k, role in enumerate(roles)
    ]


ON_ROWS = "rowwise", "row gradient", "pointwise", "classifying"


def training(device: int) -> Cases:
    """The ops that no other part has."""
    for op, row in _core.ALL_OPS.items():
        if op in _core.OPS | _core.FUSED_OPS or row["family"] not in ON_ROWS:
            continue
        count, roles = row["output_count"], (*row["output_roles"], *row["input_roles"])
        for dtype in ("float32", "bfloat16"):
            shapes = list(row_shapes(dtype))[: 4 if row["family"] == "pointwise" else None]
            for shape, offsets in shapes + [((140, 4104), ALIGNED)] * (
                row["family"] == "row gradient"
            ):
                arrays = by_role(device, roles, shape, dtype, offsets)
                out = tuple(arrays[:count]) if count > 1 else arrays[0]
                for variant in row["gpu_variants"]:
                    yield case(op, *arrays[count:], out=out, variant=variant)
    for op in ("rope", "_rope_backward"):
        for dim, dtype, offsets in ((64, "bfloat16", ALIGNED), (600, "float16", APART)):
            heads: list[Shape] = [(2, 3, 5, dim), (2, 1, 5, dim)] * 2 + [(1, 5, dim)] * 2
            arrays = [*operands(device, heads, dtype, offsets)]
            yield case(op, *arrays[2:], out=tuple(arrays[:2]), variant="vector")


def matmul(device: int, size: Shape, dtype: str, offsets: Shape, variant: str) -> Case:
    m, n, k = size
    a, b, bias, out = operands(device, [(m, k), (k, n), (n,), (m, n)], dtype, offsets)
    return case("matmul", a, b, bias, "gelu", out=out, variant=variant)


def qkv(device: int, size: Shape, dtype: str, offsets: Shape, variant: str) -> Case:
    batch, seq, d, heads, dim = size
    n = 3 * heads * dim
    shapes = [(batch, seq, d), (n, d), (n,), (3, batch, heads, seq, dim)]
    *inputs, out = operands(device, shapes, dtype, offsets)
    return case("qkv", *inputs, heads=heads, out=out, variant=variant)


def products(device: int) -> Cases:
    """Misaligned rows are copied for the upper rungs. Aligned ones still leave ragged tiles."""
    for index, variant in enumerate(_core.PRODUCT_OPS["matmul"]["gpu_variants"]):
        other = "float32" if index < FLOAT32_RUNGS else "float16"
        yield matmul(device, (136, 136, 264), "bfloat16", ALIGNED, variant)
        yield matmul(device, (37, 29, 43), other, APART, variant)
        yield qkv(device, (2, 80, 72, 1, 64), other, ALIGNED, variant)
        yield qkv(device, (2, 19, 72, 2, 12), "bfloat16", (0, 0, 1, 1), variant)
    for index, tile in enumerate(TILES):
        cluster = ("2x1", "1x2")[index % 2]
        yield matmul(device, (136, 264, 72), "bfloat16", ALIGNED, f"multicast:{tile}:{cluster}")
    for rows, offsets in [(3, ALIGNED), (11, APART)]:
        yield matmul(device, (rows, 251, 523), "bfloat16", offsets, "streamed")
    # More steps than there are stages, and more tiles than there are processors.
    yield matmul(device, (8, 8, 840), "bfloat16", ALIGNED, "persistent:64x64")
    yield matmul(device, (8, 64 * 140, 8), "bfloat16", ALIGNED, "persistent:64x64")
    for offsets in (ALIGNED, APART):
        a, b, out = operands(
            device, [(2, 70, 264), (2, 264, 136), (2, 70, 136)], "float16", offsets
        )
        for variant in ("persistent:128x64/2", "multicast:64x64:2x1/3"):
            yield case("matmul", a, b, out=out, accumulate=True, variant=variant)
        a, b, out = operands(device, [(70, 133), (133, 68), (70, 68)], "float32", offsets)
        yield case("matmul", a, b, out=out, tf32=True, variant="persistent:64x64/2")
        yield case("matmul", a, b, out=out, variant="pipelined")
    a, norm, out = operands(device, [(9, 3080), (3080,), (9, 21)], "bfloat16", ALIGNED)
    weight = in_torch(device, (42, 3080), "bfloat16").T
    yield case("_normed_matmul", a, weight, None, norm, gated=True, out=out, variant="streamed")
    b, second, third = (in_torch(device, (16, 3080), "bfloat16").T for _ in range(3))
    more = {"second_b": second, "third_b": third, "variant": "streamed"}
    yield case("_normed_matmul", a, b, None, norm, **more)
    yield case("matmul", a, weight[:, :21], out=out, constant_b=True, variant="split_k")


def attention(device: int) -> Cases:
    extras: dict[str, object] = {"causal": True, "dropout": 0.25, "seed": 1}
    for queries, keys, dtype, offsets, options in [
        ((1, 2, 150, 64), (1, 1, 300, 64), "bfloat16", ALIGNED, {}),
        ((1, 1, 150, 128), (1, 1, 300, 128), "float16", ALIGNED, {}),
        ((2, 1, 1, 64), (2, 1, 3, 64), "float16", ALIGNED, extras),
        ((1, 1, 257, 128), (1, 1, 257, 128), "bfloat16", ALIGNED, extras),
        ((1, 2, 37, 64), (1, 2, 71, 64), "bfloat16", APART, extras),
    ]:
        *inputs, out = operands(device, [queries, keys, keys, queries], dtype, offsets)
        for variant in _core.PRODUCT_OPS["attention"]["gpu_variants"]:
            yield case("attention", *inputs, **options, out=out, variant=variant)
    # More tiles than there are processors.
    *inputs, out = operands(device, [(1, 134, 2, 64)] * 4, "bfloat16", ALIGNED)
    yield case("attention", *inputs, causal=True, out=out, variant="wgmma")


def key_ranges(device: int) -> Cases:
    key_range = in_torch(device, (2, 2), "int32")
    key_range[0, 0], key_range[:, 1] = 70, 290
    for dim in (40, 128, 200):
        shapes: list[Shape] = [(2, 4, 3, dim), (2, 2, 300, dim), (2, 2, 300, dim), (2, 4, 3, dim)]
        *inputs, out = operands(device, shapes, "bfloat16", ALIGNED)
        for variant in _core.PRODUCT_OPS["attention"]["gpu_variants"]:
            yield case("attention", *inputs, "last", key_range=key_range, out=out, variant=variant)
    shapes = [(2, 2, 3, dim), (1, 3, dim), (1, 3, dim), (2, 2, 3, dim)]
    new = operands(device, shapes, "bfloat16", ALIGNED)
    yield case("_rope_into_cache", inputs[0], *new, key_range, *inputs[1:], variant="vector")


def attention_backward(device: int) -> Cases:
    for dim, offsets, dropout in [(64, ALIGNED, 0), (104, ALIGNED, 0.25), (136, APART, 0)]:
        heads: list[Shape] = [(1, 2, 260, dim), (1, 1, 140, dim), (1, 1, 140, dim)]
        q, k, v, result, grad, *found = operands(
            device, heads + heads[:1] * 2 + heads, "bfloat16", offsets
        )
        saved = operand(device, heads[0][:3], "float32", 0, 0), in_torch(device, (), "int32")
        scratch = operand(device, (1, 2, 384, -(-dim // 64) * 64 + 2), "float32", 0, 0)
        for variant in _core.ALL_OPS["_attention_backward"]["gpu_variants"]:
            options = {"causal": True, "dropout": dropout, "seed": 1, "variant": variant}
            yield case("_attention_saving", q, k, v, **options, out=(result, *saved))
            yield case(
                "_attention_backward",
                q,
                k,
                v,
                None,
                result,
                grad,
                *saved,
                **options,
                out=(*found, scratch),
            )


def layouts(device: int) -> Cases:
    """What a model gives: turned factors, slices of one projection, and float32 weights."""
    half = partial(in_torch, device, dtype="bfloat16")
    for tile in ("128x256", "64x64"):
        yield case("matmul", half((264, 136)).T, half((264, 72)), variant=f"persistent:{tile}")
    for m, n in ((136, 264), (8, 256 * 140)):
        a, gate = half((m, 72)), half((m, n))
        for variant in ("persistent", "multicast"):
            yield case("_swiglu_after_matmul", a, half((n, 72)).T, gate, variant=variant)
            b = half((72, n))
            yield case("_add_after_matmul", a, b, gate, variant=variant)
            yield case("_swiglu_backward_after_matmul", a, b, gate, gate, variant=variant)
    q, k, v = half((2, 150, 6, 64)).transpose(1, 2).split([4, 1, 1], 1)
    table, key_range = half((1, 150, 64)), in_torch(device, (2, 2), "int32")
    key_range[0, 0], key_range[:, 1] = 70, 140
    yield case("rope", q, k, table, table, out=(q, k), variant="vector")
    saved = in_torch(device, q.shape[:3], "float32"), in_torch(device, (), "int32")
    for variant in _core.ALL_OPS["_attention_backward"]["gpu_variants"]:
        options = {"key_range": key_range, "causal": True, "variant": variant}
        given = dict(zip(("result", "grad", "statistics", "replay"), (q, q, *saved), strict=True))
        yield case("_attention_backward", q, k, v, **given, **options)
    for x in (q, half((5, 2048)), half((3, 9001))[:, 1:], half((2, 40960))):
        weight = in_torch(device, x.shape[-1:], "float32")
        for op in ("layer_norm", "rms_norm"):
            yield case(op, x, weight, variant="reread")
            yield case(op, x.contiguous(), weight, variant="on_chip")
            yield case(f"_{op}_backward", x, x, None, weight, column_sums=False, variant="reread")
        yield case("swiglu", x, x, variant="vector")


def in_graphs(device: int) -> Cases:
    """Two kernels run only in a captured graph."""

    def replayed(launch: Callable[[], object]) -> None:
        import torch

        launch()
        if device >= 0:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                launch()
            graph.replay()

    q, out = (in_torch(device, (1, 1, 40, 64), "bfloat16") for _ in range(2))
    x, total = (in_torch(device, shape, "float32") for shape in ((70_000,), ()))
    for label, launch in (
        case("attention", q, q, q, dropout=0.25, out=out, variant="mma"),
        case("reduction_sum", x, out=total, variant="two_pass" if device >= 0 else "vector"),
    ):
        yield label, partial(replayed, launch)


def adam(device: int) -> Cases:
    def entry(numel: int, dtype: str, offsets: Shape, seed: int) -> tuple[_core.view, ...]:
        arrays = [operand(device, (numel,), dtype, offsets[k], 4 * seed + k) for k in range(4)]
        return *arrays, scalar(0)

    def scalar(byte: int) -> _core.view:
        value = _core.allocate(device, (), "float32")
        _core.set_bytes((device, 0), value.address, byte, 4)
        return value

    lengths = [(1, ALIGNED), (4099, ALIGNED), (2053, ALIKE), (2053, APART), (8192, ALIGNED)]
    scaled = {"grad_scale": scalar(0x3F), "found_inf": scalar(0), "decoupled": 1, "maximize": 1}
    for dtype in NARROW:
        entries = [entry(n, dtype, offsets, k) for k, (n, offsets) in enumerate(lengths)]
        step = partial(_core.adam, *map(list, zip(*entries, strict=True)), weight_decay=0.01)
        for variant in _core.FUSED_OPS["adam"]["gpu_variants"]:
            yield f"adam {dtype} variant={variant}", partial(step, variant=variant)
            yield f"adam {dtype} scaled variant={variant}", partial(step, variant=variant, **scaled)
            most = [operand(device, (n,), dtype, 0, 99 + k) for k, (n, _) in enumerate(lengths)]
            more = {"max_exp_avg_sq": most, "lr_factor": scalar(0x3F)}
            yield f"adam {dtype} amsgrad variant={variant}", partial(step, variant=variant, **more)


def instruments(device: int) -> Cases:
    queue, numel = (device, 0), 1031
    scratch = _core.allocate(device, _core.TALLY_BYTES // 8, "float64")
    for dtype in ("float32", "bfloat16"):
        a, b, out = operands(device, [(numel,)] * 3, dtype, ALIGNED)
        add = partial(membench.vector_add, a, b, out)
        yield f"audit {dtype}", partial(_core.audit, "vector_add", queue, (a, b), (0, 1), out, 1)
    for task in Task:
        element = size_of(dtype) if task in (Task.MATCH, Task.MOVE) else dtype
        sides = [(x.address, (size_of(dtype),), element) for x in (a, b, out)]
        walk = queue, task, (numel,), sides, (0.1, 0.1, 0.1, 0, 1), scratch
        yield f"pair {task.name.lower()}", partial(_core.walk_pair, *walk)
    zeros = _core.allocate(device, 2**12, "float32")
    _core.set_bytes(queue, zeros.address, 0, 4 * 2**12)
    yield "reread", partial(_core.reread, zeros, 3)
    yield "chase", partial(_core.chase, zeros, 300, 1)
    yield "gate", partial(_core.run_gated, queue, add, 0)


def control(device: int) -> Cases:
    """Reads one element too many, which memcheck must report."""
    scratch = _core.allocate(device, _core.TALLY_BYTES // 8, "float64")
    side = (operand(device, (100,), "float32", 0, 0).address, (4,), "float32")
    walk = (device, 0), Task.COMPARE, (101,), [side] * 3, (0, 0, 0, 0, 0), scratch
    yield "overrun", partial(_core.walk_pair, *walk)


PARTS = {
    part.__name__: part
    for part in (
        primitives,
        fused,
        training,
        products,
        attention,
        key_ranges,
        attention_backward,
        layouts,
        in_graphs,
        adam,
        instruments,
    )
}


def run(cases: Cases, device: int) -> None:
    for label, launch in cases:
        print(CASE + label)
        try:
            launch()
        except ValueError as error:
            if "needs code for" not in str(error) and "cannot hold a row" not in str(error):
                raise
            print(f"{SKIPPED}{error}")
        _core.drain(device)
    print(DONE)


if __name__ == "__main__":
    signal.alarm(int(sys.argv[1]))  # a stuck kernel frees the GPU, whatever became of the tool
    run({**PARTS, CONTROL: control}[sys.argv[2]](0), 0)
