"""`membench bench matmul` and `membench bench attention`."""

import math
import re
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from membench import _core, load
from membench._analysis.summary import mean_speedups
from membench._base.errors import BadInput
from membench._check.arguments import Arguments
from membench._check.checker import Checker
from membench._check.given import Given
from membench._check.reference import Standard
from membench._cli.bench import bench
from membench._cli.main import membench
from membench._workloads import attention_rule
from membench._workloads.attention_rule import AttentionRule
from membench._workloads.problem import Case, plans_for
from membench._workloads.suites import attention, matmul
from rows import product_row, text_of
from suites import HOST, cases_of, functions_of
from support import NO_GPU, json_lines, python

RUNGS = len(_core.PRODUCT_OPS["matmul"]["gpu_variants"]) - 1  # streamed is on no ladder


def on_host(workload, op, *shape, dtype="float32"):
    return Case(workload, op, dtype, shape, 1000, 1000, options={"mlp_width": 4})


@pytest.mark.parametrize("op", ["matmul", "linear", "linear_dx", "linear_dw", "linear_gelu", "qkv"])
def test_torch_s_products_agree_with_the_reference(op):
    operands, reference, functions = functions_of(on_host("matmul", op, 12, 48, 20), "torch")
    assert functions
    for function in functions.values():
        got = function(*operands)
        torch.testing.assert_close(got, reference(*operands))
        assert all(part.is_contiguous() for part in got)


def test_the_block_is_torch_s_own_encoder_layer():
    case = on_host("block", "block", 2, 2, 9, 64, dtype="float16")
    operands, _, functions = functions_of(case, "torch")
    layer = torch.nn.TransformerEncoderLayer(128, 2, 512, 0, "gelu", 1e-5, True, norm_first=True)
    owners = [layer.norm1, layer.self_attn, layer.norm2, layer.linear1, layer.linear2]
    x, *parameters = (operand.float() for operand in operands)
    for own, given in zip([p for o in owners for p in o.parameters()], parameters, strict=True):
        own.data = given
    expected = layer(x, torch.nn.Transformer.generate_square_subsequent_mask(9))
    torch.testing.assert_close(functions["torch"](x, *parameters), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", ["", "_causal", "_dropout", "_causal_dropout"])
def test_unfused_attention_passes_the_check(op, dtype):
    case = on_host("attention", f"attention{op}", 1, 2, 99, 64, dtype=dtype)
    problem = case.problem(HOST, ["unfused"])
    assert (
        Checker(problem.candidates[0].bind, problem.operands.expectation())
        .before_timing()
        .correctness.passed
    )


def test_a_back_end_that_would_not_fit_is_left_out_with_the_reason(monkeypatch):
    case = on_host("attention", "attention", 1, 1, 1000, 64, dtype="float16")
    monkeypatch.setattr(_core, "free_bytes", lambda _: case.memory_needed(HOST) + 10**6)
    problem = case.problem(HOST, ["unfused"])
    assert not problem.candidates
    assert problem.left_out == {
        "unfused": "its seq x seq matrices need 6.000 MB, and 1.000 MB are free"
    }


@pytest.mark.parametrize(
    ("named", "may_fall_back", "variants", "left_out"),
    [
        ((), True, {"tma:64x64": None}, {}),
        (("tma",), False, {"tma": "tma"}, {}),
        (("tma:8x8",), False, {"tma:64x64": "tma:8x8"}, {}),
        (("wgmma",), True, {"mma": "wgmma"}, {}),
        (("wgmma", "mma"), True, {"mma": "mma"}, {}),
        (("wgmma",), False, {}, {"membench wgmma": "on this shape it falls back to mma"}),
        (("wmma",), True, {}, {"membench wmma": "not in float32"}),
    ],
)
def test_a_variant_is_recorded_as_the_one_that_runs(named, may_fall_back, variants, left_out):
    def describe(variant):
        if variant == "wmma":
            raise TypeError("not in float32")
        return {"variant": "mma" if "mma" in str(variant) else "tma:64x64", "bytes": 1, "flops": 2}

    plans = plans_for(replace(on_host("", ""), variants=named), describe, may_fall_back)
    assert (plans.variants, plans.left_out) == (variants, left_out)


def test_a_shape_that_the_op_refuses_is_bad_input():
    with pytest.raises(BadInput, match="attention of 1 x 1 x 8 x 20 float16"):
        on_host("attention", "attention", 1, 1, 8, 20, dtype="float16").problem(HOST, [])


def attend(dropout=0.0, factor=1.0, causal=True, spoil=None):
    def function(q, k, v):
        out = F.scaled_dot_product_attention(q, k, v, None, dropout, causal) * factor
        if spoil is not None:
            out[-1, -1, -1] = spoil
        return out

    return function


@pytest.mark.parametrize(
    ("dropout", "function", "fault"),
    [
        (0, attend(), None),
        (0, attend(causal=False), "rows differ"),
        (0, attend(factor=1.02), "on average it is 1.0[12]"),
        (0, attend(spoil=0), "1 rows differ"),
        (0, attend(spoil=math.nan), "1 rows differ"),
        (0, lambda q, k, v: q.half(), "it returned torch.float16"),
        (0.1, attend(0.1), None),
        (0.1, attend(0), "its variance is 0.000 times"),
        (0.1, attend(0.13), "its variance is 1.3"),
        (0.1, attend(0.1, factor=0.9), "on average it is 0.[89]"),
        (0.1, attend(0.1, causal=False), "rows are further"),
        (0.1, attend(0.1, spoil=math.nan), "1 rows are further"),
    ],
)
def test_the_check_of_attention_can_fail(monkeypatch, dropout, function, fault):
    monkeypatch.setattr(attention_rule, "_SCORES_AT_ONCE", 40 * 64)  # so that it works in parts
    torch.manual_seed(0)
    operands = torch.randn(3, 8, 32, 64, 64).unbind()
    rule = AttentionRule(*operands, True, dropout, 2**-5)
    found = rule(function(*operands))
    assert found.passed == (fault is None), found
    assert fault is None or re.search(fault, found.fault)


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda q, k, v: torch.empty_like(q), "rows differ"),
        (lambda q, k, v: attend()(q, k, v).add_(k.zero_()), "it changed args[1]"),
    ],
)
def test_attention_gets_the_checks_that_all_candidates_get(function, fault):
    operands = torch.randn(3, 2, 2, 16, 64).unbind()
    rule = AttentionRule(*operands, True, 0, 2**-5)
    expected = Given(Arguments(operands), HOST, Standard(rule.reference, rule=rule)).expectation()
    assert Checker(partial(partial, attend()), expected).before_timing().correctness.passed
    assert fault in Checker(partial(partial, function), expected).before_timing().correctness.fault


