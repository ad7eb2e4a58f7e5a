"""Talking to the other ranks. Every function also works in a single process, and every rank must call it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ssl_toolbox.core import versions
from ssl_toolbox.core.distributed.group import group_for as group_for
from ssl_toolbox.core.distributed.group import process_group as process_group
from ssl_toolbox.core.distributed.group import rank as rank
from ssl_toolbox.core.distributed.group import world_size as world_size
from ssl_toolbox.core.errors import ToolboxError

Value = TypeVar("Value")


def is_alone() -> bool:
    return world_size() == 1


def gather(values: Tensor) -> Tensor:
    """Every rank's rows in rank order, without gradient. All ranks must pass the same shape."""
    values = values.detach()
    if is_alone():
        return values
    parts = [torch.empty_like(values, memory_format=torch.contiguous_format) for _ in range(world_size())]
    dist.all_gather(parts, values.contiguous(), group_for(values.device))
    return torch.cat(parts) if values.ndim else torch.stack(parts)


def gather_with_gradient(rows: Tensor) -> Tensor:
    """`gather`, through which each rank's rows get the sum of all ranks' gradients. Every rank must run backward."""
    return rows if is_alone() else versions.gather_with_gradient(rows, group_for(rows.device) or dist.group.WORLD)


def sum_over_ranks(values: Tensor) -> None:
    """Overwrites `values` with the sum of every rank's."""
    if not is_alone():
        dist.all_reduce(values, group=group_for(values.device))


def gather_objects(value: Value) -> list[Value]:
    if is_alone():
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value, group_for("cpu"))
    return values


def on_first_rank(action: Callable[[], Value]) -> Value:
    """Runs `action` on rank 0 alone. Every rank gets its result, or raises its error."""
    if is_alone():
        return action()
    outcome: list[Any] = [None]
    try:
        outcome[0] = action() if rank() == 0 else None
    except ToolboxError as error:
        outcome[0] = error
    dist.broadcast_object_list(outcome, src=0, group=group_for("cpu"))
    if isinstance(outcome[0], ToolboxError):
        raise outcome[0]
    return outcome[0]


def largest(values: Sequence[int]) -> list[int]:
    """The largest of each value over all ranks. It runs on the host, so it does not wait for the device."""
    if is_alone():
        return list(values)
    shared = torch.tensor(values, dtype=torch.long)
    dist.all_reduce(shared, dist.ReduceOp.MAX, group_for("cpu"))
    return shared.tolist()


@torch.no_grad()
def copy_from_first_rank(tensors: Sequence[Tensor]) -> None:
    """Overwrites `tensors` with rank 0's, in one message per dtype."""
    if is_alone():
        return
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        alike = [tensor for tensor in tensors if tensor.dtype == dtype]
        flat = torch.cat([tensor.flatten() for tensor in alike])
        dist.broadcast(flat, src=0, group=group_for(flat.device))
        parts = flat.split([tensor.numel() for tensor in alike])
        torch._foreach_copy_(alike, [part.view(tensor.shape) for part, tensor in zip(parts, alike, strict=True)])
