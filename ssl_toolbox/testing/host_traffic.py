"""Finds, on a CPU, the calls that would make a GPU and its host wait for each other."""

import traceback
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ssl_toolbox.core.config.loading import ConfigSource, load_config
from ssl_toolbox.data.stream import Stream
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner

_READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_FROM_PYTHON = {"tensor", "as_tensor", "new_tensor"}
_FACTORIES = {"zeros", "ones", "full", "empty", "eye", "arange", "linspace", "rand", "randn", "randint", "randperm"}
_TORCH = str(Path(torch.__file__).parent)


class HostTraffic(TorchFunctionMode):
    """Within it, `found` collects host reads and tensors made on the host, as "file:line: what happened"."""

    def __init__(self) -> None:
        super().__init__()
        self.found: set[str] = set()

    def ignoring(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, without a record of what it does."""

        def unrecorded(*arguments: Any) -> Any:
            found, self.found = self.found, set()
            try:
                return function(*arguments)
            finally:
                self.found = found

        return unrecorded

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if problem := _problem(name, args, kwargs):
            caller = next(frame for frame in traceback.extract_stack()[-2::-1] if not frame.filename.startswith(_TORCH))
            self.found.add(f"{Path(caller.filename).name}:{caller.lineno}: {name} {problem}")
        return function(*args, **kwargs)


def host_traffic_of_a_step(cfg: ConfigSource) -> list[str]:
    """What `HostTraffic` finds in every update of a short run but the first. Loading and `refresh` use the host."""
    learner = Learner(Experiment(load_config(cfg, "train total_steps 8"), torch.device("cpu")))
    trainer, traffic = learner.experiment.trainer, HostTraffic()

    with closing(learner.experiment):
        learner.update()
        with (
            mock.patch.object(Stream, "__next__", traffic.ignoring(Stream.__next__)),
            mock.patch.object(trainer, "refresh", traffic.ignoring(trainer.refresh)),
            traffic,
        ):
            while learner.step < learner.settings.total_steps:
                learner.update()
    return sorted(traffic.found)


def _problem(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    if name in _READS or (name == "nanmedian" and len(args) + len(kwargs) == 1):  # CUDA's counts NaNs on the host
        return "reads a value"
    if name in ("__getitem__", "__setitem__"):
        return next(filter(None, map(_index_problem, args[1] if isinstance(args[1], tuple) else args[1:2])), None)
    if name in _SIZED_BY_VALUES or _is_sized_by_values(name, args, kwargs):
        return "waits for the size of its result"
    if name in _FROM_PYTHON and not isinstance(args[-1] if name == "new_tensor" else args[0], Tensor):
        return "copies from the host"
    if name in _FACTORIES and kwargs.get("device") is None:
        return "has no device"
    return None


def _index_problem(index: Any) -> str | None:
    if not isinstance(index, Tensor):
        return "copies from the host" if isinstance(index, list) else None
    if index.dtype == torch.bool:
        return "waits for the size of its result"
    return "reads a value" if index.ndim == 0 else None


def _is_sized_by_values(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if name == "repeat_interleave":
        return isinstance(args[-1], Tensor) and "output_size" not in kwargs
    return name in ("where", "one_hot") and len(args) + len(kwargs) == 1
