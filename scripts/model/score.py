"""Scores both formulas on recorded times. It needs no GPU."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from membench import _core
from membench._analysis.model import BLOCKINGS, Problem, rank

GPU = "h100"
RECORDED = [Path(__file__).with_name(name) for name in ("h100-triton.jsonl", "h100-tilings.jsonl")]


class Case(NamedTuple):
    """One shape's times, in ms by candidate."""

    problem: Problem
    triton: dict[str, float]
    tilings: dict[str, float]


class Scores(NamedTuple):
    """Shares, not percentages. A loss is the time beyond that of the quickest candidate."""

    median_error: float  # over every pair of shape and candidate
    error_on_quickest: float  # the median over shapes
    loss_of_first: float  # the mean over shapes
    loss_of_top_5: float
    worst_loss_of_top_5: float


def load(held_out: bool, paths: Sequence[Path] = RECORDED) -> list[Case]:
    cases: dict[Problem, Case] = {}
    for path in paths:
        header, *rows = map(json.loads, path.read_text().splitlines())
        for row in (row for row in rows if row["held_out"] == held_out):
            problem = Problem(*row["shape"])
            case = cases.setdefault(problem, Case(problem, {}, {}))
            for candidate, us in zip(header["candidates"], row["us"], strict=True):
                if us and (name := candidate["name"]) != "torch":
                    (case.triton if name.startswith("triton") else case.tilings)[name] = us / 1e3
    return list(cases.values())


def tiling_of(variant: str) -> tuple[int, ...]:
    """Rows and columns of the tile, then of the cluster; and the most parts of K."""
    tiling, _, parts = variant.partition("/")
    return *(*map(int, re.findall(r"\d+", tiling)), 1, 1)[:4], int(parts or 1)


def _is_same(name: str, planned: str) -> bool:
    """A recorded name asks for as many parts as there can be."""
    return name.partition("/")[:2] == planned.partition("/")[:2]


def _scores(shapes: list[tuple[dict[str, float], dict[str, float], list[str]]]) -> Scores:
    """Of each shape: the measured times, the predicted times, and the ranking."""
    errors, on_quickest, firsts, fives = [], [], [], []
    for measured, predicted, ranking in shapes:
        error = {name: abs(predicted[name] / measured[name] - 1) for name in predicted}
        errors += error.values()
        on_quickest.append(error[min(error, key=measured.__getitem__)])
        losses = [measured[name] / min(measured.values()) - 1 for name in ranking]
        firsts.append(losses[0])
        fives.append(min(losses[:5]))
    return Scores(median(errors), median(on_quickest), mean(firsts), mean(fives), max(fives))


def score_triton(cases: Sequence[Case], classic: bool = False, gpu: str = GPU) -> Scores:
    predict = _core.predict_classic if classic else _core.predict_blocking
    shapes = []
    for problem, measured, _ in (case for case in cases if case.triton):
        timed = [each for each in BLOCKINGS if each.name in measured]
        found = {each.name: predict(gpu, problem, each) for each in timed}
        predicted = {name: each["predicted_ms"] for name, each in found.items() if each}
        ranking = [each.blocking.name for each in rank(gpu, problem, timed, classic)]
        shapes.append((measured, predicted, ranking))
    return _scores(shapes)


def score_tilings(cases: Sequence[Case], gpu: str = GPU) -> Scores:
    shapes = []
    for problem, _, measured in (case for case in cases if case.tilings):
        predicted = {
            name: _core.predict_tiling(gpu, problem, tiling_of(name))["predicted_ms"]
            for name in measured
        }
        planned, _ = _core.predict_plan(gpu, problem)  # so that ties fall as they do in a call
        ranking = sorted(predicted, key=lambda name: (predicted[name], not _is_same(name, planned)))
        shapes.append((measured, predicted, ranking))
    return _scores(shapes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=RECORDED, help="from record.py")
    parser.add_argument("--fitting", action="store_true", help="not the held-out shapes")
    parser.add_argument("--gpu", default=GPU, help="the preset that they were recorded on")
    options = parser.parse_args()
    cases = load(not options.fitting, options.files)
    rows = {}
    if any(case.triton for case in cases):
        rows["Triton, membench"] = score_triton(cases, gpu=options.gpu)
        rows["Triton, classic"] = score_triton(cases, classic=True, gpu=options.gpu)
    if any(case.tilings for case in cases):
        rows["membench.matmul"] = score_tilings(cases, options.gpu)
    print(f"{len(cases)} {'fitting' if options.fitting else 'held-out'} shapes, in %")
    print(" " * 16, *(field.replace("_", " ") for field in Scores._fields), sep="  ")
    for name, scores in rows.items():
        cells = (f"{100 * value:{len(field)}.1f}" for field, value in scores._asdict().items())
        print(f"{name:16}", *cells, sep="  ")


if __name__ == "__main__":
    main()
