"""Small models of transformers' with random weights, and how near two of them must be."""

import copy

import torch
import transformers

import membench

WORDS, WIDTH = 203, 64
FAMILIES = ["Llama", "Mistral", "Qwen2", "Qwen3", "GPT2"]
_SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA = {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
_GPT2 = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}


def model_of(family, device, dtype=torch.bfloat16, **settings):
    common = {"vocab_size": WORDS, "initializer_range": 0.1, "pad_token_id": 0}
    common |= {"bos_token_id": None, "eos_token_id": None}
    settings = _SIZES | common | (_GPT2 if family == "GPT2" else _LLAMA) | settings
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for row in (x for x in model.parameters() if x.ndim == 1):
            row += torch.randn_like(row) / 8
    return model.to(device, dtype)


def pair_of(family, device, dtype=torch.bfloat16, **settings):
    """The model, a patched copy, and its patch."""
    plain = model_of(family, device, dtype, **settings)
    patched = copy.deepcopy(plain)
    return plain, patched, membench.patch(patched)


def tokens(device, batch=3, length=40, seed=0):
    draws = torch.Generator().manual_seed(seed)
    return torch.randint(1, WORDS, (batch, length), generator=draws).to(device)


def padding(ids, side="right"):
    mask = torch.ones_like(ids)
    mask[0, -5:] = mask[1, -11:] = 0
    return mask if side == "right" else mask.flip(1)


def distance(got, expected):
    got, expected = got.detach().double(), expected.detach().double()
    return ((got - expected).norm() / expected.norm()).item()


def trained(model, ids, mask=None, **options):
    """The loss, the real tokens' logits, and every gradient in one row."""
    model.zero_grad()
    seen = torch.ones_like(ids).bool() if mask is None else mask.bool()
    labels = ids.where(seen & seen.roll(1, 1), -100)
    output = model(input_ids=ids, attention_mask=mask, labels=labels, **options)
    output.loss.backward()
    gradients = [x.grad.flatten() for x in model.parameters() if x.grad is not None]
    return output.loss, output.logits[seen], torch.cat(gradients)


def assert_alike(got, expected):
    """Two runs in bfloat16. A swap that is wrong is off by ten times as much."""
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert distance(ours, theirs) < (0.04 if ours.ndim else 0.003)
