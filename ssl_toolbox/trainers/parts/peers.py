"""What the two-network methods share."""

from typing import Any

from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.contract import RunInfo


class TwoNetworks(Trainer):
    """Trains the model and a `peer` with other initial weights. `evaluation.network` picks either, or "ensemble".

    Args:
        share_trunk: the peer is only a second head on the model's trunk, which gets half of each head's gradient.
            Terms that run their own pass, such as VAT, are not halved.
    """

    def __init__(self, share_trunk: bool = False, **common: Any) -> None:
        super().__init__(**common)
        self.share_trunk = share_trunk

    def setup(self, model: Network, run: RunInfo) -> None:
        self.peer = model.with_new_head() if self.share_trunk else run.new_network()

    def networks(self, model: Network) -> dict[str, Network]:
        return {"model": model, "peer": self.peer}

    def forward_both(self, model: Network, batch: Batch) -> tuple[Output, Output]:
        if not self.share_trunk:
            return model(batch.views[0], batch.labels), self.peer(batch.views[0], batch.labels)
        shared = model(batch.views[0])
        features = _with_half_the_gradient(shared.features)
        maps = {name: _with_half_the_gradient(values) for name, values in shared.maps.items()}
        return model.answer(features, batch.labels, maps), self.peer.answer(features, batch.labels, maps)

    def forward_each(self, model: Network, for_model: Batch, for_peer: Batch) -> tuple[Output, Output]:
        """Each network on a batch of its own."""
        if self.share_trunk:
            return self.forward_both(model, for_model)[0], self.forward_both(model, for_peer)[1]
        return model(for_model.views[0], for_model.labels), self.peer(for_peer.views[0], for_peer.labels)


def _with_half_the_gradient(features: Tensor) -> Tensor:
    return (features + features.detach()) / 2
