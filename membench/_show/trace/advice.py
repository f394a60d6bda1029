"""A fix in words: its evidence, and what to type."""

from collections.abc import Sequence
from typing import NamedTuple

from membench._base.units import brief, counted, listed, shapes_text, significant
from membench._profile.trace.fix import Fix

_COMPILE = "torch.compile the module"
_CHAINS = {
    "rms_norm": ("RMSNorm", f"Call F.rms_norm(x, x.shape[-1:], weight, eps), or {_COMPILE}."),
    "layer_norm": (
        "LayerNorm",
        f"Call F.layer_norm(x, x.shape[-1:], weight, bias), or {_COMPILE}.",
    ),
    "rope": ("RoPE", "Call membench.rope(q, k, cos, sin), or wrap the rotation in torch.compile."),
    "gated": (
        "A gated activation",
        "Call membench.swiglu(gate, up) or geglu, or wrap it in torch.compile.",
    ),
    "activation": ("GELU", 'Call F.gelu(x, approximate="tanh"), or F.gelu(x) in place of erf.'),
    "loss": (
        "The loss",
        "Call membench.cross_entropy(logits, target), with no cast, or use torch.compile.",
    ),
    "attention": ("Attention", "Call F.scaled_dot_product_attention(q, k, v)."),
}
_HOLDERS = {
    "cudnn_plan": "cuDNN makes a plan for each new length. Call "
    "torch.backends.cuda.enable_cudnn_sdp(False), or keep the lengths fixed.",
    "allocator": "Record after a warm-up. If it stays, drop empty_cache() and set "
    "PYTORCH_ALLOC_CONF=expandable_segments:True.",
    "loader": "Load ahead: DataLoader(..., num_workers=8, pin_memory=True).",
    "compiler": "Record after a warm-up. If it stays, TORCH_LOGS=recompiles says why it compiles.",
    "holder": "Record after a warm-up. If it stays, move that work out of the step, or do it once.",
}
_SLOW_KERNELS = {
    "matmul": 'Join small products that share an input, or try torch.compile(mode="max-autotune").',
    "attention": "Try the other back ends, with torch.nn.attention.sdpa_kernel(...).",
    "convolution": "Set torch.backends.cudnn.benchmark = True, and pad channels to multiples of 8.",
    "compiled": 'Try torch.compile(mode="max-autotune"), or profile it for `membench explain`.',
    "optimizer": "Pass fused=True to the optimizer.",
}
_OTHER_SLOW_KERNEL = f"Keep its operands contiguous and of one dtype, or {_COMPILE}."
_ALIGNED_BYTES = 128  # 16 bytes are needed, and a whole cache line is faster still


class Advice(NamedTuple):
    evidence: str
    action: str

    def __str__(self) -> str:
        return f"{self.evidence} {self.action}"


def duration_text(microseconds: float) -> str:
    if abs(microseconds) < 100:
        return f"{significant(microseconds, 2)} us"
    return f"{significant(microseconds / 1e3, 3)} ms"


def distinct_shapes(shapes: Sequence[tuple[int, ...]], category: str = "") -> str:
    """The first few. A product keeps both of its factors."""
    return shapes_text(shapes[:3] if category == "matmul" else list(dict.fromkeys(shapes))[:3])


def place_text(fix: Fix) -> str:
    """Where most of it is, if the trace says."""
    place = next(iter(fix.places), None)
    return ", ".join(brief(part) for part in (place.module, place.line) if part) if place else ""


def _fusion(fix: Fix, took: str, shapes: str) -> Advice:
    if fix.code == "adam":
        evidence = f"Adam takes {took} in {counted(fix.count, 'op')}, each a pass over memory"
        return Advice(evidence, "Pass fused=True to the optimizer, or use membench.optim.")
    if fix.code == "chain":
        evidence = f"{counted(fix.count, 'more chain')} of ops on one shape: {took}, as in "
        return Advice(f"{evidence}{brief(fix.name)}{shapes}", f"To fuse them, {_COMPILE}.")
    name, action = _CHAINS[fix.code]
    ops, backward = fix.name.count(",") + 1, " with backward" * fix.facts["backward"]
    times = f", {fix.count:,} times" * (fix.count > 1)
    return Advice(f"{name} runs as {ops} ops{shapes}{times}: {took}{backward}", action)


