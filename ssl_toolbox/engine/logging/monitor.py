"""Collects what each step reports without reading it from the device, and sums it up at log lines."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import TrainingError
from ssl_toolbox.data.dataset import Data
from ssl_toolbox.engine.logging.diagnostics import LabelDiagnostics
from ssl_toolbox.trainers import Step

NONFINITE_LOSSES_ALLOWED = 5
SKIPPED_UPDATES_ALLOWED = 40  # the fp16 scale halves at each one, so by then scaling is not the problem


@dataclass
class Summary:
    means: dict[str, float]
    histograms: dict[str, Any]


class _Series:
    """Numbers in one reused tensor. Many small ones would pin the holes between activations, and grow the heap."""

    def __init__(self, device: torch.device) -> None:
        self.values, self.count = torch.empty(1024, device=device), 0

    def append(self, value: Tensor | float) -> None:
        if self.count == len(self.values):
            self.values = self.values.repeat(2)
        self.values[self.count].fill_(value)
        self.count += 1

    def drain(self) -> np.ndarray:
        count, self.count = self.count, 0
        return self.values[:count].cpu().double().numpy()


class Monitor:
    def __init__(self, data: Data, device: torch.device, total_steps: int) -> None:
        self.diagnostics = LabelDiagnostics(data, device, total_steps)
        self._values: dict[str, _Series] = defaultdict(lambda: _Series(device))
        self._histograms: dict[str, Any] = {}
        self._streaks: dict[str, int] = defaultdict(int)
        self.loss_is_finite = True

    def record_pass(self, step: Step) -> None:
        for name, value in step.logged.items():
            if isinstance(value, int | float):
                self._values[name].append(value)
            elif (value := torch.as_tensor(value).detach()).numel() == 1:
                self._values[name].append(value.reshape(()))
            else:
                self._histograms[name] = value
        for observation in step.observations:
            self.diagnostics.record(observation)

    def record_update(self, gradient_norm: Tensor) -> None:
        self._values["grad_norm"].append(gradient_norm)

    def summarize(self, step: int) -> Summary:
        """Means over all ranks since the last call. Raises if training has broken down."""
        updates = self._values["grad_norm"].count
        own = {name: series.drain() for name, series in self._values.items() if series.count}
        for name, values in own.items():
            trailing = sum(1 for _ in itertools.takewhile(bool, ~np.isfinite(values[::-1])))
            self._streaks[name] = trailing + self._streaks[name] * (trailing == len(values))
        reports = collectives.gather_objects((own, dict(self._streaks)))
        streaks = {name: max(each.get(name, 0) for _, each in reports) for _, streak in reports for name in streak}
        _check_streaks(streaks, step)
        self.loss_is_finite = not streaks.get("loss")

        means = {}
        for name in dict.fromkeys(name for values, _ in reports for name in values):
            values = np.concatenate([each[name] for each, _ in reports if name in each])
            finite = values[np.isfinite(values)]
            means[name] = float(finite.mean()) if len(finite) else float("nan")
        if skipped := int((~np.isfinite(own["grad_norm"])).sum()):
            means["skipped_updates"] = skipped
        summary = Summary(means | self.diagnostics.summarize(updates), self._histograms)
        self._histograms = {}
        return summary


def _check_streaks(streaks: dict[str, int], step: int) -> None:
    if streaks.get("loss", 0) >= NONFINITE_LOSSES_ALLOWED:
        terms = [name for name, streak in streaks.items() if streak and name not in ("loss", "grad_norm")]
        raise diverged(f"'{', '.join(terms or ['loss'])}' has been NaN or infinite for {streaks['loss']} batches", step)
    if streaks["grad_norm"] >= SKIPPED_UPDATES_ALLOWED:
        raise diverged(f"the gradient of 'loss' has been NaN or infinite for {streaks['grad_norm']} updates", step)


def diverged(symptom: str, step: int) -> TrainingError:
    return TrainingError(
        f"stopped at step {step}: {symptom}. The last good checkpoint, if there is one, is untouched. "
        "Lower optimizer.lr, set train.clip_grad_norm, or use bf16 or fp32 in place of fp16."
    )
