"""The stored form of state that the engine holds in other packages' objects: networks, the trainer and streams."""

import logging
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ssl_toolbox.core import collectives
from ssl_toolbox.data.stream import Stream
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner

logger = logging.getLogger(__name__)


@dataclass
class Entry:
    """Anything with `state_dict` and `load_state_dict`, under one key."""

    key: str
    holder: Any

    def save(self) -> dict[str, Any]:
        return {self.key: self.holder.state_dict()}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.holder.load_state_dict(checkpoint[self.key])


@dataclass
class Weights:
    """The networks as they are trained."""

    experiment: Experiment

    def save(self) -> dict[str, Any]:
        networks = {name: network.state_dict() for name, network in self.experiment.networks.named_children()}
        return {"state_dict": networks["model"], "networks": networks}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.experiment.model.load_state_dict(checkpoint["state_dict"])  # peers come back with their trainer


@dataclass
class Averages:
    """The averages that are evaluated, and the EMA apart once SWA has taken its place."""

    learner: Learner

    def save(self) -> dict[str, Any]:
        learner, averages, displaced = self.learner, None, None
        if learner.average:
            averages = {name: network.state_dict() for name, network in learner.networks().items()}
        if learner.ema and learner.average is learner.swa:
            displaced = learner.ema.module.state_dict()
        return {"ema_state_dict": averages and averages["model"], "ema_networks": averages, "displaced_ema": displaced}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """An EMA that the earlier run did not keep starts from its weights."""
        ema = self.learner.ema
        stored = checkpoint["ema_networks"] if ema and checkpoint["ema_networks"] else checkpoint["networks"]
        for name, network in self.learner.networks().items():
            network.load_state_dict(stored[name])
        if ema and checkpoint.get("displaced_ema"):
            ema.module.load_state_dict(checkpoint["displaced_ema"])


@dataclass
class TrainerState:
    """The first rank's trainer in full, and of the other ranks what may differ."""

    experiment: Experiment

    def save(self) -> dict[str, Any]:
        return {
            "trainer": self.experiment.trainer.state_dict(),
            "trainer_by_rank": collectives.gather_objects(self._own_state() if collectives.rank() else {}),
        }

    def restore(self, checkpoint: dict[str, Any]) -> None:
        state, by_rank = checkpoint["trainer"], checkpoint["trainer_by_rank"]
        own_state = by_rank[collectives.rank()] if len(by_rank) == collectives.world_size() else {}
        state = state | own_state
        if checkpoint["batch_size"] != self.experiment.data.batch_size:
            state = state | self._resized_buffers(state)
        self.experiment.trainer.load_state_dict(state)

    def _own_state(self) -> dict[str, Any]:
        """The trainer's state apart from its weights, which are the same on every rank."""
        trainer = self.experiment.trainer
        weights = {name for name, _ in trainer.named_parameters(remove_duplicate=False)}
        own = {name: value for name, value in trainer.state_dict().items() if name not in weights}
        return {name: value.cpu() if isinstance(value, Tensor) else value for name, value in own.items()}

    def _resized_buffers(self, state: dict[str, Any]) -> dict[str, Tensor]:
        """A trainer's memory of its last few batches has another size once the batch has, and starts anew."""
        resized = {
            name: fresh
            for name, fresh in self.experiment.trainer.named_buffers()
            if name in state and fresh.shape != state[name].shape and fresh.shape[1:] == state[name].shape[1:]
        }
        if resized:
            logger.warning("The trainer's %s start anew, as their size follows the batch's.", ", ".join(resized))
        return resized


@dataclass
class Streams:
    by_split: dict[str, Stream]

    def save(self) -> dict[str, Any]:
        return {"streams": {split: stream.state_dict() for split, stream in self.by_split.items()}}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        for split, stream in self.by_split.items():
            stream.load_state_dict(checkpoint["streams"][split])
