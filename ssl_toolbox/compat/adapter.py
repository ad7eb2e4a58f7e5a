"""Runs a trainer that was written for SemiCLS, and so calls backward itself, as one of ours.

A backward inside DDP's forward would reach the reducer too early. The trainer therefore differentiates stand-ins
that share the parameters' memory, and the loop gets a loss whose gradient is whatever the trainer left on them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from mmengine import ConfigDict
from torch import Tensor, nn
from torch.func import functional_call

from ssl_toolbox import trainers
from ssl_toolbox.compat import stand_ins
from ssl_toolbox.compat.attributes import Attributes
from ssl_toolbox.compat.state import pack, unpack
from ssl_toolbox.core.batch import NO_LABEL, Batch
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import CheckpointError, ConfigError
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.data.dataset import DataSettings
from ssl_toolbox.engine.experiment import Machinery
from ssl_toolbox.models import Network
from ssl_toolbox.trainers import Needs, RunInfo, Step


class Trainer:
    """The base class that a SemiCLS trainer expects."""

    _observe: Callable[[Tensor, Tensor | None], None] | None = None

    def __init__(self, cfg: Any) -> None:
        self.cfg = cfg

    def get_pseudo_acc(self, p_targets: Tensor, targets: Tensor, mask: Tensor | None = None) -> Tensor:
        """The accuracy of the masked pseudo-labels. Unlabelled targets are hidden, so there the loop logs it."""
        if self._observe is not None and (targets == NO_LABEL).all():
            self._observe(p_targets, mask)
        right = (p_targets == targets.to(p_targets.device)).float()
        counted = torch.ones_like(right) if mask is None else mask.to(right)
        return (right * counted).sum() / counted.sum().clamp(min=1)


def register_trainer(
    name: str | None = None, *, unlabeled_views: int = 2, force: bool = False
) -> Callable[[type], type]:
    """A class decorator that takes the place of an entry in SemiCLS's `meta_archs`.

    Args:
        name: its `type` in configs; by default the class's name.
        unlabeled_views: how many views it gets if the config lists no unlabelled pipelines. Otherwise it gets all.
        force: replace another plugin of that name. A built-in trainer gives way without it.
    """

    def register(plugin: type) -> type:
        entry = partial(_adapted, plugin, unlabeled_views)
        entry.__doc__, entry.__module__ = plugin.__doc__ or "A SemiCLS trainer.", plugin.__module__
        TRAINERS.register_module(name or plugin.__name__, force, entry)
        return plugin

    return register


def _adapted(plugin: type, views: int, /, machinery: Machinery | None = None, **keys: Any) -> "Adapter":
    return type(plugin.__name__, (Adapter,), {})(plugin, views, keys, machinery)  # messages name the class


class Adapter(trainers.Trainer):
    plugin: Any

    def __init__(self, plugin: type, views: int, keys: dict[str, Any], machinery: Any) -> None:
        super().__init__()
        self.plugin_class, self.keys, self.machinery = plugin, keys, machinery
        self.task_specific_info: dict[str, Any] = {}
        cfg = machinery.cfg if machinery else {"data": {}, "ema": {}}
        data = {DataSettings.aliases.get(key, key): value for key, value in cfg["data"].items()}
        self.needs = Needs(
            labeled_views=len(data.get("labeled_pipelines") or ()) or 1,
            unlabeled_views=len(data.get("unlabeled_pipelines") or ()) or views,
            ema=cfg["ema"].get("pseudo_with_ema", False),
        )

    def setup(self, model: Network, run: RunInfo) -> None:
        self.eval_step = run.eval_step
        all_cfg, cfg = ConfigDict(self.machinery.cfg), ConfigDict(self.keys, amp=False)  # True would call for apex
        all_cfg.data.update(
            num_classes=run.num_classes,
            batch_size=run.batch_size // collectives.world_size(),
            mu=run.unlabeled_batch_size // run.batch_size,
            eval_step=run.eval_step,
        )
        all_cfg.train.update(eval_step=run.eval_step)
        try:
            # Not as a submodule, even if it is a module: SemiCLS would not optimise it.
            vars(self)["plugin"] = self.plugin_class(cfg=cfg, device=self.machinery.device, all_cfg=all_cfg)
        except AttributeError as error:
            if "ConfigDict" not in str(error):
                raise
            raise ConfigError(f"{type(self).__name__} reads the key {str(error).split()[-1]}. Add it.") from error
        self._attributes = Attributes(self.plugin)

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        twins: dict[Tensor, Tensor] = {weight: nn.Parameter(weight.detach()) for weight in weights.values()}
        optimizer = stand_ins.Optimizer(self.machinery.optimizer, lambda weight: twins.get(weight, weight))
        call = _Call(model, partial(self._run_plugin, data_x, data_u, model, optimizer, step))
        with full_precision(data_x.views[0]):
            returned = functional_call(call, {f"model.{name}": twins[weight] for name, weight in weights.items()})
        optimizer.pass_settings_on()
        if not isinstance(returned, dict):
            raise ConfigError(f"{type(self).__name__}.compute_loss must return a dict.", "train.trainer")

        gradients = {weight: twin.grad for weight, twin in twins.items() if twin.grad is not None}
        value = torch.as_tensor(returned.get("loss", 0.0), dtype=torch.float32, device=data_x.labels.device)
        if not gradients and value.requires_grad and step.index == 0:
            problem = f"{type(self).__name__} never calls backward, as a SemiCLS trainer must."
            raise ConfigError(f"{problem} Call it, or subclass ssl_toolbox.Trainer.", "train.trainer")
        loss = _WithGradients.apply(value.detach().mean(), list(gradients.values()), *gradients)
        # Its own pseudo_acc was measured against hidden labels, and "filled" would steer the loop.
        return {name: one for name, one in returned.items() if name not in ("pseudo_acc", "filled")} | {"loss": loss}

    def _run_plugin(self, data_x: Batch, data_u: Batch, model: Network, optimizer: Any, step: Step) -> Any:
        def observe(pseudo_label: Tensor, mask: Tensor | None) -> None:
            if pseudo_label.shape == data_u.labels.shape:
                step.observe(
                    data_u, pseudo_label.to(data_u.labels), None if mask is None else mask.to(data_u.labels.device)
                )

        precision, decay = self.machinery.precision, self.machinery.cfg["ema"]["decay"]
        epoch, iteration = divmod(step.index, self.eval_step)
        self.plugin._observe = observe
        return self.plugin.compute_loss(
            data_x=_on_cpu(data_x),
            data_u=_on_cpu(data_u),
            model=stand_ins.Model(model, precision),
            optimizer=optimizer,
            epoch=epoch,
            iter=iteration,
            ema_model=None if step.ema is None else stand_ins.Ema(stand_ins.Model(step.ema, precision), decay),
            task_specific_info=self.task_specific_info,
            # The model scales its own gradients, so this one only has to answer calls.
            SCALER=torch.amp.GradScaler(precision.device_type, enabled=False) if precision.name == "fp16" else None,
        )

    def get_extra_state(self) -> dict[str, Any]:
        """`task_specific_info`, and the trainer's attributes that hold data and have changed since it was built."""
        try:
            info = pack(self.task_specific_info)
        except TypeError as error:
            raise CheckpointError(
                f"cannot save task_specific_info, which holds {error}. Keep tensors, arrays, numbers, text, "
                "lists and plain dicts in it; for a module, its state_dict()."
            ) from error
        return {"task_specific_info": info, **self._attributes.save(self.task_specific_info)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.task_specific_info = unpack(state["task_specific_info"], self.machinery.device)
        self._attributes.restore(state, self.task_specific_info, self.machinery.device)


def _on_cpu(batch: Batch) -> list[Any]:
    return [[view.cpu().contiguous() for view in batch.views] if batch else [], batch.labels.cpu()]


class _Call(nn.Module):
    """Lets `functional_call` swap the model's parameters for as long as any function runs."""

    def __init__(self, model: Network, function: Callable[[], Any]) -> None:
        super().__init__()
        self.model, self.forward = model, function


class _WithGradients(torch.autograd.Function):
    """`value`, whose gradient with respect to each weight is the one given."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor], *_weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, factor)
