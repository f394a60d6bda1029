"""Reads the mask that transformers gives its attention, as a range of keys for each sequence."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

ONLY_CAUSAL = "_is_only_causal"  # a keyword that goes down a model's call
_KEPT = "_membench_reading"


class Keys(NamedTuple):
    causal: bool = False
    key_range: Tensor | None = None
    aligns_last: bool = False


def _read(mask: Tensor, batch: int) -> Keys | str:
    """It waits for the GPU, as transformers did to make the mask."""
    seen = mask[:, 0]
    queries, keys = (torch.arange(length, device=mask.device) for length in seen.shape[1:])
    by_any = seen.any(1)
    first = by_any.int().argmax(1)
    end = first + by_any.sum(1)
    in_range = ((keys >= first[:, None]) & (keys < end[:, None]))[:, None]
    key_range = torch.stack([first, end], 1).int().expand(batch, 2).contiguous()
    if torch.equal(seen, in_range & (keys <= queries[:, None])):
        return Keys(True, key_range)
    if torch.equal(seen, in_range & (keys <= (queries + end[:, None] - len(queries))[..., None])):
        return Keys(True, key_range, aligns_last=True)
    return "its mask is more than causal and padded, as for packed sequences or a sliding window"


def keys_of(mask: Any, x: Tensor, layer: int, is_only_causal: bool) -> Keys | str:
    batch, queries, _ = x.shape
    if mask is None or is_only_causal:
        return Keys(causal=bool(queries > 1))
    if torch.compiler.is_compiling() or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
        return "its mask cannot be read inside a graph"
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.device != x.device:
        return "its mask is no boolean tensor on its device"
    if mask.shape[:-1] not in ((batch, 1, queries), (1, 1, queries)) or mask.shape[-1] == 1:
        return "its mask has an unusual shape"
    # The layers share one reading. An inference tensor has no version, so the first layer's
    # turn is the only sign that its owner may have written it.
    version = None if mask.is_inference() else mask._version
    kept = getattr(mask, _KEPT, None)
    if not kept or kept[0] != (version, batch) or (version is None and layer <= kept[1]):
        kept = (version, batch), layer, _read(mask, batch)
        setattr(mask, _KEPT, kept)
    return kept[2]
