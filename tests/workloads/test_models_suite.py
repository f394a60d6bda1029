"""`membench bench models`, on small models. On the host, every swap falls back."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from membench._base.errors import BadInput
from membench._bench import suite
from membench._bench.cases import Settings, run_case
from membench._bench.session import Command
from membench._cli.bench import bench
from membench._machine.devices import choose_device
from membench._show.terminal import Terminal
from membench._timing.sampler import Effort
from membench._workloads import whole_model
from membench._workloads.suites import models
from suites import cases_of

SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 203}
SMALL |= {"bos_token_id": None}


def small(model):
    more = {"intermediate_size": 96, "num_key_value_heads": 2} if model is models.LLAMA else {}
    return model._replace(settings=model.settings | SMALL | more, weight_bytes=2**20)


@pytest.mark.parametrize("model", [models.LLAMA, models.GPT2])
def test_the_models_have_their_stated_sizes(model):
    meta = SimpleNamespace(label="meta", index=-1, is_gpu=False)
    weights = whole_model.model_of(model, meta).parameters()
    assert sum(x.nbytes for x in weights) == model.weight_bytes


def test_the_usual_cases_and_a_length_that_a_model_lacks():
    command = bench.commands["models"]
    shapes = [case.shape for case in cases_of(models.SUITE, command)]
    assert shapes == [(4, 2048), (8, 1024), (1, 512, 256), (4, 2048), (1, 512, 2)]
    with pytest.raises(BadInput, match="gpt2_training takes a --seq from 2 to 1024, not 1025"):
        cases_of(models.SUITE, command, "--seq 1025")


@pytest.mark.parametrize("name", models.OPS)
def test_each_op_is_checked_and_timed(name, device, monkeypatch):
    monkeypatch.setattr(
        whole_model, "AdamW", whole_model.AdamW if device == "cuda" else torch.optim.AdamW
    )
    op = models.OPS[name]
    op = op._replace(model=small(op.model), batch=2, seq=48, new_tokens=min(op.new_tokens, 3))
    settings = Settings(choose_device(device), ["membench", "torch"], ["call"], Effort(1, 2))
    ((rows, left_out),) = run_case(models._case(name, op), settings)
    assert [(row.backend, row.correctness.passed, row.p50_ms > 0) for row in rows] == [
        ("membench", True, True),
        ("torch", True, True),
    ]
    assert not left_out


def test_large_weights_are_not_said_to_be_cached():
    model = small(models.LLAMA)._replace(weight_bytes=2**32)
    op = models.OPS["llama_generate"]._replace(model=model, seq=8, new_tokens=2)
    case = replace(models._case("llama_generate", op), spare_bytes=0)
    (((row,), _),) = run_case(
        case, Settings(choose_device("cpu"), ["torch"], ["call"], Effort(1, 2))
    )
    assert not row.in_cache and "cache" not in row.warning_codes


def test_the_command_ends_with_advice_for_a_model(monkeypatch, capsys):
    op = models.OPS["llama_generate"]._replace(model=small(models.LLAMA), seq=8, new_tokens=2)
    monkeypatch.setitem(models.OPS, "llama_generate", op)
    flags = {"op": ["llama_generate"], "backend": ["torch"], "timer": ["call"], "iterations": 2}
    flags |= dict.fromkeys(["batch", "seq", "output", "with_profiling", "with_brief_profiling"])
    command = Command("models", [], flags | {"device": "cpu"}, False, Terminal(False))
    assert (
        suite.on_each_device(
            command, partial(models.SUITE.cases, flags), partial(suite._measure, models.SUITE)
        )
        == 0
    )
    assert "trace it: it has no rival" in capsys.readouterr().out


def test_a_token_that_is_not_the_best_is_wrong():
    model = whole_model.model_of(small(models.LLAMA), choose_device("cpu"))
    prompt = torch.arange(9)[None]
    rule, ids = whole_model.GreedyRule(model, prompt, 4), model.generate(prompt, max_new_tokens=4)
    assert rule(ids).passed
    assert rule(ids[:, :-1]).fault == "it did not add 4 tokens to the prompt"
    ids[0, -1] = model(ids[:, :-1]).logits[0, -1].argsort()[100]
    assert rule(ids).fault.startswith("1 tokens are not the best")
