"""Fits the model's constants to the fitting shapes, and prints them for constants.c."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from score import GPU, RECORDED, Case, load, tiling_of

from membench import _core
from membench._analysis.model import BLOCKINGS

TYPICAL_ERROR = 0.04  # much larger ones count for less, so that a few cannot bend the fit


def observations(cases: Sequence[Case]) -> list[tuple[Callable[..., dict], float, float]]:
    """A predictor, the measured time, and a weight: only the quick candidates get chosen."""
    blockings = {each.name: each for each in BLOCKINGS}
    kinds = [
        (_core.predict_blocking, blockings.__getitem__, 1.0),
        (_core.predict_tiling, tiling_of, 1.5),  # there are fewer of these
    ]
    return [
        (
            partial(predict, GPU, problem, subject_of(name)),
            ms,
            weight * (min(times.values()) / ms) ** 2,
        )
        for problem, *recorded in cases
        for (predict, subject_of, weight), times in zip(kinds, recorded, strict=True)
        for name, ms in times.items()
    ]


def fit(cases: Sequence[Case], start: Sequence[float]) -> np.ndarray:
    """Levenberg-Marquardt, on the logarithms of both the constants and the times."""
    predictors, measured, weights = zip(*observations(cases), strict=True)

    def residuals(logs: np.ndarray) -> np.ndarray:
        constants = tuple(np.exp(logs).tolist())
        predicted = [predict(constants)["predicted_ms"] for predict in predictors]
        errors = np.log(np.divide(predicted, measured)) / TYPICAL_ERROR
        return np.sign(errors) * np.sqrt((np.hypot(1, errors) - 1) * weights)

    logs, damping = np.log(start), 1.0
    now = residuals(logs)
    while damping < 1e7:
        slopes = (
            np.array([residuals(logs + 1e-4 * axis) - now for axis in np.eye(len(logs))]) / 1e-4
        )
        step = np.linalg.solve(slopes @ slopes.T + damping * np.eye(len(logs)), -slopes @ now)
        step /= max(1, 2 * np.abs(step).max())
        tried = residuals(logs + step)
        if tried @ tried < now @ now * (1 - 1e-6):
            logs, now, damping = logs + step, tried, damping / 3
        else:
            damping *= 10
    return np.exp(logs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=RECORDED, help="from record.py")
    cases = load(held_out=False, paths=parser.parse_args().files)
    fitted = fit(cases, list(_core.MODEL_CONSTANTS.values()))
    for name, value in zip(_core.MODEL_CONSTANTS, fitted, strict=True):
        print(f"    .{name} = {float(f'{value:.3g}'):g},")


if __name__ == "__main__":
    main()
