"""Arrays and streams that speak a Python-level protocol: CuPy, JAX, and any other that exports
DLPack or ``__cuda_array_interface__``. The extension calls these; they import no library."""

import math
import os
import sys
from types import SimpleNamespace
from typing import Any

import numpy

from membench import _core

_HOST_DEVICE_TYPES = (1, 3)
_LEGACY_STREAM = 1  # both protocols keep 0 from meaning the default stream


def is_a(value: object, module: str, kind: str) -> bool:
    found = getattr(sys.modules.get(module), kind, None)
    return isinstance(found, type) and isinstance(value, found)


def dtype_name(dtype: Any) -> str:
    if is_a(dtype, "torch", "dtype"):
        return str(dtype).removeprefix("torch.")
    try:
        return str(numpy.dtype(dtype))
    except (TypeError, ValueError):
        raise TypeError(f"dtype must be a name such as 'float32', not {dtype!r}") from None


def stream_handle(stream: Any) -> object:
    if hasattr(stream, "__cuda_stream__"):
        answer = stream.__cuda_stream__
        return (answer() if callable(answer) else answer)[1]
    if is_a(stream, "torch", "Stream") and not hasattr(stream, "cuda_stream"):
        if stream.device.type != "cuda":
            raise ValueError(f"stream is on {stream.device}; it must be a CUDA stream")
        fields = {key: getattr(stream, key) for key in ("stream_id", "device_index", "device_type")}
        stream = sys.modules["torch"].cuda.Stream(**fields)
    return getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))


def has_tangent(tensor: Any) -> bool:
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def why_watched(tensor: Any) -> str:
    """What would silently miss a kernel's work on this tensor; empty if nothing would."""
    torch, fx = sys.modules["torch"], sys.modules.get("torch.fx.experimental.proxy_tensor")
    if torch.jit.is_tracing() or (fx and fx.get_proxy_mode()):
        return "is being traced (by jit.trace, make_fx or export), which would miss this use of it"
    if is_a(tensor, "torch._subclasses", "FakeTensor"):
        return "is a fake tensor, with no memory of its own"
    if has_tangent(tensor):
        return "has a forward-mode tangent, which this kernel would drop"
    return ""


def _torch_stream(device: int) -> int:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return 0
    # The public call builds a Stream object, which costs more than a launch.
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return int(quick(device) if quick else torch.cuda.current_stream(device).cuda_stream)


def _cupy_stream(device: int) -> int:
    cupy = sys.modules.get("cupy")
    return int(cupy.cuda.get_current_stream(device).ptr) if cupy else 0


def _named_stream(array: Any) -> int:
    try:
        return int(array.__cuda_array_interface__["stream"] or 0)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return 0  # DLPack may still serve, and if not, `export` says why


def current_stream(device: int, arrays: list[Any]) -> int:
    """The stream of the first array that has one. Failing that, for raw pointers on `device`, the
    one that the program made current in torch or CuPy."""
    for array in arrays:
        if is_a(array, "jax", "Array"):
            continue
        if is_a(array, "cupy", "ndarray"):
            return _cupy_stream(array.device.id)
        if is_a(array, "torch", "Tensor"):
            if array.is_cuda:
                return _torch_stream(array.device.index)
        elif stream := _named_stream(array):
            return stream
    return (_torch_stream(device) or _cupy_stream(device)) if device >= 0 else 0


def _from_dlpack(array: Any, stream: int) -> object:
    on_host = array.__dlpack_device__()[0] in _HOST_DEVICE_TYPES
    consumer = None if on_host else stream or _LEGACY_STREAM
    try:
        return array.__dlpack__(stream=consumer, max_version=(1, 0))
    except TypeError:  # it predates DLPack 1.0
        return array.__dlpack__(stream=consumer)


def _from_array_interface(interface: dict[str, Any], stream: int) -> _core.view:
    if interface.get("mask") is not None:
        raise ValueError("it has a mask, which would be ignored")
    if interface.get("stream") == 0:
        raise ValueError("its __cuda_array_interface__ names stream 0, which is not allowed")
    dtype = numpy.dtype(interface["typestr"])
    if str(dtype) not in _core.DTYPES:
        raise TypeError(f"it has dtype {dtype}; it must be float32, float16 or float64")
    shape = tuple(interface["shape"])
    step = dtype.itemsize
    for length, stride in zip(shape[::-1], (interface.get("strides") or ())[::-1], strict=False):
        if length > 1 and stride != step and 0 not in shape:
            raise ValueError("it is not contiguous; pass a row-major array")
        step *= length
    array = _core.view(interface["data"][0], shape, str(dtype))
    producer = interface.get("stream")
    if producer and array.device == "cpu":  # mapped memory: the host will do the work, at once
        _core.synchronize((_core.current_gpu(), producer))
    elif producer and producer != (stream or _LEGACY_STREAM):
        _core.synchronize((array.__dlpack_device__()[1], producer))
    return array


