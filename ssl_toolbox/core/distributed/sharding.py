"""Parameters of which each rank holds only some rows. Files hold them whole, so they open on any number of ranks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError

_is_training_run = ContextVar("is_training_run", default=False)


class Rows(NamedTuple):
    """A rank holds those from `start` up to `stop`, of `total`."""

    start: int
    stop: int
    total: int

    @classmethod
    def of_rank(cls, total: int, rank: int, ranks: int) -> "Rows":
        size, spare = divmod(total, ranks)
        return cls(rank * size + min(rank, spare), (rank + 1) * size + min(rank + 1, spare), total)

    @property
    def are_all(self) -> bool:
        return self.stop - self.start == self.total

    def cut(self, values: Any) -> Any:
        """These rows of a whole tensor. Anything else stays as it is."""
        is_whole = isinstance(values, Tensor) and values.ndim and len(values) == self.total
        return values[self.start : self.stop] if is_whole else values


@contextmanager
def sharding() -> Iterator[None]:
    """Within this, `own_rows` shares rows out. Networks that are built to predict hold them all."""
    token = _is_training_run.set(True)
    try:
        yield
    finally:
        _is_training_run.reset(token)


def own_rows(total: int) -> Rows:
    """Those that a module which is being built should hold. It names them in its dict `shards`, by parameter."""
    if not _is_training_run.get():
        return Rows(0, total, total)
    if total < collectives.world_size():
        raise ConfigError(f"cannot share {total} rows among {collectives.world_size()} processes. Launch fewer.")
    return Rows.of_rank(total, collectives.rank(), collectives.world_size())


class Sharded(nn.Module):
    """A module with sharded parameters. The engine averages, clips, scales, saves and restores them as wholes.

    Their gradient must be that of the sum of all ranks' losses, as `collectives.gather_with_gradient` gives it.
    An optimizer that takes a tensor's norm, as LARS does, sees each shard alone.
    """

    shards: dict[str, Rows]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        state.update(
            {key: rows.cut(state[key]) for name, rows in self.shards.items() if (key := prefix + name) in state}
        )
        super()._load_from_state_dict(state, prefix, *rest)


def shards_in(root: nn.Module) -> dict[str, Rows]:
    """The parameters that this rank holds only a part of, by name."""
    return {
        f"{prefix}.{name}".lstrip("."): rows
        for prefix, module in root.named_modules(remove_duplicate=False)
        if isinstance(module, Sharded)
        for name, rows in module.shards.items()
        if not rows.are_all
    }


def sharded_weights(root: nn.Module) -> dict[nn.Parameter, Rows]:
    return {root.get_parameter(name): rows for name, rows in shards_in(root).items()}


def whole_on_first_rank(shard: Tensor, total: int) -> Tensor:
    """On its host. The other ranks get no rows. Every rank must call it."""
    group, own, ranks = collectives.group_for("cpu"), shard.detach().cpu().contiguous(), collectives.world_size()
    if collectives.rank():
        dist.send(own, 0, group)
        return own.new_empty(0, *own.shape[1:])
    whole = own.new_empty(total, *own.shape[1:])
    whole[: len(own)] = own
    for rank in range(1, ranks):
        dist.recv(Rows.of_rank(total, rank, ranks).cut(whole), rank, group)
    return whole


@contextmanager
def made_whole(root: nn.Module) -> Iterator[None]:
    """Meanwhile every rank holds all the rows, to read. Every rank must call it."""
    with ExitStack() as restoring:
        for weight, rows in sharded_weights(root).items():
            restoring.callback(setattr, weight, "data", weight.data)
            whole = torch.zeros(rows.total, *weight.shape[1:], dtype=weight.dtype, device=weight.device)
            rows.cut(whole).copy_(weight.data)
            collectives.sum_over_ranks(whole)
            weight.data = whole
        yield
