"""What a release has promised. Add to these tables; never change or remove an entry.

New names, flags, values and optional parameters pass without an entry, and are held once listed.
"""

import dataclasses
import hashlib
import inspect
import json
import pkgutil
import tomllib
from inspect import Parameter
from pathlib import Path

import click
import pytest
import torch

import membench
from membench import _core
from membench._base.errors import Exit
from membench._cli import main
from membench._cli.full_run import full_run
from rows import row
from traces import Builder, product, small_step

ROOT = Path(__file__).parents[1]
RUN_FILE = ROOT / "tests/data/schema-1.jsonl"  # rows from an H100

LAUNCH = "out=None, *, stream=None, variant=None"
RAW = f"{LAUNCH}, numel=None, dtype=None"
TIMING = "bytes=None, flops=None, timer='steady', name=None, device=None, iterations=None"
ADAM = "params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8"
LOSS = "ignore_index=-100, reduction='mean', label_smoothing=0.0"
FIXTURE = "_bench.assertions.Bandwidth"
SIGNATURES = {
    "copy": f"x, {RAW}",
    "scale": f"x, alpha, {RAW}",
    "vector_add": f"a, b, {RAW}",
    "triad": f"a, b, alpha, {RAW}",
    "reduction_sum": f"x, {RAW}",
    "dot": f"a, b, {RAW}",
    "layer_norm": f"x, weight=None, bias=None, eps=1e-5, {LAUNCH}",
    "add_rms_norm": f"x, residual, weight=None, eps=1e-6, {LAUNCH}",
    "rms_norm": f"x, weight=None, eps=1e-6, {LAUNCH}",
    "softmax": f"x, {LAUNCH}",
    "bias_gelu": f"x, bias, approximate='none', {LAUNCH}",
    "transpose": f"x, {LAUNCH}",
    "add_layer_norm": f"x, residual, weight=None, bias=None, eps=1e-5, {LAUNCH}",
    "swiglu": f"gate, up, {LAUNCH}",
    "geglu": f"gate, up, approximate='none', {LAUNCH}",
    "rope": f"q, k, cos, sin, {LAUNCH}",
    "cross_entropy": f"logits, target, {LOSS}, {LAUNCH}",
    "linear_cross_entropy": f"x, weight, target, {LOSS}",
    "matmul": f"a, b, bias=None, activation=None, {LAUNCH}, accumulate=False, tf32=False, "
    "constant_b=False",
    "qkv": f"x, weight, bias=None, heads=..., {LAUNCH}, key_heads=None, tf32=False",
    "attention": f"q, k, v, causal=False, scale=None, dropout=0.0, seed=None, {LAUNCH}, "
    "key_range=None",
    "view": "address, shape, dtype",
    "measure": f"fn, /, *args, {TIMING}",
    "compare": f"candidates, /, *args, {TIMING}, rtol=None, atol=None, "
    "reference=None, backward=False",
    "load_kernel": "path, function='solve'",
    "load": "path",
    "trace": "step, /, *, gpu=None, stacks=True",
    "patch": "model",
    "Patch.undo": "self",
    "Trace.save": "self, path",
    "Trace.to_records": "self",
    "Result.save": "self, path",
    "Result.to_record": "self",
    "Comparison.save": "self, path",
    "Comparison.to_records": "self",
    "autotune.perf_model": "**arguments",
    "autotune.early_config_prune": "configs, named_args, /, **arguments",
    "optim.Adam": f"{ADAM}, weight_decay=0, amsgrad=False, *, foreach=None, maximize=False, "
    "capturable=False, differentiable=False, fused=None, decoupled_weight_decay=False",
    "optim.AdamW": f"{ADAM}, weight_decay=1e-2, amsgrad=False, **options",
    f"{FIXTURE}.assert_near_copy": "self, fn, /, *args, fraction=0.9, **options",
    f"{FIXTURE}.assert_speedup": "self, fn, /, *args, over, at_least, **options",
    f"{FIXTURE}.assert_not_slower": "self, fn, /, *args, than, tolerance=0.01, **options",
}
ENDING = "*, str? variant=None) -> Tensor"
TYPED_LOSS = "int ignore_index=-100, str reduction='mean', float label_smoothing=0.0"
OPERATORS = {
    "copy": f"(Tensor x, {ENDING}",
    "scale": f"(Tensor x, float alpha, {ENDING}",
    "vector_add": f"(Tensor a, Tensor b, {ENDING}",
    "triad": f"(Tensor a, Tensor b, float alpha, {ENDING}",
    "reduction_sum": f"(Tensor x, {ENDING}",
    "dot": f"(Tensor a, Tensor b, {ENDING}",
    "layer_norm": f"(Tensor x, Tensor? weight=None, Tensor? bias=None, float eps=1e-5, {ENDING}",
    "rms_norm": f"(Tensor x, Tensor? weight=None, float eps=1e-6, {ENDING}",
    "add_rms_norm": "(Tensor x, Tensor residual, Tensor? weight=None, float eps=1e-6, *, "
    "str? variant=None) -> (Tensor, Tensor)",
    "add_layer_norm": "(Tensor x, Tensor residual, Tensor? weight=None, Tensor? bias=None, "
    "float eps=1e-5, *, str? variant=None) -> (Tensor, Tensor)",
    "swiglu": f"(Tensor gate, Tensor up, {ENDING}",
    "geglu": f"(Tensor gate, Tensor up, str approximate='none', {ENDING}",
    "rope": "(Tensor q, Tensor k, Tensor cos, Tensor sin, *, "
    "str? variant=None) -> (Tensor, Tensor)",
    "cross_entropy": f"(Tensor logits, Tensor target, {TYPED_LOSS}, {ENDING}",
    "linear_cross_entropy": f"(Tensor x, Tensor weight, Tensor target, {TYPED_LOSS}) -> Tensor",
    "softmax": f"(Tensor x, {ENDING}",
    "bias_gelu": f"(Tensor x, Tensor bias, str approximate='none', {ENDING}",
    "transpose": f"(Tensor x, {ENDING}",
    "matmul": "(Tensor a, Tensor b, Tensor? bias=None, str? activation=None, *, "
    "str? variant=None, bool accumulate=False, bool? tf32=None, bool constant_b=False) -> Tensor",
    "qkv": "(Tensor x, Tensor weight, Tensor? bias=None, int? heads=None, *, "
    "str? variant=None, int? key_heads=None, bool? tf32=None) -> Tensor",
    "attention": "(Tensor q, Tensor k, Tensor v, bool causal=False, float? scale=None, "
    "float dropout=0.0, int? seed=None, *, str? variant=None, Tensor? key_range=None, "
    "bool aligns_last=False) -> Tensor",
}
RESULT_FIELDS = """
    name op backend variant device dtype shape timer p50_ms p95_ms p99_ms noise_ratio bytes_moved
    bytes_estimated modelled_bytes bandwidth_gbps pin_pct achievable_gbps achievable_pct flops
    tflops host_ms in_cache regime launches_per_sample correctness baseline speedup
    speedup_interval verdict finding profile warnings latencies_ms shapes work warning_codes
    peak_memory_bytes reference_error floor_pct kernels log
"""
GPU_VARIANTS = {
    "copy scale vector_add triad": "scalar vector bulk",
    "reduction_sum dot": "atomic two_pass single_pass",
    "layer_norm rms_norm add_rms_norm softmax bias_gelu": "reread on_chip",
    "add_layer_norm cross_entropy": "reread on_chip",
    "swiglu geglu rope": "vector",
    "transpose": "naive tiled padded swizzled vector",
    "matmul qkv": "naive tiled swizzled wmma mma pipelined tma wgmma specialized persistent "
    "multicast split_k streamed",
    "attention": "mma wgmma split_keys",
}

