"""What `patch` swaps, what it leaves alone, and what it says."""

import copy
import inspect
import pickle

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers.models.llama import modeling_llama as llama

import membench
from membench import _core
from membench._machine.devices import why_no_gpu
from models import FAMILIES, assert_alike, distance, model_of, padding, pair_of, tokens, trained
from support import python

READ = "its logits were read, so they were made as well"


def attributes(model):
    return {name: set(vars(module)) for name, module in model.named_modules()}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_trains_as_it_did(family, place):
    plain, patched, patch = pair_of(family, place)
    ids = tokens(place)
    assert not patch.left_alone
    assert len(patch.swapped) == (17 if family == "Qwen3" else 13)
    for mask in (None, padding(ids), padding(ids, "left")):
        assert_alike(trained(patched, ids, mask), trained(plain, ids, mask))
    assert patch.fallbacks == {READ: 3}


@pytest.mark.parametrize("family", ["Qwen3", "GPT2"])
def test_float32_weights_under_autocast(family, place):
    plain, patched, patch = pair_of(family, place, torch.float32)
    with torch.autocast(place, torch.bfloat16):
        assert_alike(trained(patched, tokens(place)), trained(plain, tokens(place)))
    assert patch.fallbacks == {READ: 1}


def test_float32_keeps_its_precision(place):
    plain, patched, patch = pair_of("Llama", place, torch.float32)
    for pair in zip(trained(patched, tokens(place)), trained(plain, tokens(place)), strict=True):
        assert distance(*pair) < 1e-5
    assert patch.fallbacks["it is in float32, and our attention needs 16 bits or autocast"] == 2


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Llama", {"hidden_act": "gelu_pytorch_tanh", "attention_bias": True, "mlp_bias": True}),
        ("GPT2", {"activation_function": "gelu", "scale_attn_by_inverse_layer_idx": True}),
    ],
)
def test_other_settings_and_float16(family, settings, place):
    plain, patched, patch = pair_of(family, place, torch.float16, **settings)
    assert_alike(trained(patched, tokens(place)), trained(plain, tokens(place)))
    assert (patch.left_alone, patch.fallbacks) == ({}, {READ: 1})


def test_masks_that_our_kernel_lacks_run_the_original_code(place):
    plain, patched, patch = pair_of("Mistral", place, sliding_window=24)
    ids, packed = tokens(place), (torch.arange(20, device=place) % 8).expand(3, -1)
    assert_alike(trained(patched, ids[:, :20]), trained(plain, ids[:, :20]))
    assert not any("mask" in reason for reason in patch.fallbacks)
    assert_alike(trained(patched, ids), trained(plain, ids))
    options = {"position_ids": packed, "use_cache": False}
    assert_alike(trained(patched, ids[:, :20], **options), trained(plain, ids[:, :20], **options))
    assert [n for reason, n in patch.fallbacks.items() if "packed" in reason] == [4]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_mask_that_is_written_again_is_read_again(mode, place):
    plain, patched, _ = pair_of("Llama", place)
    ids = tokens(place)
    with mode():
        mask = torch.ones(3, 1, 40, 40, dtype=torch.bool, device=place).tril()
        patched(ids, attention_mask=mask)
        mask[..., 20:] = False
        assert_alike(*([x(ids, attention_mask=mask).logits] for x in (patched, plain)))


def test_a_cache_goes_on_from_call_to_call(place):
    plain, patched, patch = pair_of("Qwen2", place)
    ids, mask = tokens(place), padding(tokens(place), "left")

    @torch.no_grad()
    def in_three_calls(model):
        cache = transformers.DynamicCache(config=model.config)
        for start, end in [(0, 30), (30, 39), (39, 40)]:
            yield model(ids[:, start:end], mask[:, :end], past_key_values=cache).logits[:, -1]

    assert_alike(in_three_calls(patched), in_three_calls(plain))
    assert not any("mask" in reason for reason in patch.fallbacks)


def test_torch_s_norms_in_any_model(place):
    torch.manual_seed(0)
    norms = nn.LayerNorm(24), nn.RMSNorm(24), nn.LayerNorm((5, 24), bias=False)
    bare = nn.LayerNorm(24, elementwise_affine=False), nn.RMSNorm(24, 0.1, False)
    plain = nn.Sequential(*(x for n in (*norms, *bare) for x in (nn.Linear(24, 24), n))).to(place)
    patch = membench.patch(patched := copy.deepcopy(plain))
    x = torch.randn(5, 7, 24, device=place).transpose(0, 1) / 1000
    for is_cast in (False, place == "cuda"):  # on the host, autocast leaves torch's norms alone
        results = []
        for model in (patched, plain):
            with torch.autocast(place, enabled=is_cast):
                y = model(x)
            results.append([y, *torch.autograd.grad(y[..., 0].sum(), [*model.parameters()])])
        for got, expected in zip(*results, strict=True):
            assert got.dtype == expected.dtype
            assert distance(got, expected) < (0.02 if is_cast else 1e-4)
    mixed = {"its weights have another dtype": 1} if place == "cuda" else {}  # an RMSNorm's
    assert (len(patch.swapped), patch.fallbacks) == (5, mixed)


