from collections.abc import Callable, Sequence
from typing import (
    Any,
    Literal,
    Self,
    SupportsFloat,
    SupportsIndex,
    TypedDict,
    TypeVar,
    Unpack,
    final,
    overload,
)

_Array = TypeVar("_Array")
_Shape = SupportsIndex | Sequence[SupportsIndex]
_Queue = tuple[int, int]
_Strided = tuple[int, Sequence[int], str | int]

class _Launch(TypedDict, total=False):
    stream: object
    variant: str | None

class _Options(_Launch, total=False):
    numel: SupportsIndex | None
    dtype: object

_Activation = Literal["relu", "gelu", "gelu_tanh", "silu"] | None

class _Product(_Launch, total=False):
    accumulate: bool
    tf32: bool
    constant_b: bool

class _Projection(_Launch, total=False):
    key_heads: SupportsIndex | None
    tf32: bool

class _Attention(_Launch, total=False):
    key_range: object

class DeviceError(RuntimeError): ...

@final
class view:
    def __new__(cls, address: SupportsIndex, shape: _Shape, dtype: object) -> Self: ...
    @property
    def address(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@overload
def copy(x: _Array, out: None = None, **options: Unpack[_Options]) -> _Array: ...
@overload
def copy(x: object, out: _Array, **options: Unpack[_Options]) -> _Array: ...
@overload
def scale(
    x: _Array, alpha: SupportsFloat, out: None = None, **options: Unpack[_Options]
) -> _Array: ...
@overload
def scale(x: object, alpha: SupportsFloat, out: _Array, **options: Unpack[_Options]) -> _Array: ...
@overload
def vector_add(a: _Array, b: object, out: None = None, **options: Unpack[_Options]) -> _Array: ...
@overload
def vector_add(a: object, b: object, out: _Array, **options: Unpack[_Options]) -> _Array: ...
@overload
def triad(
    a: _Array, b: object, alpha: SupportsFloat, out: None = None, **options: Unpack[_Options]
) -> _Array: ...
@overload
def triad(
    a: object, b: object, alpha: SupportsFloat, out: _Array, **options: Unpack[_Options]
) -> _Array: ...
@overload
def reduction_sum(x: _Array, out: None = None, **options: Unpack[_Options]) -> _Array: ...
@overload
def reduction_sum(x: object, out: _Array, **options: Unpack[_Options]) -> _Array: ...
@overload
def dot(a: _Array, b: object, out: None = None, **options: Unpack[_Options]) -> _Array: ...
@overload
def dot(a: object, b: object, out: _Array, **options: Unpack[_Options]) -> _Array: ...
@overload
def layer_norm(
    x: _Array,
    weight: object = None,
    bias: object = None,
    eps: SupportsFloat = 1e-5,
    out: None = None,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def layer_norm(
    x: object,
    weight: object = None,
    bias: object = None,
    eps: SupportsFloat = 1e-5,
    *,
    out: _Array,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def rms_norm(
    x: _Array,
    weight: object = None,
    eps: SupportsFloat = 1e-6,
    out: None = None,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def rms_norm(
    x: object,
    weight: object = None,
    eps: SupportsFloat = 1e-6,
    *,
    out: _Array,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def add_rms_norm(
    x: _Array,
    residual: object,
    weight: object = None,
    eps: SupportsFloat = 1e-6,
    out: None = None,
    **options: Unpack[_Launch],
) -> tuple[_Array, _Array]: ...
@overload
def add_rms_norm(
    x: object,
    residual: object,
    weight: object = None,
    eps: SupportsFloat = 1e-6,
    *,
    out: tuple[_Array, _Array],
    **options: Unpack[_Launch],
) -> tuple[_Array, _Array]: ...
@overload
def add_layer_norm(
    x: _Array,
    residual: object,
    weight: object = None,
    bias: object = None,
    eps: SupportsFloat = 1e-5,
    out: None = None,
    **options: Unpack[_Launch],
) -> tuple[_Array, _Array]: ...
@overload
def add_layer_norm(
    x: object,
    residual: object,
    weight: object = None,
    bias: object = None,
    eps: SupportsFloat = 1e-5,
    *,
    out: tuple[_Array, _Array],
    **options: Unpack[_Launch],
) -> tuple[_Array, _Array]: ...
@overload
def swiglu(gate: _Array, up: object, out: None = None, **options: Unpack[_Launch]) -> _Array: ...
@overload
def swiglu(gate: object, up: object, *, out: _Array, **options: Unpack[_Launch]) -> _Array: ...
@overload
def geglu(
    gate: _Array,
    up: object,
    approximate: Literal["none", "tanh"] = "none",
    out: None = None,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def geglu(
    gate: object,
    up: object,
    approximate: Literal["none", "tanh"] = "none",
    *,
    out: _Array,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def rope(
    q: _Array, k: object, cos: object, sin: object, out: None = None, **options: Unpack[_Launch]
) -> tuple[_Array, _Array]: ...
@overload
def rope(
    q: object,
    k: object,
    cos: object,
    sin: object,
    *,
    out: tuple[_Array, _Array],
    **options: Unpack[_Launch],
) -> tuple[_Array, _Array]: ...
@overload
def cross_entropy(
    logits: _Array,
    target: object,
    ignore_index: SupportsIndex = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: SupportsFloat = 0.0,
    out: None = None,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def cross_entropy(
    logits: object,
    target: object,
    ignore_index: SupportsIndex = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: SupportsFloat = 0.0,
    *,
    out: _Array,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def softmax(x: _Array, out: None = None, **options: Unpack[_Launch]) -> _Array: ...
@overload
def softmax(x: object, out: _Array, **options: Unpack[_Launch]) -> _Array: ...
@overload
def bias_gelu(
    x: _Array,
    bias: object,
    approximate: Literal["none", "tanh"] = "none",
    out: None = None,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def bias_gelu(
    x: object,
    bias: object,
    approximate: Literal["none", "tanh"] = "none",
    *,
    out: _Array,
    **options: Unpack[_Launch],
) -> _Array: ...
@overload
def transpose(x: _Array, out: None = None, **options: Unpack[_Launch]) -> _Array: ...
@overload
def transpose(x: object, out: _Array, **options: Unpack[_Launch]) -> _Array: ...
@overload
def matmul(
    a: _Array,
    b: object,
    bias: object = None,
    activation: _Activation = None,
    out: None = None,
    **options: Unpack[_Product],
) -> _Array: ...
@overload
def matmul(
    a: object,
    b: object,
    bias: object = None,
    activation: _Activation = None,
    *,
    out: _Array,
    **options: Unpack[_Product],
) -> _Array: ...
@overload
def qkv(
    x: _Array,
    weight: object,
    bias: object = None,
    heads: SupportsIndex = ...,
    out: None = None,
    **options: Unpack[_Projection],
) -> tuple[_Array, _Array, _Array]: ...
@overload
def qkv(
    x: object,
    weight: object,
    bias: object = None,
    heads: SupportsIndex = ...,
    *,
    out: _Array,
    **options: Unpack[_Projection],
) -> tuple[_Array, _Array, _Array]: ...
@overload
def attention(
    q: _Array,
    k: object,
    v: object,
    causal: bool | Literal["last"] = False,
    scale: SupportsFloat | None = None,
    dropout: SupportsFloat = 0.0,
    seed: SupportsIndex | None = None,
    out: None = None,
    **options: Unpack[_Attention],
) -> _Array: ...
@overload
def attention(
    q: object,
    k: object,
    v: object,
    causal: bool | Literal["last"] = False,
    scale: SupportsFloat | None = None,
    dropout: SupportsFloat = 0.0,
    seed: SupportsIndex | None = None,
    *,
    out: _Array,
    **options: Unpack[_Attention],
) -> _Array: ...

# The rest is private to the package. A device is a CUDA ordinal, or -1 for the host.

_attention_saving: Callable[..., Any]
_attention_backward: Callable[..., Any]
_normed_matmul: Callable[..., Any]
_rope_into_cache: Callable[..., None]

class _Op(TypedDict):
    family: str
    input_count: int
    output_count: int
    input_roles: tuple[str, ...]
    output_roles: tuple[str, ...]
    input_names: tuple[str, ...]
    setting_names: tuple[str, ...]
    output_names: tuple[str, ...]
    backward: str | None
    setting_types: tuple[str, ...]
    takes_alpha: bool
    reduces: bool
    returns_slices: bool
    autocasts_to_float32: bool
    gpu_variants: tuple[str, ...]
    host_variants: tuple[str, ...]

class _Dtype(TypedDict):
    size: int
    real: str

class _DeviceFacts(TypedDict):
    index: int
    name: str
    cache_bytes: int
    memory_bytes: int
    processors: int
    capability: int
    pin_gbps: float
    uuid: str

class _Description(TypedDict):
    outputs: list[tuple[tuple[int, ...], str]]
    bytes: int
    flops: int
    workspace_bytes: int
    variant: str | None

class _BuildFacts(TypedDict):
    cuda_runtime: int
    cuda_driver: int
    architectures: str
    host_instructions: str

class _Series(TypedDict):
    device_ms: list[float]
    host_ms: list[float]
    ungated: bool
    launches: int

ALL_OPS: dict[str, _Op]
OPS: dict[str, _Op]  # the primitives
FUSED_OPS: dict[str, _Op]
PRODUCT_OPS: dict[str, _Op]
DTYPES: dict[str, _Dtype]
KNOWN_GPUS: set[str]
TIMERS: tuple[str, ...]
MAX_ROUNDS: int
NOISY: float
TALLY_BYTES: int

# An op's own arguments, of which an array may be a spec: (shape, dtype).
def describe(
    op: str, /, *arguments: object, device: int | None = None, **options: object
) -> _Description: ...
def kernel_of(op: str, /) -> Callable[..., Any]: ...
def divert(op: str, function: Callable[..., object], /) -> None: ...
def adam(*arguments: object, **options: object) -> None: ...
def audit(
    op: str,
    queue: _Queue,
    inputs: tuple[view, view],
    seeds: tuple[int, int],
    out: view,
    alpha: float,
    /,
) -> tuple[int, bool, float, float]: ...

# The pin rate, and the TFLOP/s of 16-bit tensor cores and of plain float32. 0 where unknown.
def gpu_peaks(
    name: str, processors: int = ..., memory_bytes: int = 0, /
) -> tuple[float, float, float]: ...
def forget_fork() -> None: ...
def code_architecture(device: int, /) -> int: ...
def gpu_count() -> int: ...
def device_facts(device: int, /) -> _DeviceFacts: ...
def free_bytes(device: int, /) -> int: ...
def build_facts() -> _BuildFacts: ...
def current_gpu() -> int: ...
def allocate(device: int, shape: _Shape, dtype: str, pinned: bool = False, /) -> view: ...
def window(whole: view, offset_bytes: int, shape: _Shape, dtype: str, /) -> view: ...
def fill(array: view, seed: int, /) -> None: ...
def synchronize(queue: _Queue, /) -> None: ...
def drain(device: int, /) -> None: ...
def set_bytes(queue: _Queue, address: int, value: int, count: int, /) -> None: ...
def copy_bytes(queue: _Queue, to: int, source: int, count: int, /) -> None: ...
def reread(zeros: view, passes: int, /) -> None: ...
def chase(zeros: view, loads: int, seed: int, /) -> None: ...
def cache_window(queue: _Queue, clear: bool, /) -> int: ...
def dirty_heap(on: bool, /) -> None: ...
def walk_pair(
    queue: _Queue,
    task: int,
    shape: Sequence[int],
    got_expected_spread: Sequence[_Strided],
    rtol_atol_gain_noise_seed: tuple[float, float, float, float, int],
    scratch: view,
    /,
) -> tuple[float, ...]: ...
def run_gated(
    queue: _Queue, launch: Callable[[], object], head_start_ms: float, /
) -> tuple[float, float]: ...
def rotation(timer: str, set_bytes: int, cache_bytes: int, /) -> tuple[int, int]: ...
def flush_bytes(cache_bytes: int, /) -> int: ...
def sample(
    candidates: tuple[tuple[Callable[[], object], ...], ...],
    queue: _Queue,
    timer: str,
    rotation: tuple[int, int],
    warmup: int,
    rounds: int,
    seed: int,
    budget_ms: float,
    watch: Callable[[], object] | None,
    waits: tuple[bool, ...],
    inspect: Callable[[int, int, bool], object] | None = None,
) -> list[_Series]: ...
def summarise(times: Sequence[float], /) -> tuple[float, float, float, float]: ...
def contrast(
    baseline: Sequence[float], candidate: Sequence[float], paired: bool = True, /
) -> tuple[float, float, float, Literal["faster", "slower", "tie", "inconclusive"]]: ...

# The performance model. A GPU is a preset's name or a CUDA ordinal.

class _Prediction(TypedDict):
    predicted_ms: float
    compute_ms: float
    load_ms: float
    latency_ms: float
    store_ms: float
    launch_ms: float
    waves: float
    bound: str

class _ModelGpu(TypedDict):
    name: str
    processors: int
    cache_bytes: float
    pin_gbps: float

_Integers = tuple[int, ...]
GPU_PRESETS: tuple[str, ...]
MODEL_CONSTANTS: dict[str, float]

def model_gpu(gpu: str | int, /) -> _ModelGpu: ...
def predict_blocking(
    gpu: str | int, problem: _Integers, blocking: _Integers, constants: tuple[float, ...] = ..., /
) -> _Prediction | None: ...
def predict_tiling(
    gpu: str | int, problem: _Integers, tiling: _Integers, constants: tuple[float, ...] = ..., /
) -> _Prediction: ...
def predict_plan(gpu: str | int, problem: _Integers, /) -> tuple[str, _Prediction | None]: ...
def predict_classic(
    gpu: str | int, problem: _Integers, blocking: _Integers, /
) -> _Prediction | None: ...
def classic_stage_distance(blocking: _Integers, /) -> float: ...
