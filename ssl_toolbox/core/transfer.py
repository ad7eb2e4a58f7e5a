"""Copies to and from the training device. Those that a step makes never leave it idle."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """On CUDA a copy from pinned memory is only queued. From any other memory the host may have to wait."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_device_meanwhile(tensor: Tensor, device: torch.device) -> Tensor:
    """`to_device` for large tensors: the copy overlaps the work already queued, which is the previous step."""
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        copy = to_device(tensor, device)
    computing.wait_stream(copying)
    copy.record_stream(computing)  # or its memory could go to the next copy while a kernel still reads it
    return copy


def to_host_meanwhile(tensor: Tensor) -> Callable[[], Tensor]:
    """Queues a copy to the host. The result waits for that copy alone, not for what has been queued since."""
    if not tensor.is_cuda:
        return tensor.cpu
    copy, done = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
    done.record(torch.cuda.current_stream(tensor.device))

    def result() -> Tensor:
        done.synchronize()
        return copy

    return result


def layout_on(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but on MPS BatchNorm's gradients are then wrong (pytorch/pytorch 175189, 174345)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def bytes_of(tensor: Tensor) -> memoryview:
    """The values in row-major order, whatever their device and layout: what a fingerprint hashes."""
    return tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
