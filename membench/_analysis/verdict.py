"""From the ranking of one case to what to do next. It needs the rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from membench._analysis.contrast import contrast
from membench._analysis.limits import peak_name
from membench._analysis.ranking import Ranking, fastest_of, is_ceiling, rank
from membench._base.units import significant
from membench._profile.counters import citation, step_from_counters
from membench._record.origin import is_whole_model
from membench._record.row import Row

NEAR_PIN_PCT = 80
NEAR_COPY_PCT = 90
STALE_CEILING_PCT = 115  # so far above it, the ceiling was measured on a busier machine
NEAR_ACHIEVABLE_PCT = 87
NEAR_TENSOR_PCT = 70  # clocks fall under tensor load, so that cuBLAS itself stops near 80
LAUNCH_BOUND_MS = 0.01  # a launch costs a few microseconds, whatever it moves

_LEADS = {"faster": "custom leads", "slower": "baseline leads"}
_ASK_COUNTERS = "the counters will say why"
_ASK_TRACE = "`membench.trace(step)` shows where the time goes"


class Step(NamedTuple):
    code: str
    evidence: str
    remark: str = ""


@dataclass(frozen=True)
class Finding:
    ranking: Ranking
    lead: str | None
    next_step: str
    reason: str


def tensor_standing(row: Row) -> str:
    share = ""
    if row.tensor_pct and row.tensor_peak_tflops:
        peak = f"{peak_name(row)} peak of {row.tensor_peak_tflops:.0f}"
        share = f", {row.tensor_pct:.0f}% of the {peak}"
    return f"{significant(row.tflops or 0, 3)} TFLOP/s{share}"


def _step_from_the_tensor_peak(subject: Row, has_rival: bool) -> Step:
    """For a compute-bound kernel that no other back end beats."""
    standing = f"it runs at {tensor_standing(subject)}"
    if (subject.tensor_pct or 0) >= NEAR_TENSOR_PCT:
        return Step("at the limit", standing)
    if subject.tensor_pct:
        return Step("profile first", standing, _ASK_COUNTERS)
    if has_rival:
        return Step("keep it", standing, "no peak is known, and no rival is clearly faster")
    return Step("add a back end", standing, "no peak is known, and it has no rival")


def _step_from_the_limit(subject: Row) -> Step:
    """For a kernel that no other back end beats."""
    pin, achievable = subject.pin_pct, subject.achievable_pct
    shares = [f"{pin:.0f}% of the pin rate"] if pin else []
    shares += [f"{achievable:.0f}% of achievable"] if achievable else []
    standing = " and ".join(shares)
    remedy = "`membench info --measure`"
    if (achievable or 0) > STALE_CEILING_PCT and (pin or 0) <= 100:
        return Step("measure again", f"at {standing}, that ceiling is stale", f"run {remedy}")
    if NEAR_PIN_PCT <= (pin or 0) <= 100 or (achievable or 0) >= NEAR_ACHIEVABLE_PCT:
        return Step("fusion next", f"at {standing}, only moving fewer bytes will help")
    if (timer := subject.timer) != "steady":
        return Step("use --timer steady", f"{timer} does not show how near DRAM's limit it is")
    if subject.in_cache or (subject.p50_ms or 0) < LAUNCH_BOUND_MS:
        return Step("fusion next", "at this size launches dominate, so make fewer of them")
    if standing:
        return Step("profile first", f"it runs at {standing}", _ASK_COUNTERS)
    if subject.baseline is None or subject.baseline == subject.name:
        return Step("add a back end", "the memory's limit is unknown here, and it has no rival")
    return Step("fusion next", "no back end is clearly faster", f"{remedy} finds the limit")


def _next_step(results: Sequence[Row], subject: Row, ranking: Ranking) -> Step:
    is_compute_bound = subject.bound == "compute"
    for rival in filter(None, (ranking.fastest, ranking.baseline)):
        if (gap := contrast(subject, rival)).verdict == "slower":
            lead = f"{rival.backend} is {100 / gap.speedup - 100:.1f}% faster"
            if is_whole_model(subject):
                return Step("trace it", lead, _ASK_TRACE)
            if is_compute_bound:
                standing = f"{subject.backend} runs at {tensor_standing(subject)}"
                return Step("profile first", f"{lead}, and {standing}")
            return Step("profile first", lead, f"{_ASK_COUNTERS}, and a wider sweep will not")
    if subject.verdict == "inconclusive":
        remedy = "use a quieter machine, or more --iterations"
        return Step("measure again", "too noisy to call", remedy)
    if is_whole_model(subject):  # no one limit binds all of its kernels
        if ranking.lead:
            return Step("keep it", "no rival is clearly faster", _ASK_TRACE)
        return Step("trace it", "it has no rival", _ASK_TRACE)
    if is_compute_bound:
        return _step_from_the_tensor_peak(subject, ranking.lead is not None)
    if (ceiling := fastest_of(filter(is_ceiling, results))) and subject.timer == "steady":
        share = 100 * contrast(subject, ceiling).speedup
        standing = f"it runs at {share:.1f}% of the speed of a copy of the same bytes"
        if share < NEAR_COPY_PCT:
            return Step("profile first", standing, _ASK_COUNTERS)
        return Step("at the limit", standing)
    return _step_from_the_limit(subject)


def _with_counters(step: Step, subject: Row) -> Step:
    if not (cited := citation(subject)):
        return step
    if step.code != "profile first":
        return step._replace(remark="; ".join(filter(None, [step.remark, f"ncu: {cited}"])))
    instead, why = step_from_counters(subject)
    return Step(instead, step.evidence, f"ncu: {cited}. {why}".strip())


def judge(results: Sequence[Row]) -> Finding:
    ranking = rank(results)
    verdict = ranking.lead[0].verdict if ranking.lead else None
    if wrong := next((result for result in results if result.is_wrong), None):
        step = Step("fix it first", f"{wrong.backend} is wrong, so it was not timed or ranked")
    elif subject := ranking.subject or ranking.fastest:
        step = _with_counters(_next_step(results, subject, ranking), subject)
    else:
        step = Step("add a back end", "none could run")
    reason = "; ".join(filter(None, [step.evidence, step.remark]))
    return Finding(ranking, _LEADS.get(verdict or "", verdict), step.code, reason)


def with_finding(results: Sequence[Row]) -> list[Row]:
    finding = judge(results)
    summary = {
        "fastest": finding.ranking.fastest and finding.ranking.fastest.backend,
        "lead": finding.lead,
        "next_step": finding.next_step,
        "reason": finding.reason,
    }
    return [replace(result, finding=summary) for result in results]
