"""A whole layer's forward and backward passes, as one node of autograd's graph.

A node for each op costs the host more than a small model's kernels cost the GPU. Here the kernels
are called directly, and the sums of the gradients are made inside them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import Function

from membench import _core
from membench._torch.operators.diversion import diversion_of
from membench._torch.operators.formula import refuse_double_backward
from membench._torch.operators.products import draw_seed
from membench._torch.operators.row import ROWS
from membench._torch.operators.shapes import scratch_for
from membench._torch.patch.masks import Keys

KERNELS = {name: getattr(_core, name) for name in ROWS}
OPERATORS = {name: diversion_of(name) for name in ROWS}  # the same, but a profiler sees them
_untracked_views = torch._C._AutoDispatchBelowADInplaceOrView  # which makes each op cheaper


class Family(NamedTuple):
    norm: str  # its op
    has_turned_weights: bool  # (outputs, inputs), as Linear's are
    keeps_normed: bool  # for the backward pass. Making them again is cheap, and spares memory


class Form(NamedTuple):
    """A layer's parts are first_norm, qkv or else q, k and v, perhaps q_norm and k_norm, out,
    second_norm, perhaps gate, up and down. Its tensors are named as "up.weight" is, and it may have
    "cos" and "sin"."""

    family: Family
    names: Sequence[str]  # of its tensors
    dtype: torch.dtype  # of its products
    eps: Mapping[str, float]
    heads: Sequence[int]  # of q, k and v
    dim: int
    scale: float
    keys: Keys
    dropouts: Mapping[str, float]  # of "attention", and after "out" and "down"
    approximate: str | None  # of the GELU, where there is no gate
    least_mapped: int  # values of a product, for the op after it to go into its kernel


class _Pass:
    def __init__(self, form: Form, kept: dict[str, Any]) -> None:
        self.form, self.kept = form, kept
        self.run = OPERATORS if torch._C._autograd._profiler_enabled() else KERNELS
        self.tokens = kept["first_norm"].shape[:2]

    def rows_of(self, norm: str) -> dict[str, Any]:
        rows = {"weight": self.kept[f"{norm}.weight"], "eps": self.form.eps[norm]}
        bias = self.kept.get(f"{norm}.bias")
        return rows if bias is None else rows | {"bias": bias}

    def normed(self, norm: str) -> Any:
        x = self.run[self.form.family.norm](self.kept[norm], **self.rows_of(norm))
        return _cast(x, self.form.dtype)

    def tensor(self, name: str) -> Any:
        """Cast once, and kept so. Those of q, k and v are joined, since one product saves more than
        the copy costs. That copy is not kept, which would undo a model's sharding."""
        if name in self.kept:
            self.kept[name] = _cast(self.kept[name], self.form.dtype)
        elif name.startswith("qkv") and name.replace("qkv", "q") in self.kept:
            return torch.cat([self.tensor(name.replace("qkv", part)) for part in "qkv"])
        return self.kept.get(name)

    def factor(self, linear: str) -> Any:
        """Its weight, as (inputs, outputs)."""
        weight = self.tensor(f"{linear}.weight")
        return weight.t() if self.form.family.has_turned_weights else weight

    def after_product(self, op: str, a: Tensor, b: Tensor, *others: Tensor) -> Any:
        """That op of the others and a @ b, or None unless one kernel makes it."""
        if others[0].numel() < self.form.least_mapped or others[0].dtype is not a.dtype:
            return None
        try:
            return self.run[f"_{op}_after_matmul"](a, b, *others)
        except ValueError:  # it has no kernel for operands that lie so
            return None

    def by_heads(self, x: Tensor) -> Tensor:
        return x.view(*self.tokens, -1, self.form.dim).transpose(1, 2)

    def attention_settings(self) -> dict[str, Any]:
        form = self.form
        settings = {"scale": form.scale, "dropout": form.dropouts["attention"]}
        return form.keys._asdict() | settings | {"drawn_seed": self.kept.get("seed")}


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)  # the test is quicker than the idle call


