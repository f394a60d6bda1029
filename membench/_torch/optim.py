"""The optimizers: their state and options are torch's, and their step is ours."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch

from membench import _core
from membench._base.interop import is_a

_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")  # the last for amsgrad alone
_NO_ARRAYS = [((0,), "float32")] * 4
_Params = Iterable[torch.Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, torch.Tensor]]


def _is_on_gpu(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type != "cpu"


def _settings(group: dict[str, Any]) -> tuple[float, ...]:
    """lr, both betas, eps and weight_decay. An lr on a GPU is a factor that the kernel reads."""
    if group.get("differentiable"):
        raise ValueError("differentiable=True is not supported; use torch.optim for that")
    (beta1, beta2), lr = group["betas"], group["lr"]
    if isinstance(lr, torch.Tensor) and lr.numel() != 1:
        raise ValueError(f"lr has shape {tuple(lr.shape)}; a tensor must have one element")
    values = {"lr": 1.0 if _is_on_gpu(lr) else lr, "betas[0]": beta1, "betas[1]": beta2}
    values |= {"eps": group["eps"], "weight_decay": group["weight_decay"]}
    for name, value in values.items():
        if _is_on_gpu(value):
            raise ValueError(f"{name} as a GPU tensor is not supported; pass a float")
    _core.describe("adam", *_NO_ARRAYS, *[None] * 5, *values.values())  # checks their ranges
    return tuple(map(float, values.values()))


def _local(tensor: Any) -> Any:
    """A DTensor's own shard."""
    return tensor.to_local() if is_a(tensor, "torch.distributed.tensor", "DTensor") else tensor


def _whole_state(param: torch.Tensor, state: dict[str, Any], amsgrad: bool) -> dict[str, Any]:
    """With what it lacks, and with its count where the kernel can reach it. Itself, if it is so."""
    step, moments = state.get("step", 0), _MOMENTS[: 2 + amsgrad]
    is_placed = isinstance(step, torch.Tensor) and (step.device, step.dtype) == (
        param.device,
        torch.float32,
    )
    if is_placed and moments[-1] in state:
        return state
    if param.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("take one step before capturing: a replay would zero new state")
    count = torch.full((), float(step), dtype=torch.float32, device=param.device)
    return {**state, "step": count} | {
        key: torch.zeros_like(param) for key in moments if key not in state
    }


def _arrays(param: Any, grad: Any, moments: list[torch.Tensor]) -> list[torch.Tensor]:
    if grad.layout != torch.strided:
        raise TypeError("sparse gradients are not supported; use torch.optim.SparseAdam")
    arrays = [param, grad, *moments]
    if type(grad) is not torch.Tensor and _local(param) is not param:
        arrays[1] = grad.redistribute(placements=param.placements)  # it may be a partial sum
        arrays = list(map(_local, arrays))
    # Channels-last, say: any dense order will do, if all share it.
    if not arrays[0].is_contiguous():
        order = sorted(range(param.ndim), key=arrays[0].stride, reverse=True)
        arrays = [array.permute(order) for array in arrays]
    arrays[1] = arrays[1].contiguous()
    return arrays


class Adam(torch.optim.Optimizer):
    """As torch.optim.Adam, for float32, float16 and bfloat16 parameters on a GPU.

    `foreach`, `fused` and `capturable` are accepted and change nothing: a step is always fused,
    never waits for the GPU, and can be captured. `differentiable` is refused.
    """

    __module__ = "membench.optim"  # so that pickles name the public place
    _step_supports_amp_scaling = True  # so a GradScaler leaves unscaling and skipping to the kernel

    def __init__(
        self,
        params: _Params,
        lr: float | torch.Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _settings(self.defaults | param_group)
        super().add_param_group(param_group)

    def state_dict(self) -> dict[str, Any]:
        """With step counts where torch's optimizer would keep them."""
        saved = super().state_dict()
        for group in saved["param_groups"]:
            for key in group["params"] if not (group["fused"] or group["capturable"]) else ():
                if state := saved["state"].get(key):
                    saved["state"][key] = state | {"step": torch.as_tensor(state["step"]).cpu()}
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for group in state_dict["param_groups"]:
            _settings(self.defaults | group)
        super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            for option, default in self.defaults.items():  # an older torch saved fewer
                group.setdefault(option, default)
            group["decoupled_weight_decay"] |= isinstance(self, AdamW)
            for param in group["params"]:
                if own := self.state.get(param):
                    own["step"] = torch.as_tensor(own["step"]).to(
                        param.device, torch.float32, copy=True
                    )
                    for key in own.keys() & _MOMENTS:
                        if own[key].shape == param.shape and own[key].stride() != param.stride():
                            own[key] = torch.empty_like(param).copy_(own[key])

    def _calls(self, new_states: dict[torch.Tensor, Any]) -> list[tuple[Any, ...]]:
        """The op's arguments for each parameter. Those that can share a launch are neighbours."""
        calls = []
        scaler = [getattr(self, name, None) for name in ("grad_scale", "found_inf")]
        for group in self.param_groups:
            rule = (*_settings(group), group["decoupled_weight_decay"], group["maximize"])
            scalars = [*scaler, group["lr"] if _is_on_gpu(group["lr"]) else None]
            amsgrad, entries = bool(group["amsgrad"]), defaultdict(list)
            for param in group["params"]:
                if (grad := param.grad) is not None:
                    state = _whole_state(param, old := self.state.get(param, {}), amsgrad)
                    if state is not old:
                        new_states[param] = state
                    arrays = _arrays(param, grad, [state[key] for key in _MOMENTS[: 2 + amsgrad]])
                    entries[param.device, param.dtype].append((arrays, state["step"]))
            for (device, _), batch in entries.items():
                here = [
                    None if x is None else _local(x).to(device, torch.float32, non_blocking=True)
                    for x in scalars
                ]
                calls += [
                    (*arrays[:4], step, *here, arrays[4] if amsgrad else None, *rule)
                    for arrays, step in batch
                ]
        return calls

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """A step that is refused changes nothing."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            new_states: dict[torch.Tensor, Any] = {}
            if calls := self._calls(new_states):
                _core.adam(*map(list, zip(*calls, strict=True)))
        self.state.update(new_states)
        return loss


class AdamW(Adam):
    """As torch.optim.AdamW: the decay shrinks the weight, and does not join the gradient."""

    __module__ = "membench.optim"

    def __init__(
        self,
        params: _Params,
        lr: float | torch.Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, **options, decoupled_weight_decay=True
        )
