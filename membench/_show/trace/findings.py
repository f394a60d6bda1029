"""All that a command or a call found in some traces, and its records."""

from collections.abc import Iterator, Sequence
from typing import Any

from membench._profile.trace.analysis import Analysis
from membench._profile.trace.contrast import Change, are_ranks, changes, counterpart, straggler_of
from membench._profile.trace.events import NOWHERE
from membench._show.trace import words
from membench._show.trace.advice import advice_of


class Findings:
    def __init__(self, analyses: Sequence[Analysis], old: Sequence[Analysis] = ()) -> None:
        self.analyses, self._old = analyses, old
        self.ranks = analyses if are_ranks(analyses) else ()
        self.straggler = straggler_of(self.ranks) if self.ranks else None

    @property
    def in_detail(self) -> Sequence[Analysis]:
        """Ranks run the same program, so one of them stands for all."""
        last = self.straggler and self.straggler.analysis
        return [last] if last else self.ranks[:1] or self.analyses

    def notes_of(self, analysis: Analysis) -> list[str]:
        is_alone = bool(analysis.mean_step.collectives_us) and not self.ranks
        return words.notes_of(analysis) + ["Give every rank's file to find a straggler."] * is_alone

    def against(self, new: Analysis) -> tuple[Analysis, list[Change]] | None:
        old = counterpart(new, self._old)
        return (old, changes(old, new)) if old else None

    def _records_of(self, analysis: Analysis) -> Iterator[tuple[str, dict[str, Any]]]:
        peaks, busy = analysis.peaks, analysis.busy_us
        summary = {
            "gpu": analysis.gpu or None,
            "kernels": analysis.kernels,
            "span_us": analysis.span_us,
            "busy_us": busy,
            "idle_us": analysis.idle_us,
            "unprofiled_us": analysis.unprofiled_us,
            "patch_saving_us": analysis.patch_saving_us,
            "floor_share": min(analysis.floored_us / busy, 1) if busy else 0,
            "peak_gbps": peaks.gbps or None,
            "peak_tflops": peaks.tensor_tflops or None,
            "categories": analysis.categories,
            "phases": analysis.phases,
            "steps": [step._asdict() for step in analysis.steps],
            "notes": self.notes_of(analysis),
        }
        yield "summary", summary
        for op in analysis.ops:
            yield "op", op._asdict()
        for fix in analysis.fixes:
            place = next(iter(fix.places), NOWHERE)
            times = {name: getattr(fix, name) for name in ("saving_us", "time_us", "hidden_us")}
            where = {"module": place.module or None, "line": place.line or None}
            yield "fix", {"cause": fix.cause, **times, "text": str(advice_of(fix)), **where}
        for change in (self.against(analysis) or (None, ()))[1]:
            yield "change", change._asdict() | {"change_us": change.change_us}

    def records(self) -> Iterator[dict[str, Any]]:
        for analysis in self.analyses:
            source = {"file": analysis.file, "rank": analysis.rank, "device": analysis.device}
            for kind, record in self._records_of(analysis):
                yield {"kind": kind, **record, **source}
            if (last := self.straggler) and last.analysis is analysis:
                text = words.straggler_text(last)
                yield {"kind": "straggler", "gap_us": last.gap_us, "text": text, **source}
