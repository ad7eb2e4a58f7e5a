"""Extra passes that leave a network's running statistics alone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn


@contextmanager
def frozen_statistics(network: nn.Module) -> Iterator[None]:
    """Normalisation layers in training mode still use the batch's statistics, but do not record them."""
    with ExitStack() as restore:
        for layer in network.modules():
            if not (layer.training and getattr(layer, "track_running_stats", False)):
                continue
            stand_ins: dict[str, Any] = {"track_running_stats": False}
            if isinstance(layer, nn.SyncBatchNorm):  # without fp32 statistics, its kernel refuses half precision
                stand_ins = {name: values.clone() for name, values in layer.named_buffers(recurse=False)}
            for name, value in stand_ins.items():
                restore.callback(setattr, layer, name, getattr(layer, name))
                setattr(layer, name, value)
        yield
