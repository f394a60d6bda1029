"""From a trace's file to what is known of each GPU in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from membench._base.errors import BadInput
from membench._machine.peaks import Peaks, measured_gbps, peaks_of
from membench._profile.trace.budget import MeanStep, Op, Step, Steps, ops_of
from membench._profile.trace.calls import calls_of, time_of, times_by
from membench._profile.trace.events import Events, Gpu
from membench._profile.trace.fix import Fix
from membench._profile.trace.patchable import with_patch
from membench._profile.trace.ranking import fixes_of
from membench._profile.trace.reader import read_events
from membench._profile.trace.timeline import Timeline
from membench._profile.trace.unpacking import Report


@dataclass(frozen=True)
class Analysis:
    file: str
    rank: int | None
    device: int
    gpu: str
    peaks: Peaks
    kernels: int
    span_us: float
    busy_us: float
    unprofiled_us: float | None
    real_idle: float  # the share of the idle time that is not the profiler's doing
    has_shapes: bool
    opless_us: float  # of work that no op launched: a graph's, or work from before the recording
    categories: dict[str, float]
    phases: dict[str, float]
    steps: Sequence[Step]
    mean_step: MeanStep
    ops: Sequence[Op]
    fixes: Sequence[Fix]

    @property
    def idle_us(self) -> float:
        return self.span_us - self.busy_us

    @property
    def patch_saving_us(self) -> float | None:
        """The patch spares the host its launches too, so nothing of this is counted as hidden."""
        return sum(fix.saving_us for fix in self.fixes if fix.patch) or None

    @property
    def floored_us(self) -> float:
        """The time of the ops that have a floor."""
        return sum(op.time_us for op in self.ops if op.floor_us)


def _peaks_of(gpu: Gpu, given: Peaks) -> Peaks:
    known = peaks_of(gpu.name, gpu.processors, gpu.memory_bytes)
    if not given.gbps and (measured := measured_gbps(gpu.name, gpu.processors)):
        known = known._replace(gbps=measured, is_measured=True)
    return known.overlaid(given)


def _analysis_of(file: str, events: Events, gpu: Gpu, given: Peaks) -> Analysis:
    timeline, peaks = Timeline(gpu.activities), _peaks_of(gpu, given)
    calls, real_idle = calls_of(gpu.activities, peaks), 1.0
    if events.unprofiled_us and timeline.idle:
        real_idle = min(max((events.unprofiled_us - timeline.busy) / timeline.idle, 0), 1)
    fixes = with_patch(fixes_of(calls, events.threads, timeline, peaks, real_idle), calls)
    steps = Steps(events.threads, timeline)
    return Analysis(
        file,
        events.rank,
        gpu.device,
        gpu.name,
        peaks,
        sum(activity.kind == "kernel" for activity in gpu.activities),
        timeline.span,
        timeline.busy,
        events.unprofiled_us,
        real_idle,
        any(call.op and call.op.recorded for call in calls),
        time_of(call for call in calls if not call.op),
        times_by(calls, lambda call: call.category),
        times_by(calls, lambda call: call.place.phase),
        steps.each,
        steps.mean(calls),
        ops_of(calls),
        [replace(fix, calls=()) for fix in fixes],  # so that the events can be freed
    )


def read_trace(path: str, given: Peaks, report: Report = lambda *_: None) -> list[Analysis]:
    """One for each GPU that ran a kernel. The peaks in `given` replace those of the trace's GPU."""
    try:
        events = read_events(path, report)
    except BadInput as error:
        raise BadInput(f"{'standard input' if path == '-' else path}: {error}") from None
    gpus = [gpu for gpu in events.gpus if any(a.kind == "kernel" for a in gpu.activities)]
    analyses = []
    for done, gpu in enumerate(gpus or events.gpus):
        report("analysing", done, len(gpus))
        analyses.append(_analysis_of(path, events, gpu, given))
    return analyses
