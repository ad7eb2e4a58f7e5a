"""Finding the state that a checkpoint would not hold."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_DEPTH = 4
_TORCHS_OWN = vars(nn.Module()).keys()


def unsaved_state(root: nn.Module) -> dict[str, Any]:
    """Copies of the tensors and numbers in plain attributes and in buffers that are not persistent, by their paths."""
    found: dict[str, Any] = {}
    for path, module in root.named_modules():
        held = {name: value for name, value in vars(module).items() if name not in _TORCHS_OWN}
        held |= {name: module._buffers[name] for name in module._non_persistent_buffers_set}
        found |= dict(_values_in(held, path, _DEPTH))
    return found


def _values_in(held: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(held, Tensor):
        yield path, held.detach().clone()
    elif isinstance(held, np.ndarray) and held.dtype.kind in "buif":
        yield path, torch.from_numpy(held.copy())
    elif isinstance(held, int | float | np.number):
        yield path, held
    elif depth and not isinstance(held, nn.Module | type) and not type(held).__module__.startswith("ssl_toolbox."):
        members = dict(enumerate(held)) if isinstance(held, list | tuple | deque) else held
        for name, value in (members if isinstance(members, Mapping) else getattr(held, "__dict__", {})).items():
            yield from _values_in(value, f"{path}.{name}".lstrip("."), depth - 1)
