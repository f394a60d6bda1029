"""The costs of torch's ops that memory bounds: each input is read once, each output written."""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest

from membench._profile.trace.cost import Cost, table_cost
from membench._profile.trace.events import Activity
from membench._profile.trace.tensors import Operands, Tensor, dtype_in

_COMPARISON = "eq|ne|lt|le|gt|ge|logical_.*|is(nan|inf|neginf|posinf|finite)"
_BINARY = re.compile(
    r"add|r?sub|mul|div|true_divide|floor_divide|pow|(max|min)imum|f(max|min|mod)|remainder|atan2"
    r"|bitwise_(and|or|xor|\w+_shift)|__i?(and|or|xor|[lr]shift)_|masked_fill|_masked_scale"
    r"|xlogy|logaddexp2?|hypot|copysign|ldexp|nextafter|heaviside|gcd|lcm|igammac?|_prelu_kernel"
    rf"|special_(xlog1py|zeta|\w+_polynomial_\w+)|(mse|huber|smooth_l1)_loss|{_COMPARISON}"
)
_OF_ANY_ARITY = re.compile(r"where|addc(mul|div)|lerp|clamp.*|binary_cross_entropy|.*_backward")
_INDEX_BYTES = 8
_CHUNK = 65536  # the elements that a block of torch's kernels for lists takes
_MOST_UNROLLED = 8  # loads from one array for an element, in a kernel of Inductor's


def _writing(read: int, numel: int, itemsize: int, flops: int = 0) -> Cost:
    return Cost(read + numel * itemsize, flops, numel, itemsize)


def _broadcast_numel(tensors: Sequence[Tensor]) -> int:
    axes = zip_longest(*(reversed(tensor.shape) for tensor in tensors), fillvalue=1)
    return math.prod(max(sizes) if all(sizes) else 0 for sizes in axes)


def elementwise(name: str, given: Operands) -> Cost:
    plain, tensors = name.removesuffix("_"), list(given.tensors.values())
    if not _OF_ANY_ARITY.fullmatch(plain):  # a tensor after the inputs is `out`
        tensors = tensors[: 2 if _BINARY.fullmatch(plain) else 1]
    widest = max(tensors, key=lambda t: ("float" in t.dtype, bool(t.shape), t.itemsize))
    itemsize = 1 if re.fullmatch(_COMPARISON, name) else widest.itemsize
    numel = _broadcast_numel(tensors) // (2 if name == "glu" else 1)
    read = sum(tensor.bytes for tensor in tensors if tensor.shape)
    return _writing(read, numel, itemsize if plain == name else tensors[0].itemsize, numel)


def fill(name: str, given: Operands) -> Cost:
    return _writing(0, given.all[0].numel, given.all[0].itemsize)


def copy(name: str, given: Operands) -> Cost:
    return _writing(given.tensors[1].bytes, given.tensors[0].numel, given.tensors[0].itemsize)


def concatenation(name: str, given: Operands) -> Cost:
    parts = given.lists[0]
    return _writing(sum(t.bytes for t in parts), sum(t.numel for t in parts), parts[0].itemsize)


def dropout(name: str, given: Operands) -> Cost:
    x = given.tensors[0]
    return _writing(x.bytes + x.numel, x.numel, x.itemsize, x.numel)  # and a byte of mask each


def reduction(name: str, given: Operands) -> Cost:
    x, place = given.tensors[0], 2 if "norm" in name else 1
    axes = given.integers(place) if place in given.values else []
    if name in ("sum", "mean", "prod") and not given.values.get(1, "").startswith("["):
        axes = []  # that integer is a dtype
    kept = [size for axis, size in enumerate(x.shape) if not {axis, axis - len(x.shape)} & {*axes}]
    itemsize = _INDEX_BYTES if name.startswith("arg") else x.itemsize
    return _writing(x.bytes, math.prod(kept) if axes else 1, itemsize, x.numel)


