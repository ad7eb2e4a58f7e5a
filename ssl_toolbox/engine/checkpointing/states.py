"""The stored form of state that the engine holds in other packages' objects: networks, the trainer and streams."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ssl_toolbox.core.checkpoint import library_versions
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.sharding import sharded_weights
from ssl_toolbox.data.stream import Stream
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.models.encoders.weight_names import backbones_in, published_names, with_own_names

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
class OptimizerState:
    """It knows parameters only by their order, which in a backbone may differ between versions of transformers."""

    learner: Learner

    def save(self) -> dict[str, Any]:
        return {"optimizer": self.learner.optimizer.state_dict()}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        optimizer, stored = self.learner.optimizer, checkpoint["optimizer"]
        groups = [group | {"params": list(group["params"])} for group in stored["param_groups"]]
        for former in self._former_positions(checkpoint):
            for own, group in zip(optimizer.param_groups, groups, strict=False):  # the optimizer reports a misfit
                weights, numbers = own["params"], group["params"]
                slots = [slot for slot, weight in enumerate(weights[: len(numbers)]) if weight in former]
                as_stored = sorted(slots, key=lambda slot: former[weights[slot]])
                for slot, number in zip(as_stored, [numbers[slot] for slot in slots], strict=True):
                    numbers[slot] = number
        state, shards = dict(stored["state"]), sharded_weights(self.learner.objective)
        for own, group in zip(optimizer.param_groups, groups, strict=False):
            for weight, number in zip(own["params"], group["params"], strict=False):
                if weight in shards and number in state:
                    state[number] = {key: shards[weight].cut(values) for key, values in state[number].items()}
        optimizer.load_state_dict(stored | {"param_groups": groups, "state": state})

    def _former_positions(self, checkpoint: dict[str, Any]) -> Iterator[dict[Tensor, int]]:
        """For each backbone that another version stored, where each trained weight stood in the state dict."""
        experiment, seen = self.learner.experiment, set()
        version = checkpoint.get("versions", {}).get("transformers")
        if version and version == library_versions().get("transformers"):
            return
        for holder, state in (
            (experiment.model, checkpoint["state_dict"]),
            (experiment.trainer, checkpoint["trainer"]),
        ):
            position = {name: number for number, name in enumerate(with_own_names(holder, state))}
            if version is None and position.keys() == state.keys():
                continue
            for prefix, model in backbones_in(holder).items():
                if model not in seen:
                    seen.add(model)
                    named = model.named_parameters()
                    yield {weight: position[prefix + name] for name, weight in named if weight.requires_grad}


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
        with published_names(False):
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
