"""Which kind of work an op or a kernel does, and which rule gives its cost."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from membench._profile.trace import memory_costs as memory
from membench._profile.trace import own_costs as own
from membench._profile.trace import product_costs as products
from membench._profile.trace.cost import Cost
from membench._profile.trace.events import Activity
from membench._profile.trace.tensors import Operands

_Rule = Callable[[str, Operands], Cost | None]

# The first that matches the whole of an op's name, without its `aten::`.
_OPS: Sequence[tuple[str, str, _Rule | None]] = (
    (r"(add|badd)?b?mm_?|(add)?mv_?|dot", "matmul", products.matmul),
    (r"_addmm_activation|_(scaled|int)_mm", "matmul", products.matmul),
    (r"\w*_(cudnn|flash|efficient)_attention\w*", "attention", products.attention),
    (r"convolution_backward", "convolution", products.convolution_backward),
    (r"\w*(convolution|conv_depthwise|conv[123]d)\w*", "convolution", products.convolution),
    (r"\w*(layer|group|batch|rms)_norm\w*", "norm", memory.rowwise),
    (r"_(log_)?softmax(_backward_data)?", "softmax", memory.rowwise),
    (r"nll_loss(2d)?_(forward|backward)", "loss", memory.likelihood),
    (r"embedding_dense_backward", "embedding", memory.lookup_backward),
    (r"embedding|index_select|gather", "embedding", memory.lookup),
    (r"_foreach_\w+|_amp_foreach_\w+", "elementwise", None),
    (r"_fused_(adamw?|sgd|adagrad)_", "optimizer", None),
    (r"copy_", "copy", memory.copy),
    (r"_?cat", "copy", memory.concatenation),
    (r"(fill|zero|uniform|normal|bernoulli|random|exponential)_", "elementwise", memory.fill),
    (r"native_dropout", "elementwise", memory.dropout),
    (r"glu_backward", "elementwise", None),
    (r"topk|sort|kthvalue", "other", None),
    (r"cum(sum|prod)", "reduction", memory.rowwise),
    (r"sum|mean|prod|a?m(ax|in)|argm(ax|in)|any|all", "reduction", memory.reduction),
    (r"(var|std)(_mean)?|(linalg_vector_)?norm", "reduction", memory.reduction),
    (r"\w*(pool|upsample)\w*[123]d\w*", "pooling", memory.resampling),
    (r"triton_(poi|red|per)_.*", "compiled", memory.inductor),
    (r"membench::\w+_norm(_backward)?", "norm", own.operator),
    (r"membench::_?softmax(_backward)?", "softmax", own.operator),
    (r"membench::_?cross_entropy(_backward)?", "loss", own.operator),
    (r"membench::(reduction_sum|dot)", "reduction", own.operator),
    (r"membench::(copy|transpose)", "copy", own.operator),
    (r"membench::(\w+_after_)?matmul", "matmul", own.operator),
    (r"membench::qkv", "matmul", own.qkv),
    (r"membench::_?attention(_saving|_backward)?", "attention", own.attention),
    (r"membench::(?!_normed_matmul)\w+", "elementwise", own.operator),
)
# For a kernel whose op is not known, or not torch's: the first that its name holds.
_KERNELS = {
    "triton_(poi|red|per)_": "compiled",
    "attention|attn|flash|fmha|sdpa|mb::(attend_|go_back)": "attention",
    "conv(?!ert)|[dw]grad|fprop|scudnn|winograd": "convolution",
    "gemm|gemv|nvjet|^cijk_|matmul|bmm|xmma|splitkreduce|triton_tem_|mb::multiply": "matmul",
    "(layer|group|batch|rms)_?norm|bn_[fb]w": "norm",
    "cross_entropy|nll_loss": "loss",
    "softmax": "softmax",
    "adam|sgd": "optimizer",
    "embedding(?<!rotary_embedding)|gather|indexselect": "embedding",
    "copy": "copy",
    "reduce": "reduction",
    "elementwise|multi_tensor_apply|rotary|rope|silu|gelu|glu|act_and_mul": "elementwise",
}
_COLLECTIVE = re.compile(
    r"^[nr]ccl|msccl|all_?(reduce|gather|to_?all)|reduce_?scatter|cross_device"
)
_ELEMENTWISE_KERNEL = re.compile(
    r"native::(vectorized_|unrolled_)?elementwise_kernel(?!_with_index)"
)


@lru_cache(2**14)
def lane_of(kind: str, name: str) -> str:
    """Work that can go on beside the GPU's computing, or else "compute"."""
    if kind == "kernel":
        return "communication" if _COLLECTIVE.search(name.lower()) else "compute"
    return "transfer" if re.search("HtoD|DtoH|PtoP|Host", name) else "compute"


@lru_cache(2**14)
def _row_of(op: str, kernel: str) -> tuple[str, _Rule | None]:
    name = op.removeprefix("aten::")
    for pattern, category, rule in _OPS:
        if re.fullmatch(pattern, name):
            return category, rule
    if name != op and _ELEMENTWISE_KERNEL.search(kernel):
        return "elementwise", memory.elementwise
    if kernel.startswith(("Memcpy", "Memset")):
        return "copy", None
    words = kernel[:200].lower()
    return next((c for pattern, c in _KERNELS.items() if re.search(pattern, words)), "other"), None


def category_of(op: str, kernel: str) -> str:
    return _row_of(own.OPS_OF_WRITERS.get(op, op), kernel)[0]


def cost_of(op: str, given: Operands, kernel: str, kernels: Sequence[Activity]) -> Cost | None:
    """None if there is no rule, or the arguments are not those that it knows."""
    if op in own.OPS_OF_WRITERS:
        op, given = own.OPS_OF_WRITERS[op], given.without_first()
    name, (_, rule) = op.removeprefix("aten::"), _row_of(op, kernel)
    try:
        if name != op and "multi_tensor_apply" in kernel:
            cost: Cost | None = memory.over_lists(name, given, kernels)
        else:
            cost = rule(name, given) if rule else None
    except (LookupError, ValueError, TypeError, ArithmeticError):
        return None
    return cost if cost and 0 < cost.bytes < 2**80 and 0 <= cost.flops < 2**100 else None
