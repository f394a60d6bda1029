"""The performance model, against recorded times and arithmetic, and `membench model`."""

import json
import re
import sys

import pytest
import torch

from membench import _core
from membench._analysis.model import BLOCKINGS, Blocking, Problem, rank
from membench._cli.main import membench
from support import NO_GPU, ROOT, json_lines, python

SCRIPTS = ROOT / "scripts/model"
sys.path.insert(0, str(SCRIPTS))
import fit  # noqa: E402
import score  # noqa: E402
import shapes  # noqa: E402

CUBE = Problem(4096, 4096, 4096)
WIDE = Blocking(128, 256, 64, 8, 3)


def predict(problem=CUBE, blocking=WIDE, gpu="h100", part="predicted_ms"):
    return _core.predict_blocking(gpu, problem, blocking)[part]


@pytest.fixture
def model(capsys):
    def run(*arguments):
        status = membench(["model", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


def test_the_targets_hold_on_shapes_that_it_was_not_fitted_on():
    cases = score.load(held_out=True)
    assert {case.problem[:3] for case in cases} == set(shapes.HELD_OUT) - set(shapes.FITTING)
    assert len(cases) >= 30
    assert min(len(case.triton) for case in cases) >= 50
    ours, classic = score.score_triton(cases), score.score_triton(cases, classic=True)
    assert ours.median_error <= min(0.10, classic.median_error / 2)
    assert ours.error_on_quickest <= 0.10
    assert ours.loss_of_top_5 <= min(0.03, classic.loss_of_top_5)
    tilings = score.score_tilings(cases)
    assert tilings.median_error <= 0.05
    assert tilings.loss_of_first <= 0.03


def test_the_constants_are_what_the_fitting_shapes_give():
    constants = list(_core.MODEL_CONSTANTS.values())
    elsewhere = [value * (0.9, 1.1)[index % 2] for index, value in enumerate(constants)]
    fitted = fit.fit(score.load(held_out=False), elsewhere)
    assert fitted.tolist() == pytest.approx(constants, rel=0.05)


def test_it_rules_out_what_triton_could_not_launch():
    header = json.loads(score.RECORDED[0].read_text().partition("\n")[0])
    launched = {each["name"] for each in header["candidates"] if "registers" in each}
    assert {each.blocking.name for each in rank("h100", CUBE)} == launched
    assert len(launched) < len(BLOCKINGS)


def test_the_planner_takes_the_tiling_that_is_predicted_quickest():
    chosen = set()
    for problem, _, tilings in score.load(held_out=True):
        variant, prediction = _core.predict_plan("h100", problem)
        if variant not in ("split_k", "streamed"):
            names = variant, *tilings
            others = [_core.predict_tiling("h100", problem, score.tiling_of(t)) for t in names]
            assert prediction["predicted_ms"] == min(each["predicted_ms"] for each in others)
            chosen.add(variant)
    assert len(chosen) >= 6


def test_hoppers_tensor_cores_do_twice_amperes_work_in_a_cycle():
    def cycles(gpu, ghz):
        return predict(Problem(128, 256, 4096), gpu=gpu, part="compute_ms") * ghz

    # Not quite twice, as the shared memory that feeds them is no faster.
    assert 1.7 < cycles("a100", 1.41) / cycles("h100", 1.98) < 2


@pytest.mark.parametrize(("gpu", "sms"), [("a100", 108), ("h100", 132)])
def test_one_tile_past_a_whole_wave_costs_most_of_another(gpu, sms):
    whole, over = (predict(Problem(128 * tiles, 256, 4096), gpu=gpu) for tiles in (sms, sms + 1))
    assert 1.7 < over / whole < 2


def test_the_order_of_tiles_matters_only_beyond_the_cache():
    def gain(problem):
        in_rows = predict(problem, WIDE._replace(group=1), part="load_ms")
        return in_rows / predict(problem, part="load_ms")

    assert gain(Problem(16384, 16384, 4096)) > 1.25
    assert gain(Problem(16384, 16384, 256)) == 1


def test_faster_memory_helps_only_where_loads_are_the_bound():
    def gain(problem):
        h100, h200 = (rank(gpu, problem)[0].prediction for gpu in ("h100", "h200"))
        return h100["predicted_ms"] / h200["predicted_ms"]

    assert gain(Problem(16, 28672, 8192)) > 1.2
    assert gain(CUBE) < 1.01


def test_a_tile_whose_sums_spill_ranks_below_smaller_ones():
    spilling = Blocking(256, 256, 32, 4, 3)  # 512 sums a thread
    assert predict(blocking=spilling) > predict(blocking=Blocking(128, 64, 64, 4, 3))


def test_the_classic_formula_is_the_published_one():
    # 32 x 16 tiles fill an A100. The 32 MiB of a is read 16 times, and that of b 32 times.
    again = 32 * 15 + 32 * 31
    compute = 128 / (108 * 4 * 1.41 * 512 / 1e3)
    load = (64 + 0.2 * again) / 2039 + 0.8 * again / (4 * 2039)
    store = 32 / (0.6 * 2039)
    got = _core.predict_classic("a100", CUBE, WIDE)
    assert [got[f"{part}_ms"] for part in ("compute", "load", "store", "predicted")] == (
        pytest.approx([compute, load, store, max(compute, load) + store])
    )
    # One block of two warps, on a product that is smaller than its tile.
    got = _core.predict_classic("a100", Problem(1, 1, 1024), Blocking(32, 32, 32, 2, 2))
    assert got["compute_ms"] == pytest.approx(2**-9 / (2 * 1.41 * 512 / 1e3))
    assert got["load_ms"] == pytest.approx(0.125 / (2039 * 0.95 / 32))


def test_the_classic_formula_keeps_two_stage_counts_that_fit():
    def kept(*tile):
        blockings = [Blocking(*tile, 4, stages) for stages in range(2, 8)]
        return {each.blocking.stages for each in rank("a100", CUBE, blockings, classic=True)}

    assert kept(64, 32, 32) == {5, 6}  # 300 / 64 cycles
    assert kept(128, 128, 64) == {2, 3}
    assert kept(128, 128, 128) == {2}


@pytest.mark.parametrize("formula", ["membench", "classic"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("gpu", _core.GPU_PRESETS)
def test_json_has_an_object_for_each_configuration_best_first(model, gpu, dtype, formula):
    flags = ["--gpu", gpu.upper(), "--dtype", dtype, "--formula", formula, "--top", 7, "--json"]
    status, out, err = model("2K", 3000, "2**10", *flags)
    rows = json_lines(out)
    times = [row["predicted_ms"] for row in rows]
    assert (status, err, len(rows)) == (0, "", 7)
    assert times == sorted(times)
    assert (rows[0]["shape"], rows[0]["gpu"]) == ([2048, 3000, 1024], gpu)
    assert rows[0]["tflops"] == pytest.approx(2 * 2048 * 3000 * 1024 / times[0] / 1e9)


@pytest.mark.parametrize(
    ("arguments", "bound", "variant"),
    [
        ("8192 8192 8192 --gpu h100", "compute", "(multicast|persistent):128x256"),
        ("1 4096 4096 --gpu h100", "load", "streamed, whose time is not modelled"),
        ("32 4096 4096 --gpu h100", "load", "split_k, whose time is not modelled"),
        ("768 768 8192 --gpu h100", "compute", r"\S+/\d in "),
        ("8192 8192 64 --gpu h100", "store", r"\S+ in 5\d\.\d+ us, bound by storing"),
        ("128 128 128 --gpu h100", "launch", r"\w+:64x64"),
        ("4096 4096 4096 --gpu a10g", "compute", "pipelined"),
        ("4096 4096 4099 --gpu h100", "compute", r"multicast\S+, whose time is not modelled"),
        ("4096 4096 4096 --gpu h100 --dtype float32", "compute", "pipelined"),
    ],
)
def test_it_names_the_bound_and_our_own_variant(model, arguments, bound, variant):
    status, out, _ = model(*arguments.split())
    lines = out.splitlines()
    assert (status, len(lines)) == (0, 10)
    assert lines[3].split()[-1] == bound
    assert re.match(f"membench.matmul would run {variant}", lines[-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("0 8 8 --gpu h100", "M: '0' is not a valid size"),
        ("8 -8 8 --gpu h100", "N: '-8' is not a valid size"),
        ("8 8 1.5 --gpu h100", "K: '1.5' is not a valid size"),
        ("0 8 8", "M: '0'"),
        ("8 8 --gpu h100", "Missing argument 'K'"),
        ("2**40 8 8 --gpu h100", "M is 1099511627776"),
        ("2**70 8 8 --gpu h100", "M is too large"),
        ("1G 1G 8 --gpu a100", "more than one launch can cover"),
        ("8 8 8 --gpu v100", "'v100' for --gpu: choose from a10g, a100, h100, h200"),
        ("8 8 8 --gpu h100 --dtype float64", "'float64' is not one of"),
        ("8 8 8 --gpu h100 --top 0", "--top"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(model, arguments, message):
    status, out, err = model(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_with_no_gpu_and_no_preset_it_lists_the_presets():
    done = python("-m", "membench", "model", 8, 8, 8, env=NO_GPU)
    assert done.returncode == 3
    assert "--gpu: a10g, a100, h100, h200" in done.stderr


@pytest.mark.gpu
def test_by_default_it_names_what_the_local_gpu_would_run(model):
    a, weight = (torch.empty(rows, 768, device="cuda").bfloat16() for rows in (1024, 3072))
    row = json_lines(model(1024, 3072, 768, "--json")[1])[0]
    assert row["gpu"] == torch.cuda.get_device_name(0)
    assert row["membench_variant"] == _core.describe("matmul", a, weight.T)["variant"]
