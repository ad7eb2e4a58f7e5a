"""Optimizers and schedulers that a trainer keeps as attributes, which its own `state_dict` does not see."""

import io
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import first_few

logger = logging.getLogger(__name__)

_KEY = "kept_optimizers"


@dataclass
class KeptOptimizers:
    """Each rank's, since their gradients need not have been averaged."""

    trainer: nn.Module

    def save(self) -> dict[str, Any]:
        states = {name: _on_cpu(kept.state_dict()) for name, kept in self._found().items()}
        if unsafe := [name for name, state in states.items() if not _would_load(state)]:
            logger.warning("The trainer's %s holds Python objects, so a resumed run starts it anew.", first_few(unsafe))
        by_rank = collectives.gather_objects({name: state for name, state in states.items() if name not in unsafe})
        return {_KEY: by_rank} if any(by_rank) else {}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        by_rank, found = checkpoint.get(_KEY, [{}]), self._found()
        states = by_rank[collectives.rank() if len(by_rank) == collectives.world_size() else 0]
        for name in found.keys() & states.keys():
            found[name].load_state_dict(states[name])
        if lost := sorted(found.keys() ^ states.keys()):
            logger.warning(
                "The trainer's %s starts anew, so the run will differ from an uninterrupted one. Only an optimizer "
                "that exists once setup has run is saved and restored.",
                first_few(lost),
            )

    def _found(self) -> dict[str, Any]:
        found = {}
        for prefix, module in self.trainer.named_modules():
            for name, value in vars(module).items():
                is_sequence = isinstance(value, list | tuple)
                held = value.items() if isinstance(value, dict) else enumerate(value) if is_sequence else [("", value)]
                for key, item in held:
                    if isinstance(item, Optimizer | LRScheduler):
                        found[f"{prefix}.{name}.{key}".strip(".")] = item
        return found


def _on_cpu(state: Any) -> Any:
    if type(state) is dict:
        return {key: _on_cpu(value) for key, value in state.items()}
    return state.cpu() if isinstance(state, Tensor) else state


def _would_load(state: Mapping[str, Any]) -> bool:
    try:
        torch.save(state, file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except Exception:  # whatever pickle makes of a plugin's objects
        return False
    return True