# A flag is a switch, or has a default and values that it must accept. A comma makes it a list.
SWITCH = None
PRIMITIVES = "copy,scale,vector_add,triad,reduction_sum,dot all"
BACKENDS = "membench,torch,triton,cub,numpy all"
DTYPES = "float32,float16,bfloat16,float64 all"
TIMERS = "steady,cold,warm,call all"
SIZES = "16M,1K 2**24 2^24 1<<24 16_777_216 16,777,216 1e6"
DEVICE = {"--device": ("auto", "auto cpu cuda cuda:1 all")}
JSON = {"--json": SWITCH}
TIMED = {**DEVICE, **JSON, "--iterations": (None, "5"), "--output": (None, "run.jsonl")}
SUITE = {**TIMED, "--timer": ("steady", TIMERS), "--with-profiling": SWITCH}
SUITE |= {"--with-brief-profiling": SWITCH}
COMMANDS = {
    "membench": {"--version": SWITCH},
    "membench bench primitives": {
        **SUITE,
        "--op": ("all", PRIMITIVES),
        "--backend": ("all", BACKENDS),
        "--dtype": ("float32", DTYPES),
        "--numel": ("16777216", SIZES),
        "--variant": (None, "scalar,vector,bulk,atomic,two_pass,single_pass all"),
        "--block-size": ("512,1024,2048", "16,65536"),
        "--reduction-strategy": ("iterative", "iterative two_pass"),
        "--warmup": ("3", "0 10"),
        "--skip-correctness": SWITCH,
    },
    "membench bench fused": {
        **SUITE,
        "--op": ("all", "layer_norm,rms_norm,softmax,bias_gelu,transpose,adam all"),
        "--backend": ("all", "membench,torch,compiled,foreach,unfused,copy all"),
        "--dtype": (None, "float32,float16,bfloat16 all"),
        "--width": (None, SIZES),
        "--rows": (None, SIZES),
        "--model": ("gpt2-medium", "gpt2-small gpt2-medium"),
        "--variant": (None, "reread,on_chip,naive,tiled,padded,swizzled,vector all"),
    },
    "membench bench training": {
        **SUITE,
        "--op": (
            "all",
            "layer_norm,rms_norm,add_layer_norm,add_rms_norm,softmax,bias_gelu swiglu,geglu,rope "
            "cross_entropy,linear_cross_entropy all",
        ),
        "--backend": ("all", "membench,torch,compiled,liger,copy all"),
        "--dtype": ("bfloat16", "float32,float16,bfloat16 all"),
        "--width": (None, SIZES),
        "--rows": (None, SIZES),
        "--classes": (None, SIZES),
    },
    "membench bench matmul": {
        **SUITE,
        "--part": (None, "ladder,plain,linear,gelu,qkv training,head,tf32 all"),
        "--shape": (None, "4096,128x4096x1024"),
        "--backend": ("all", "membench,torch,separate all"),
        "--dtype": ("bfloat16", "float32,float16,bfloat16 all"),
        "--variant": (None, "naive,multicast:128x256:2x1 persistent:64x64/4 all"),
    },
    "membench bench attention": {
        **SUITE,
        "--part": ("all", "full,causal,dropout,block,backward all"),
        "--seq": (None, "512,4K"),
        "--batch": (None, "2"),
        "--heads": ("16", "8"),
        "--dim": ("128", "64,128 all"),
        "--backend": ("all", "membench,flash,cudnn,unfused,torch,compiled all"),
        "--dtype": ("bfloat16", "float16,bfloat16 all"),
        "--variant": (None, "mma,wgmma all"),
    },
    "membench bench decode": {
        **SUITE,
        "--part": ("all", "products,attention,step all"),
        "--model": ("all", "llama-1b,llama-8b all"),
        "--batch": (None, "1,16"),
        "--keys": (None, "512,4K"),
        "--dim": ("all", "64,128 all"),
        "--backend": ("all", "membench,torch,flash,cudnn,compiled all"),
    },
    "membench bench models": {
        **SUITE,
        "--timer": ("call", TIMERS),
        "--op": (
            "all",
            "llama_training,gpt2_training,llama_generate llama_first_step llama_first_tokens all",
        ),
        "--batch": (None, "1,16"),
        "--seq": (None, "512,1K"),
        "--backend": ("all", "membench,torch,compiled,liger all"),
    },
    "membench check PROBLEM CANDIDATE CANDIDATE": {
        **TIMED,
        "--set": (None, "N=3,4097 shape=64x32"),
        "--dtype": (None, "float32 float16 bfloat16 float64"),
        "--timer": ("steady", "steady cold warm call"),
        "--timeout": ("600", "0.5 30"),
        "--inputs": ("all", "given,fresh,signed,large,tiny,zeros,offset,weights all"),
        "--seed": (None, "0 7"),
        "--train": SWITCH,
        "--compile": SWITCH,
        "--allow-tf32": SWITCH,
    },
    "membench sweep": {
        **TIMED,
        "--op": ("copy", PRIMITIVES),
        "--backend": ("membench", BACKENDS),
        "--dtype": ("float32", DTYPES),
        "--timer": ("warm", TIMERS),
        "--min-bytes": ("1KiB", "8 1MB"),
        "--max-bytes": (None, "1GiB 1GB"),
    },
    "membench model 64 64 64": {
        **JSON,
        "--gpu": (None, "a10g a100 h100 h200"),
        "--dtype": ("bfloat16", "float32 float16 bfloat16"),
        "--formula": ("membench", "membench classic"),
        "--top": ("5", "10"),
    },
    "membench diff OLD NEW": {**JSON, "--threshold": ("5%", "2.5%"), "--markdown": SWITCH},
    "membench diff BEFORE AFTER": {"--require-all": SWITCH},
    "membench report RUN RUN": {**JSON, "--output": (None, "report.html report.md")},
    "membench trace FILE FILE": {
        **JSON,
        "--against": (None, "old.json"),
        "--output": (None, "page.html page.md"),
        "--gpu": (None, "h100 a100 b200"),
        "--peak-gbps": (None, "3352"),
        "--peak-tflops": (None, "989"),
        "--peak-float32-tflops": (None, "19.5"),
        "--limit": ("5", "20"),
    },
    "membench explain FILE": {
        **JSON,
        "--bytes": (None, "201MB 3*4*2**24"),
        "--expected-bytes": (None, "201MB"),
        "--flops": (None, "2*4096**3"),
        "--expected-flops": (None, "2*4096**3"),
        "--kernel": (None, "gemm"),
        "--launch": (None, "0"),
        "--limit": ("20", "1"),
        "--decimal-mark": (None, "point comma"),
    },
    "membench info": {**JSON, "--device": ("auto", "auto cpu cuda cuda:1"), "--measure": SWITCH},
    "scripts/benchmark": {
        **DEVICE,
        "--run-id": (None, "first"),
        "--with-profiling": SWITCH,
        "--quick": SWITCH,
        "--profile-all": SWITCH,
    },
}
TRACE_KEYS = {
    "summary": "gpu kernels span_us busy_us idle_us unprofiled_us floor_share peak_gbps "
    "peak_tflops categories phases steps notes patch_saving_us",
    "op": "name category shapes dtypes kernel calls time_us duration_us bytes flops floor_us",
    "fix": "cause saving_us time_us hidden_us text module line",
    "change": "of name old_us new_us change_us",
    "straggler": "gap_us text",
}
STATUSES = {
    "FINE": 0,
    "WRONG": 1,
    "BAD_INPUT": 2,
    "CANNOT": 3,
    "INCONCLUSIVE": 4,
    "INTERRUPTED": 130,
    "PIPE_CLOSED": 141,
}


