"""The sentences and table cells that the terminal and the page share."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from membench._base.units import brief, counted, significant
from membench._profile.trace.analysis import Analysis
from membench._profile.trace.budget import Op
from membench._profile.trace.contrast import Change, Straggler
from membench._show.trace.advice import distinct_shapes, duration_text

Cells = dict[str, str]
NO_FIX = "No fix was found that would save 0.5% of the busy time."


def milliseconds(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    return significant(microseconds / 1e3, 3 if microseconds >= 1e3 else 4)


def _share(part: float | None, whole: float) -> str:
    return f"{100 * part / whole:.0f}" if part is not None and whole else "-"


def label_of(analysis: Analysis) -> str:
    """A page is passed on, so it does not tell where the file was kept."""
    rank = f", rank {analysis.rank}" * (analysis.rank is not None)
    return f"{brief(Path(analysis.file).name)}{rank}, GPU {analysis.device}"


def title_of(analysis: Analysis) -> str:
    gpu = brief(analysis.gpu) or "an unnamed GPU"
    return f"{label_of(analysis)}: {counted(analysis.kernels, 'kernel')} on {gpu}"


def headline_of(analysis: Analysis) -> str:
    span, busy = analysis.span_us, analysis.busy_us
    return (
        f"In {duration_text(span)} the GPU is busy for {duration_text(busy)} "
        f"({_share(busy, span)}%) and idle for {duration_text(analysis.idle_us)}."
    )


def _parts_text(times: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {duration_text(time)}" for name, time in times.items())


def budget_lines(analysis: Analysis) -> list[str]:
    lines = []
    if analysis.phases.keys() - {"forward", "unknown"}:
        lines.append(f"By phase: {_parts_text(analysis.phases)}.")
    if len(steps := analysis.steps) > 1:
        spans = [step.busy_us + step.idle_us for step in steps]
        busy = statistics.median(step.busy_us for step in steps)
        lines.append(
            f"{len(steps):,} steps of {duration_text(min(spans))} to {duration_text(max(spans))}, "
            f"with a median of {duration_text(busy)} busy. All other figures are totals."
        )
    if analysis.unprofiled_us:
        lines.append(
            f"Without the profiler the step takes {duration_text(analysis.unprofiled_us)}, so "
            f"{analysis.real_idle:.0%} of the idle time counts towards savings."
        )
    return lines


def _is_float32_without_floor(op: Op) -> bool:
    return bool(op.flops) and not op.floor_us and "float32" in op.dtypes


def patch_lines(analysis: Analysis) -> list[str]:
    if not analysis.patch_saving_us:
        return []
    made = [fix.patch for fix in analysis.fixes if fix.patch]
    doubt = ", if this is transformers' Llama, Mistral, Qwen2, Qwen3 or GPT-2" * ("alike" in made)
    saving = duration_text(analysis.patch_saving_us)
    return [f"membench.patch(model) makes {len(made)} of the fixes, for about {saving}{doubt}."]


def notes_of(analysis: Analysis) -> list[str]:
    """What the floors rest on, and what is not known."""
    peaks, busy, opless = analysis.peaks, analysis.busy_us, analysis.opless_us
    notes = []
    if analysis.floored_us:
        rate = f"{'a measured' if peaks.is_measured else 'a peak of'} {peaks.gbps:,.0f} GB/s"
        tensor = f" and {peaks.tensor_tflops:,.0f} TFLOP/s" * bool(peaks.tensor_tflops)
        share = 100 * analysis.floored_us / (busy or 1)
        notes.append(f"Floors are known for {share:.1f}% of the busy time, at {rate}{tensor}.")
    if not analysis.has_shapes and opless < busy:
        notes.append("No shapes were recorded, so no floors: profile with record_shapes=True.")
    elif analysis.has_shapes and not (peaks.gbps and peaks.tensor_tflops):
        notes.append(
            "This GPU's peaks are not known: give --gpu, or --peak-gbps and --peak-tflops."
        )
    elif not peaks.float32_tflops and any(map(_is_float32_without_floor, analysis.ops)):
        notes.append("float32 products without tensor cores need --peak-float32-tflops.")
    if opless > busy / 100:
        notes.append(
            f"{_share(opless, busy)}% of the busy time is tied to no op, so it has no floor: "
            "a graph replayed it, it began before the recording, or CPU activity was not recorded."
        )
    if not analysis.unprofiled_us and analysis.idle_us > analysis.span_us / 10:
        notes.append("The profiler adds to the idle time; membench.trace(step) measures how much.")
    return notes


def op_label(op: Op, limit: int) -> str:
    name = brief(op.name.removeprefix("aten::"), limit // 2 if op.shapes else limit)
    return brief(f"{name} {distinct_shapes(op.shapes or (), op.category)}".strip(), limit)


def op_cells(op: Op, limit: int) -> Cells:
    return {
        "op": op_label(op, limit),
        "category": op.category,
        "calls": f"{op.calls:,}",
        "ms": milliseconds(op.time_us),
        "floor": milliseconds(op.floor_us),
        "% of limit": _share(op.floor_us, op.duration_us),
    }


def category_floor(analysis: Analysis, category: str) -> float | None:
    """Only if nearly all of it has one."""
    known = [op for op in analysis.ops if op.category == category and op.floor_us]
    is_known = sum(op.time_us for op in known) > 0.95 * analysis.categories.get(category, 0)
    return sum(op.floor_us or 0 for op in known) if is_known else None


def category_cells(analysis: Analysis) -> list[Cells]:
    return [
        {
            "category": category,
            "ms": milliseconds(time),
            "% of busy": _share(time, analysis.busy_us),
            "floor": milliseconds(category_floor(analysis, category)),
        }
        for category, time in analysis.categories.items()
    ]


def change_title(old: Analysis, new: Analysis) -> str:
    per_step = ", for each step" * (max(len(old.steps), len(new.steps)) > 1)
    gpus = f", which ran on {brief(old.gpu) or 'an unnamed GPU'}" * (old.gpu != new.gpu)
    return f"Against {label_of(old)}{gpus}{per_step}"


def change_cells(changes: Sequence[Change], limit: int) -> list[Cells]:
    """The totals, and at most so many categories and so many ops."""
    shown = [*changes[:3]]
    for kind in ("category", "op"):
        shown += [change for change in changes if change.of == kind and change.change_us][:limit]
    return [
        {
            "what": brief(change.name, 56),
            "kind": change.of,
            "old ms": milliseconds(change.old_us),
            "new ms": milliseconds(change.new_us),
            "change": f"{change.change_us / 1e3:+.3f}",
        }
        for change in shown
    ]


def rank_cells(rank: Analysis) -> Cells:
    step = rank.mean_step
    times = {"span": step.span_us, "compute": step.computing_us, "idle": step.idle_us}
    times |= {"collectives": step.collectives_us}
    cells = {name: milliseconds(time) for name, time in times.items()}
    return {"ms a step": label_of(rank), **cells}


def straggler_text(straggler: Straggler | None) -> str:
    if not straggler:
        return "No rank holds the others up."
    analysis, basis, gap = straggler
    if not analysis:
        what = "computing" if basis == "compute" else "collectives"
        return f"No one rank is last, but they differ by {duration_text(gap)} of {what} a step."
    who = label_of(analysis) if analysis.rank is None else f"rank {analysis.rank}"
    how = "less in collectives, where the others wait" if basis != "compute" else "more computing"
    return f"The straggler is {who}: each step, it spends {duration_text(gap)} {how}."
