"""The sections that say how far the figures hold: devices, evidence, machine and commands."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from membench._analysis.cases import Case
from membench._analysis.keys import Unit
from membench._analysis.peers import LEAST_GAP, SPREADS, Standing
from membench._analysis.ranking import is_ceiling
from membench._base.grouping import grouped
from membench._base.units import (
    at_most,
    binary_bytes_text,
    counted,
    significant,
    some_of,
    span_text,
)
from membench._machine.ceilings import CEILINGS
from membench._record.origin import gpu_of, number, part_of, pin_rate_of
from membench._record.row import Row
from membench._record.warnings import OTHER
from membench._show.report import charts
from membench._show.report.canvas import chart_of
from membench._show.report.document import Block, Charts, Facts, Items, Section, Table, Text
from membench._show.report.titles import work_of

Units = Mapping[Unit, Sequence[Row]]


def _runs(units: Units) -> list[Mapping[str, Any]]:
    return list({id(row.run): row.run for rows in units.values() for row in rows}.values())


def _disturbances(rows: Sequence[Row]) -> str:
    kinds = {code for row in rows for code in row.warning_codes}
    return ", ".join(sorted(kinds & {"throttled", "shared", "noisy"})) or "-"


def devices_section(standings: Sequence[Standing], units: Units) -> Section:
    slow = [standing for standing in standings if standing.slow_ops]
    blocks: list[Block] = [
        Text(
            f"{counted(len(standings), 'device')} had peers of the same model to compare with, and "
            f"{len(slow) or 'none'} {'are' if len(slow) > 1 else 'is'} slower. Slower means that "
            f"on some op it takes over {LEAST_GAP:.0%} longer than the median device, and over "
            f"{SPREADS} times the devices' own spread."
        )
    ]
    rows = [
        {
            "device": str(standing.unit),
            "model": standing.unit.model,
            "slower by": f"{standing.gap:.1%}",
            "worst op": standing.op,
            "slow ops": f"{standing.slow_ops} of {standing.ops}",
            "warnings": _disturbances(units[standing.unit]),
            "UUID": standing.unit.uuid or "-",
        }
        for standing in slow
    ]
    if rows:
        blocks.append(Table(rows, ["bad"] * len(rows), "slower by"))
    drawn = [
        chart_of(model, 2.6, charts.peers, of_model)
        for model, of_model in grouped(standings, lambda standing: standing.unit.model).items()
    ]
    legend = "Each device on the op where it is furthest behind."
    return Section("Devices", [*blocks, Charts("Each device against its peers", legend, drawn)])


def _missing_ranks(runs: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for ranks, of_job in grouped(runs, lambda run: number(run.get("rank"), "ranks")).items():
        seen = {number(run.get("rank"), "rank") for run in of_job}
        if ranks and ranks > len(seen):
            first = [
                str(rank) for rank in range(min(int(ranks), len(seen) + 8)) if rank not in seen
            ]
            yield (
                f"No rows came from {ranks - len(seen):,.0f} of {ranks:,.0f} ranks, "
                f"starting with {', '.join(first[:8])}."
            )


def _limits(cases: Sequence[Case], units: Units) -> Iterator[str]:
    rows, runs = [row for case in cases for row in case.all_rows], _runs(units)
    models = [f"{n:,} x {model}" for model, n in Counter(unit.model for unit in units).items()]
    sizes = [row.bytes_moved for row in rows if row.bytes_moved]
    span = f"{span_text(sizes, binary_bytes_text)} a launch; " if sizes else ""
    yield (
        f"These figures hold for {some_of(models, 8)}; "
        f"{some_of((case.dtype or 'no stated dtype' for case in cases), 8)}; "
        f"{span}timed as {some_of(case.timer for case in cases)}. "
        "Other devices, sizes and models were not measured."
    )
    if any(unit.label == "cpu" for unit in units):
        yield "Rows from the host CPU say nothing about a GPU."
    checks = Counter(row.correctness.passed for row in rows)
    ceilings = sum(is_ceiling(row) and row.correctness.passed is None for row in rows)
    excuse = f" (the copy ceiling, with nothing to check, accounts for {ceilings:,})"
    yield (
        f"Of {counted(len(rows), 'row')}, {checks[True]:,} passed a correctness check, "
        f"{checks[False]:,} failed and {checks[None]:,} had none{excuse if ceilings else ''}."
    )
    faults = [
        f"Wrong: {row.backend} on {work_of(case)}, {unit}: "
        f"{row.correctness.fault or 'no cause recorded'}"
        for case in cases
        for unit, own in case.units.items()
        for row in own
        if row.is_wrong
    ]
    yield from at_most(faults, 20)
    warned = [(row, caveat) for row in rows for caveat in row._caveats]
    # Another tool's warnings share a code, and nothing else.
    kinds = grouped(warned, lambda pair: pair[1] if pair[1].code == OTHER else pair[1].code)
    for said in list(kinds.values())[:20]:
        first, *others = dict.fromkeys(caveat.sentence for _, caveat in said)
        who = some_of(f"{row.backend} on {row.op}" for row, _ in said)
        example = ", such as" * bool(others)
        yield f'{counted(len(said), "row")} with a warning{example}: "{first}" ({who}).'
    if estimated := sum(row.bytes_estimated for row in rows):
        yield f"Bytes, and so GB/s, are estimated from the arrays in {counted(estimated, 'row')}."
    if replaced := sum(map(len, units.values())) - len(rows):
        yield f"Left out: {counted(replaced, 'older row')} that the same device measured again."
    if any(len({str(row.run.get("id")) for row in case.rows}) > 1 for case in cases):
        yield "Some candidates come from separate runs, so drift between those counts as speed."
    skipped = [item for run in runs for item in part_of(run, "skipped_backends").items()]
    yield from at_most((f"Not run: {who} ({why})." for who, why in skipped), 20)
    failures = [why for run in runs if (why := part_of(run, "profiling").get("failure"))]
    if failures:
        yield f"Profiling failed: {some_of(failures)}."
    elif not any(row.profile for row in rows):
        yield "No counters were collected (--with-profiling), so causes are inferred from times."
    yield from _missing_ranks(runs)
    for uuid, sharing in grouped(units, lambda unit: unit.uuid).items():
        if uuid and len(sharing) > 1:
            yield f"{some_of(sharing)} are one GPU; if they ran at once, they slowed each other."
            break
    if any(run.get("git_dirty") is True for run in runs):
        yield "The working tree had changes that were not committed."


def evidence_section(cases: Sequence[Case], units: Units, notes: Sequence[str]) -> Section:
    return Section("Evidence boundary", [Items([*_limits(cases, units), *at_most(notes, 10)])])


def _facts(row: Row) -> Iterator[tuple[str, object]]:
    gpu, host = gpu_of(row), part_of(row.run, "host")
    yield "SMs", gpu.get("multiprocessor_count")
    for name, key in (("memory", "total_memory_bytes"), ("L2 cache", "l2_bytes")):
        yield name, (size := number(gpu, key)) and binary_bytes_text(size)
    yield "pin rate", (pin := pin_rate_of(row)) and f"{pin:.0f} GB/s"
    for key, (name, unit) in CEILINGS.items():
        value = number(row.run.get("ceilings"), key)
        yield f"measured: {name}", value and f"{significant(value)} {unit}"
    for key in ("processor", "threads", "platform", "python"):
        yield f"host {key}", host.get(key)
    yield from part_of(row.run, "packages").items()
    yield "commit", row.run.get("git_commit")


def machine_section(units: Units) -> Section:
    blocks: list[Block] = []
    for model, of_model in grouped(units, lambda unit: unit.model).items():
        one_a_run = {id(row.run): row for unit in of_model for row in units[unit]}.values()
        facts = [fact for row in one_a_run for fact in _facts(row) if fact[1]]
        by_name = grouped(facts, lambda fact: fact[0])
        blocks += [
            Text(model, "caption", counted(len(of_model), "device")),
            Facts({name: some_of(v for _, v in values) for name, values in by_name.items()}),
        ]
    return Section("Machine", blocks)


def _command_of(run: Mapping[str, Any]) -> str | None:
    command, rank = run.get("command"), part_of(run, "rank")
    if isinstance(command, list):
        command = shlex.join(map(str, command))
    if not isinstance(command, str) or command in ("", "python"):
        return None
    ranks, local = number(rank, "ranks"), number(rank, "local_ranks")
    if not ranks:
        return command
    if rank.get("launcher") == "srun":
        return f"srun --ntasks {ranks:.0f} {command}"
    nodes = f" --nnodes {ranks / local:.0f}" if local and local < ranks else ""
    return f"torchrun{nodes} --nproc-per-node {local or ranks:.0f} --no-python {command}"


def commands_section(units: Units) -> Section:
    commands = dict.fromkeys(map(_command_of, _runs(units)))
    known = list(filter(None, commands))
    blocks: list[Block] = [Text(command, "command") for command in known[:20]]
    if len(known) > 20:
        blocks.append(Text(f"The run files hold {counted(len(known) - 20, 'more command')}."))
    if any(command.startswith(("srun", "torchrun --nnodes")) for command in known):
        blocks.append(Text("Add your cluster's own flags, for its GPUs or its rendezvous."))
    if None in commands:
        blocks.append(Text("Some rows record no command: run the script that made them again."))
    return Section("Repeat the run", blocks)


def byline_of(units: Units) -> str:
    days = [day[:10] for run in _runs(units) if isinstance(day := run.get("timestamp_utc"), str)]
    parts = [counted(sum(map(len, units.values())), "row"), counted(len(units), "device")]
    return ", ".join([*parts, span_text(days)] if days else parts)
