"""Between backward and the optimizer's step: gradients as if one process held every weight."""

import torch
from torch import Tensor, nn

from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.sharding import sharded_weights


class Gradients:
    """DDP has averaged those of the replicated weights. Those of shards are sums, which no other rank sees."""

    def __init__(self, root: nn.Module, weights: list[nn.Parameter]) -> None:
        shards = sharded_weights(root)
        self._sharded = [weight for weight in weights if weight in shards]
        self._replicated = [weight for weight in weights if weight not in shards]

    def average_shards(self, share_overflow: bool) -> None:
        """With `share_overflow`, one rank's overflow becomes every rank's, so that their scalers stay alike."""
        for gradient in _of(self._sharded):
            gradient.div_(collectives.world_size())
            if share_overflow:
                gradient[0] += 0 * collectives.gather(gradient.norm()).sum()

    def total_norm(self) -> Tensor:
        norm = nn.utils.get_total_norm(_of(self._replicated))
        if sharded := _of(self._sharded):
            of_shards = collectives.gather(nn.utils.get_total_norm(sharded)).norm()
            return torch.hypot(norm.to(of_shards.device), of_shards)
        return norm


def _of(weights: list[nn.Parameter]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]
