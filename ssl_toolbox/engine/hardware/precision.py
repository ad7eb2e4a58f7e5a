"""Reduced precision: which type to use, and the loss scaling that fp16 needs."""

import logging
from contextlib import AbstractContextManager
from typing import Any

import torch

from ssl_toolbox.core.config.settings import AmpSettings
from ssl_toolbox.core.precision import fastest_precision

logger = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Precision:
    def __init__(self, settings: AmpSettings, device: torch.device) -> None:
        fastest = fastest_precision(device)
        self.name = fastest if settings.dtype == "auto" else settings.dtype
        if not settings.use or settings.opt_level == "O0":
            self.name = "fp32"
        if fastest == "fp32" and self.name != "fp32":
            logger.warning("This hardware may run %s slower than fp32. amp.dtype 'auto' picks the faster.", self.name)
        self.device_type = device.type
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.name == "fp16")

    def autocast(self) -> AbstractContextManager[Any]:
        reduced = self.name != "fp32"
        # The cast cache would hand weights cast in a gradient-free pass to the next pass, which then learns nothing.
        return torch.autocast(self.device_type, DTYPES[self.name] if reduced else None, reduced, cache_enabled=False)

    def save(self) -> dict[str, Any]:
        return {"scaler": self.scaler.state_dict()}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """A run may change its precision, and only fp16 has a scale."""
        if checkpoint["scaler"] and self.scaler.is_enabled():
            self.scaler.load_state_dict(checkpoint["scaler"])
