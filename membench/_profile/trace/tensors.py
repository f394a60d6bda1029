"""An op's recorded arguments, as tensors and values."""

import math
import re
from functools import lru_cache
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple

import msgspec

from membench._profile.trace.events import Recorded

_DTYPES = {  # the C++ name -> torch's, and its size
    "float": ("float32", 4),
    "double": ("float64", 8),
    "c10::Half": ("float16", 2),
    "c10::BFloat16": ("bfloat16", 2),
    "c10::complex<float>": ("complex64", 8),
    "c10::complex<double>": ("complex128", 16),
    "bool": ("bool", 1),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    **dict.fromkeys(("short", "short int"), ("int16", 2)),
    "int": ("int32", 4),
    **dict.fromkeys(("long", "long int", "long long", "__int64"), ("int64", 8)),
}
_LARGEST = 2**62
_Size = Annotated[int, msgspec.Meta(ge=0, le=_LARGEST)]
_Sizes = Annotated[tuple[_Size, ...], msgspec.Meta(max_length=64)]
_decode_sizes = msgspec.json.Decoder(list[tuple[_Size | _Sizes, ...]], strict=False).decode
_decode_words = msgspec.json.Decoder(list[str]).decode


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # none in an old trace
    dtype: str
    itemsize: int

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """What a broadcast repeats is stored, and read, once."""
        pairs = zip_longest(self.shape, self.strides[: len(self.shape)], fillvalue=1)
        return self.itemsize * math.prod(size for size, stride in pairs if stride or not size)


class Operands(NamedTuple):
    """By their places among the op's arguments."""

    tensors: dict[int, Tensor]
    lists: dict[int, list[Tensor]]
    values: dict[int, str]

    @property
    def all(self) -> list[Tensor]:
        return [*self.tensors.values(), *(t for each in self.lists.values() for t in each)]

    @property
    def bytes(self) -> int:
        return sum(tensor.bytes for tensor in self.all)

    def without_first(self) -> "Operands":
        def shifted(places: dict[int, Any]) -> dict[int, Any]:
            return {place - 1: item for place, item in places.items() if place}

        return Operands(shifted(self.tensors), shifted(self.lists), shifted(self.values))

    def integers(self, place: int) -> list[int]:
        """KeyError where the trace lacks the value."""
        return [int(digits) for digits in re.findall(r"-?\d+", self.values[place])]

    def is_set(self, place: int) -> bool:
        return self.values.get(place, "0") not in ("False", "0")


def dtype_of(name: str) -> tuple[str, int] | None:
    return ("float8", 1) if name.startswith("c10::Float8") else _DTYPES.get(name)


def dtype_in(kernel: str) -> tuple[str, int] | None:
    """A list's dtype is not recorded, but torch's kernels for lists are named by theirs."""
    if found := re.search(r"OpaqueType<(\d{1,2})u?>", kernel):
        return "", int(found[1])
    found = re.search(rf"[<,] ?({'|'.join(_DTYPES)})[,>]", kernel.partition("Functor")[2] or kernel)
    return found and dtype_of(found[1])


@lru_cache(2**14)
def operands_of(recorded: Recorded, list_dtype: tuple[str, int] | None) -> Operands | None:
    try:
        dims, strides = (_decode_sizes(raw or b"[]") for raw in (recorded.dims, recorded.strides))
        types, values = (_decode_words(raw or b"[]") for raw in (recorded.types, recorded.values))
    except (msgspec.DecodeError, RecursionError):
        return None
    operands = Operands({}, {}, {place: value for place, value in enumerate(values) if value})
    for place, (sizes, name) in enumerate(zip(dims, types, strict=False)):
        if dtype := dtype_of(name):
            steps = strides[place] if place < len(strides) else ()
            shape, steps = (tuple(n for n in ns if isinstance(n, int)) for ns in (sizes, steps))
            operands.tensors[place] = Tensor(shape, steps, *dtype)
        elif name == "TensorList" and list_dtype and sizes:
            shapes = (shape for shape in sizes if isinstance(shape, tuple))
            operands.lists[place] = [Tensor(shape, (), *list_dtype) for shape in shapes]
    return operands if all(tensor.numel <= _LARGEST for tensor in operands.all) else None
