"""Stands in for ncu: runs the program, learns its NVTX ranges as ncu does, and makes up counters.

FAKE_NCU holds JSON: `kernels`, how many each range launches in turn, and `fault`.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from ncu_exports import DRAM, ELAPSED, MEMORY, OCCUPANCY, SM, TIME, as_csv

# NVTX loads the library that NVTX_INJECTION64_PATH names, which then hooks push (9) and pop (11).
_INJECTION = r"""
#include <stdio.h>
#include <stdlib.h>
static int note(const char *text) {
    FILE *file = fopen(getenv("FAKE_NCU_RANGES"), "a");
    fprintf(file, "%s\n", text);
    return fclose(file);
}
static int pop(void) { return note("pop"); }
struct callbacks { size_t size; int (*table_of)(int, void ****, unsigned *); };
int InitializeInjectionNvtx2(const void *(*exports)(unsigned)) {
    void ***table;
    unsigned size;
    ((const struct callbacks *)exports(1))->table_of(1, &table, &size);
    *table[9] = note;
    *table[11] = pop;
    return 1;
}
"""
_RANGES = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
_FLOPS = "sm__sass_thread_inst_executed_op_{}_pred_on.sum"


def counters(scale=1, fma=250_000):
    return {
        TIME: ("ns", 1000 * scale),
        SM: ("%", 5.0),
        MEMORY: ("%", 90 / scale),
        DRAM: ("%", 90 / scale),
        OCCUPANCY: ("%", 80.0),
        "dram__cycles_active" + ELAPSED: ("%", 90 / scale),
        "dram__bytes_read.sum": ("byte", 1_200_000),
        "dram__bytes_write.sum": ("byte", 800_000),
        "dram__bytes.sum.peak_sustained": ("byte/cycle", 1280),
        "dram__cycles_elapsed.avg.per_second": ("hz", 2_000_000_000),
        "sm__cycles_elapsed.avg.per_second": ("hz", 1_500_000_000),
        **{_FLOPS.format(p + op): ("inst", 0) for p in "dfh" for op in ("add", "mul", "fma")},
        _FLOPS.format("ffma"): ("inst", fma),
        _FLOPS.format("ffma") + ".peak_sustained": ("inst/cycle", 16896),
        "sm__inst_executed_pipe_tensor.sum": ("inst", 0),
    }


def export_of(launches):
    """From (ranges, kernel, counters), as the raw page has them under --nvtx."""
    first = counters()
    rows = [["ID", "Process ID", _RANGES, "Kernel Name", "CC", *first]]
    rows.append([""] * 5 + [unit for unit, _ in first.values()])
    for index, (ranges, kernel, metrics) in enumerate(launches):
        stack = "".join(
            f' "<default domain>:{name}:none:none:none:none:none:none" ' for name in ranges
        )
        rows.append([index, 41, f"41 {stack}", kernel, "9.0", *(v for _, v in metrics.values())])
    return as_csv(rows)


def install(folder):
    library, script = folder / "injection.so", folder / "ncu"
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=_INJECTION, text=True, check=True)
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" "{library}" "$@"\n')
    script.chmod(0o755)


def main(library, *words):
    settings = json.loads(os.environ.get("FAKE_NCU", "{}"))
    log, fault = Path(words[words.index("--log-file") + 1]), settings.get("fault")
    if fault == "hang":
        if "pid_file" in settings:
            Path(settings["pid_file"]).write_text(f"{os.getpid()}\n")
        time.sleep(60)
    if fault in ("permission", "garbage"):
        denied = "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n"
        log.write_text(denied if fault == "permission" else "\0\1\2")
        return int(fault == "permission")
    seen = log.with_name("ranges")
    seen.touch()
    hooks = {"NVTX_INJECTION64_PATH": library, "FAKE_NCU_RANGES": str(seen)}
    status = subprocess.call(words[words.index(sys.executable) :], env=os.environ | hooks)
    wanted = words[words.index("--nvtx-include") + 1].removesuffix("/")
    counts, stack, launches = itertools.cycle(settings.get("kernels", [1])), [], []
    for event in seen.read_text().splitlines():
        stack = stack[:-1] if event == "pop" else [*stack, event]
        if event != "pop" and stack[:-1] == [wanted]:
            launches += [(stack, f"kernel{k}<1, 2>", counters(3**k)) for k in range(next(counts))]
    body = export_of(launches) if launches else "==WARNING== No kernels were profiled.\n"
    ending = "==ERROR== LaunchFailed\n" * (fault == "crash")
    log.write_text(f"==PROF== Connected to process 41\n{ending}{body}")
    return 9 if fault == "crash" else status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