def signature_of(text):
    return inspect.signature(eval(f"lambda {text}: None"))


def keeps(promised, actual):
    """Whether every call that fits `promised` means the same under `actual`."""
    now = list(actual.parameters.values())
    matched = set()
    for index, old in enumerate(promised.parameters.values()):
        if old.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
            found = [p for p in now if p.name == old.name]
        else:
            found = [p for p in now[index : index + 1] if p.name == old.name]
        if not found or found[0].kind not in (old.kind, Parameter.POSITIONAL_OR_KEYWORD):
            return False
        if old.default is not Parameter.empty and found[0].default != old.default:
            return False
        matched.add(old.name)
    open_ended = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return all(
        p.name in matched or p.default is not Parameter.empty or p.kind in open_ended for p in now
    )


@pytest.mark.parametrize(
    ("changed", "kept"),
    [
        ("x, eps=1, new=0, *, stream=None, other=0", True),
        ("x=0, eps=1, stream=None", True),
        ("x, new=0, eps=1, *, stream=None", False),
        ("y, eps=1, *, stream=None", False),
        ("x, /, eps=1, *, stream=None", False),
        ("x, eps=2, *, stream=None", False),
        ("x, *, eps=1, stream=None", False),
        ("x, eps=1", False),
        ("x, eps=1, *, stream=None, needed", False),
    ],
)
def test_an_addition_is_told_from_a_change(changed, kept):
    assert keeps(signature_of("x, eps=1, *, stream=None"), signature_of(changed)) == kept


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    actual = inspect.signature(pkgutil.resolve_name(f"membench.{name}"))
    assert keeps(signature_of(SIGNATURES[name]), actual), f"it is now {actual}"


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name):
    schema = getattr(torch.ops.membench, name).default._schema
    promised = torch._C.parse_schema(f"membench::{name}{OPERATORS[name]}")
    assert schema.is_backward_compatible_with(promised), f"it is now {schema}"


