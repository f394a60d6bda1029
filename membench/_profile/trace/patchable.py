"""Which fixes `membench.patch` would make."""

from collections.abc import Sequence
from dataclasses import replace

from membench._profile.trace.calls import Call
from membench._profile.trace.fix import Fix

_FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3", "GPT2")
_LLAMA_CHAINS = {"rms_norm", "rope"}
_CHAINS = {*_LLAMA_CHAINS, "gated", "activation", "loss"}


def _certainty(fixes: Sequence[Fix], calls: Sequence[Call]) -> str | None:
    """A trace with no modules' names shows only that a model is built like a known one."""
    if modules := {call.place.module for call in calls if call.place.phase == "forward"} - {""}:
        return "known" if any(name.startswith(_FAMILIES) for name in modules) else None
    chains = {fix.code for fix in fixes if fix.cause == "fusion"}
    is_like_gpt2 = "activation" in chains and {"attention", "norm"} <= {c.category for c in calls}
    return "alike" if is_like_gpt2 or chains >= _LLAMA_CHAINS else None


def with_patch(fixes: Sequence[Fix], calls: Sequence[Call]) -> list[Fix]:
    chains = [fix for fix in fixes if fix.cause == "fusion" and fix.code in _CHAINS]
    classes = {fix.shapes[0][-1] for fix in chains if fix.code == "loss"}
    is_decoding = any(fix.code == "rope" and fix.shapes[0][-2:-1] == (1,) for fix in chains)

    def is_made(fix: Fix) -> bool:
        if fix.cause == "alignment":
            return fix.facts["size"] in classes
        if fix.cause == "host":
            return is_decoding and fix.code in ("launches", "cudnn_plan")
        return fix.cause == "fusion" and fix.code in _CHAINS

    certainty = _certainty(fixes, calls)
    return [replace(fix, patch=certainty) if is_made(fix) else fix for fix in fixes]
