"""Where any library's array lies in memory, and how to make one like it somewhere else."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy

from membench import _core
from membench._base.interop import as_numpy_bytes, dtype_name, is_a
from membench._machine.devices import HOST


@dataclass(frozen=True)
class Layout:
    owner: Any = field(compare=False)  # keeps the memory alive
    device: int
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int
    dtype: str

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def span(self) -> tuple[int, int]:
        """From its lowest byte to just past its highest."""
        if not self.numel:
            return self.address, self.address
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return self.address + low, self.address + high + self.itemsize

    @property
    def distinct_bytes(self) -> int:
        """A broadcast element counts once."""
        count = math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)
        return min(count * self.itemsize, self.span[1] - self.span[0])

    @property
    def is_dense(self) -> bool:
        """Its elements fill its span, with no gaps."""
        return self.span[1] - self.span[0] == self.numel * self.itemsize

    @property
    def is_jax(self) -> bool:
        return is_a(self.owner, "jax", "Array")

    @property
    def is_writable(self) -> bool:
        if isinstance(self.owner, numpy.ndarray):
            return bool(self.owner.flags.writeable)
        return not self.is_jax

    @property
    def is_pinned(self) -> bool:
        return (
            self.device == HOST and is_a(self.owner, "torch", "Tensor") and self.owner.is_pinned()
        )

    def disowned(self) -> "Layout":
        """Its description alone, which holds no memory."""
        return replace(self, owner=None)

    def first_elements(self, count: int) -> list["Layout"]:
        """Along its longest axis."""
        length, stride = max(zip(self.shape, self.strides, strict=True), default=(1, 0))
        return [
            replace(self, address=self.address + index * stride, shape=(), strides=())
            for index in range(min(count, length))
        ]


def _row_major(owner: Any, device: int, address: int, itemsize: int) -> Layout:
    shape = tuple(owner.shape)
    strides = tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Layout(owner, device, address, shape, strides, itemsize, str(owner.dtype))


def _locate_tensor(tensor: Any) -> Layout:
    torch = sys.modules["torch"]
    if (
        type(tensor) not in (torch.Tensor, torch.nn.Parameter)
        or tensor.layout != torch.strided
        or tensor.device.type not in ("cpu", "cuda")
        or any((tensor.is_quantized, tensor.is_nested, tensor.is_neg(), tensor.is_conj()))
    ):
        raise TypeError("only plain, dense cpu and cuda tensors can be copied and checked")
    size = tensor.element_size()
    return Layout(
        tensor,
        tensor.device.index if tensor.is_cuda else HOST,
        tensor.data_ptr(),
        tuple(tensor.shape),
        tuple(size * stride for stride in tensor.stride()),
        size,
        dtype_name(tensor.dtype),
    )


def _strided(array: Any, device: int, address: int) -> Layout:
    return Layout(
        array, device, address, array.shape, array.strides, array.itemsize, str(array.dtype)
    )


def locate(value: Any) -> Layout | None:
    """None for what is not an array."""
    if is_a(value, "torch", "Tensor"):
        return _locate_tensor(value)
    if isinstance(value, numpy.ndarray):
        if value.dtype.hasobject or hasattr(value, "mask") or not value.flags.aligned:
            raise TypeError(
                "object, masked and unaligned NumPy arrays cannot be copied and checked"
            )
        return _strided(value, HOST, value.ctypes.data)
    if is_a(value, "cupy", "ndarray"):
        return _strided(value, value.device.id, value.data.ptr)
    if is_a(value, "jax", "Array"):
        place, *others = value.block_until_ready().devices()
        if others:
            raise TypeError("a JAX array that spans several devices cannot be measured")
        device = HOST if place.platform == "cpu" else place.local_hardware_id
        return _row_major(value, device, value.unsafe_buffer_pointer(), value.dtype.itemsize)
    if isinstance(value, _core.view):
        device = HOST if value.device == "cpu" else value.__dlpack_device__()[1]
        return _row_major(value, device, value.address, _core.DTYPES[value.dtype]["size"])
    if hasattr(type(value), "__dlpack__") or hasattr(type(value), "__cuda_array_interface__"):
        raise TypeError(
            f"a {type(value).__name__} cannot be copied; pass a torch, CuPy, JAX or NumPy array"
        )
    return None


def rebuilder(memory: _core.view) -> Callable[[Layout, int], Any]:
    """Gives a function that makes an array like another, at an offset into `memory`.

    Tensors made by one such function share a storage, as their models' memory overlapped."""
    storages: list[Any] = []

    def rebuild(like: Layout, offset: int) -> Any:
        model = like.owner
        if isinstance(model, _core.view):
            return _core.window(memory, offset, like.shape, like.dtype)
        if isinstance(model, numpy.ndarray):
            array = numpy.ndarray(
                like.shape, model.dtype, as_numpy_bytes(memory), offset, like.strides
            )
            array.flags.writeable = model.flags.writeable
            return array.view(type(model))
        if is_a(model, "cupy", "ndarray"):
            cupy = sys.modules["cupy"]
            with model.device:
                owned = cupy.cuda.UnownedMemory(
                    memory.address, 8 * memory.shape[0], memory, like.device
                )
                return cupy.ndarray(
                    like.shape, model.dtype, cupy.cuda.MemoryPointer(owned, offset), like.strides
                )
        torch = sys.modules["torch"]
        if not storages:
            storages.append(torch.from_dlpack(memory).untyped_storage())
        tensor = torch.empty(0, dtype=model.dtype, device=model.device)
        tensor.set_(storages[0], offset // like.itemsize, like.shape, model.stride())
        if isinstance(model, torch.nn.Parameter):
            tensor = torch.nn.Parameter(tensor, model.requires_grad)
        if model.is_leaf and model.grad is not None:
            tensor.grad = model.grad.detach().clone()
        return tensor.requires_grad_(model.requires_grad)

    return rebuild
