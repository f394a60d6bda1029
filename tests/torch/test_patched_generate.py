"""`generate` on a patched model. Rounding may choose other tokens, so each step's logits are held
to the plain model's on the same tokens."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from types import MethodType

import pytest
import torch
import transformers

from membench._torch.patch import generation, step
from models import FAMILIES, assert_alike, padding, pair_of, tokens

NEW = 6


@pytest.fixture
def captures(place, monkeypatch):
    made, capture = [], step.captured
    monkeypatch.setattr(step, "captured", lambda *args: made.append(1) or capture(*args))
    return made


def generated(model, ids, mask=None, **options):
    options = {"max_new_tokens": NEW, "output_logits": True} | options
    return model.generate(ids, attention_mask=mask, return_dict_in_generate=True, **options)


@torch.no_grad()
def assert_follows(plain, output, mask=None):
    count, ids = len(output.logits), output.sequences[:, :-1]
    whole = torch.ones_like(ids)
    if mask is not None:
        whole[:, : mask.shape[1]] = mask
    logits = plain(ids, attention_mask=whole, position_ids=(whole.cumsum(1) - 1).clamp(0)).logits
    assert_alike(output.logits, logits[:, -count:].float().unbind(1))


def steps_of(patch):
    """Those that were replayed, and why the others were not."""
    changes, name = patch._changes, next(iter(patch.swapped))
    return changes.served(name), changes.fallbacks(name)


@pytest.mark.parametrize("family", FAMILIES)
def test_one_capture_serves_every_prompt_and_sampling(family, place, captures):
    plain, patched, patch = pair_of(family, place)
    captures.clear()
    ids, mask = tokens(place), padding(tokens(place), "left")
    assert_follows(plain, generated(patched, ids[:, :1]))
    assert_follows(plain, generated(patched, ids, mask), mask)
    assert_follows(plain, generated(patched, ids[:, :17], do_sample=True, top_p=0.9))
    assert (len(captures), steps_of(patch)) == (1, (3 * (NEW - 1), {}))


@pytest.mark.parametrize(
    ("dtype", "batch", "is_cast"),
    [
        (torch.float32, 2, False),
        (torch.float32, 2, True),
        (torch.float16, 2, False),
        (torch.bfloat16, 17, False),
    ],
)
def test_steps_that_cannot_stream_are_replayed_too(dtype, batch, is_cast, place):
    plain, patched, patch = pair_of("Qwen3", place, dtype)
    ids = tokens(place, batch, 20)
    for _ in range(2):
        with torch.autocast(place, torch.bfloat16, is_cast):
            assert_follows(
                plain, generated(patched, ids, padding(ids, "left")), padding(ids, "left")
            )
    assert steps_of(patch) == (2 * (NEW - 1), {})


def test_the_slots_grow_and_a_full_window_goes_back_to_the_original(place, captures, monkeypatch):
    monkeypatch.setitem(generation._LEAST_ROOM, 2, 4)
    plain, patched, patch = pair_of("Mistral", place, sliding_window=12)
    captures.clear()
    assert_follows(plain, generated(patched, tokens(place, 1, 6), max_new_tokens=10))
    assert (len(captures), steps_of(patch)) == (2, (5, {"it has filled its sliding window": 4}))


def test_a_window_holds_for_a_cache_that_knows_nothing_of_it(place):
    plain, patched, _ = pair_of("Mistral", place, sliding_window=8)
    cache = transformers.DynamicCache()
    assert_follows(plain, generated(patched, tokens(place, 1, 6), past_key_values=cache))


def test_a_returned_cache_is_the_caller_s(place):
    plain, patched, _ = pair_of("Llama", place)
    first = generated(patched, tokens(place))
    generated(patched, tokens(place, seed=1))
    ids = torch.cat([first.sequences, tokens(place, length=4)], 1)
    assert_follows(plain, generated(patched, ids, past_key_values=first.past_key_values))


def test_beams_and_guidance(place):
    plain, patched, patch = pair_of("Llama", place, torch.float32)
    ids = tokens(place, 1, 9)
    for options in ({"num_beams": 3}, {"guidance_scale": 1.5}, {"prompt_lookup_num_tokens": 2}):
        got, expected = (generated(model, ids, **options) for model in (patched, plain))
        assert torch.equal(got.sequences, expected.sequences)
    assert steps_of(patch)[0] >= 2 * (NEW - 1)


def test_the_same_seed_gives_the_same_text_and_stops_as_early(place):
    plain, patched, _ = pair_of("GPT2", place, torch.float32)
    texts = []
    for model in (patched.eval(), plain.eval()):
        torch.manual_seed(1)
        options = {"do_sample": True, "max_new_tokens": 100, "eos_token_id": [*range(12)]}
        texts.append(model.generate(tokens(place), **options))
    assert torch.equal(*texts)
    assert 41 < texts[0].shape[1] < 140


def test_a_model_that_has_changed_is_never_replayed_stale(place, captures):
    plain, patched, _ = pair_of("Llama", place)
    ids = tokens(place)
    generated(patched, ids)
    changes = [
        (lambda model: model.model.norm.weight.detach().mul_(2), 0),
        (lambda model: setattr(model.lm_head.weight, "data", -model.lm_head.weight.data), 1),
        (lambda model: setattr(model.model.layers[0].self_attn, "scaling", 0.01), 1),
    ]
    for change, count in changes:
        captures.clear()
        change(plain), change(patched)
        assert_follows(plain, generated(patched, ids))
        assert len(captures) == count
    with torch.inference_mode():
        assert_follows(plain, generated(patched, ids))
    assert_follows(plain, generated(patched, ids))


def test_what_a_replay_cannot_do_is_left_to_the_original(place):
    plain, patched, patch = pair_of("Llama", place)
    ids, seen = tokens(place), []
    holes = torch.ones_like(ids).index_fill(1, ids.new_tensor([4, 9]), 0)
    assert_follows(plain, generated(patched, ids, holes), holes)
    assert len(generated(patched, ids, output_hidden_states=True).hidden_states[-1]) == 3
    cache = transformers.StaticCache(patched.config, 64)
    assert_follows(plain, generated(patched, ids, past_key_values=cache, disable_compile=True))
    patched.model.layers[1].mlp.register_forward_hook(lambda *_: seen.append(1))
    generated(patched, ids)
    assert len(seen) == NEW
    assert steps_of(patch) == (
        0,
        {
            "its padding is not all on the left": NEW - 1,
            "it is given output_hidden_states": NEW - 1,
            "its cache is no plain DynamicCache": NEW - 1,
            "a LlamaMLP has a hook or a forward of its own, which a replay would skip": NEW - 1,
        },
    )


def test_a_wrapper_that_looks_like_a_swap_is_called_and_outlives_undo(place):
    _, patched, patch = pair_of("Llama", place)
    mlp, seen = patched.model.layers[0].mlp, []
    swap = mlp.forward.__func__
    mlp.forward = MethodType(wraps(swap)(lambda *args: seen.append(1) or swap(*args)), mlp)
    generated(patched, tokens(place))
    patch.undo()
    generated(patched, tokens(place))
    assert len(seen) == 2 * NEW


def test_a_prompt_in_single_tokens_and_a_model_with_fewer_layers(place):
    plain, patched, _ = pair_of("Llama", place)
    mask = padding(ids := tokens(place, length=14), "left")
    assert_follows(plain, generated(patched, ids, mask, prefill_chunk_size=1), mask)
    for layers in (1, 2):
        plain.config.num_hidden_layers = patched.config.num_hidden_layers = layers
        assert_follows(plain, generated(patched, ids))


def test_threads_may_sample_at_once(place):
    plain, patched, _ = pair_of("Llama", place)
    with ThreadPoolExecutor(3) as pool:
        prompts = [tokens(place, 1 + seed % 2, seed=seed) for seed in range(6)]
        for output in pool.map(partial(generated, patched, do_sample=True), prompts):
            assert_follows(plain, output)


@pytest.mark.gpu
def test_a_step_that_cannot_be_captured_leaves_all_as_it_was(monkeypatch):
    plain, patched, patch = pair_of("Llama", "cuda")
    rotary, stream = type(patched.model.rotary_emb), torch.cuda.current_stream()
    original = rotary.forward
    monkeypatch.setattr(
        rotary, "forward", lambda s, x, **o: (x.sum().item(), original(s, x, **o))[1]
    )
    assert_follows(plain, generated(patched, tokens("cuda"), do_sample=True))
    assert [reason.split(":")[0] for reason in steps_of(patch)[1]] == [
        "its step could not be captured"
    ]
    assert torch.cuda.current_stream() == stream


@pytest.mark.gpu
def test_a_step_is_freed_with_its_model():
    _, patched, patch = pair_of("Llama", "cuda")
    generated(patched, tokens("cuda"))
    gc.collect()
    count = len(generation.kept_steps)
    del patched, patch
    gc.collect()
    assert len(generation.kept_steps) == count - 1
