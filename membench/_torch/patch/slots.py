"""A cache of keys and values whose length is on the GPU, so that one graph serves every length."""

from typing import Any

import torch
from torch import Tensor

DYNAMIC_CACHE = "transformers.cache_utils.DynamicCache"


class Slots:
    """It has what a model asks of a cache, when it is given a mask and positions."""

    def __init__(self, layers: int, like: Tensor, capacity: int) -> None:
        batch, heads, _, dim = like.shape
        self.capacity = capacity
        self.memory = like.new_zeros(layers, 2, batch, heads, capacity, dim)
        self.key_range = like.new_zeros(batch, 2, dtype=torch.int32)
        self._places = torch.arange(capacity, device=like.device)
        self._newest = self._places[:1]

    def advance(self) -> Any:
        """Makes room for one more token. Gives the mask, for attention that is not ours."""
        first, end = self.key_range.T[..., None, None, None]
        self._newest = end[0].flatten().long()
        end += 1
        return (self._places >= first) & (self._places < end)

    def update(self, k: Tensor, v: Tensor, layer: int, *_: object) -> tuple[Tensor, ...]:
        return tuple(
            held.index_copy_(2, self._newest, new.to(held.dtype))
            for held, new in zip(self.memory[layer], (k, v), strict=True)
        )
