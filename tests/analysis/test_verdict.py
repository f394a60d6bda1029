import re
from dataclasses import replace

import pytest

from membench._analysis.contrast import contrast
from membench._analysis.ranking import with_speedups
from membench._analysis.verdict import judge
from membench._record.row import Correctness, Row
from membench._record.warnings import caveat
from membench._show.sentences import finding_lines, warning_lines
from membench._show.tables import label_of, results_table
from membench._show.terminal import render


def row(backend, us, noise=0.001, timer="steady", pin=3352, moved=2**27, variant=None):
    latencies = tuple(us / 1e3 * (1 + noise * (7 * (i + len(backend)) % 11 - 5)) for i in range(50))
    gbps = moved / us / 1e3
    return Row(
        name=f"{backend}:copy",
        op="copy",
        backend=backend,
        variant=variant,
        device="cuda:0",
        dtype="bfloat16",
        shape=(moved // 4,),
        timer=timer,
        bytes_moved=moved,
        p50_ms=us / 1e3,
        p95_ms=us / 1e3,
        p99_ms=us / 1e3,
        noise_ratio=1.0,
        bandwidth_gbps=gbps,
        pin_pct=100 * gbps / pin if pin else None,
        latencies_ms=latencies,
        launches_per_sample=4,
        correctness=Correctness(True, True),
    )


def wrong(backend):
    fault = Correctness(True, False, fault="3 of 9 outputs are wrong")
    return replace(row(backend, 1), p50_ms=None, latencies_ms=(), correctness=fault)


@pytest.mark.parametrize(
    ("rows", "fastest", "lead", "next_step"),
    [
        ([row("membench", 45), row("torch", 47)], "membench", "custom leads", "fusion next"),
        ([row("membench", 50), row("torch", 47)], "torch", "baseline leads", "profile first"),
        ([row("membench", 47), row("torch", 47.01)], "membench", "tie", "fusion next"),
        (
            [row("membench", 45, 0.08), row("torch", 47)],
            "membench",
            "inconclusive",
            "measure again",
        ),
        ([row("membench", 90), row("torch", 99)], "membench", "custom leads", "profile first"),
        (
            [row("membench", 46), row("torch", 48), row("cub", 45)],
            "cub",
            "baseline leads",
            "profile first",
        ),
        ([row("triton", 49), row("torch", 47)], "torch", "baseline leads", "profile first"),
        ([row("membench", 45), row("cub", 47)], "membench", "custom leads", "fusion next"),
        ([row("membench", 45)], "membench", None, "fusion next"),
        ([row("torch", 47)], "torch", None, "fusion next"),
        ([row("membench", 900, pin=0)], "membench", None, "add a back end"),
        (
            [row("membench", 3, moved=99), row("torch", 4, moved=99)],
            "membench",
            "custom leads",
            "fusion next",
        ),
        (
            [row("membench", 60, timer="call"), row("torch", 70, timer="call")],
            "membench",
            "custom leads",
            "use --timer steady",
        ),
        ([wrong("membench"), row("torch", 47), row("triton", 48)], "torch", None, "fix it first"),
        ([row("membench", 45), wrong("torch")], "membench", None, "fix it first"),
    ],
)
def test_findings(rows, fastest, lead, next_step):
    finding = judge(with_speedups(rows))
    assert (finding.ranking.fastest.backend, finding.lead) == (fastest, lead)
    assert finding.next_step == next_step


@pytest.mark.parametrize(
    ("share", "step"), [(60, "profile first"), (98, "fusion next"), (190, "measure again")]
)
def test_the_achievable_ceiling_decides_unless_it_is_stale(share, step):
    result = replace(row("membench", 900, pin=0), achievable_pct=share)
    assert judge([result]).next_step == step


def product(backend, tflops, peak=989, variant=None):
    made = row(backend, 137439 / tflops, 0, variant=variant)
    shares = {"tensor_peak_tflops": peak, "tensor_pct": peak and 100 * tflops / peak}
    return replace(made, bound="compute", tflops=tflops, in_cache=True, **shares)


@pytest.mark.parametrize(
    ("rows", "next_step", "words"),
    [
        ([product("membench", 791), product("torch", 780)], "at the limit", "80% of the dense"),
        ([product("membench", 400), product("torch", 300)], "profile first", "400 TFLOP/s, 40%"),
        ([product("membench", 700), product("cudnn", 770)], "profile first", "cudnn is 10.0%"),
        ([product("membench", 50, None), product("torch", 40, None)], "keep it", "50.0 TFLOP/s"),
        ([product("membench", 50, None)], "add a back end", "no rival"),
    ],
)
def test_a_compute_bound_case_is_judged_by_the_tensor_peak(rows, next_step, words):
    results = with_speedups(rows)
    finding = judge(results)
    assert (finding.next_step, words in finding.reason) == (next_step, True)
    shown = render(results_table(results)) + "".join(finding_lines(finding, results))
    assert not re.search("pin|GB/s|cache|fusion", shown)


@pytest.mark.parametrize(
    ("suite", "op"), [("models", "gpt2_training"), ("decode", "llama-1b_step")]
)
@pytest.mark.parametrize(
    ("rows", "next_step"),
    [
        ([product("membench", 400), product("torch", 300)], "keep it"),
        ([product("membench", 400), product("torch", 300), product("compiled", 450)], "trace it"),
        ([row("membench", 90, timer="call"), row("torch", 99, timer="call")], "keep it"),
        ([row("membench", 90)], "trace it"),
    ],
)
def test_a_whole_model_is_not_advised_as_one_kernel(suite, op, rows, next_step):
    finding = judge(with_speedups([replace(each, op=op, run={"suite": suite}) for each in rows]))
    assert (finding.next_step, "membench.trace" in finding.reason) == (next_step, True)


def test_a_ladder_s_table_gives_each_rung_s_gain_and_fits():
    rungs = {"naive": 5, "wmma": 150, "multicast:128x256:2x1": 750}
    rows = [product("membench", rate, variant=rung) for rung, rate in rungs.items()]
    rows[0] = replace(rows[0], latencies_ms=rows[0].latencies_ms[:8])  # timed apart
    results = with_speedups([*rows, product("flash", 300), product("cudnn", 500)])
    lines = render(results_table(results)).splitlines()
    assert [line.split()[-3:-1] for line in lines[:4]] == [
        ["gain", "ratio"],
        ["-", "0.010"],
        ["30.0x", "0.300"],
        ["5.00x", "1.500"],
    ]
    assert max(map(len, lines)) <= 100
    assert "it is also 2.50x flash" in finding_lines(judge(results), results)


def test_the_sentence_gives_the_ratio_and_its_interval():
    results = with_speedups([row("membench", 45, 0), row("torch", 46.8, 0)])
    assert finding_lines(judge(results), results) == [
        "fastest: membench; membench is 1.040x torch (95% CI 1.040 to 1.040): custom leads",
        "fusion next: at 89% of the pin rate, only moving fewer bytes will help",
    ]


def test_a_wrong_row_is_named_with_its_fault():
    results = with_speedups([wrong("membench"), row("torch", 47)])
    assert results[0].verdict == "wrong"
    assert warning_lines(results) == ["! wrong: 3 of 9 outputs are wrong (membench)"]


def test_the_widest_table_fits_100_columns_uncut():
    results = with_speedups(
        [row("membench", 9999, variant=variant) for variant in ("single_pass", "atomic")]
        + [row("torch", 12, moved=10**8)]
    )
    lines = render(results_table(results)).splitlines()
    assert len(lines) == 4
    assert max(map(len, lines)) <= 100
    assert lines[1].split()[:4] == ["membench/single_pass", "cuda:0", "bfloat16", "9999"]


def test_a_third_back_end_that_leads_is_named():
    results = with_speedups([row("membench", 46), row("torch", 48), row("cub", 45)])
    assert finding_lines(judge(results), results)[0].endswith("): cub leads")


def test_rows_timed_apart_are_not_paired():
    drift = [1 + index / 100 for index in range(50)]
    quick, slow = (
        replace(row(who, us), p50_ms=1.245 * us, latencies_ms=tuple(us * d for d in drift))
        for who, us in (("torch", 1), ("membench", 10))
    )
    apart = caveat("timed_apart", "it is slow")
    together = with_speedups([quick._warned(apart), slow._warned(apart)])[1]
    assert together.speedup_interval == pytest.approx((0.1, 0.1))
    for other in (slow._warned(apart), replace(slow, run={"id": "another"})):
        low, high = with_speedups([quick, other])[1].speedup_interval
        assert low < 0.09 < 0.11 < high
    narrow = replace(together, baseline=quick.name)  # as an older release recorded it
    assert judge([quick, narrow]).ranking.subject.speedup_interval[0] < 0.09


@pytest.mark.parametrize(
    ("us", "noise", "target", "verdict"),
    [
        (40, 0.001, 1.2, "faster"),
        (50, 0.001, 1.2, "slower"),
        (50, 0.001, 0.9, "faster"),
        (50.1, 0.001, 1, "inconclusive"),
        (56, 0.001, 0.9, "slower"),
        (59, 0.08, 0.9, "inconclusive"),
    ],
)
def test_a_target_is_judged_by_the_same_rule(us, noise, target, verdict):
    found = contrast(row("ours!", us, noise), row("torch", 50), target=target)
    assert found.beyond(0) == verdict


def test_labels_tell_triton_s_strategies_apart():
    rows = [row("triton", 1, variant=name) for name in ("block1024", "block1024-two_pass")]
    assert [label_of(each, rows) for each in rows] == ["triton/1024", "triton/1024-two_pass"]
