"""A whole layer's forward and backward passes, as one node of autograd's graph.

A node for each op costs the host more than a small model's kernels cost the GPU. Here the kernels
are called directly, and the sums of the gradients are made inside them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from membench import _core
from membench._torch.operators.diversion import diversion_of
from membench._torch.operators.products import as_factor, draw_seed
from membench._torch.operators.row import ROWS
from membench._torch.patch.masks import Keys

KERNELS = {name: getattr(_core, name) for name in ROWS}
OPERATORS = {name: diversion_of(name) for name in ROWS}  # the same, but a profiler sees them


class Form(NamedTuple):
    """A layer's parts are first_norm, qkv or else q, k and v, perhaps q_norm and k_norm, out,
    second_norm, perhaps gate, up and down. Its tensors are named as "up.weight" is."""

    names: Sequence[str]  # of its tensors
    dtype: torch.dtype  # of its products
    eps: Mapping[str, float]
    dim: int
    scale: float
    keys: Keys
    dropouts: Mapping[str, float]  # of "attention", and after "out" and "down"
    approximate: str | None = None  # of GPT-2's GELU. With none it is a Llama

    @property
    def norm(self) -> str:
        return "layer_norm" if self.approximate else "rms_norm"

    @property
    def projections(self) -> Sequence[str]:
        return ["qkv"] if self.approximate else ["q", "k", "v"]


class _Pass:
    def __init__(self, form: Form, kept: dict[str, Any]) -> None:
        self.form, self.kept = form, kept
        self.run = OPERATORS if torch._C._autograd._profiler_enabled() else KERNELS

    def rows_of(self, norm: str) -> dict[str, Any]:
        names = ("weight", "bias") if self.form.norm == "layer_norm" else ("weight",)
        return {name: self.kept[f"{norm}.{name}"] for name in names} | {"eps": self.form.eps[norm]}

    def normed(self, norm: str) -> Any:
        return self.run[self.form.norm](self.kept[norm], **self.rows_of(norm)).to(self.form.dtype)

    def factor(self, linear: str) -> Any:
        """Cast once, and kept so."""
        name = f"{linear}.weight"
        weight = self.kept[name] = self.kept[name].to(self.form.dtype)
        return weight if self.form.approximate else weight.T

    def attention_settings(self) -> dict[str, Any]:
        form = self.form
        settings = {"scale": form.scale, "dropout": form.dropouts["attention"]}
        return form.keys._asdict() | settings | {"drawn_seed": self.kept.get("seed")}


class _Forward(_Pass):
    def norm(self, name: str, x: Tensor) -> Any:
        self.kept[name] = x
        return self.normed(name)

    def add_and_norm(self, name: str, x: Tensor, residual: Tensor) -> Any:
        if x.dtype != residual.dtype:
            return self.norm(name, residual + x)
        normed, self.kept[name] = self.run[f"add_{self.form.norm}"](
            x, residual, **self.rows_of(name)
        )
        return normed

    def linear(self, name: str, x: Tensor, has_bias: bool = True) -> Any:
        bias = self.kept.get(f"{name}.bias") if has_bias else None
        y = self.run["matmul"](x, self.factor(name), None if bias is None else bias.to(x.dtype))
        if chance := self.form.dropouts.get(name):
            y, self.kept[f"{name}.mask"] = torch.native_dropout(y, chance, True)
        return y

    def heads(self, normed: Tensor) -> Any:
        projected = [self.linear(name, normed) for name in self.form.projections]
        shape = *normed.shape[:2], -1, self.form.dim
        if len(projected) == 1:
            return projected[0].view(shape).transpose(1, 2).chunk(3, 1)
        q, k, v = (x.view(shape) for x in projected)
        if "q_norm" in self.form.eps:
            q, k = self.norm("q_norm", q), self.norm("k_norm", k)
        tables = self.kept["cos"], self.kept["sin"]
        return *self.run["rope"](q.transpose(1, 2), k.transpose(1, 2), *tables), v.transpose(1, 2)

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        batch, heads, seq, dim = q.shape
        mixed = q.new_empty(batch, seq, heads, dim)  # as the next product reads it
        statistics = q.new_empty(batch, heads, seq, dtype=torch.float32)
        replay = q.new_empty((), dtype=torch.int32)
        if self.form.dropouts["attention"]:
            self.kept["seed"] = draw_seed()
        out = mixed.transpose(1, 2), statistics, replay
        self.run["_attention_saving"](q, k, v, **self.attention_settings(), out=out)
        self.kept.update(q=q, k=k, v=v, mixed=mixed, statistics=statistics, replay=replay)
        return mixed.view(batch, seq, -1)

    def hidden(self, normed: Tensor) -> Any:
        kept, form = self.kept, self.form
        if not form.approximate:
            kept["gate"], kept["up"] = self.linear("gate", normed), self.linear("up", normed)
            return self.run["swiglu"](kept["gate"], kept["up"])
        kept["up"], kept["up.bias"] = (
            self.linear("up", normed, False),
            kept["up.bias"].to(form.dtype),
        )
        return self.run["bias_gelu"](kept["up"], kept["up.bias"], form.approximate)

    def layer(self, x: Tensor) -> Any:
        kept, first = self.kept, self.norm("first_norm", x)
        attended = self.linear("out", self.attention(*self.heads(first)))
        second = self.add_and_norm("second_norm", attended, x)
        kept["hidden"] = self.hidden(second)
        if self.form.approximate:  # a Llama's are made again, which is cheap and spares memory
            kept["first_norm.result"], kept["second_norm.result"] = first, second
        return kept["second_norm"] + self.linear("down", kept["hidden"])


class _Backward(_Pass):
    def __init__(self, form: Form, kept: dict[str, Any], wanted: set[str]) -> None:
        super().__init__(form, kept)
        self.wanted, self.found = wanted, dict[str, Tensor]()

    def norm(self, name: str, grad: Tensor, residual: Tensor | None = None) -> Any:
        x, weights = self.kept[name], (f"{name}.weight", f"{name}.bias")
        of_x, *of_weights = self.run[f"_{self.form.norm}_backward"](
            x,
            grad.view(x.shape).to(x.dtype),
            residual,
            **self.rows_of(name),
            column_sums=not self.wanted.isdisjoint(weights),
        )
        self.found.update(zip(weights, of_weights, strict=False))
        return of_x

    def linears(self, x: Tensor, grads: Mapping[str, Tensor]) -> Any:
        """Of one input, whose gradient the products add up."""
        multiply, rows, total = self.run["matmul"], x.flatten(0, 1), None
        for name, whole in grads.items():
            grad = as_factor(whole.to(x.dtype).reshape(len(rows), -1))
            if chance := self.form.dropouts.get(name):
                mask = self.kept[f"{name}.mask"].view(grad.shape)
                grad = torch.ops.aten.native_dropout_backward(grad, mask, 1 / (1 - chance))
            if f"{name}.weight" in self.wanted:
                factors = (rows.T, grad) if self.form.approximate else (grad.T, rows)
                self.found[f"{name}.weight"] = multiply(*factors)
            if f"{name}.bias" in self.wanted and f"{name}.bias" not in self.found:
                self.found[f"{name}.bias"] = grad.sum(0)
            total = multiply(grad, self.factor(name).T, out=total, accumulate=total is not None)
        return total

    def after_norm(self, norm: str, grads: Mapping[str, Tensor], residual: Tensor) -> Any:
        normed = self.kept.get(f"{norm}.result")
        normed = self.normed(norm) if normed is None else normed
        return self.norm(norm, self.linears(normed, grads), residual)

    def hidden(self, grad: Tensor) -> dict[str, Tensor]:
        kept = self.kept
        grad = grad.view(kept["up"].shape)
        if not self.form.approximate:
            of_gate, of_up = self.run["_swiglu_backward"](kept["gate"], kept["up"], grad)
            return {"gate": of_gate, "up": of_up}
        of_up, self.found["up.bias"] = self.run["_bias_gelu_backward"](
            kept["up"], grad, kept["up.bias"], self.form.approximate, column_sums=True
        )
        return {"up": of_up}

    def attention(self, grad: Tensor) -> Any:
        kept = self.kept
        result, grad = (x.transpose(1, 2) for x in (kept["mixed"], grad.view(kept["mixed"].shape)))
        saved = {name: kept[name] for name in ("q", "k", "v", "statistics", "replay")}
        settings = self.attention_settings()
        return self.run["_attention_backward"](**saved, result=result, grad=grad, **settings)[:3]

    def heads(self, q: Tensor, k: Tensor, v: Tensor) -> dict[str, Tensor]:
        if self.form.approximate:
            return {"qkv": torch.cat([x.transpose(1, 2) for x in (q, k, v)], 2)}
        q, k = self.run["_rope_backward"](q, k, self.kept["cos"], self.kept["sin"])
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        if "q_norm" in self.form.eps:
            q, k = self.norm("q_norm", q.contiguous()), self.norm("k_norm", k.contiguous())
        return {"q": q, "k": k, "v": v}

    def layer(self, grad: Tensor, *of_cache: Tensor | None) -> Any:
        kept = self.kept
        of_hidden = self.hidden(self.linears(kept["hidden"], {"down": grad}))
        grad = self.after_norm("second_norm", of_hidden, grad)
        del of_hidden  # the largest of all
        q, *others = self.attention(self.linears(kept["mixed"].flatten(2), {"out": grad}))
        k, v = (x if more is None else x + more for x, more in zip(others, of_cache, strict=True))
        return self.after_norm("first_norm", self.heads(q, k, v), grad)


class Layer(Function):
    """Gives the layer's output, and its keys and values."""

    @staticmethod
    def forward(ctx: Any, form: Form, x: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        kept = dict(zip(form.names, tensors, strict=True))
        y = _Forward(form, kept).layer(x)
        ctx.form, ctx.names = form, [*kept]
        ctx.save_for_backward(*kept.values())
        ctx.set_materialize_grads(False)
        return y, kept["k"], kept["v"]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor | None, *of_cache: Tensor | None) -> Any:
        form, kept = ctx.form, dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        wants = dict(zip(form.names, ctx.needs_input_grad[2:], strict=True))
        back = _Backward(form, kept, {name for name in wants if wants[name]})
        grad = torch.zeros_like(kept["first_norm"]) if grad is None else grad.contiguous()
        of_x = back.layer(grad, *of_cache)
        return None, of_x, *(back.found[name] if wants[name] else None for name in wants)
