"""What must hold for any input to each parser, with inputs to start from and ways to damage them.

test_fuzzing.py tries a few thousand seeded inputs, and scripts/fuzz as many as it has time for.
"""

import json
import re
import warnings
from contextlib import suppress

from membench import load, trace
from membench._analysis.diff import FAILING, changes
from membench._base.errors import BadInput, Unavailable
from membench._base.sizes import parse_amount, parse_bytes, parse_sizes
from membench._profile.ncu import Expected, names, read_profile, record_of
from membench._profile.ncu.flops import COUNTER
from membench._record.writer import save
from membench._show.explain import Overview, launch_lines
from membench._show.terminal import WIDTH
from ncu_exports import ELAPSED, FORMATS, TRIAD, tensor_table
from rows import lab_row, on_gpu, row, text_of
from traces import Builder, small_step

_TOKEN = re.compile(rb'[0-9][0-9.,]*[0-9]|[0-9]|"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}|\w+')
_ODD_NUMBERS = [
    *b"0 0.00 1 -1 -0.0 47,104 47.104 0,512 3.000 1e30 1e-30 1e308 5e-324 1e999 4,71E+04".split(),
    *(b"9" * digits for digits in (19, 28, 310, 5000)),
]
_ODD_TOKENS = [
    *b'null true NaN Infinity nan n/a [] {} [[]] "" "\\ud800" "\\u001b" % ns Pbyte/ns ; "'.split(),
    *(text.encode() for text in ("", "\n", "\r", "\0", "\ufeff", "\u0663", "\u00b2", "\u0130")),
    b"\xff",
    b"[" * 400 + b"]" * 400,
    b"[" * 1200 + b"]" * 1200,
]


def damaged(data, random):
    """With a number or a word replaced, a line lost or repeated, or the end cut off."""
    lines, tokens = data.splitlines(keepends=True), list(_TOKEN.finditer(data))
    numbers = [token for token in tokens if token[0][:1].isdigit()]
    chance = random.random()
    if not numbers or chance < 0.05:
        return data[: random.randint(0, len(data))] + random.choice(_ODD_TOKENS)
    if chance < 0.25:
        place = random.randrange(len(lines))
        lines[place : place + random.randint(0, 1)] = random.sample(lines, random.randint(0, 1))
        return b"".join(lines)
    if chance < 0.7:
        old, new = random.choice(numbers), random.choice(_ODD_NUMBERS)
    else:
        old, new = random.choice(tokens), random.choice([*_ODD_TOKENS, random.choice(tokens)[0]])
    return data[: old.start()] + new + data[old.end() :]


def _profiles():
    cycles = {"sm__cycles_elapsed.avg": ("cycle", 248_000), "SM Frequency": ("Ghz", 1.98)}
    roofline = {
        "DRAM Frequency": ("Ghz", 2.62),
        "dram__bytes.sum.peak_sustained": ("byte/cycle", 1280),
        "dram__bytes.sum.per_second": ("Gbyte/s", 900.5),
        COUNTER.format("ffma") + ".sum.peak_sustained": ("inst/cycle", 16_896),
        COUNTER.format("ffma") + ".sum.per_cycle_elapsed": ("inst/cycle", 135.25),
        COUNTER.format("dadd") + ".sum": ("inst", 1024),
        "sm__inst_executed_pipe_tensor.sum": ("inst", 4096),
    }
    waits = {
        names.MEMORY: ("%", 21.5),
        names.DRAM: ("%", 21.5),
        names.L1: ("%", 30.5),
        "sm__issue_active" + ELAPSED: ("%", 7.25),
        names.MAX_OCCUPANCY: ("%", 50),
        names.WAVES: ("", 1.25),
        names.WARP_CYCLES: ("cycle", 20.5),
        names.STALL.format("barrier"): ("inst", 9.5),
        "Block Limit Registers": ("block", 4),
        "Grid Size": ("", 64),
        "# SMs": ("SM", 132),
        "device__attribute_l2_cache_size": ("", 52_428_800),
        "lts__t_sectors.sum": ("sector", 9_000_000),
        "memory_l2_theoretical_sectors_global": ("sector", 4000),
        "memory_l2_theoretical_sectors_global_ideal": ("sector", 1000),
    }
    tensor = tensor_table("Src:bf16 Dst:fp32 Sparsity:off", 2**34, 248_000, 500_000)
    launches = [TRIAD | cycles | roofline | tensor, cycles | roofline, TRIAD | waits, TRIAD]
    return [
        export([launch] * (1 + (launch is TRIAD)), locale).encode()
        for export in FORMATS
        for launch in launches
        for locale in ("english", "german", "french")
    ]