class _Forward(_Pass):
    def norm(self, name: str, x: Tensor) -> Any:
        self.kept[name] = x
        return self.normed(name)

    def linear(self, name: str, x: Tensor, has_bias: bool = True) -> Any:
        bias = self.tensor(f"{name}.bias") if has_bias else None
        y = self.run["matmul"](x, self.factor(name), bias)
        if chance := self.form.dropouts.get(name):
            y, self.kept[f"{name}.mask"] = torch.native_dropout(y, chance, True)
        return y

    def mapped(self, op: str, linear: str, x: Tensor, other: Tensor) -> Any:
        """That op of `other` and the linear part's result, if one kernel can make it."""
        if f"{linear}.bias" in self.kept or self.form.dropouts.get(linear):
            return None
        return self.after_product(op, x, self.factor(linear), other)

    def out_and_norm(self, mixed: Tensor, residual: Tensor) -> Any:
        if (total := self.mapped("add", "out", mixed, residual)) is not None:
            return self.norm("second_norm", total)
        x = self.linear("out", mixed)
        if x.dtype != residual.dtype:
            return self.norm("second_norm", residual + x)
        add_and_norm = self.run[f"add_{self.form.family.norm}"]
        normed, self.kept["second_norm"] = add_and_norm(x, residual, **self.rows_of("second_norm"))
        return normed

    def heads(self, normed: Tensor) -> Any:
        q, k, v = self.by_heads(self.linear("qkv", normed)).split_with_sizes(self.form.heads, 1)
        if "q_norm" in self.form.eps:
            q, k = self.norm("q_norm", q), self.norm("k_norm", k)
        if "cos" in self.kept:
            self.run["rope"](q, k, self.kept["cos"], self.kept["sin"], out=(q, k))
        return q, k, v

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        batch, heads, seq, dim = q.shape
        mixed = q.new_empty(batch, seq, heads * dim)  # as the next product reads it
        statistics = q.new_empty(batch, heads, seq, dtype=torch.float32)
        replay = q.new_empty((), dtype=torch.int32)
        if self.form.dropouts["attention"]:
            self.kept["seed"] = draw_seed()
        out = self.by_heads(mixed), statistics, replay
        self.run["_attention_saving"](q, k, v, **self.attention_settings(), out=out)
        self.kept.update(q=q, k=k, v=v, mixed=mixed, statistics=statistics, replay=replay)
        return mixed

    def hidden(self, normed: Tensor) -> Any:
        kept = self.kept
        if "gate.weight" not in kept:
            kept["up"] = self.linear("up", normed, has_bias=False)
            return self.run["bias_gelu"](kept["up"], self.tensor("up.bias"), self.form.approximate)
        gate = kept["gate"] = self.linear("gate", normed)
        if both := self.mapped("swiglu", "up", normed, gate):
            kept["up"], hidden = both
            return hidden
        kept["up"] = self.linear("up", normed)
        return self.run["swiglu"](gate, kept["up"])

    def layer(self) -> Any:
        kept, first = self.kept, self.normed("first_norm")
        second = self.out_and_norm(self.attention(*self.heads(first)), kept["first_norm"])
        kept["hidden"] = self.hidden(second)
        if self.form.family.keeps_normed:
            kept["first_norm.result"], kept["second_norm.result"] = first, second
        y = self.mapped("add", "down", kept["hidden"], kept["second_norm"])
        return kept["second_norm"] + self.linear("down", kept["hidden"]) if y is None else y


