"""Small stand-ins for calling `compute_loss` by hand, and a run small enough to finish in a blink."""

import copy
import os

import torch

from ssl_toolbox import Batch, Network, Output, RunInfo, Samples, Source, build_dataset, load_config
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.logging.diagnostics import LabelDiagnostics
from ssl_toolbox.trainers import build_trainer, set_up


class Passthrough(Network):
    """Takes logits as its input and returns them, so that a test can choose them and read their gradients."""

    def joint(self, views, labels=None):
        return [Output(view, view, network=self) for view in views]


class Payload:
    """Makes a folder when it is unpickled, to show whether a loader runs what a file asks for."""

    def __init__(self, marker="ran"):
        self.marker = str(marker)

    def __reduce__(self):
        return os.mkdir, (self.marker,)


def leaf(values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def batch_of(*views, labels=None, indices=None, split=None):
    size = len(views[0])
    return Batch(
        list(views),
        torch.full((size,), -1) if labels is None else torch.as_tensor(labels),
        torch.arange(size) if indices is None else torch.as_tensor(indices),
        split=split or ("unlabeled" if labels is None else "labeled"),
    )


def ready_trainer(cfg, model=None, **run):
    """A trainer that is built and set up. `run` replaces fields of its RunInfo."""
    defaults = dict(num_classes=5, labels=torch.arange(20) % 5, num_unlabeled=12, batch_size=4, unlabeled_batch_size=8)
    defaults |= dict(total_steps=100, eval_step=10, feature_dim=5, projection_dim=None, new_network=Passthrough)
    info = RunInfo(**defaults | run)
    trainer = build_trainer(cfg, num_classes=info.num_classes)
    set_up(trainer, model or Passthrough(), info)
    return trainer


def diagnostics_for(truth, monkeypatch, total_steps=100):
    truth = torch.as_tensor(truth)
    samples = Samples(torch.zeros(len(truth), 1), torch.arange(len(truth)) % 5, truth=truth)
    monkeypatch.setitem(DATASETS.module_dict, "Given", lambda: Source(samples, list("abcde")))
    return LabelDiagnostics(build_dataset({"type": "Given"}), torch.device("cpu"), total_steps)


TINY = dict(
    seed=1,
    data=dict(type="Digits", num_labeled=40, batch_size=8, mu=2),
    model=dict(type="small_cnn", widths=[4, 8], dropout=0.1),
    ema=dict(decay=0.9, warmup=True),
    train=dict(total_steps=8, eval_step=4, trainer=dict(type="FixMatch", threshold=0.1)),
    log=dict(interval=4, tensorboard=False),
)


def tiny(**sections):
    """The tiny run, with the given keys of each section replaced."""
    cfg = copy.deepcopy(TINY)
    for name, changes in sections.items():
        cfg[name] = {**cfg.get(name, {}), **changes} if isinstance(changes, dict) else changes
    return cfg


def learner_of(cfg, overrides=""):
    return Learner(Experiment(load_config(cfg, overrides), torch.device("cpu")))
