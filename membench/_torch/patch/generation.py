"""One call of `generate`. transformers' own loop runs, and its steps are replayed.

After each, the caller's cache holds views of the step's slots. So it is always whole: the original
code can take any step, and whatever reorders or crops the cache only causes a copy."""

import threading
import weakref
from typing import Any

import torch
from torch import Tensor

from membench._base.errors import first_line
from membench._torch.patch import calls
from membench._torch.patch.kinds import name_of
from membench._torch.patch.slots import DYNAMIC_CACHE, Slots
from membench._torch.patch.step import Step, state_of

_LAYERS = {f"transformers.cache_utils.Dynamic{kind}Layer" for kind in ("", "SlidingWindow")}
_UNDERSTOOD = {"input_ids", "position_ids", "attention_mask", "past_key_values", "use_cache"}
_UNDERSTOOD |= {"logits_to_keep", "return_dict"}
# Tokens in the slots of a new step, over all sequences. Attention in float32 reads all of them.
_LEAST_ROOM = {2: 4096, 4: 256, 8: 256}
_MOST_KEPT_BYTES = 2**30  # of slots, between calls

kept_steps: weakref.WeakKeyDictionary[Any, Step] = weakref.WeakKeyDictionary()
# While one thread captures, torch refuses random numbers to the others.
_capturing, _threads = threading.Lock(), list[int]()


def _first_keys(mask: Tensor | None, batch: int, length: int) -> Tensor | int | None:
    """None unless all the padding is on the left."""
    if mask is None:
        return 0
    if mask.shape != (batch, length + 1):
        return None
    first = (mask == 0).sum(1)
    is_left = torch.equal(mask != 0, torch.arange(length + 1, device=mask.device) >= first[:, None])
    return first if is_left else None


class Generation:
    def __init__(self, model: Any) -> None:
        with _capturing:
            _threads.append(threading.get_ident())
        self.model = model
        self._step = kept_steps.pop(model, None)  # so that another thread makes its own
        self._cache: weakref.ref[Any] | None = None  # a logits processor may run others
        self._views: list[Tensor] = []
        self._state: Any = None
        self._obstacle: str | None = None

    def is_step(self, options: dict[str, Any]) -> bool:
        """Whether this call of the model adds one token to the cache that the first call had."""
        cache, tokens = options.get("past_key_values"), options.get("input_ids")
        if self._cache is None and cache is not None:
            self._cache = weakref.ref(cache)
            return False
        is_ours = self._cache is not None and cache is self._cache()
        return is_ours and tokens is not None and tokens.shape[1] == 1

    def _why_unserved(self, options: dict[str, Any]) -> str | None:
        tokens, cache = options["input_ids"], options["past_key_values"]
        if tokens.device.type != calls.KERNELS_RUN_ON:
            return "it is on the host"
        asked = [x for x, value in options.items() if value is not None and value is not False]
        asked += [
            x
            for x in ("output_attentions", "output_hidden_states")
            if getattr(self.model.config, x)
        ]
        if others := [name for name in asked if name not in _UNDERSTOOD]:
            return f"it is given {others[0]}"
        if "position_ids" not in asked or "return_dict" not in asked or torch.is_grad_enabled():
            return "the step is not called as generate calls it"
        if name_of(type(cache)) != DYNAMIC_CACHE or cache.offloading:
            return "its cache is no plain DynamicCache"
        return None

    def _step_for(self, keys: Tensor, layers: int) -> Step | str:
        batch, _, length, _ = keys.shape
        self._state = self._state or state_of(self.model, keys.device)
        if isinstance(self._state, str):
            return self._state
        state = self._state, batch, layers, keys.dtype
        if not (self._step and self._step.state == state and length < self._step.slots.capacity):
            self._step = None  # its memory is needed
            capacity = 1 << max(length, _LEAST_ROOM[keys.itemsize] // batch - 1).bit_length()
            try:
                with _capturing:
                    if len(set(_threads)) > 1:
                        return "another thread is generating, which a capture would disturb"
                    self._step = Step(self.model, Slots(layers, keys, capacity), state)
            except (RuntimeError, ValueError) as error:
                return f"its step could not be captured: {first_line(error)}"
        return self._step

    def _load(self, layers: list[Any], mask: Tensor | None) -> str | None:
        if any(name_of(type(x)) not in _LAYERS or not x.get_seq_length() for x in layers):
            return "its cache has unusual layers"
        batch, _, length, _ = layers[0].keys.shape
        if (first := _first_keys(mask, batch, length)) is None:
            return "its padding is not all on the left"
        if isinstance(step := self._step_for(layers[0].keys, len(layers)), str):
            return step
        memory, key_range = step.slots.memory, step.slots.key_range
        for (keys, values), layer in zip(memory[..., :length, :], layers, strict=True):
            keys.copy_(layer.keys)
            values.copy_(layer.values)
        memory[..., length:, :] = 0  # a masked NaN is still a NaN
        key_range[:, 0], key_range[:, 1] = first, length
        return None

    def _show(self, layers: list[Any], memory: Tensor) -> None:
        self._views = [*memory.flatten(0, 1).unbind()]
        for layer, keys, values in zip(layers, self._views[::2], self._views[1::2], strict=True):
            layer.keys, layer.values = keys, values
            if layer.is_sliding:
                layer.cumulative_length = keys.shape[2]

    def _is_loaded(self, layers: list[Any]) -> bool:
        held = [x for layer in layers for x in (layer.keys, layer.values)]
        return [*map(id, held)] == [*map(id, self._views)]

    def step(self, options: dict[str, Any]) -> Any:
        if reason := self._obstacle or self._why_unserved(options):
            return reason
        cache = options["past_key_values"]
        layers, length = cache.layers, cache.get_seq_length()
        # A cache that was made without the config does not know the model's window.
        windows = (getattr(x, "sliding_window", None) for x in (self.model.config, *layers))
        if any(window and length + 1 >= window for window in windows):
            return "it has filled its sliding window"
        if not (self._step and self._is_loaded(layers) and length < self._step.slots.capacity):
            self._obstacle = self._load(layers, options.get("attention_mask"))
            if self._obstacle:
                return self._obstacle
        assert self._step
        output = self._step(options["input_ids"], options["position_ids"], cache)
        self._show(layers, self._step.slots.memory[..., : length + 1, :])
        return output

    def close(self) -> None:
        """A cache that somebody still holds gets memory of its own."""
        _threads.remove(threading.get_ident())
        cache = self._cache() if self._cache else None
        if self._views and cache is not None:
            slots = self._views[0].untyped_storage()
            for layer in cache.layers:
                if layer.keys.untyped_storage() is slots:
                    layer.keys, layer.values = layer.keys.clone(), layer.values.clone()
        if self._step and self._step.slots.memory.nbytes <= _MOST_KEPT_BYTES:
            kept_steps[self.model] = self._step