def _idle(fix: Fix, took: str, name: str) -> Advice:
    if fix.cause == "sync":
        evidence = f"The GPU runs dry for {took} after {counted(fix.count, 'wait')} in {name}"
        if fix.code == "explicit":
            return Advice(evidence, "Remove the synchronize(), or wait on an event only if needed.")
        return Advice(
            evidence,
            "Keep the value on the GPU (torch.where, not if), read it every few steps, or copy "
            "pinned memory with non_blocking=True.",
        )
    if fix.code != "launches":
        evidence = f"The GPU waits {took} while the host is in {counted(fix.count, 'call')} of "
        return Advice(evidence + name, _HOLDERS[fix.code])
    most = listed([f"{brief(op, 32)} ({duration_text(us)})" for op, us in fix.facts["largest"][:2]])
    return Advice(
        f"The GPU waits for the host to launch work, most of all for {most}",
        'Replay a CUDA graph, as torch.compile(mode="reduce-overhead") does, or raise the batch.',
    )


def _advice(fix: Fix) -> Advice:
    took, name = duration_text(fix.time_us), brief(fix.name)
    shapes = f" on {distinct_shapes(fix.shapes)}" if fix.shapes else ""
    calls, kernel = f"{took} in {counted(fix.count, 'call')}", brief(fix.facts.get("kernel", ""))
    match fix.cause:
        case "fusion":
            return _fusion(fix, took, shapes)
        case "host" | "sync":
            return _idle(fix, took, name)
        case "alignment":
            size, unit = fix.facts["size"], _ALIGNED_BYTES // fix.facts["itemsize"]
            return Advice(
                f"Rows of {size:,} are not a multiple of 16 bytes: {calls}, as in {name}{shapes}, "
                f"which gets {kernel}",
                f"Pad that size to {-(-size // unit) * unit:,}; for a vocabulary, "
                f"model.resize_token_embeddings(pad_to_multiple_of={unit}).",
            )
        case "mask":
            shapes = shapes_text(fix.shapes[:1])
            return Advice(
                f"Attention on {shapes} is given a dense mask, so it skips nothing: {calls}",
                "If the mask is only causal, pass attn_mask=None, is_causal=True; for other "
                "patterns, use flex_attention.",
            )
        case "precision":
            return Advice(
                f"float32 products use no tensor cores: {calls}, as in {name}{shapes}",
                'Call torch.set_float32_matmul_precision("high") on Ampere or later, or use '
                'torch.autocast("cuda"). Both round more.',
            )
        case "transfer":
            pin = "Use pin_memory=True, and copy" if fix.code == "pageable" else "Copy"
            return Advice(
                f"Nothing computes during {calls} of {kernel}",
                f"{pin} on a side stream with non_blocking=True, or keep the data on the GPU.",
            )
        case "communication":
            return Advice(
                f"Nothing computes during {calls} of collectives, such as {kernel}",
                "A late rank lengthens them. Overlap them (async_op=True, DDP's "
                "bucket_cap_mb), or send less (bfloat16, no_sync()).",
            )
    if fix.code == "layout":
        return Advice(
            f"Convolutions transpose channels-first images, and norms are slow on them: {calls}",
            "Call .to(memory_format=torch.channels_last) on the model and on its input.",
        )
    times = fix.time_us / max(fix.time_us - fix.saving_us, 1)  # an absurd time may cancel to 0
    return Advice(
        f"{name} takes {times:.1f} times what a good kernel would: {calls}"
        + (f", most of all{shapes}" if shapes and fix.count > 1 else shapes),
        _SLOW_KERNELS.get(fix.code, _OTHER_SLOW_KERNEL),
    )


def advice_of(fix: Fix) -> Advice:
    evidence, action = _advice(fix)
    if fix.code == "attention" and fix.facts["itemsize"] == 4:
        action += ' It is fast only in 16 bits: use torch.autocast("cuda", torch.bfloat16).'
    action += " Or call membench.patch(model)." * bool(fix.patch)
    evidence += f", in {place}." if (place := place_text(fix)) else "."
    if fix.hidden_us > fix.saving_us / 10:
        is_all = fix.hidden_us > 0.95 * fix.saving_us
        hidden = "all" if is_all else duration_text(fix.hidden_us)
        evidence += f" A slow host could hide {hidden} of the saving."
    return Advice(evidence, action)
