"""A model's own forward pass for one token of each sequence, captured as a CUDA graph."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from membench._torch.patch import kinds
from membench._torch.patch.calls import within
from membench._torch.patch.slots import Slots

_HOMES = ("torch.nn.modules.", "transformers.")


def _why_module_cannot_replay(module: Any, is_root: bool) -> str | None:
    name, rope = type(module).__name__, getattr(module, "rope_type", "")
    if hasattr(module, "base_layer"):
        return "it has adapters; merge them first"
    if not type(module).__module__.startswith(_HOMES):
        return f"it has a {name}, whose Python a replay would skip"
    # The root's own are still called, but must not change a step's mask.
    if module._forward_pre_hooks if is_root else kinds.is_watched(module):
        return f"a {name} has a hook or a forward of its own, which a replay would skip"
    return "its RoPE changes with the length" if "dynamic" in rope or rope == "longrope" else None


def state_of(model: Any, device: torch.device) -> Hashable | str:
    """All that a graph of it depends on; or else why there can be none."""
    if model.config._attn_implementation != "sdpa":
        return f"its attention is {model.config._attn_implementation}, not sdpa"
    if kinds.all_modules_are_hooked():
        return "every module has a hook, which a replay would skip"
    state: list[Hashable] = [torch.is_inference_mode_enabled(), model.config.num_hidden_layers]
    state += torch.is_autocast_enabled(device.type), torch.get_autocast_dtype(device.type)
    for module in model.modules():
        if reason := _why_module_cannot_replay(module, module is model):
            return reason
        state += kinds.settings_of(module), kinds.is_swapped(module)
        for x in chain(module._parameters.values(), module._buffers.values()):
            if x is not None and not (kinds.is_ordinary(x) and x.device == device):
                return "its weights are not all plain tensors on one GPU"
            state.append(None if x is None else (x.data_ptr(), x.dtype, x.shape, x.stride()))
    return tuple(state)


@contextmanager
def _no_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _generator_freed_after_failure(device: torch.device) -> Iterator[None]:
    """torch would leave it waiting for the capture's end, and refusing to draw."""
    generator = torch.cuda.default_generators[device.index]
    before = generator.clone_state()
    try:
        yield
    except BaseException:
        generator.graphsafe_set_state(before)
        raise


def captured(run: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    run()  # which loads the kernels
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    # A capture that fails does not leave its stream, and one fails if another graph is collected.
    with (
        torch.cuda.stream(torch.cuda.current_stream(device)),
        _no_collection(),
        _generator_freed_after_failure(device),
        torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
    ):
        result = run()

    def replay() -> Any:
        graph.replay()
        return result

    return replay


class Step:
    """It holds no reference to the model, only its weights' addresses."""

    def __init__(self, model: Any, slots: Slots, state: Hashable) -> None:
        device, batch = slots.memory.device, len(slots.key_range)
        self.slots, self.state = slots, state
        self._inputs = tokens, positions = torch.zeros(
            2, batch, 1, dtype=torch.long, device=device
        ).unbind()

        def run() -> Any:
            output = type(model).forward(
                model,
                input_ids=tokens,
                attention_mask=slots.advance(),
                position_ids=positions,
                past_key_values=slots,
                use_cache=True,
                return_dict=True,
            )
            return type(output), output.logits

        # Autocast would put weights into the graph that it frees when its block ends.
        is_cast = torch.is_autocast_enabled(device.type)
        with within(is_captured=True), torch.autocast(device.type, None, is_cast, False):
            self._replay = captured(run, device)

    def __call__(self, tokens: Tensor, positions: Tensor, cache: Any) -> Any:
        self._inputs[0].copy_(tokens)
        self._inputs[1].copy_(positions)
        output_type, logits = self._replay()
        return output_type(logits=logits.clone(), past_key_values=cache)
