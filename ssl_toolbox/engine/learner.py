"""One optimizer update: forward passes under DDP and autocast, accumulation, clipping, the step and the EMA."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ssl_toolbox.core.checkpoint import CALIBRATION
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.sharding import shards_in
from ssl_toolbox.core.errors import TrainingError
from ssl_toolbox.core.seeds import derive_seed, generator_for, seed_globals
from ssl_toolbox.engine.batch_norm import ScheduledMomentum, statistics_kept_finite
from ssl_toolbox.engine.checks.plugins import PassWatch
from ssl_toolbox.engine.ema import Average, Ema
from ssl_toolbox.engine.evaluation import evaluating
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.gradients import Gradients
from ssl_toolbox.engine.hardware.compilation import compile_trunks
from ssl_toolbox.engine.hardware.device import keep_freed_memory
from ssl_toolbox.engine.hardware.precision import Precision
from ssl_toolbox.engine.logging.dynamics import Dynamics
from ssl_toolbox.engine.logging.monitor import Monitor
from ssl_toolbox.engine.objective import Objective, every_part_used
from ssl_toolbox.engine.swa import Swa
from ssl_toolbox.optim import build_optimizer, build_scheduler, seek
from ssl_toolbox.optim.groups import describe_groups
from ssl_toolbox.trainers import Step

MAX_PASSES_PER_BATCH = 10_000


class Learner:
    """Everything that an update changes. `step` counts updates; an update may take several batches."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.step = experiment, 0
        cfg, settings = experiment.cfg, experiment.settings
        self.settings = settings.train
        if experiment.device.type == "cpu":
            keep_freed_memory()
        self.objective = Objective(experiment.model, experiment.trainer)
        if options := self.settings.compile:
            compile_trunks(self.objective, {} if options is True else options)
        self.precision = Precision(settings.amp, experiment.device)
        named = [(name.removeprefix("model."), weight) for name, weight in self.objective.named_parameters()]
        self.weights = [weight for _, weight in named if weight.requires_grad]
        self._gradients = Gradients(self.objective, self.weights)
        self.optimizer = build_optimizer(cfg["optimizer"], named)
        self.groups = list(describe_groups(self.optimizer, named))
        is_plain = collectives.world_size() == self.settings.accumulate == 1 and self.precision.name != "fp16"
        self._watch = PassWatch(experiment.trainer, self.weights, experiment.data.targets or (), is_plain)
        experiment.machinery.optimizer, experiment.machinery.precision = self.optimizer, self.precision
        self.scheduler = build_scheduler(cfg["scheduler"], self.optimizer, self.settings.total_steps)
        ema = settings.ema
        self.ema = Ema(experiment.networks, ema.decay, ema.warmup is not False) if ema.use else None
        self.swa = Swa(experiment, self.scheduler) if settings.swa.use else None
        self.bn_momentum = ScheduledMomentum(self.settings, self.objective, experiment.data.batch_size)
        self.monitor = Monitor(experiment.data, experiment.device, self.settings.total_steps)
        self.dynamics = Dynamics(experiment.data.splits["labeled"].labels.to(experiment.device))
        self._norms = [part for part in self.objective.modules() if getattr(part, "running_var", None) is not None]
        self._calibration: dict[str, Any] = {}  # a checkpoint's, which holds until the weights change
        self._replicated: DistributedDataParallel | None = None
        if not collectives.is_alone():
            sharded = list(shards_in(self.objective))
            DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(self.objective, sharded)
            # Searching for unused parameters also stops DDP from rebuilding its buckets after the first step,
            # which would round a resumed run differently.
            group = collectives.group_for(experiment.device)
            self._replicated = DistributedDataParallel(self.objective, process_group=group, find_unused_parameters=True)
            self._replicated.broadcast_buffers = False  # once is enough: later it would erase method state

    @property
    def average(self) -> Average | None:
        """The EMA, if there is one, until SWA takes its place at the last step."""
        return self.swa if self.swa and self.swa.is_reported else self.ema

    def networks(self, averaged: bool = True) -> dict[str, Any]:
        """The networks to evaluate: their averages if there are any."""
        return dict((self.average.module if self.average and averaged else self.experiment.networks).named_children())

    def update(self) -> None:
        trainer = self.experiment.trainer
        self.bn_momentum.seek(self.step)
        if trainer.refresh_interval and self.step % trainer.refresh_interval == 0:
            with evaluating(self.objective):
                trainer.refresh(self.objective.model, self.experiment.evaluation.sweep, self._begin("refresh"))
        checked = every_part_used(trainer, self.experiment.streams["labeled"]) if self.step == 0 else nullcontext()
        with checked, statistics_kept_finite(self._norms):
            self._accumulate()
        has_rate = any(group.get("initial_lr") for group in self.optimizer.param_groups)
        self._watch.before_update(self.objective.had_graph, self.step + 1 == self.settings.total_steps, has_rate)
        self._apply_gradients()
        # Each rank saw other images. One set of statistics makes every rank, and the checkpoint, predict alike.
        collectives.copy_from_first_rank(list(self.experiment.networks.buffers()))
        if self.ema:
            self.ema.update(self.step)
        self.step, self._calibration = self.step + 1, {}
        if self.swa:
            self.swa.after_update(self.step)

    def save(self) -> dict[str, Any]:
        """How far the run has come. The learner's members save themselves."""
        epoch = self.step // self.settings.eval_interval
        return {"step": self.step, "epoch": epoch, "scheduler": self.scheduler.state_dict(), **self._calibration}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """The schedule follows from the step, so that a resumed run can be given a longer one."""
        self.step = checkpoint["step"]
        self._calibration = {CALIBRATION: checkpoint[CALIBRATION]} if CALIBRATION in checkpoint else {}
        seek(self.scheduler, self.step)

    def _accumulate(self) -> None:
        """Adds up gradients until they come from `train.accumulate` whole batches."""
        filled, wanted = 0.0, self.settings.accumulate
        for _ in range(MAX_PASSES_PER_BATCH * wanted):
            may_be_last = filled + 1 >= wanted - 1e-6
            with self._replicated.no_sync() if self._replicated and not may_be_last else nullcontext():
                filled += self._learn_from_next_batch()
            if filled >= wanted - 1e-6:
                return
        raise TrainingError(f"at step {self.step} the trainer returned 'filled' near 0 for too long to ever update.")

    def _learn_from_next_batch(self) -> float:
        """One forward and backward pass. Returns the share of a batch that the ranks learnt from, on average."""
        streams = self.experiment.streams
        data_x = next(streams["labeled"])
        data_u = next(streams["unlabeled"]) if "unlabeled" in streams else self._watch.no_unlabeled_data()
        step = self._begin("pass")
        step.data_u = data_u
        if "val" in streams:
            step.data_val = next(streams["val"])
        with self.precision.autocast(), self._watch.forward():
            loss = (self._replicated or self.objective)(data_x, data_u, step)
        if step.scores is not None:
            streams["labeled"].feed_back(step.scores)
            self.dynamics.record(step.scores, step.progress)
        filled = step.logged.get("filled", 1.0)
        with self._watch.backward():
            self.precision.scaler.scale(loss * (filled / self.settings.accumulate)).backward()
        self.monitor.record_pass(step)
        if "filled" not in step.logged:
            return 1.0
        return min(1.0, float(step.gather(torch.as_tensor(filled, dtype=torch.float32, device=loss.device)).mean()))

    def _begin(self, purpose: str) -> Step:
        """Seeds what a call into the trainer may draw from."""
        device = self.experiment.device
        occasion = (purpose, self.experiment.streams["labeled"].drawn, collectives.rank() if purpose == "pass" else 0)
        seed_globals(derive_seed(self.experiment.seed, "globals", *occasion), device)
        generator = generator_for(self.experiment.seed, *occasion, device=device)
        return Step(self.step, self.settings.total_steps, generator, self.networks()["model"] if self.ema else None)

    def _apply_gradients(self) -> None:
        """Steps, unless a gradient is not finite: one bad batch or an fp16 overflow must not reach the weights."""
        scaler, optimizer = self.precision.scaler, self.optimizer
        self._gradients.average_shards(share_overflow=scaler.is_enabled())
        scaler.unscale_(optimizer)
        norm = self._gradients.total_norm()
        if self.settings.clip_grad_norm:
            nn.utils.clip_grads_with_norm_(self.weights, self.settings.clip_grad_norm, norm)
        self.monitor.record_update(norm)
        if scaler.is_enabled():
            scaler.step(optimizer)
            scaler.update()
        elif getattr(optimizer, "_step_supports_amp_scaling", False):
            optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
            optimizer.step()  # a fused kernel decides on the device, so the host need not wait
        elif norm.isfinite():
            optimizer.step()
        optimizer.zero_grad()
        self.scheduler.step()
