"""The calls on which each kind of swap is tried."""

from typing import Any

import torch
from torch import Tensor

from membench._torch.patch.calls import within
from membench._torch.patch.proof import Trial
from membench._torch.patch.twins import Twins

_BATCH, _TOKENS, _PADDING, _NEW_TOKENS = 2, 40, 3, 3
_MOST_VALUES = 2**22  # in a norm's input


def of_norm(norm: Any, twins: Twins) -> Trial:
    shape = norm.normalized_shape if hasattr(norm, "normalized_shape") else norm.weight.shape
    x = twins.draw(max(2, min(_TOKENS, _MOST_VALUES // torch.Size(shape).numel())), *shape)
    x[::2] *= 2**-9  # so that eps matters
    return Trial(twins.of(norm), lambda twin, x: twin(x), x)


def of_mlp(mlp: Any, twins: Twins) -> Trial:
    width = mlp.c_fc.nx if hasattr(mlp, "c_fc") else mlp.hidden_size
    return Trial(twins.of(mlp), lambda twin, x: twin(x), 2 * twins.draw(_BATCH, _TOKENS, width))


def _embedded(twins: Twins, config: Any) -> Tensor:
    """Small, or the residual sums would hide the layers' own work."""
    tokens = min(_TOKENS, config.max_position_embeddings - _NEW_TOKENS)
    return twins.draw(_BATCH, tokens, config.hidden_size) / 8


def _padded(x: Tensor) -> Tensor:
    mask = x.new_ones(x.shape[:2], dtype=torch.long)
    mask[0, -_PADDING:] = 0
    return mask


def _through_layers(trunk: Any, x: Tensor) -> list[Tensor]:
    options = {"inputs_embeds": x, "use_cache": False, "return_dict": True}
    whole = [trunk(attention_mask=mask, **options) for mask in (None, _padded(x))]
    with within(is_piecemeal=True):
        in_parts = trunk(attention_mask=_padded(x), **options)
    return [output.last_hidden_state for output in (*whole, in_parts)]


def of_layer(trunk: Any, layer: Any, twins: Twins) -> Trial:
    twin = twins.of_model(trunk, trunk, [layer])
    return Trial(twin, _through_layers, _embedded(twins, twin.config))


def _with_loss(model: Any, x: Tensor) -> list[Tensor]:
    labels = torch.arange(x.shape[1], device=x.device) * 7 % model.config.vocab_size
    labels = labels.where(_padded(x) == 1, -100)
    output = model(inputs_embeds=x, labels=labels, use_cache=False, return_dict=True)
    # Scaled so that neither's gradient drowns the other's.
    return [output.loss * labels.numel(), output.logits * model.config.vocab_size**-0.5]


def of_head(model: Any, twins: Twins) -> Trial:
    twin = twins.of_model(model, model.base_model, [])
    vars(twin).pop("_loss_function", None)  # a user's own is not to meet these labels
    twin.loss_type = twin.loss_type or "ForCausalLM"
    return Trial(twin, _with_loss, _embedded(twins, twin.config))


def _generated(model: Any, x: Tensor) -> Any:
    return model.generate(
        inputs_embeds=x,
        attention_mask=_padded(x).flip(1),
        prefix_allowed_tokens_fn=lambda *_: [1],  # so that rounding cannot choose another
    ).logits


def of_generation(model: Any, layer: Any, twins: Twins) -> Trial:
    twin = twins.of_model(model, model.base_model, [layer])
    twin.generation_config = type(model.generation_config)(
        max_new_tokens=_NEW_TOKENS, pad_token_id=0, output_logits=True, return_dict_in_generate=True
    )
    return Trial(twin, _generated, _embedded(twins, twin.config), has_gradients=False)
