"""The references and the rules of the suites for decoding and for attention's backward pass."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import references
from membench._cli.bench import bench
from membench._workloads import attention_backward, decode_step, one_query
from membench._workloads.near_rule import NearRule
from membench._workloads.suites import decode
from suites import cases_of


def test_the_models_have_their_published_sizes():
    """Less the norms' weights, and an embedding of which a step reads one row."""
    small, large = (model.multiplied for model in decode.MODELS.values())
    assert (small + 33 * 2048, large + (65 + 128_256) * 4096) == (1_235_814_400, 8_030_261_248)


def test_the_usual_cases_are_distinct():
    cases = cases_of(decode.SUITE, bench.commands["decode"])
    assert len(set(cases)) == len(cases) == 10 + 10 + 2
    assert [case.is_profiled("membench") for case in cases] == [True] * 20 + [False] * 2


def test_one_query_s_reference():
    q, k, v = torch.randn(2, 8, 1, 16), *torch.randn(2, 2, 2, 30, 16)
    expected = F.scaled_dot_product_attention(q, k, v, enable_gqa=True)
    torch.testing.assert_close(one_query.by_formula(q, k, v), expected)


@pytest.mark.parametrize("causal", [False, True])
def test_the_backward_pass_s_reference_in_parts(causal, monkeypatch):
    monkeypatch.setattr(attention_backward, "_SCORES_AT_ONCE", 200)
    *inputs, grad = torch.randn(4, 2, 3, 30, 8)
    tracked = [x.clone().requires_grad_() for x in inputs]
    expected = torch.autograd.grad(references.attention(*tracked, causal), tracked, grad)
    torch.testing.assert_close(attention_backward._exact(causal, *inputs, grad), [*expected])


def test_the_rule_sees_one_wrong_row():
    exact = torch.randn(50, 64)
    rule, good = NearRule(lambda: [exact], exact.bfloat16(), 2**-5), exact.bfloat16()
    assert rule((good,)).passed
    for spoilt in (good[7] * 1.1, good[8], torch.nan):
        bad = good.clone()
        bad[7] = spoilt
        assert rule((bad,)).fault.startswith("1 rows differ")
    assert not rule((exact,)).passed


def test_torch_s_step_continues_a_sequence_as_a_whole_pass_does(monkeypatch):
    monkeypatch.setattr(decode_step, "VOCABULARY", 50)
    torch.manual_seed(0)
    llama = decode_step.llama_of(decode.Model(256, 96, 2, False), 2, 6, torch.randn)
    tokens = torch.randint(50, (2, 6))
    for length in range(1, 7):
        got = decode_step.torch_step(llama._replace(length=length), tokens[:, length - 1])
    x, norm = llama.embedding[tokens], partial(references.rms_norm, eps=1e-5)
    for layer in llama.layers:
        every = references.qkv(norm(x, layer.first_norm), layer.qkv, None, 32, 8)
        q, k, v = every.split([32, 8, 8], 1)
        mixed = references.attention(*references.rope(q, k, *llama.angles[:, None, 1:7]), v, True)
        x = x + mixed.transpose(1, 2).flatten(2) @ layer.projection.T
        halves = (norm(x, layer.second_norm) @ layer.gate_and_up.T).chunk(2, -1)
        x = x + references.swiglu(*halves) @ layer.down.T
    expected = norm(x[:, -1], llama.last_norm) @ llama.head.T
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