def test_a_mean_says_when_a_rival_missed_some_shapes(tmp_path):
    cases = []
    for seq, ours in ((1, 100), (2, 400), (3, 200)):
        rates = {"membench": ours, "flash": 100} | ({"unfused": 10} if seq < 3 else {})
        rows = [
            product_row(who, "attention", [64, 64, 512 * seq, 64], r) for who, r in rates.items()
        ]
        (tmp_path / "run").write_text(text_of(*rows))
        cases.append(load(tmp_path / "run"))
    assert mean_speedups(cases) == [
        "attention, bfloat16, steady, geometric mean of 3 shapes: membench is 2.000x flash and "
        "20.000x unfused (on 2)"
    ]


def test_the_default_cases_are_each_their_own_in_a_diff(tmp_path, capsys):
    cases = cases_of(matmul.SUITE, bench.commands["matmul"])
    cases += cases_of(attention.SUITE, bench.commands["attention"])
    assert sum(case.op == "linear" for case in cases) == 12
    assert sum(case.shape == (4, 16, 4096, 128) for case in cases) == 7
    rows = [
        product_row("membench", case.op, list(case.shape), 500, variant)
        for case in cases
        for variant in case.variants or ["planned"]
    ]
    (tmp_path / "run").write_text(text_of(*rows))
    assert membench(["diff", str(tmp_path / "run"), str(tmp_path / "run"), "--json"]) == 0
    assert len(json_lines(capsys.readouterr().out)) == len(rows)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--shape 64,1x2x3", [("matmul", (64, 64, 64), 0), ("matmul", (1, 2, 3), 0)]),
        ("--part plain ladder --shape 8", [("matmul", (8, 8, 8), RUNGS)]),
        (
            "--part head --shape 2x3x4",
            [("linear", (2, 3, 4), 0), ("linear_dx", (2, 4, 3), 0), ("linear_dw", (3, 4, 2), 0)],
        ),
        ("--part qkv --shape 9 --variant mma multicast:64x64:2x1", [("qkv", (9, 9, 9), 2)]),
    ],
)
def test_choosing_parts_shapes_and_variants(arguments, expected):
    cases = cases_of(matmul.SUITE, bench.commands["matmul"], arguments)
    assert [(case.op, case.shape, len(case.variants)) for case in cases] == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("matmul --shape 0x8x8", "MxNxK"),
        ("matmul --shape 8x8", "MxNxK"),
        ("matmul --part qkv --shape 8", "multiple of 3"),
        ("matmul --variant persistent:big", "multicast"),
        ("matmul --variant all:64x64", "multicast"),
        ("attention --dim 96", "64, 128"),
        ("attention --dtype float32", "bfloat16"),
        ("attention --batch 0", "--batch"),
        ("decode --part step --batch 17", "up to 16"),
    ],
)
def test_bad_input_exits_2(capsys, arguments, words):
    assert membench(["bench", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), words in err) == ("", 1, True)


@pytest.mark.parametrize("suite", ["matmul", "attention", "decode"])
def test_with_no_gpu_it_exits_3(suite):
    done = python("-m", "membench", "bench", suite, env=NO_GPU)
    assert (done.returncode, done.stdout, "need a GPU" in done.stderr) == (3, "", True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("arguments", "cases"),
    [
        ("matmul --part all --shape 1536", 7),
        ("attention --seq 1024 --batch 2 --backend membench flash unfused torch", 7),
        ("decode --part products attention --model llama-1b --batch 2 --keys 9K --dim 64", 2),
        ("decode --part step --model llama-1b --batch 3 --keys 99 --backend membench torch", 1),
    ],
)
def test_every_back_end_is_checked_and_timed(capsys, tmp_path, arguments, cases):
    flags = ["--iterations", "3", "--output", str(tmp_path / "run")]
    assert membench(["bench", *arguments.split(), *flags]) == 0
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 100
    results = load(tmp_path / "run")
    assert len({r.op for r in results if r.backend == "membench" and r.baseline}) == cases
    assert all(r.correctness.passed and r.tflops and r.peak_memory_bytes for r in results)
    assert all((r.tensor_pct or 0) < 100 for r in results)
    assert membench(["report", str(tmp_path / "run")]) == 0