def export(array: Any, name: str, stream: int) -> tuple[object, bool, bool]:
    """A capsule or view, ready for `stream`; whether it is read-only; whether to wait for the op.

    JAX arrays are immutable, and JAX may reuse their memory without regard to our stream."""
    try:
        if is_a(array, "torch", "Tensor") and (reason := why_watched(array)):
            raise ValueError(f"it {reason}")
        if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
            is_jax = is_a(array, "jax", "Array")
            return _from_dlpack(array, stream), is_jax, is_jax
        interface = getattr(array, "__cuda_array_interface__", None)
        if interface is not None:
            return _from_array_interface(interface, stream), bool(interface["data"][1]), False
    except _core.DeviceError:
        raise
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError, AttributeError) as error:
        kind = TypeError if isinstance(error, TypeError | AttributeError) else ValueError
        cause = f"its interface lacks {error}" if isinstance(error, KeyError) else error
        raise kind(f"{name} cannot be used: {cause}") from error
    raise TypeError(
        f"{name} must be a torch, CuPy, JAX or NumPy array, a membench.view or an integer "
        f"address, not {type(array).__name__}"
    )


def _as_cupy_stream(cupy: Any, handle: int) -> Any:
    if hasattr(cupy.cuda.Stream, "from_external"):  # CuPy 14 deprecates the other way
        return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    return cupy.cuda.ExternalStream(handle)


def new_output(like: Any, shape: tuple[int, ...], dtype: str, stream: int) -> object:
    """An empty array of `like`'s kind, or None if its library must `adopt` a filled one.

    A pool hands out memory that is free in one stream's order only, so it is asked on `stream`."""
    if is_a(like, "torch", "Tensor"):
        torch = sys.modules["torch"]
        own = None
        if like.is_cuda and stream <= _LEGACY_STREAM:
            own = torch.cuda.default_stream(like.device)
        elif like.is_cuda:
            own = torch.cuda.ExternalStream(stream, like.device)
        with torch.cuda.stream(own):
            return like.new_empty(shape, dtype=getattr(torch, dtype))
    if is_a(like, "cupy", "ndarray"):
        cupy = sys.modules["cupy"]
        kind = like.dtype if str(like.dtype) == dtype else dtype
        with like.device:
            if stream == _cupy_stream(like.device.id):
                return cupy.empty(shape, kind)
            with _as_cupy_stream(cupy, stream):
                return cupy.empty(shape, kind)
    if not hasattr(like, "__array_namespace__"):
        raise TypeError(f"out is needed: membench cannot make a new {type(like).__name__}")
    return None


def adopt(like: Any, filled: _core.view) -> object:
    return like.__array_namespace__().from_dlpack(filled)


def slices(array: Any, heads: int, key_heads: int | None) -> tuple[object, ...]:
    """qkv's output, as q, k and v."""
    if key_heads:
        return array[:, :heads], array[:, heads:-key_heads], array[:, -key_heads:]
    if not isinstance(array, _core.view):
        return tuple(array)
    count, *shape = array.shape
    step = math.prod(shape) * _core.DTYPES[array.dtype]["size"]
    return tuple(_core.window(array, i * step, shape, array.dtype) for i in range(count))


def fresh_seed() -> int:
    """From torch's generator where there is one, so that `torch.manual_seed` repeats a run."""
    if torch := sys.modules.get("torch"):
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    return int.from_bytes(os.urandom(8))


class _Lender:
    def __init__(self, memory: _core.view) -> None:
        self._memory = memory
        size = math.prod(memory.shape) * _core.DTYPES[memory.dtype]["size"]
        self.__array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (memory.address, False),
            "version": 3,
        }


def as_numpy_bytes(memory: _core.view) -> Any:
    """It keeps the view alive. Not by DLPack, whose arrays older NumPy makes read-only."""
    return numpy.asarray(_Lender(memory))
