"""Reweighting by a curve that the user supplies."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.config.bounds import NonNegative, Positive
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import REWEIGHTERS
from ssl_toolbox.trainers.base import Reweighter
from ssl_toolbox.trainers.parts.contract import Step

FLOOR = 1e-5  # a batch whose entries are all zero is still learnt from, evenly


@REWEIGHTERS.register_module("weight_table")
class WeightTable(Reweighter):
    """Looks each sample's weight up by the norm of its feature gradient.

    Only the proportions of the weights matter.

    Args:
        table: the weights, or a `.npy` or text file of them. Entry i is for the norms up to
            `first_edge` + i·`bin_width` that no earlier entry takes; the last entry also takes all larger ones.
    """

    all_logits = False
    table: Tensor

    def __init__(self, table: list[float] | Path, bin_width: Positive, first_edge: NonNegative = 0.0) -> None:
        super().__init__()
        weights = table if isinstance(table, list) else _read_numbers(Path(table))
        if wrong := [weight for weight in weights if not 0 <= weight < math.inf]:
            raise ConfigError(f"holds {wrong[0]}, but a weight must be finite and at least 0.", "table")
        if not any(weights):
            raise ConfigError("has no weight above 0. Give one weight for each bin.", "table")
        self.bin_width, self.first_edge = bin_width, first_edge
        self.register_buffer("table", torch.tensor(weights, dtype=torch.float32), persistent=False)

    def forward(self, scores: Scores, step: Step) -> Tensor:
        norms = scores.gradient_norms
        entries = ((norms - self.first_edge) / self.bin_width).ceil().nan_to_num(0).clamp(0, len(self.table) - 1)
        return (self.table[entries.long()] + FLOOR) * norms.isfinite()


def _read_numbers(file: Path) -> list[float]:
    file = file.expanduser()
    try:
        if file.suffix == ".npy":
            numbers = np.load(file, allow_pickle=False).astype(float)
        else:
            lines = file.read_text(encoding="utf-8-sig").replace(",", " ").splitlines()
            numbers = np.loadtxt(lines) if any(map(str.strip, lines)) else np.zeros(0)
    except (OSError, EOFError, ValueError) as error:
        raise ConfigError(f"cannot read {file} ({error}). Give a .npy or text file of numbers.", "table") from None
    if numbers.squeeze().ndim > 1:
        raise ConfigError(f"{file} holds an array of shape {numbers.shape}. Give one row or one column.", "table")
    return numbers.ravel().tolist()