def test_calls_that_no_kernel_can_serve(place):
    norm = nn.LayerNorm(8, device=place)
    patch, x = membench.patch(norm), torch.randn(3, 8, device=place)
    expected = functional.layer_norm(x, [8])
    torch.testing.assert_close(torch.vmap(norm)(x), expected)
    torch.testing.assert_close(norm(input=x), expected)
    assert norm(x[:0]).shape == (0, 8)
    assert "membench" not in str(torch.export.export(norm, (x,)).graph)
    with pytest.raises(RuntimeError, match="normalized_shape"):
        norm(x.T)
    assert norm.double()(x.double()).dtype == torch.float64
    assert sum(patch.fallbacks.values()) == len(patch.fallbacks) == 5


def test_on_the_host_the_original_code_runs_and_is_counted():
    plain, patched, patch = pair_of("GPT2", "cpu", torch.float32)
    ids = tokens("cpu")
    assert all(map(torch.equal, trained(patched, ids), trained(plain, ids)))
    assert patch.fallbacks == {"it is on the host": 12}
    assert "5 LayerNorm: layer_norm\n        5 calls fell back: it is on the host" in str(patch)
    assert ("no swap was checked" in str(patch)) == bool(why_no_gpu())
    assert torch.equal(*(model.generate(ids, max_new_tokens=3) for model in (patched, plain)))


def test_modules_that_differ_are_left_alone(place):
    class Doubled(llama.LlamaMLP):
        def forward(self, x):
            return 2 * super().forward(x)

    plain, seen = model_of("Llama", place), []
    first, second = plain.model.layers
    first.mlp.__class__ = Doubled
    first.post_attention_layernorm.register_forward_hook(lambda *a: seen.append(a[-1]) or a[-1] / 2)
    second.input_layernorm.forward = torch.tanh
    second.mlp.act_fn = nn.ReLU()
    patch = membench.patch(patched := copy.deepcopy(plain))
    assert not seen, "the check never runs the model itself"
    assert patch.left_alone == {
        "LlamaForCausalLM": "for generate, it has a Doubled, whose Python a replay would skip",
        "model.layers.0.mlp": "it is a subclass of LlamaMLP",
        "model.layers.0.post_attention_layernorm": "it has a hook",
        "model.layers.1.input_layernorm": "it has a forward of its own",
        "model.layers.1.mlp": "its activation is no plain SiLU or GELU",
    }
    assert "1 model.layers.0.mlp: it is a subclass of LlamaMLP" in str(patch)
    assert_alike(trained(patched, tokens(place)), trained(plain, tokens(place)))


def test_a_hook_that_is_added_later_is_called(place, monkeypatch):
    monkeypatch.setattr("membench._torch.patch.products._LEAST_FLOPS", 0)
    plain, patched, _ = pair_of("Llama", place)
    for model in (plain, patched):
        layer = model.model.layers[0]
        parts = layer.post_attention_layernorm, layer.self_attn.v_proj, layer.mlp.down_proj
        for module in (*parts, layer.mlp.act_fn, model.lm_head):
            module.register_forward_hook(lambda *args: args[-1] / 2)
    assert_alike(trained(patched, tokens(place)), trained(plain, tokens(place)))


def test_a_mask_that_a_hook_supplies_is_kept(place):
    mask = torch.eye(40, dtype=torch.bool, device=place).expand(3, 1, -1, -1)
    plain, patched, _ = pair_of("Llama", place, num_hidden_layers=1)
    for model in (plain, patched):
        model.model.layers[0].register_forward_pre_hook(
            lambda _, args, options: (args, options | {"attention_mask": mask}), with_kwargs=True
        )
    for model in (patched, torch.compile(patched, backend="eager")):
        assert_alike([model(tokens(place)).logits], [plain(tokens(place)).logits])


def test_a_model_that_was_pickled_is_checked_again(place, monkeypatch):
    pickled = pickle.loads(pickle.dumps(pair_of("Llama", place, num_hidden_layers=1)[1]))
    monkeypatch.setattr(*_wrapped(llama.LlamaMLP, torch.neg))
    assert [*membench.patch(pickled).left_alone] == ["model.layers.0.mlp"]


