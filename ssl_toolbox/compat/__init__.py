"""What exists only for SemiCLS: its configs, data sets, checkpoints and trainers. Its trainers import these names."""

from ssl_toolbox.compat import builder
from ssl_toolbox.compat.adapter import Trainer, register_trainer
from ssl_toolbox.losses.contrastive import SoftSupConLoss

__all__ = ["SoftSupConLoss", "Trainer", "builder", "register_trainer"]