def test_names():
    listed = {name.partition(".")[0] for name in SIGNATURES} - {"autotune", "optim", "_bench"}
    assert listed | {"DeviceError"} <= set(membench.__all__)
    assert issubclass(membench.DeviceError, RuntimeError)
    assert {"address", "shape", "dtype", "device", "__dlpack__"} <= set(dir(membench.view))
    assert {"swapped", "left_alone", "fallbacks"} <= set(dir(membench.Patch))


def test_result_fields():
    result = membench.load(RUN_FILE)[0]
    assert {*RESULT_FIELDS.split(), "run", "extra", "is_wrong"} <= set(dir(result))
    assert set(RESULT_FIELDS.split()) <= set(result.to_record())
    checked = {"checked", "passed", "max_abs_error", "max_rel_error", "fault"}
    assert checked <= set(dataclasses.asdict(result.correctness))


@pytest.mark.parametrize("ops", GPU_VARIANTS)
def test_variants(ops):
    table = _core.ALL_OPS
    for op in ops.split():
        assert set(GPU_VARIANTS[ops].split()) <= set(table[op]["gpu_variants"])
        assert op not in _core.OPS or {"scalar", "vector"} <= set(table[op]["host_variants"])


def test_entry_points():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for program in ("membench", "benchmark-memory"):
        assert pkgutil.resolve_name(project["scripts"][program])(["--help"]) == 0
    assert pkgutil.resolve_name(project["entry-points"]["pytest11"]["membench"]).bandwidth
    assert {"torch", "ncu", "transformers"} <= set(project["optional-dependencies"])


