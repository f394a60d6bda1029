"""The fused ops, and Adam."""

from collections.abc import Iterator

from membench import _core
from membench._machine.devices import Device
from membench._workloads.problem import Case
from membench._workloads.suites import Flags, Suite, expand, refuse_copy_alone, variants_by_op

DTYPES = ["float32", "float16", "bfloat16"]
_MODELS = {"gpt2-small": (12, 768), "gpt2-medium": (24, 1024)}  # layers and width
INPUT_BYTES = 2**27


def parameter_sizes(model: str) -> list[int]:
    layers, d = _MODELS[model]
    norm = [d, d]
    block = [*norm, 3 * d * d, 3 * d, d * d, d, *norm, 4 * d * d, 4 * d, 4 * d * d, d]
    return [50257 * d, 1024 * d, *block * layers, *norm]


def _adam(flags: Flags) -> Iterator[Case]:
    sizes = parameter_sizes(flags["model"])
    for dtype in expand(flags["dtype"], DTYPES) or ["float32"]:
        array = sum(sizes) * _core.DTYPES[dtype]["size"]
        title = f"adam on {flags['model']} ({sum(sizes):,} {dtype})"
        # Hundreds to thousands in a step, and ncu replays each of them dozens of times.
        options = {"sizes": sizes, "too_many_launches": ("foreach", "unfused")}
        memory = 4 * array, 4 * array, 22 * array
        yield Case("adam", "adam", dtype, (sum(sizes),), *memory, (), options, title)


def _rowwise(flags: Flags, op: str, variants: tuple[str, ...]) -> Iterator[Case]:
    for dtype in expand(flags["dtype"], DTYPES) or ["bfloat16"]:
        for width in flags["width"] or [8192 if op == "transpose" else 4096]:
            row_bytes = width * _core.DTYPES[dtype]["size"]
            enough = width if op == "transpose" else -(-INPUT_BYTES // row_bytes)
            for rows in flags["rows"] or [enough]:
                moved = 2 * _core.FUSED_OPS[op]["output_count"] * rows * row_bytes
                # The copy that is timed beside it doubles each set.
                yield Case(
                    "rowwise", op, dtype, (rows, width), moved, 2 * moved, 6 * moved, variants
                )


def _cases(flags: Flags, _: Device) -> list[Case]:
    refuse_copy_alone(flags)
    ladders = {
        op: _core.FUSED_OPS[op]["gpu_variants"] for op in expand(flags["op"], _core.FUSED_OPS)
    }
    cases: list[Case] = []
    for op, variants in variants_by_op(flags["variant"], ladders, "a GPU").items():
        cases += _adam(flags) if op == "adam" else _rowwise(flags, op, variants)
    return cases


SUITE = Suite(["membench", "torch", "compiled", "foreach", "unfused", "copy"], _cases)
