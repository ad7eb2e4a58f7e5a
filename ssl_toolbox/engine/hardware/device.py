"""Choosing the device, and making the process fast on it without changing any result."""

import ctypes
import platform
from typing import TypeVar

import torch
from torch import nn

from ssl_toolbox.core import versions
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ConfigError, counted
from ssl_toolbox.core.transfer import layout_on
from ssl_toolbox.models.plain import PlainNetwork

Module = TypeVar("Module", bound=nn.Module)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def select_device(name: str = "auto") -> torch.device:
    """The configured device, bound to this process. Under a launcher each process takes the GPU of its local rank."""
    launched = launcher.is_one_of_several()
    has_mps = torch.backends.mps.is_available() and not launcher.started_several()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    kind, _, number = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (number or "0").isdecimal():
        raise ConfigError(f"got '{name}', but it should be auto, cpu, cuda, cuda:N or mps.", "train.device")
    if kind == "mps" and not has_mps:
        raise ConfigError("MPS needs an Apple GPU and a single process. Use auto or cpu.", "train.device")
    if kind != "cuda":
        return torch.device(kind)
    if launched and int(number or 0):
        raise ConfigError("under a launcher each rank takes its own GPU. Use CUDA_VISIBLE_DEVICES.", "train.device")
    index = launcher.local_rank() if launched else int(number or 0)
    if index >= torch.cuda.device_count():
        raise ConfigError(
            f"GPU {index} is needed, but {torch.cuda.device_count()} are visible. "
            "Choose another, launch fewer processes, or use cpu.",
            "train.device",
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def place(module: Module, device: torch.device) -> Module:
    """Moves a module to the device, with its convolution weights in the device's layout, except in plain modules."""
    module.to(device)
    plain = {weight for part in module.modules() if isinstance(part, PlainNetwork) for weight in part.parameters()}
    for weight in module.parameters():
        if weight.ndim == 4 and weight not in plain:
            weight.data = weight.data.to(memory_format=layout_on(device))
    return module


def with_sync_batch_norm(module: Module) -> Module:
    """timm's conversion: torch's own drops the activation that timm fuses into its norm layers."""
    from timm.layers import convert_sync_batchnorm

    return convert_sync_batchnorm(module)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU"
    return f"{versions.cpu_name() or platform.machine()} CPU, {counted(torch.get_num_threads(), 'thread')}"


def keep_freed_memory() -> None:
    """glibc returns large blocks to the kernel, so each step would fault in every activation's pages anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
