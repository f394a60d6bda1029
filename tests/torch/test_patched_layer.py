"""A patched layer as one node of autograd's graph, and what must keep it from being one."""

import pytest
import torch
from torch import nn

from membench._torch.patch import products
from membench._torch.patch.calls import within
from membench._torch.patch.kinds import layers_of
from models import FAMILIES, WIDTH, assert_alike, distance, padding, pair_of, tokens, trained


@pytest.mark.parametrize("family", FAMILIES)
def test_a_layer_is_one_node_or_else_its_parts_are_right_too(family, place):
    plain, patched, patch = pair_of(family, place)
    ids, layer = tokens(place), layers_of(patched.base_model)[0]
    nodes = []
    layer.register_forward_hook(lambda *args: nodes.append(args[-1].grad_fn.name()))
    with within(is_piecemeal=True, is_trial=True):
        assert_alike(trained(patched, ids, padding(ids)), trained(plain, ids, padding(ids)))
    patched(ids, output_hidden_states=True)  # which leaves hooks on
    is_whole = products.is_hopper(ids.device)
    assert nodes == ["AddBackward0", "LayerBackward" if is_whole else "AddBackward0"]
    assert not any("mask" in reason for reason in patch.fallbacks)


@pytest.mark.parametrize("family", ["Qwen2", "Qwen3", "GPT2"])
def test_each_weight_s_gradient_with_some_frozen_and_through_the_cache(family, place):
    def gradients(model):
        for weight in [*model.parameters()][::5]:
            weight.requires_grad_(False)
        output = model(ids := tokens(place), labels=ids)
        later = model(ids[:, :9], labels=ids[:, :9], past_key_values=output.past_key_values)
        weights = [x for x in model.parameters() if x.requires_grad]
        return torch.autograd.grad(output.loss + 3 * later.loss, weights)

    plain, patched, _ = pair_of(family, place, torch.float16)
    assert_alike(gradients(patched), gradients(plain))


def test_gpt2_s_dropout_after_its_products_has_torch_s_masks(place):
    plain, patched, _ = pair_of("GPT2", place, resid_pdrop=0.25)
    runs = []
    for model in (patched, plain):
        torch.manual_seed(0)
        runs.append(trained(model, tokens(place)))
    assert_alike(*runs)
    assert distance(runs[0][1], trained(plain.eval(), tokens(place))[1]) > 0.1


@pytest.mark.parametrize("family", ["Llama", "Qwen3"])
@pytest.mark.parametrize("hidden", [256, 252])
@pytest.mark.filterwarnings("ignore:.*Profiler clears")
def test_a_large_layer_s_gate_and_sums_go_into_aligned_products(family, hidden, place, monkeypatch):
    monkeypatch.setattr("membench._torch.patch.whole_layer._LEAST_MAPPED", 0)
    plain, patched, _ = pair_of(family, place, intermediate_size=hidden)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        got = trained(patched, tokens(place))
    assert_alike(got, trained(plain, tokens(place)))
    ops = {event.name.removeprefix("membench::") for event in profile.events()}
    apart = ops & {"add_rms_norm", "swiglu", "_swiglu_backward"}
    if not products.is_hopper(patched.device):
        assert len(apart) == 3
    else:  # the stand-ins refuse nothing
        assert apart == ({"swiglu", "_swiglu_backward"} if hidden % 8 and place != "cpu" else set())


def test_a_second_derivative_is_refused(place):
    _, patched, _ = pair_of("Llama", place)
    seen = []
    patched.model.layers[0].register_forward_hook(lambda *args: seen.append(args[-1]))
    patched(tokens(place))
    weight = patched.model.layers[0].mlp.up_proj.weight
    with pytest.raises(NotImplementedError, match="no double backward"):
        gradient = torch.autograd.grad(seen[0].square().sum(), weight, create_graph=True)[0]
        torch.autograd.grad(gradient.square().sum() + weight.sum(), weight)


def test_float16_weights_under_bfloat16_autocast(place, monkeypatch):
    cat = torch.cat

    def uncast(*args, **options):  # as on a GPU
        with torch._C._DisableAutocast():
            return cat(*args, **options)

    plain, patched, _ = pair_of("Qwen3", place, torch.float16)
    monkeypatch.setattr(torch, "cat", uncast)
    with torch.autocast(place, torch.bfloat16):
        assert_alike(trained(patched, tokens(place)), trained(plain, tokens(place)))


def _bias_as_buffer(layer):
    del (linear := layer.mlp.down_proj).bias
    linear.register_buffer("bias", torch.linspace(-1, 1, WIDTH).to(linear.weight))


def _weight_as_attribute(layer):
    weight = (linear := layer.mlp.down_proj).weight.detach()
    del linear.weight
    linear.weight = 2 * weight


def _spare_parameter(layer):
    layer.mlp.down_proj.scale = nn.Parameter(torch.ones(1))


def _bias_for_q_alone(layer):
    linear = layer.self_attn.q_proj
    linear.bias = nn.Parameter(torch.linspace(-1, 1, WIDTH).to(linear.weight))


@pytest.mark.parametrize(
    "change", [_bias_as_buffer, _weight_as_attribute, _spare_parameter, _bias_for_q_alone]
)
def test_tensors_that_change_after_the_patch(change, place):
    plain, patched, _ = pair_of("Llama", place)
    for model in (plain, patched):
        change(model.model.layers[0])
    assert_alike(trained(patched, tokens(place)), trained(plain, tokens(place)))


def test_a_mask_that_is_broadcast_over_the_keys(place):
    plain, patched, _ = pair_of("Llama", place)
    ids, mask = tokens(place), torch.ones(3, 1, 40, 1, dtype=torch.bool, device=place)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert_alike(*([x(ids, attention_mask=mask).logits] for x in (patched, plain)))


@pytest.mark.filterwarnings("ignore:.*backward hook")
def test_a_backward_hook_on_every_module_meets_each_linear(place):
    _, patched, _ = pair_of("Llama", place)
    seen = set()
    with nn.modules.module.register_module_full_backward_hook(lambda x, *_: seen.add(x)):
        patched(tokens(place)).logits.sum().backward()
    assert seen >= {x for x in patched.modules() if isinstance(x, nn.Linear)}