def test_a_model_with_no_head(place):
    model = model_of("GPT2", place)
    model.lm_head = None
    assert membench.patch(model).left_alone == {"GPT2LMHeadModel": "it has no head"}


def _interleaved(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def _wrapped(cls, change):
    original = cls.forward
    return cls, "forward", lambda *args, **options: change(original(*args, **options))


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ((llama, "rotate_half", _interleaved), "self_attn"),
        (_wrapped(llama.LlamaRMSNorm, lambda y: y * 1.03), "norm"),
        (_wrapped(llama.LlamaMLP, lambda y: y.detach() / 10 + y * 0.9), "mlp"),
        (_wrapped(llama.LlamaDecoderLayer, lambda y: y.tanh()), ("layers.0", "layers.1")),
    ],
    ids=["other rotation", "3% more", "only the gradient", "capped"],
)
def test_the_check_finds_what_a_new_transformers_has_changed(change, left, place, monkeypatch):
    monkeypatch.setattr(*change)
    plain, patched, patch = pair_of("Llama", place)
    assert set(patch.left_alone) == {n for n, _ in plain.named_modules() if n.endswith(left)}
    assert all(reason.startswith("it fails the check") for reason in patch.left_alone.values())
    assert_alike(trained(patched, tokens(place)), trained(plain, tokens(place)))


def test_the_check_finds_a_wrong_step(place, monkeypatch):
    right = _core._rope_into_cache
    monkeypatch.setattr(_core, "_rope_into_cache", lambda q, k, c, s, *x: right(q, k, c, -s, *x))
    _, patched, patch = pair_of("Llama", place)
    assert patch.left_alone["LlamaForCausalLM"].startswith("for generate, it fails the check")
    assert "generate" not in vars(patched)
    assert "lm_head" in patch.swapped


def test_eager_attention_still_gives_its_weights(place):
    plain = model_of("Llama", place)
    plain.set_attn_implementation("eager")
    patch = membench.patch(patched := copy.deepcopy(plain))
    assert patch.left_alone["model.layers.0.self_attn"] == "its attention is eager, not sdpa"
    options = {"output_attentions": True, "output_hidden_states": True}
    got, expected = (model(tokens(place), **options) for model in (patched, plain))
    assert_alike(got.attentions + got.hidden_states, expected.attentions + expected.hidden_states)


def test_nothing_else_changes_and_undo_leaves_no_mark(place, tmp_path):
    model, other = model_of("GPT2", place), model_of("GPT2", place)
    before, state = attributes(model), copy.deepcopy(model.state_dict())
    expected, random = trained(model, tokens(place)), torch.get_rng_state()
    signatures = [inspect.signature(x) for x in (model.forward, model.generate)]
    patch, again = membench.patch(model), membench.patch(model)
    assert again.swapped == patch.swapped
    assert attributes(other) == before
    assert torch.equal(random, torch.get_rng_state())
    assert signatures == [inspect.signature(x) for x in (model.forward, model.generate)]
    assert model.lm_head.weight is model.transformer.wte.weight
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(place)
    for found in (model, loaded, pickled := pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(found.state_dict(), state, rtol=0, atol=0)
    assert membench.patch(pickled).swapped == patch.swapped

    patch.undo()
    again.undo()
    assert (attributes(model), patch.swapped) == (before, {})
    assert torch.equal(trained(model, tokens(place))[0], expected[0])


def test_a_copy_runs_on_its_own_weights(place):
    norm, x = nn.RMSNorm(8, device=place), torch.ones(2, 8, device=place)
    patch, copies = membench.patch(norm), [copy.deepcopy(norm), norm._replicate_for_data_parallel()]
    for twin in copies:
        twin._parameters["weight"] = torch.full((8,), 2.0, device=place)
        torch.testing.assert_close(twin(x), 2 * x)
    assert str(patch).endswith("1 call"), "a replica counts with its original"


def test_a_model_may_be_patched_before_it_has_weights(place):
    plain = model_of("Llama", place)
    with torch.device("meta"):
        empty = type(plain)(plain.config)
    with torch.inference_mode(), torch.autocast(place):
        patch = membench.patch(empty)
    assert (len(patch.swapped), patch.left_alone) == (13, {})


def test_what_is_no_model_is_refused():
    with pytest.raises(TypeError, match=r"patch takes a torch\.nn\.Module, not function"):
        membench.patch(lambda x: x)
    assert str(membench.patch(nn.ReLU())) == "Swapped 0 modules, and left 0 alone."


def test_transformers_is_not_needed():
    code = "import sys, torch, membench; print(membench.patch(torch.nn.LayerNorm(8)).swapped)"
    done = python("-c", f"{code}; assert 'transformers' not in sys.modules")
    assert (done.returncode, done.stdout) == (0, "{'LayerNorm': 'layer_norm'}\n")
