"""Which back ends can run on a device."""

import importlib
from collections.abc import Iterable
from typing import Any

from membench._base.errors import Unavailable, first_line
from membench._machine.devices import Device


def load(module: str, remedy: str) -> Any:
    try:
        return importlib.import_module(module)
    except Exception as error:  # a broken install can raise anything
        if isinstance(error, ModuleNotFoundError) and error.name == module:
            raise Unavailable(f"{module} is not installed ({remedy})") from None
        raise Unavailable(f"{module} failed to import: {first_line(error)}") from None


def _open(name: str, device: Device) -> None:
    if name in ("triton", "cub") and not device.is_gpu:
        raise Unavailable("it needs a CUDA GPU")
    if name == "numpy" and device.is_gpu:
        raise Unavailable("it runs on the host only (--device cpu)")
    if name in ("torch", "triton"):
        torch = load("torch", "pip install torch")
        if device.is_gpu:
            if not torch.cuda.is_available():
                raise Unavailable(f"torch {torch.__version__} cannot use CUDA here")
            torch.cuda.set_device(device.index)
    if name == "triton":
        load("triton", "pip install triton")
    if name == "liger":
        load("liger_kernel", "pip install liger-kernel")


def open_backends(names: Iterable[str], device: Device) -> dict[str, str]:
    """Gives those that cannot run, with the reason."""
    missing = {}
    for name in names:
        try:
            _open(name, device)
        except Unavailable as error:
            missing[name] = str(error)
    return missing
