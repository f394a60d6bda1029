"""A Llama's whole step for one new token, from its number to its logits, with random weights. Each
back end's step is one CUDA graph."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from membench import _core
from membench._check.expectation import Function
from membench._machine.devices import Device
from membench._workloads.near_rule import NearRule
from membench._workloads.problem import Case, Plans, Problem
from membench._workloads.suites.decode import HEADS, KEY_HEADS, VOCABULARY, Model
from membench._workloads.tensors import RTOL, compiled, normal_draws, problem_of

_EPS, _THETA = 1e-5, 500_000


class Layer(NamedTuple):
    first_norm: Tensor
    second_norm: Tensor
    qkv: Tensor
    projection: Tensor
    gate_and_up: Tensor
    down: Tensor
    keys: Tensor
    values: Tensor


class Llama(NamedTuple):
    embedding: Tensor
    layers: list[Layer]
    last_norm: Tensor
    head: Tensor
    angles: Tensor  # (2, lengths, dim): the last token's cosines and sines
    key_range: Tensor  # its end counts the new token
    length: int  # the same end, for torch, whose shapes are fixed


def llama_of(model: Model, batch: int, keys: int, draw: Callable[..., Tensor]) -> Llama:
    def norm() -> Tensor:
        return 1 + draw(model.width) / 8

    def weight(outputs: int, inputs: int) -> Tensor:
        return draw(outputs, inputs).mul_(inputs**-0.5)

    room = batch, KEY_HEADS, 2 * keys, model.dim
    layers = [
        Layer(norm(), norm(), *(weight(*shape) for shape in model.linears), draw(room), draw(room))  # type: ignore[call-arg]
        for _ in range(model.layers)
    ]
    head = weight(VOCABULARY, model.width)
    steps = torch.arange(max(2 * keys + 1, model.dim), device=head.device)
    angles = (steps[: 2 * keys + 1, None] - 1) * _THETA ** (
        -steps[: model.dim : 2].repeat(2) / model.dim
    )
    tables = torch.stack([angles.cos(), angles.sin()]).to(head.dtype)
    key_range = steps.new_tensor([[0, keys]] * batch, dtype=torch.int32)
    embedding = head if model.is_tied else weight(VOCABULARY, model.width)
    return Llama(embedding, layers, norm(), head, tables, key_range, keys)


def _heads(qkv: Tensor) -> tuple[Tensor, ...]:
    every = qkv.view(len(qkv), HEADS + 2 * KEY_HEADS, 1, -1)
    return every.split([HEADS, KEY_HEADS, KEY_HEADS], 1)  # type: ignore[no-any-return]


def our_step(llama: Llama, tokens: Tensor) -> Tensor:
    """It reads the length on the GPU, so one graph serves every length."""
    normed = partial(_core._normed_matmul, eps=_EPS, constant_b=True)
    x, key_range = llama.embedding.index_select(0, tokens), llama.key_range
    add_to_x = partial(_core.matmul, out=x, accumulate=True, constant_b=True)
    cos, sin = llama.angles.index_select(1, key_range[:, 1])[:, :, None]
    for layer in llama.layers:
        q, k, v = _heads(normed(x, layer.qkv.T, weight=layer.first_norm))
        _core._rope_into_cache(q, k, cos, sin, v, key_range, layer.keys, layer.values)
        mixed = _core.attention(q, layer.keys, layer.values, key_range=key_range)
        add_to_x(mixed.flatten(1), layer.projection.T)
        hidden = normed(x, layer.gate_and_up.T, weight=layer.second_norm, gated=True)
        add_to_x(hidden, layer.down.T)
    return normed(x, llama.head.T, weight=llama.last_norm)  # type: ignore[no-any-return]


def _normed_linear(x: Tensor, norm: Tensor, weight: Tensor) -> Tensor:
    normed = functional.rms_norm(x, x.shape[-1:], norm.to(x.dtype), _EPS)
    return functional.linear(normed, weight.to(x.dtype))


def _torch_layer(x: Tensor, layer: Layer, cos: Tensor, sin: Tensor, length: int) -> Tensor:
    """In x's dtype, whatever the weights' is."""

    def rotated(heads: Tensor) -> Tensor:
        low, high = heads.chunk(2, -1)
        return heads * cos + torch.cat([-high, low], -1) * sin

    q, k, v = _heads(_normed_linear(x, layer.first_norm, layer.qkv))
    place = torch.full((1,), length - 1, device=x.device)
    layer.keys[:, :, place], layer.values[:, :, place] = (
        new.to(layer.keys.dtype) for new in (rotated(k), v)
    )
    k, v = (cache[:, :, :length].to(x.dtype) for cache in (layer.keys, layer.values))
    mixed = functional.scaled_dot_product_attention(rotated(q), k, v, enable_gqa=True)
    x = x + functional.linear(mixed.flatten(1), layer.projection.to(x.dtype))
    gate, up = _normed_linear(x, layer.second_norm, layer.gate_and_up).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, layer.down.to(x.dtype))


def torch_step(
    llama: Llama, tokens: Tensor, through: Function = _torch_layer, dtype: torch.dtype | None = None
) -> Tensor:
    x = llama.embedding.index_select(0, tokens).to(dtype or llama.head.dtype)
    cos, sin = llama.angles[:, llama.length].to(x.dtype)
    for layer in llama.layers:
        x = through(x, layer, cos, sin, llama.length)
    return _normed_linear(x, llama.last_norm, llama.head)


def _with_own_cache(llama: Llama) -> Llama:
    """Its new token's place holds NaN, so that no step passes on what another has stored there."""
    layers = [x._replace(keys=x.keys.clone(), values=x.values.clone()) for x in llama.layers]
    for layer in layers:
        layer.keys[:, :, llama.length - 1] = layer.values[:, :, llama.length - 1] = torch.nan
    return llama._replace(layers=layers)


def as_graph(step: Function, example: Tensor) -> Function:
    tokens, graph = example.clone(), torch.cuda.CUDAGraph()
    step(tokens)  # which compiles, and loads the kernels
    with torch.cuda.graph(graph):
        logits = step(tokens)

    def replay(given: Tensor, _holds: Function = step) -> tuple[Tensor]:  # the graph's operands
        tokens.copy_(given)
        graph.replay()
        return (logits.clone(),)

    return replay


def problem(case: Case, device: Device, backends: Collection[str]) -> Problem:
    draw, model, (batch, keys) = normal_draws(case, device), case.options["model"], case.shape
    llama = llama_of(model, batch, keys, draw)
    tokens = (draw(batch, dtype=torch.float32).sigmoid() * (VOCABULARY - 1)).long()
    steps: dict[str, Function] = {"torch": partial(torch_step, llama)}
    if "membench" in backends:
        steps = {"membench": partial(our_step, _with_own_cache(llama)), **steps}
    # A layer at a time, which takes seconds where all of them would take minutes.
    for name, layer in compiled(_torch_layer, backends).items():
        steps[name] = partial(torch_step, llama, through=layer)
    graphs = {n: as_graph(f, tokens) for n, f in steps.items() if n in backends}
    exact = partial(torch_step, llama, tokens, dtype=torch.float32)
    # Each layer adds its roundings, and torch's own step is 5% off after 32.
    rule = NearRule(lambda: [exact()], llama.head, RTOL[case.dtype] * (model.layers / 2) ** 0.5)
    flops = 2 * (batch * model.multiplied + HEADS // KEY_HEADS * model.cached(batch, keys))
    plans = Plans(case.set_bytes, flops, {}, {})
    return problem_of(
        [tokens], rule.reference, graphs, plans, device, backends, rule, is_product=True
    )
