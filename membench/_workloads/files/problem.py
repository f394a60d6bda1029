"""A problem's file: KernelBench's, or one with `reference(*args)` and `get_inputs()`."""

import random
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor

from membench._base.errors import BadInput
from membench._check.expectation import Function
from membench._check.trees import flattened
from membench._machine.devices import Device
from membench._workloads.files.inputs import Inputs, mapped
from membench._workloads.files.job import Job
from membench._workloads.files.models import statistics_of, training_step, weights_of
from membench._workloads.files.source import run_file


def _seed_all(seed: int) -> None:
    for function in (torch.manual_seed, numpy.random.seed, random.seed):
        function(seed % 2**32)


def _as_arguments(made: object) -> Inputs:
    return tuple(made) if isinstance(made, list | tuple) else (made,)


def non_finite(result: object) -> int:
    arrays = [x for x in flattened(result) if isinstance(x, Tensor | numpy.ndarray | float)]
    return sum(int((~torch.as_tensor(x).isfinite()).count_nonzero()) for x in arrays)


class ProblemFile:
    def __init__(self, job: Job, device: Device) -> None:
        self.job, self.device = job, device
        # cuDNN has TF32 by default, which would be the baseline's alone.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = job.allow_tf32
        self.module = run_file(job.problem, "membench_problem", job.sizes)
        names = vars(self.module)
        if "get_inputs" not in names or not names.keys() & {"Model", "reference"}:
            raise BadInput("it must define get_inputs(), and either reference(*args) or Model")
        self.model = self.build(names["Model"]) if "Model" in names else None
        self.weights = weights_of(self.model) if self.model is not None else {}
        if self.model is not None:
            torch.set_grad_enabled(False)
        self.reference = self.wrapped(self._plain)

    @property
    def _plain(self) -> Function:
        return self.module.reference if self.model is None else self.model

    @property
    def has_statistics(self) -> bool:
        """Among its results."""
        return self.job.train and bool(statistics_of(self.weights))

    @property
    def _dtype(self) -> Any:
        return self.job.dtype and getattr(torch, self.job.dtype)

    def build(self, kind: Callable[..., torch.nn.Module]) -> torch.nn.Module:
        """From the same seed each time, so that weights match."""
        _seed_all(self.job.seed)
        arguments = _as_arguments(getattr(self.module, "get_init_inputs", list)())
        _seed_all(self.job.seed)
        model = kind(*mapped(arguments, self._placed))
        if isinstance(model, torch.nn.Module):
            model.to(self.device.label, self._dtype).train(self.job.train)
        return model

    def wrapped(self, function: Function, statistics: Any = None) -> Function:
        """As the job runs it. By default, `statistics` are the model's own."""
        if not self.job.train:
            return function
        if statistics is None:
            statistics = {name: self.weights[name] for name in statistics_of(self.weights)}
        return training_step(function, statistics, self.job.seed, self.device)

    def compiled(self) -> Function:
        if self.job.train:  # or its dropout would draw other masks
            from torch._inductor import config

            config.fallback_random = True
        return self.wrapped(torch.compile(self._plain, dynamic=False))

    def _placed(self, x: Tensor) -> Tensor:
        return x.to(dtype=self._dtype if x.is_floating_point() else None)

    def inputs(self, seed: int) -> Inputs:
        _seed_all(seed)
        with torch.device(self.device.label):  # the host takes many seconds to draw gigabytes
            made = mapped(_as_arguments(self.module.get_inputs()), self._placed)
        return tuple(x.to(self.device.label) if isinstance(x, Tensor) else x for x in made)
