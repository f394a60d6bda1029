"""A whole language model. Its own code runs, and these swaps tell its parts what a call is for."""

from contextlib import closing
from functools import partial
from typing import Any

import torch
from torch import Tensor

from membench._torch.patch.calls import SERVED, context, count, product_dtype, screened, within
from membench._torch.patch.generation import Generation
from membench._torch.patch.kinds import is_watched, kind_of, layers_of
from membench._torch.patch.logits import Head, deferred
from membench._torch.patch.masks import ONLY_CAUSAL
from membench._torch.patch.products import can_multiply, factor_of, faster_product

READ = "its logits were read, so they were made as well"
_SHAPE_THE_MASK = "attention_mask", "position_ids", "past_key_values"


def _is_only_causal(model: Any, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """In a graph, transformers builds a dense mask even then."""
    tokens = args[0] if args else options.get("input_ids")
    if len(args) > 1 or tokens is None or any(options.get(x) is not None for x in _SHAPE_THE_MASK):
        return False
    layers = layers_of(trunk := model.base_model)
    attentions = [getattr(x, "attn" if hasattr(x, "attn") else "self_attn", x) for x in layers]
    # Nobody else may meet the keyword that says so, or change the mask on its way down.
    if any(is_watched(x) or not kind_of(x) for x in (trunk, *layers, *attentions)):
        return False
    window = getattr(model.config, "sliding_window", None)
    is_usual = (
        model.config._attn_implementation == "sdpa" and "_loss_function" not in model.__dict__
    )
    return is_usual and not (window and tokens.shape[-1] > window)


def forward(model: Any, *args: Any, **options: Any) -> Any:
    original = partial(type(model).forward, model, *args, **options)
    if torch.compiler.is_compiling():
        return original(**{ONLY_CAUSAL: True} if _is_only_causal(model, args, options) else {})
    generation = context.generation
    if generation and generation.model is model and not args and generation.is_step(options):
        output = generation.step(options)
        if not isinstance(output, str):
            count(model, SERVED)
        return output
    heads: list[Head] = []
    with within(heads=None if options.get("labels") is None else heads):
        output = original()
    for head in heads:
        head.close()
        count(model, SERVED)
    return output


def generate(model: Any, *args: Any, **options: Any) -> Any:
    if options.get("custom_generate") is not None:
        return "it is given custom_generate"
    configs = model.generation_config, options.get("generation_config"), *args[1:2]
    chunks = [getattr(config, "prefill_chunk_size", None) for config in configs]
    if 1 in (*chunks, options.get("prefill_chunk_size")):  # a step takes every new token to be real
        return "it reads its prompt a token at a time"
    with closing(Generation(model)) as generation, within(generation=generation):
        return type(model).generate(model, *args, **options)


def _is_worth_deferring(x: Tensor, weight: Tensor) -> bool:
    """Deferred logits keep a copy of the weight, which must be the smaller of the two."""
    is_tracked = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    return is_tracked and (context.is_trial or x.numel() > x.shape[-1] ** 2)


@screened
def head(linear: Any, x: Tensor) -> Any:
    has_loss = not torch.compiler.is_compiling() and context.heads is not None
    is_plain = linear.bias is None and can_multiply(x, factor_of(linear))
    if has_loss and is_plain and _is_worth_deferring(x, linear.weight):
        weight = linear.weight.to(dtype := product_dtype(x))
        found = Head(x.to(dtype), weight, weight is linear.weight, partial(count, linear, READ))
        context.heads.append(found)  # type: ignore[union-attr]
        return deferred(found)
    logits = faster_product(x, linear)
    return (
        "it has no loss to fuse, and our product would be no faster" if logits is None else logits
    )
