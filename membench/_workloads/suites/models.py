"""Whole models of transformers', with random weights: a training step, and generating."""

import itertools
from typing import Any, NamedTuple

from membench._base.errors import BadInput
from membench._machine.devices import Device
from membench._workloads.problem import Case
from membench._workloads.suites import Flags, Suite, expand

NEW_TOKENS = 256
_BACKENDS = ["membench", "torch", "compiled", "liger"]


class Model(NamedTuple):
    family: str
    settings: dict[str, Any]
    dtype: str  # of its weights. In float32 it runs under autocast
    weight_bytes: int
    token_bytes: int  # that eager torch holds for each token of a training step


LLAMA = Model(
    "Llama",
    {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128_256,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    },
    "bfloat16",
    2_471_628_800,
    3_400_000,
)
_GPT2_SETTINGS = {
    "resid_pdrop": 0,
    "embd_pdrop": 0,
    "attn_pdrop": 0,
    "max_position_embeddings": 1024,
}
GPT2 = Model("GPT2", _GPT2_SETTINGS, "float32", 497_759_232, 1_500_000)


class _Op(NamedTuple):
    model: Model
    batch: int
    seq: int
    new_tokens: int = 0  # none in training
    is_first: bool = False  # so that patching is timed too


OPS = {
    "llama_training": _Op(LLAMA, 4, 2048),
    "gpt2_training": _Op(GPT2, 8, 1024),
    "llama_generate": _Op(LLAMA, 1, 512, NEW_TOKENS),
    "llama_first_step": _Op(LLAMA, 4, 2048, is_first=True),
    "llama_first_tokens": _Op(LLAMA, 1, 512, 2, is_first=True),
}


def _case(name: str, op: _Op) -> Case:
    model = op.model
    if not 2 <= op.seq <= (most := model.settings["max_position_embeddings"] - op.new_tokens):
        raise BadInput(f"{name} takes a --seq from 2 to {most}, not {op.seq}")
    tokens = op.batch * (op.seq + op.new_tokens)
    # Beside the weights: their gradients and Adam's state, and a float32 copy for the reference.
    held = 6 * model.weight_bytes + tokens * model.token_bytes
    options = op._asdict() | {"too_many_launches": _BACKENDS}
    shape = op.batch, op.seq, *[op.new_tokens] * bool(op.new_tokens)
    return Case("whole_model", name, "bfloat16", shape, model.weight_bytes, 0, held, (), options)


def _cases(flags: Flags, _: Device) -> list[Case]:
    return [
        _case(name, OPS[name]._replace(batch=batch, seq=seq))
        for name in expand(flags["op"], OPS)
        for batch, seq in itertools.product(
            flags["batch"] or [OPS[name].batch], flags["seq"] or [OPS[name].seq]
        )
    ]


SUITE = Suite(_BACKENDS, _cases, timer="call")
