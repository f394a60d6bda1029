"""`patch`. docs/patching.md describes it."""

from typing import Any

from membench._show.patch import Patch


def patch(model: Any) -> Patch:
    """Make one torch model faster, in place. Print the result to see what was swapped.

    It knows transformers' Llama, Mistral, Qwen2, Qwen3 and GPT-2, and torch.nn's norms anywhere.
    Each swap is checked first. A call that a kernel cannot serve runs the original code.
    """
    from membench._torch.patch.changes import Changes

    return Patch(Changes(model))