@pytest.mark.parametrize("usage", COMMANDS)
def test_flags(usage):
    program, *words = usage.split()
    command = main.root if program == "membench" else full_run
    while words and isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    options = {flag: option for option in command.params for flag in option.opts}

    def parsed(flag, *given):
        return command.make_context(program, [*words, *given]).params[options[flag].name]

    for flag, promise in COMMANDS[usage].items():
        assert options[flag].is_flag == (promise is SWITCH), flag
        if promise is not SWITCH:
            default, values = promise
            if default is None:
                assert not parsed(flag), flag
            else:
                assert parsed(flag) == parsed(flag, flag, default), flag
            for value in values.split():
                assert parsed(flag, flag, value) is not None, flag
            assert "," not in values or options[flag].multiple, flag


def test_trace_keys(tmp_path, capsys):
    for rank, trace in enumerate([small_step(), product(Builder())]):
        trace.header["distributedInfo"] = {"rank": rank}
        path = trace.save(tmp_path / f"{rank}.json")
    assert main.membench(["trace", str(tmp_path), "--against", str(path), "--json"]) == 0
    found = {r["kind"]: r for r in map(json.loads, capsys.readouterr().out.splitlines())}
    for kind, keys in TRACE_KEYS.items():
        assert {"file", "rank", "device", *keys.split()} <= found[kind].keys()


def test_exit_statuses(tmp_path):
    assert STATUSES.items() <= {status.name: status.value for status in Exit}.items()

    def diff_against(**changes):
        for name, content in (("old", row()), ("new", row(**changes))):
            (tmp_path / name).write_text(json.dumps(content) + "\n")
        return main.membench(["diff", str(tmp_path / "old"), str(tmp_path / "new")])

    assert diff_against() == 0
    assert diff_against(p50=2) == diff_against(passed=False) == 1
    assert main.benchmark_memory(["--op=nothing"]) == 2
    assert main.benchmark_memory(["--device=cpu", "--backend=cub"]) == 3
    assert diff_against(gpu="A100") == 4


def test_the_run_file_is_as_it_was_released():
    assert hashlib.sha256(RUN_FILE.read_bytes()).hexdigest().startswith("d63646929da37cfc")


@pytest.mark.filterwarnings("error")
def test_a_schema_1_file_opens_whole(tmp_path):
    rows = [json.loads(line) for line in RUN_FILE.read_text().splitlines()]
    results = membench.load(RUN_FILE)
    for result in results:
        result.save(tmp_path / "again.jsonl")
    for read in (results, membench.load(tmp_path / "again.jsonl")):
        for result, stored in zip(read, rows, strict=True):
            assert (result.run, result.extra) == (stored["run"], {})
            assert stored["result"].items() <= result.to_record().items()
    assert (results[0].name, round(results[0].bandwidth_gbps)) == ("membench:copy", 2957)


def test_the_commands_read_a_schema_1_file(capsys):
    assert main.membench(["diff", str(RUN_FILE), str(RUN_FILE)]) == 0
    assert main.membench(["report", str(RUN_FILE)]) == 0
    out, err = capsys.readouterr()
    assert "6 rows" in out
    assert not err
