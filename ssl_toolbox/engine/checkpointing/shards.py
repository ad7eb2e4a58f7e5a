"""A checkpoint holds each sharded tensor whole, wherever it stands: weights, their averages, the optimizer's state."""

import copy
from typing import Any

from torch import Tensor

from ssl_toolbox.core.distributed.sharding import sharded_weights, whole_on_first_rank
from ssl_toolbox.engine.learner import Learner


def with_shards_joined(content: dict[str, Any], learner: Learner) -> dict[str, Any]:
    """Every rank must call it, and only the first rank's result is whole."""
    shards: dict[Tensor, int] = {}
    for root in (learner.objective, *(average.module for average in (learner.ema, learner.swa) if average)):
        for weight, rows in sharded_weights(root).items():
            state = learner.optimizer.state.get(weight, {}).values()
            alike = [values for values in state if isinstance(values, Tensor) and values.shape == weight.shape]
            shards |= dict.fromkeys([weight, *alike], rows.total)
    wholes = {shard.data_ptr(): whole_on_first_rank(shard, total) for shard, total in shards.items()}
    return _replaced(content, wholes) if wholes else content


def _replaced(value: Any, by_address: dict[int, Tensor]) -> Any:
    if isinstance(value, dict):
        twin = copy.copy(value)  # which keeps a state dict's metadata
        twin.update({key: _replaced(item, by_address) for key, item in value.items()})
        return twin
    return by_address.get(value.data_ptr(), value) if isinstance(value, Tensor) else value
