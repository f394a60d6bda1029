from dataclasses import replace

import pytest
import torch

from membench._bench.cases import blank_of
from membench._bench.runner import Runner
from membench._cli.bench import bench
from membench._cli.main import membench
from membench._timing.sampler import Effort
from membench._workloads.suites.training import OPS, PASSES, SUITE
from suites import HOST, cases_of, functions_of
from support import json_lines


def case_of(op, dtype="float32"):
    sizes = f"--op {op} --dtype {dtype} --rows 128 --width 256 --classes 1000"
    (case,) = cases_of(SUITE, bench.commands["training"], sizes)
    return case


@pytest.mark.parametrize("op", OPS)
def test_torch_agrees_with_the_reference_and_the_passes_with_the_table(op):
    operands, reference, functions = functions_of(case := case_of(op), "torch")
    torch.testing.assert_close(
        functions["torch"](*operands), reference(*operands), rtol=1e-4, atol=1e-4
    )
    if op in PASSES:
        assert case.problem(HOST, []).bytes / operands[0].nbytes == pytest.approx(
            PASSES[op], abs=0.15
        )


@pytest.mark.parametrize("consumes", [True, False])
def test_a_rival_that_writes_over_its_inputs_spoils_nobody_else_s(consumes):
    case = case_of("swiglu")
    problem, seen = case.problem(HOST, ["torch"]), []
    (plain,) = problem.candidates

    def watching(*operands):
        seen.append(bool(operands[1].any()))
        return plain.function(*operands)

    def spoiling(*operands):
        result, of_gate, of_up = plain.function(*operands)
        operands[1].zero_()
        return result, operands[0].copy_(of_gate), of_up

    rival = replace(plain, backend="liger", function=spoiling, consumes=consumes)
    candidates = [replace(plain, function=watching), rival]
    runner = Runner(replace(problem, candidates=candidates), blank_of(case, HOST))
    rows = runner.time("warm", Effort(1, 4), "torch")
    assert ([row.correctness.passed for row in rows], all(seen)) == ([True, consumes], True)


@pytest.mark.gpu
def test_every_op_is_checked_and_timed(capsys):
    sizes = "--rows 2048 --width 1024 --classes 5003 --backend membench torch copy --iterations 2"
    assert membench(["bench", "training", *sizes.split(), "--json"]) == 0
    rows = [row["result"] for row in json_lines(capsys.readouterr().out)]
    ours = [row for row in rows if row["backend"] == "membench"]
    assert [(row["op"], row["correctness"]["passed"]) for row in ours] == [
        (f"{op}+backward", True) for op in OPS
    ]
    assert all(row["p50_ms"] > 0 for row in rows)
