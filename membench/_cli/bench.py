"""`membench bench` and `membench sweep`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import click

from membench import _core
from membench._base.errors import BadInput, Exit
from membench._base.sizes import parse_bytes
from membench._bench.suite import run_suite
from membench._bench.sweep import run_sweep
from membench._cli import options
from membench._cli.options import choice, count, listing, names, parsed, sizes, switch
from membench._timing.sampler import Effort
from membench._workloads.suites import (
    Suite,
    attention,
    decode,
    fused,
    matmul,
    models,
    primitives,
    training,
)

TIMED = [
    options.devices_option,
    count(
        "--iterations", "Samples of each. By default, as many as are needed.", most=_core.MAX_ROUNDS
    ),
    click.option("--output", metavar="FILE", help="Append the rows to this run file (JSON Lines)."),
    options.json_option,
]
_EPILOGUE = """A LIST is separated by commas or spaces. Exit status: 0 fine, 1 a wrong result, 2 bad
input, 3 this machine cannot do it."""


def _block_size(word: str) -> int:
    if word not in [str(2**power) for power in range(4, 17)]:
        raise BadInput(f"{word!r} is not a power of two from 16 to 65536")
    return int(word)


def _shape(word: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9][0-9]{0,9}((x[1-9][0-9]{0,9}){2})?", word.lower()):
        raise BadInput(
            f"{word[:60]!r} is not MxNxK in positive whole numbers, such as 128x4096x1024, or one "
            "number for all three"
        )
    return (tuple(map(int, word.lower().split("x"))) * 3)[:3]


def _variants(
    ops: Iterable[Mapping[str, Any]], more: str = "", suffix: str = ""
) -> options.Decorator:
    rungs = dict.fromkeys(rung for op in ops for rung in op["gpu_variants"])
    return names("--variant", rungs, f"Our variants, not just the fastest{more}", suffix=suffix)


@click.group()
def bench() -> None:
    """Check, time and judge a suite of kernels."""


def _add_suite(name: str, suite: Suite, subject: str, *own: options.Decorator) -> None:
    def run(**_: Any) -> Exit:
        return run_suite(suite, options.current_command())

    flags = options.together(
        *own,
        names("--backend", suite.backends, "Back ends", "all"),
        names("--timer", _core.TIMERS, "Timers", suite.timer),
        switch("--with-profiling", "Also profile each candidate with Nsight Compute."),
        switch("--with-brief-profiling", "Only ours and its baseline, at one size of each op."),
        *TIMED,
    )
    text = f"Check, time and judge {subject}.{' It needs a GPU and torch.' * suite.needs_torch}"
    bench.command(name, cls=options.ListCommand, help=text, epilog=_EPILOGUE)(flags(run))


_add_suite(
    "primitives",
    primitives.SUITE,
    "the memory kernels beside PyTorch, Triton and CUB",
    names("--op", _core.OPS, "Ops", "all"),
    names("--dtype", _core.DTYPES, "Element types", "float32"),
    sizes("--numel", "Elements in each operand, such as 16M, 2**24 or 16,777,216.", "16777216"),
    _variants(_core.OPS.values()),
    listing("--block-size", _block_size, "Triton's block sizes, each a row.", "512 1024 2048"),
    choice("--reduction-strategy", ["iterative", "two_pass"], "How Triton adds its blocks' sums."),
    count("--warmup", "Untimed launches of each candidate.", Effort.warmup, 0, _core.MAX_ROUNDS),
    switch("--skip-correctness", "Time without checking results first."),
)
_add_suite(
    "fused",
    fused.SUITE,
    "the fused kernels beside torch, torch.compile and a copy",
    names("--op", _core.FUSED_OPS, "Ops", "all"),
    names("--dtype", fused.DTYPES, "By default bfloat16, and float32 for adam"),
    sizes("--width", "Columns. By default 4096, and 8192 for transpose."),
    sizes("--rows", "By default enough for 128 MiB of input; a transpose is square."),
    choice("--model", ["gpt2-medium", "gpt2-small"], "Whose parameter list adam steps."),
    _variants(_core.FUSED_OPS.values()),
)
_add_suite(
    "training",
    training.SUITE,
    "forward and backward passes beside torch, torch.compile, Liger and a copy",
    names("--op", training.OPS, "Ops", "all"),
    names("--dtype", fused.DTYPES, "Element types", "bfloat16"),
    sizes("--width", "A token's elements. By default 4096, and 2048 for linear_cross_entropy."),
    sizes("--rows", "Tokens. By default enough for 128 MiB of input; 4096 or 8192 for a loss."),
    sizes("--classes", "Of a loss. By default 128256, and for cross_entropy 50257 too."),
)
_add_suite(
    "matmul",
    matmul.SUITE,
    "the matmul ladder and its epilogues beside cuBLAS",
    names("--part", matmul.PARTS, "By default the first five, or plain with --shape"),
    listing("--shape", _shape, "MxNxK, or one number for all three, in place of the parts' own."),
    names("--dtype", matmul.DTYPES, "Element types", "bfloat16"),
    _variants(
        [_core.PRODUCT_OPS["matmul"]],
        ", as in tma or multicast:128x256:2x1",
        "(:[0-9x]+){1,2}(/[0-9]+)?",
    ),
)
_add_suite(
    "attention",
    attention.SUITE,
    "attention beside torch's, and a whole transformer block",
    names("--part", attention.PARTS, "Parts", "all"),
    sizes("--seq", "Tokens in a sequence. By default 512 to 16384; 4096 past the first two parts."),
    count("--batch", "Sequences. By default, enough for 16384 tokens.", most=2**31),
    count("--heads", "Heads.", 16, most=2**16),
    names("--dim", attention.DIMS, "Head sizes", "128"),
    names("--dtype", attention.DTYPES, "Element types", "bfloat16"),
    _variants([_core.PRODUCT_OPS["attention"]]),
)
_add_suite(
    "decode",
    decode.SUITE,
    "one token's products, its attention and a model's whole step, beside torch's",
    names("--part", decode.PARTS, "Parts", "all"),
    names("--model", decode.MODELS, "Whose shapes the products and the step have", "all"),
    sizes("--batch", "Sequences. By default 1; for attention, five pairs of batch and keys."),
    sizes("--keys", "Tokens in the cache. By default 1024 for the step."),
    names("--dim", attention.DIMS, "Attention's head sizes", "all"),
)
_add_suite(
    "models",
    models.SUITE,
    "transformers' models under membench.patch, beside eager torch, torch.compile and Liger. "
    "It needs the transformers extra",
    names("--op", models.OPS, "What is timed", "all"),
    sizes("--batch", "Sequences. By default 4 for Llama's training, 8 for GPT-2's, and else 1."),
    sizes("--seq", "Tokens in each. By default 2048, 1024, and 512 for a prompt."),
)


@click.command(cls=options.ListCommand)
@names("--op", _core.OPS, "Ops", "copy")
@names("--backend", primitives.SUITE.backends, "Back ends", "membench")
@names("--dtype", _core.DTYPES, "Element types", "float32")
@names("--timer", _core.TIMERS, "Timers; only warm shows the cache", "warm")
@parsed("--min-bytes", parse_bytes, "SIZE", "The fewest bytes that a launch moves.", "1KiB")
@parsed("--max-bytes", parse_bytes, "SIZE", "The most. By default 2GiB, or what fits.")
@options.together(*TIMED)
def sweep(**_: Any) -> Exit:
    """Plot bandwidth against size, through the launch, cache and DRAM regimes."""
    return run_sweep(options.current_command())