class _Backward(_Pass):
    def __init__(self, form: Form, kept: dict[str, Any], wanted: set[str]) -> None:
        super().__init__(form, kept)
        self.wanted, self.found = wanted, dict[str, Tensor]()
        wanted |= {f"qkv{name[1:]}" for name in wanted if name[:2] in ("q.", "k.", "v.")}

    def norm(self, name: str, grad: Tensor, residual: Tensor | None = None) -> Any:
        x, weights = self.kept[name], (f"{name}.weight", f"{name}.bias")
        of_x, *of_weights = self.run[f"_{self.form.family.norm}_backward"](
            x,
            _cast(grad, x.dtype),
            residual,
            **self.rows_of(name),
            column_sums=not self.wanted.isdisjoint(weights),
        )
        self.found.update(zip(weights, of_weights, strict=False))
        return of_x

    def linear(self, name: str, x: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        """Finds its weights' gradients, and gives the two factors of its input's."""
        grad, weight, bias = _cast(grad, x.dtype), f"{name}.weight", f"{name}.bias"
        if chance := self.form.dropouts.get(name):
            mask = self.kept[f"{name}.mask"]
            grad = torch.ops.aten.native_dropout_backward(grad, mask, 1 / (1 - chance))
        if weight in self.wanted:
            left, right = (grad, x) if self.form.family.has_turned_weights else (x, grad)
            self.found[weight] = self.run["matmul"](left.flatten(0, 1).t(), right.flatten(0, 1))
        if bias in self.wanted and bias not in self.found:
            self.found[bias] = grad.sum((0, 1), dtype=self.kept["first_norm"].dtype)
        return grad, self.factor(name).t()

    def after_norm(self, norm: str, grads: Mapping[str, Tensor], residual: Tensor) -> Any:
        normed = self.kept.get(f"{norm}.result")
        normed = self.normed(norm) if normed is None else normed
        total: Any = None
        for name, grad in grads.items():
            factors = self.linear(name, normed, grad)
            if total is None:
                total = self.run["matmul"](*factors)
            elif (added := self.after_product("add", *factors, total)) is not None:
                total = added
            else:
                self.run["matmul"](*factors, out=total, accumulate=True)
        return self.norm(norm, total, residual)

    def hidden(self, grad: Tensor) -> dict[str, Tensor]:
        """From the gradient of the MLP's result to those of its first products."""
        kept, run = self.kept, self.run
        factors = self.linear("down", kept["hidden"], grad)
        if "gate" not in kept:
            of_up, self.found["up.bias"] = run["_bias_gelu_backward"](
                kept["up"], run["matmul"](*factors), kept["up.bias"], self.form.approximate
            )
            return {"up": of_up}
        halves = kept["gate"], kept["up"]
        both = self.after_product("swiglu_backward", *factors, *halves)
        of_gate, of_up = both or run["_swiglu_backward"](*halves, run["matmul"](*factors))
        return {"gate": of_gate, "up": of_up}

    def attention(self, grad: Tensor, out: Sequence[Tensor]) -> None:
        kept = self.kept
        self.run["_attention_backward"](
            **{name: kept[name] for name in ("q", "k", "v", "statistics", "replay")},
            result=self.by_heads(kept["mixed"]),
            grad=self.by_heads(grad),
            **self.attention_settings(),
            out=(*out, scratch_for(kept["q"])),
        )

    def heads(self, grad: Tensor, of_cache: Sequence[Tensor | None]) -> Tensor:
        """From the gradient of attention's result to that of the joined projections."""
        kept, heads = self.kept, self.form.heads
        joined = grad.new_empty(*self.tokens, sum(heads) * self.form.dim)
        q, k, v = self.by_heads(joined).split_with_sizes(heads, 1)
        self.attention(grad, (q, k, v))
        for x, more in zip((k, v), of_cache, strict=True):
            if more is not None:
                x.add_(more)
        if "cos" in kept:
            self.run["_rope_backward"](q, k, kept["cos"], kept["sin"], out=(q, k))
        if "q_norm" in self.form.eps:
            q.copy_(self.norm("q_norm", q))
            k.copy_(self.norm("k_norm", k))
        return joined

    def layer(self, grad: Tensor, *of_cache: Tensor | None) -> Any:
        kept, found = self.kept, self.found
        grad = self.after_norm("second_norm", self.hidden(grad), grad)
        joined = self.heads(self.run["matmul"](*self.linear("out", kept["mixed"], grad)), of_cache)
        grad = self.after_norm("first_norm", {"qkv": joined}, grad)
        for kind in ("weight", "bias"):
            if f"qkv.{kind}" in found and f"q.{kind}" in kept:
                parts = found[f"qkv.{kind}"].split([n * self.form.dim for n in self.form.heads])
                found.update(zip((f"{part}.{kind}" for part in "qkv"), parts, strict=True))
        return grad


class Layer(Function):
    """Gives the layer's output, and its keys and values."""

    @staticmethod
    def forward(ctx: Any, form: Form, x: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        kept = dict(zip(form.names, tensors, strict=True), first_norm=x)
        with _untracked_views():
            y = _Forward(form, kept).layer()
        ctx.form, ctx.names = form, [*kept]
        ctx.save_for_backward(*kept.values())
        ctx.set_materialize_grads(False)
        return y, kept["k"], kept["v"]

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *of_cache: Tensor | None) -> Any:
        refuse_double_backward("patch")
        form, kept = ctx.form, dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        wants = dict(zip(form.names, ctx.needs_input_grad[2:], strict=True))
        back = _Backward(form, kept, {name for name in wants if wants[name]})
        grad = torch.zeros_like(kept["first_norm"]) if grad is None else grad.contiguous()
        with _untracked_views():
            of_x = back.layer(grad, *of_cache)
        return None, of_x, *(back.found[name] if wants[name] else None for name in wants)