def rowwise(name: str, given: Operands) -> Cost:
    """Norms, softmaxes and scans, and their gradients: the result has the first input's size."""
    x = given.tensors[0]
    op = "rms_norm" if "rms" in name else "layer_norm" if "norm" in name else "softmax"
    flops = x.numel * (1 if name.startswith("cum") else table_cost(op, (1, 1))[1])
    is_widened = name.endswith("softmax") and given.is_set(2)  # half_to_float
    narrowest = min(t.itemsize for t in given.all if t.numel == x.numel)
    return _writing(given.bytes, x.numel, 4 if is_widened else narrowest, flops)


def likelihood(name: str, given: Operands) -> Cost:
    """One score of each row is read, or written: another op zeroes the rest of the gradient."""
    scores, targets = (given.tensors[place + ("backward" in name)] for place in range(2))
    return Cost(targets.bytes + targets.numel * scores.itemsize, 0, 1, scores.itemsize)


def lookup(name: str, given: Operands) -> Cost:
    table, indices = given.tensors[0], given.tensors[1 if name == "embedding" else 2]
    numel = indices.numel
    if name != "gather":
        numel *= table.numel // table.shape[given.integers(1)[0] if 1 in given.values else 0]
    return _writing(indices.bytes + min(numel * table.itemsize, table.bytes), numel, table.itemsize)


def lookup_backward(name: str, given: Operands) -> Cost:
    """The op that zeroes the table's gradient is counted apart; here only rows are written."""
    gradient, indices = given.tensors[0], given.tensors[1]
    rows = min([indices.numel, *(given.integers(2) if 2 in given.values else ())])
    return _writing(given.bytes, rows * gradient.shape[-1], gradient.itemsize, gradient.numel)


def resampling(name: str, given: Operands) -> Cost:
    """Pools and upsampling."""
    x = given.tensors[0]
    if "backward" in name:
        if "upsample" in name:
            return _writing(x.bytes, math.prod(given.integers(2)), x.itemsize)
        indices = x.numel * _INDEX_BYTES * ("max" in name)
        return _writing(x.bytes + indices, given.tensors[1].numel, x.itemsize)
    axes = int(re.findall(r"(\d)d", name)[0])
    sizes = (given.integers(1) * axes)[:axes]
    if "adaptive" not in name and "upsample" not in name:
        strides, pads = (given.integers(2) or sizes) * axes, given.integers(3) * axes
        windows = zip(x.shape[-axes:], sizes, strides, pads, strict=False)
        sizes = [(size + 2 * pad - taps) // stride + 1 for size, taps, stride, pad in windows]
    numel = math.prod([*x.shape[:-axes], *sizes])
    return _writing(x.bytes + numel * _INDEX_BYTES * ("indices" in name), numel, x.itemsize)


def inductor(name: str, given: Operands) -> Cost:
    """Its arguments are its arrays, then its loops' lengths. A far larger array is indexed."""
    lengths = [int(value) for value in given.values.values() if value.isdecimal()]
    work = math.prod(lengths[-1 if name.startswith("triton_poi") else -2 :]) if lengths else None
    moved = [
        work * t.itemsize if work and t.numel > _MOST_UNROLLED * work else t.bytes
        for t in given.all
    ]
    return Cost(sum(moved), 0, max(t.numel for t in given.all), given.all[0].itemsize)


def over_lists(name: str, given: Operands, kernels: Sequence[Activity]) -> Cost:
    """torch records no shapes for long lists, but a kernel's blocks tell its elements."""
    kernels = [kernel for kernel in kernels if "multi_tensor_apply" in kernel.name]
    _, itemsize = dtype_in(kernels[0].name) or ("", 0)
    lists = int(re.findall(r"Metadata<(?:[\w:]+, )?(\d)>", kernels[0].name)[0])
    exact = sum(tensor.numel for tensor in given.lists.get(0, ()))
    numel = exact or _CHUNK * sum(kernel.size for kernel in kernels)
    passes, flops = lists + (name.endswith("_") and not re.search("copy|zero", name)), 1
    if name.startswith("_fused"):  # all but the gradients are written too
        passes, flops = 2 * lists - 1, table_cost("adam", *[(1,)] * 4)[1] if "adam" in name else 1
    return Cost(passes * numel * itemsize, flops * numel, numel, itemsize, is_rounded_up=not exact)
