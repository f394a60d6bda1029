"""A model of transformers', patched and not. Each back end has a copy of its own, and all share
the weights and our AdamW. Its rate is 0, so that every step meets the same values."""

import copy
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from membench._check.expectation import Function, wrong
from membench._machine.devices import Device
from membench._record.row import Correctness
from membench._torch.optim import AdamW
from membench._torch.patch.changes import Changes
from membench._torch.patch.proof import in_float32
from membench._workloads.backends import load
from membench._workloads.near_rule import NearRule
from membench._workloads.problem import Case, Plans, Problem
from membench._workloads.suites.models import Model
from membench._workloads.tensors import problem_of

_GRADIENT_RTOL = 2**-3
_NEARLY_BEST = 0.25  # of the logits' deviation. A token at random is about 4 under the best
_NOT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
Setting = Callable[[], AbstractContextManager[Any]]  # that a back end's calls run in


def model_of(described: Model, device: Device) -> Any:
    transformers = load("transformers", "pip install 'membench[transformers]'")
    no_stop = {"eos_token_id": None, "pad_token_id": None}
    config = getattr(transformers, f"{described.family}Config")(**described.settings, **no_stop)
    with torch.random.fork_rng([device.index] * device.is_gpu), torch.device(device.label):
        torch.manual_seed(0)
        dtype = getattr(torch, described.dtype)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.loss_type = "ForCausalLM"  # GPT-2 would log that it has none, which breaks a graph
    return model


def _sharing(model: Any) -> Any:
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def _source_of(model: Any) -> ModuleType:
    return sys.modules[type(model).__module__]


def _patched(model: Any, is_first: bool, left_out: dict[str, str]) -> Setting:
    @contextmanager
    def each_time() -> Iterator[None]:
        changes = Changes(model)
        yield
        changes.undo()

    if is_first:
        return each_time
    left_out |= {f"the swap of {name}": why for name, why in Changes(model).left_alone.items()}
    return nullcontext


def _with_liger(model: Any) -> Setting:
    """It also replaces globals of transformers', which the others must not see."""
    liger = load("liger_kernel.transformers", "pip install liger-kernel")
    source = _source_of(model)
    with mock.patch.dict(vars(source)):
        liger.apply_liger_kernel_to_llama(model=model)
        rope = source.apply_rotary_pos_emb
    return partial(mock.patch.object, source, "apply_rotary_pos_emb", rope)


def _compiled(model: Any) -> Setting:
    """At its best: without the dense mask that transformers builds in a graph."""
    model.compile(dynamic=False)
    return partial(mock.patch.object, _source_of(model), "create_causal_mask", lambda **_: None)


def _probes(model: Any) -> list[Tensor]:
    """The first layer's matrices, whose gradients have passed through all the rest."""
    return [x for name, x in model.named_parameters() if ".0." in name and x.ndim == 2]


def _exact_gradients(model: Any, ids: Tensor) -> list[Tensor]:
    totals = [torch.zeros_like(x, dtype=torch.float32) for x in _probes(model)]
    for row in ids.split(1):
        loss = in_float32(model, row, labels=row, use_cache=False).loss / len(ids)
        torch._foreach_add_(totals, torch.autograd.grad(loss, _probes(model)))
    return totals


def _training_step(model: Any, optimizer: AdamW, setting: Setting) -> Function:
    probes, is_cast = _probes(model), model.dtype == torch.float32

    def step(ids: Tensor) -> list[Any]:
        with setting(), torch.autocast(ids.device.type, torch.bfloat16, is_cast):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        gradients = [x.grad for x in probes]
        optimizer.step()
        optimizer.zero_grad()
        return gradients

    return step


def _generation(model: Any, count: int, setting: Setting, **options: Any) -> Function:
    def generate(ids: Tensor) -> Any:
        with setting():
            return model.generate(ids, max_new_tokens=count, do_sample=False, **options)

    return generate


class GreedyRule:
    """Rounding soon sends two runs different ways. So each token must be the best one, or nearly,
    after the tokens that the same run chose before it."""

    def __init__(self, model: Any, prompt: Tensor, count: int) -> None:
        self._model, self._prompt, self._count = model, prompt, count

    def reference(self, ids: Tensor) -> Tensor:
        return ids.new_zeros(len(ids), ids.shape[1] + self._count)

    @torch.no_grad()
    def __call__(self, ids: Tensor) -> Correctness:
        if not torch.equal(ids[:, : -self._count], self._prompt):
            return wrong(f"it did not add {self._count} tokens to the prompt")
        options = {"logits_to_keep": self._count, "use_cache": False}
        logits = in_float32(self._model, ids[:, :-1], **options).logits
        chosen = logits.gather(-1, ids[:, -self._count :, None])[..., 0]
        behind = (logits.amax(-1) - chosen) / logits.std(-1)
        far, worst = int((~(behind <= _NEARLY_BEST)).sum()), float(behind.max())
        fault = f"{far:,} tokens are not the best, by up to {worst:.2g} deviations" if far else None
        return Correctness(True, not far, max_rel_error=worst, fault=fault)


def _cost(model: Any, batch: int, seq: int, new_tokens: int) -> tuple[int, int]:
    """Of the weights and their products, and attention's FLOPs. A causal mask counts half."""
    config, weights = model.config, sum(x.numel() for x in model.parameters())
    size, tokens = weights * model.dtype.itemsize, seq + new_tokens
    flops = 2 * batch * tokens * (weights + config.num_hidden_layers * config.hidden_size * tokens)
    # Training reads them twice, writes their gradients, and Adam makes seven passes.
    return (new_tokens * size, flops) if new_tokens else (10 * size, 3 * flops)


def problem(case: Case, device: Device, backends: Collection[str]) -> Problem:
    described, count, is_first = (case.options[x] for x in ("model", "new_tokens", "is_first"))
    model = model_of(described, device).train(not count)
    draws = torch.Generator().manual_seed(0)
    ids = torch.randint(model.config.vocab_size, case.shape[:2], generator=draws).to(device.label)
    plans = Plans(*_cost(model, len(ids), ids.shape[1], count), {}, {})
    settings: dict[str, Callable[[Any], Setting]] = {
        "membench": partial(_patched, is_first=is_first, left_out=plans.left_out),
        # cuDNN would make a plan for each new length, which takes longer than the step.
        "torch": lambda _: partial(sdpa_kernel, _NOT_CUDNN) if count else nullcontext,
    }
    if not is_first:
        torch.compiler.reset()
        settings["compiled"] = (lambda _: nullcontext) if count else _compiled
    if described.family == "Llama" and not (count or is_first):
        settings["liger"] = _with_liger
    functions, optimizer = {}, cache(partial(AdamW, model.parameters(), lr=0))
    for name in [name for name in settings if name in backends]:
        setting = settings[name](own := _sharing(model))
        static = {"cache_implementation": "static"} if name == "compiled" else {}
        functions[name] = (
            _generation(own, count, setting, **static)
            if count
            else _training_step(own, optimizer(), setting)
        )
    rule: Any = (
        GreedyRule(model, ids, count)
        if count
        else NearRule(partial(_exact_gradients, model, ids), model.lm_head.weight, _GRADIENT_RTOL)
    )
    facts: dict[str, Any] = {"is_product": True, "held_bytes": described.weight_bytes}
    return problem_of([ids], rule.reference, functions, plans, device, backends, rule, **facts)