def check_profile(data, path):
    path.write_bytes(data)
    overview, expected = Overview(), Expected(2**28, 2**33)
    try:
        for analysis in read_profile(path):
            record = record_of(analysis, expected)
            assert json.loads(json.dumps(record, allow_nan=False)) == record
            for line in launch_lines(analysis, expected)[1:]:
                assert line.isprintable() and len(line) <= WIDTH
            overview.add(analysis)
    except BadInput as error:
        assert str(error).startswith(f"{path}: ") and len(str(error)) < 4000
    except Unavailable:
        assert data.startswith(b"NVR")
    else:
        assert overview.table().row_count


def _run_files():
    judged = {"baseline": "torch:copy", "speedup": 1.05, "speedup_interval": [1.04, 1.06]}
    rates = {"p95_ms": 1.1, "p99_ms": 1.2, "bandwidth_gbps": 2957.0, "tflops": 0.5, "flops": 1024}
    files = [
        [row(latencies_ms=[1.0, 1.25, 1.5], **judged, **rates, warnings=["noisy"], later={"a": 1})],
        [row(passed=False), on_gpu(row("torch", latencies_ms=[]), 9, 16)],
        [lab_row()],
    ]
    return [text_of(*rows).encode() for rows in files]


def check_run_file(data, path):
    path.write_bytes(data)
    with warnings.catch_warnings(action="ignore"):
        try:
            results = load(path)
        except BadInput as error:
            assert str(error).startswith(f"{path}, line ") and len(str(error)) < 1000
            return
        assert not any(change.status in FAILING for change in changes(results, results, 5))
        for result in results[:1]:
            assert repr(result).encode() and result._repr_html_().encode()
        if results and data.startswith(b'{"'):  # a writer refuses what starts otherwise
            save(results, path)
            records = [result.to_record() for result in load(path)]
            assert records == [result.to_record() for result in results] * 2


def _traces():
    stalled = small_step()
    with stalled.inside("ProfilerStep#2", "user_annotation"):
        with stalled.inside("nn.Module: LlamaMLP_0", "python_function"):
            stalled.op("aten::silu", 90, (8, 64, 4096)).op("aten::mul", 90, *[(8, 64, 4096)] * 2)
        stalled.synchronize()
        stalled.launch("Memcpy HtoD (Pageable -> Device)", 50, "gpu_memcpy", bytes=4096)
        stalled.launch("ncclDevKernel_AllReduce", 70, grid=[4, 1, 1])
    heads = (2, 4, 512, 64)
    attending = Builder(distributedInfo={"rank": 1})
    attending.op(
        "aten::_scaled_dot_product_flash_attention", 400, heads, heads, heads, "0.", "True"
    )
    attending.op("aten::convolution", 300, (8, 3, 64, 64), (16, 3, 3, 3), None, "[1, 1]", "[0, 0]")
    attending.op("aten::native_layer_norm", 80, (512, 768), "[768]", (768,), (768,), "1e-05")
    return [one.text().encode() for one in (small_step(), stalled, attending)]


def check_trace(data, path):
    path.write_bytes(data)
    try:
        found = trace(path)
    except BadInput as error:
        assert str(error).startswith(f"{path}: ") and len(str(error)) < 1000
        return
    assert json.dumps(found.to_records(), allow_nan=False) and repr(found).encode()


def _sizes():
    texts = "16M 1.5Ki 2**24 1<<24 1e6 16,777,216 1M,16M 16_384 1.5GB 192MiB 2*4096**3 137.4GFLOP"
    return texts.encode().split()


def check_size(data, _):
    text = data.decode(errors="surrogateescape")  # as Python reads a command line
    parsers = (parse_sizes, lambda t: [parse_bytes(t)], lambda t: [parse_amount(t, "B")])
    for parse in parsers:
        with suppress(BadInput):
            sizes = parse(text)
            assert sizes and all(type(size) is int and 0 < size < 2**1000 for size in sizes)


TARGETS = {
    "profiles": (check_profile, _profiles),
    "run-files": (check_run_file, _run_files),
    "sizes": (check_size, _sizes),
    "traces": (check_trace, _traces),
}
