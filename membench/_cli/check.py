"""`membench check`."""

import re
from collections.abc import Sequence
from typing import Any

import click

from membench import _core
from membench._base.errors import BadInput, Exit
from membench._base.sizes import parse_size
from membench._bench.check.command import run_check
from membench._bench.check.pairing import pairs_of
from membench._cli import options
from membench._cli.bench import TIMED
from membench._cli.options import choice, count, names, switch
from membench._workloads.files.job import INPUTS, Size

_EPILOGUE = """Exit status: 0 all are right, 1 one is wrong, 2 bad input or a broken problem, 3 this
machine cannot do it. The files are run with your rights: this is no sandbox."""


def _size(word: str) -> Size:
    lengths = [0 if part.strip() == "0" else parse_size(part) for part in word.split("x") if part]
    if not lengths:
        raise BadInput(f"{word!r} is not a size, such as 4097, or a shape, such as 64x32")
    return tuple(lengths) if "x" in word else lengths[0]


def _sizes(assignments: Sequence[str]) -> dict[str, list[Size]]:
    sizes: dict[str, list[Size]] = {}
    for assignment in assignments:
        name, equals, words = assignment.partition("=")
        if not equals or not name.isidentifier():
            raise BadInput(f"{assignment[:60]!r} is not NAME=SIZE, such as N=3,4097")
        if re.search(r",0\d", words):
            raise BadInput(f"{words[:60]!r} is a list of sizes; write each without commas")
        sizes[name] = list(dict.fromkeys([*sizes.get(name, []), *map(_size, words.split(","))]))
    return sizes


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d{0,7}\.?\d+", text) or not float(text):
        raise BadInput(f"{text[:40]!r} is not a positive number of seconds")
    return float(text)


@click.command(epilog=_EPILOGUE)
@click.argument("problem")
@click.argument("candidates", metavar="CANDIDATE...", nargs=-1, required=True)
@click.option(
    "--set",
    metavar="NAME=SIZES",
    multiple=True,
    callback=options.reading(_sizes),
    help="Other values for one of the problem's globals, each a case: N=3,4097 or shape=64x32.",
)
@click.option("--dtype", type=click.Choice(list(_core.DTYPES)), help="Cast inputs and weights.")
@switch("--train", "Run models in train mode, from the same seeds.")
@switch("--compile", "Add torch.compile as a rival.")
@switch("--allow-tf32", "Allow TF32, to the candidates and their rivals alike.")
@options.parsed("--timeout", _seconds, "SECONDS", "For each candidate, its build included.", "600")
@names("--inputs", INPUTS, "Kinds to try, beside the given", "all")
@count("--seed", "Of inputs and weights. By default, a new one.", least=0, most=2**31)
@choice("--timer", _core.TIMERS, "The timer.")
@options.together(*TIMED)
def check(problem: str, candidates: Sequence[str], **_: Any) -> Exit:
    """Judge kernels in files, each in a process of its own.

    PROBLEM is a KernelBench file, or one with reference(*args) and get_inputs(). A CANDIDATE
    defines ModelNew or candidate(*args), or is a .cu or .c file. Two folders pair their files by
    name, and go on from what --output already holds.
    """
    return run_check(options.current_command(), pairs_of(problem, candidates))
