"""Trainers and parts that misbehave on purpose."""

import os
import random
import signal
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from ssl_toolbox import EVALUATORS, TERMS, TRAINERS, Needs, Term, Trainer
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.evaluation.classification import Classification
from ssl_toolbox.trainers.classifier import Classifier


@TERMS.register_module()
class Explodes(Term):
    name = "explodes"

    def __init__(self, steps: list[int], in_gradient_only: bool = False):
        super().__init__()
        self.steps, self.in_gradient_only = steps, in_gradient_only

    def forward(self, scores, step):
        zero = scores.losses.mean() * 0
        if step.index not in self.steps:
            return zero
        return zero.sqrt() if self.in_gradient_only else zero / 0


@TERMS.register_module()
class Signals(Term):
    """Sends the signal in the environment's SIGNAL ("name step rank") to its own process, unless restarted."""

    def forward(self, scores, step):
        name, index, rank = os.environ.get("SIGNAL", "none -1 0").split()
        restarted = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
        if step.index == int(index) and collectives.rank() == int(rank) and not restarted:
            os.kill(os.getpid(), getattr(signal, name))
        return scores.losses.sum() * 0


@TRAINERS.register_module()
class Witness(Classifier):
    """At its last evaluation of the loss, each rank writes down its weights and the batches it has had."""

    def __init__(self, folder: str, **common):
        super().__init__(**common)
        self.folder, self.seen = Path(folder), []

    def compute_loss(self, data_x, data_u, model, step):
        self.seen.append(data_x.indices)
        if step.index == step.total - 1:
            state = {"weights": model.state_dict(), "ema": step.ema.state_dict(), "seen": torch.stack(self.seen)}
            torch.save(state, self.folder / f"rank{collectives.rank()}.pt")
        return super().compute_loss(data_x, data_u, model, step)


@TRAINERS.register_module()
class Flawed(Trainer):
    def __init__(self, flaw: str, **common):
        super().__init__(**common)
        self.flaw, self.calls = flaw, 0
        self.spare = torch.nn.Parameter(torch.ones(1), requires_grad=flaw == "unused parameter")
        self.register_buffer("mean_label", torch.zeros(()))
        self.needs = Needs(projection=flaw == "needs projection", ema=flaw == "needs ema")

    def compute_loss(self, data_x, data_u, model, step):
        logits = model(data_x.views[0] / (self.flaw != "one bad input" or step.index != 5)).logits
        losses = F.cross_entropy(logits, data_x.labels, reduction="none")
        loss = losses.mean()
        self.calls += 1
        match self.flaw:
            case "unlearns":
                loss = -loss.clamp(max=5)
            case "state outside buffers":
                loss = loss / self.calls
            case "local state":
                self.mean_label += data_x.labels.float().mean()
            case "empty mean":
                loss = losses[logits.softmax(1).amax(1) > 0.101].mean()
            case "overflows":
                loss = loss + (torch.full((2, 2), 300.0) @ torch.full((2, 2), 300.0)).float().mean()
            case "detached on one rank" if collectives.rank() == 1:
                loss = torch.zeros(())
            case "global generators":
                loss = loss * (random.random() + torch.rand(()))
            case "dead under autocast" if torch.is_autocast_enabled("cpu"):
                loss = loss * 0
            case "no loss":
                return {"total": loss}
        return {"loss": loss}


@TRAINERS.register_module()
class Forgets(Trainer):
    """Keeps something outside its buffers, and touches it only once a pseudo-label passes, or from step `start`."""

    needs = Needs(unlabeled_views=1)

    def __init__(self, what: str, start: int = 0, **common):
        super().__init__(**common)
        self.what, self.start, self.mean, self.number, self.queue = what, start, torch.full((10,), 0.1), 1.0, []
        self.register_buffer("unsaved", torch.zeros(()), persistent=False)

    def compute_loss(self, data_x, data_u, model, step):
        loss = self.supervised_loss(model(data_x.views[0]), data_x, step)
        probabilities = model(data_u.views[0]).logits.detach().softmax(1)
        passed = probabilities[probabilities.amax(1) > 0.95]
        self.latest, self.clock = probabilities, time.monotonic()  # neither is state
        if len(passed) and step.index >= self.start:
            match self.what:
                case "mean":
                    self.mean = 0.9 * self.mean + 0.1 * passed.mean(0)
                case "number":
                    self.number = 0.9 * self.number + 0.1 * float(passed[:, 0].mean())
                case "queue":
                    self.queue.append(passed.numpy())
                case "unsaved":
                    self.unsaved += 1
        return {"loss": loss}


@EVALUATORS.register_module()
class Crashes(Classification):
    def collect(self, output, batch):
        raise KeyError("a bug in a plugin")
