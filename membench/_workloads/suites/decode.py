"""Decoding one token for each sequence: the products, the attention, and a model's whole step."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from membench._base.errors import BadInput
from membench._machine.devices import Device
from membench._workloads.problem import Case
from membench._workloads.suites import Flags, Suite, expand
from membench._workloads.suites.attention import DIMS

PARTS = ["products", "attention", "step"]
HEADS, KEY_HEADS, VOCABULARY = 32, 8, 128_256
_DTYPE, _SIZE = "bfloat16", 2
_CACHES = [(1, 4096), (1, 32768), (1, 131072), (8, 8192), (64, 2048)]  # batch and keys
_MOST_IN_A_STEP = 16
_BACKENDS = ["membench", "torch", "flash", "cudnn", "compiled"]


class Model(NamedTuple):
    width: int
    hidden: int
    layers: int
    is_tied: bool  # its head is its embedding

    @property
    def dim(self) -> int:
        return self.width // HEADS

    @property
    def linears(self) -> list[tuple[int, int]]:
        """A layer's weights: q, k and v, the projection, gate and up, and down."""
        width, hidden = self.width, self.hidden
        qkv = (HEADS + 2 * KEY_HEADS) * self.dim
        return [(qkv, width), (width, width), (2 * hidden, width), (width, hidden)]

    @property
    def multiplied(self) -> int:
        """How many weights a token meets."""
        return self.layers * sum(n * k for n, k in self.linears) + VOCABULARY * self.width

    def cached(self, batch: int, keys: int) -> int:
        return self.layers * 2 * batch * KEY_HEADS * keys * self.dim


MODELS = {"llama-1b": Model(2048, 8192, 16, True), "llama-8b": Model(4096, 14336, 32, False)}


def _products(flags: Flags) -> Iterator[Case]:
    for name, m in itertools.product(expand(flags["model"], MODELS), flags["batch"] or [1]):
        for n, k in [*MODELS[name].linears, (VOCABULARY, MODELS[name].width)]:
            size = _SIZE * (m * k + k * n + m * n)
            yield Case("matmul", "linear_constant", _DTYPE, (m, n, k), size, size, 8 * size)


def _attention(flags: Flags) -> Iterator[Case]:
    named = [*itertools.product(flags["batch"] or [1], flags["keys"] or [4096])]
    caches = named if flags["batch"] or flags["keys"] else _CACHES
    for dim, (batch, keys) in itertools.product(map(int, expand(flags["dim"], DIMS)), caches):
        size, shape = _SIZE * 2 * batch * KEY_HEADS * keys * dim, (batch, HEADS, keys, dim)
        yield Case("one_query", "attention_one_query", _DTYPE, shape, size, size, 8 * size)


def _steps(flags: Flags) -> Iterator[Case]:
    lengths = flags["batch"] or [1], flags["keys"] or [1024]
    for name, batch, keys in itertools.product(expand(flags["model"], MODELS), *lengths):
        if batch > _MOST_IN_A_STEP:
            raise BadInput(
                f"part step takes a batch of up to {_MOST_IN_A_STEP}, not {batch}; "
                "leave it out with --part products attention"
            )
        model = MODELS[name]
        size = _SIZE * (model.multiplied + model.cached(batch, keys))
        # Both caches have room to grow, and the reference widens one weight at a time.
        held = size + _SIZE * (3 * model.cached(batch, keys) + 4 * VOCABULARY * model.width)
        op, options = f"{name}_step", {"model": model, "too_many_launches": _BACKENDS}
        yield Case("decode_step", op, _DTYPE, (batch, keys), size, 0, held, options=options)


def _cases(flags: Flags, _: Device) -> list[Case]:
    makers = dict(zip(PARTS, (_products, _attention, _steps), strict=True))
    return [case for part in expand(flags["part"], PARTS) for case in makers[part](flags)]


SUITE = Suite(_BACKENDS, _cases)
