"""Which kernels torch may choose. The switches are process-wide, so each is set for a block and then restored."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, Literal, cast

import torch
import torch.utils.deterministic

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.versions import fp32_precision_owners
from ssl_toolbox.engine.hardware.device import select_device
from ssl_toolbox.engine.hardware.threads import considerate_threads

_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"


@contextmanager
def configured_device(train: Mapping[str, Any]) -> Iterator[torch.device]:
    """The device of a `train` section, with its kernels. Whatever runs a network for a config does so in here."""
    device = select_device(train["device"])
    with configured_kernels(train):
        yield device


@contextmanager
def configured_kernels(train: Mapping[str, Any]) -> Iterator[None]:
    """cuDNN times its kernels, and TF32 follows the config. Left alone, torch would allow it in convolutions only."""
    with _TF32.held(train["tf32"]), deterministic_kernels(train["deterministic"]), _THREADS.held():
        yield


@contextmanager
def deterministic_kernels(mode: bool | Literal["warn"]) -> Iterator[None]:
    """Seeds are always fixed; this removes what a GPU varies by itself.

    An operation without a deterministic kernel is an error, or with "warn" a warning.
    """
    with _DETERMINISM.held(mode):
        try:
            yield
        except RuntimeError as error:
            operation, found, _ = str(error).partition(" does not have a deterministic implementation")
            if not (mode and found):
                raise
            problem = f"torch has no deterministic kernel for {operation}. Avoid that operation, or set this to 'warn'."
            raise ConfigError(problem, "train.deterministic") from error


class _ProcessWide:
    """A state that blocks on several threads may hold at once, and leave in any order. The latest has its way."""

    def __init__(self, enter: Callable[..., AbstractContextManager[None]]) -> None:
        self._enter, self._lock, self._restore = enter, threading.RLock(), ExitStack()
        self._wishes: dict[object, tuple[Any, ...]] = {}
        self._in_force: tuple[Any, ...] | None = None

    @contextmanager
    def held(self, *settings: Any) -> Iterator[None]:
        holder = object()
        try:
            with self._lock:
                self._wishes[holder] = settings
                self._grant_latest()
            yield
        finally:
            with self._lock:
                self._wishes.pop(holder, None)
                self._grant_latest()

    def _grant_latest(self) -> None:
        if (wish := next(reversed(self._wishes.values()), None)) != self._in_force:
            self._restore.close()
            self._in_force = wish
            if wish is not None:
                self._restore.enter_context(self._enter(*wish))


@contextmanager
def _determinism(mode: bool | Literal["warn"]) -> Iterator[None]:
    with ExitStack() as restore:
        restore.enter_context(_switched(torch.backends.cudnn, benchmark=not mode))
        if mode:
            restore.enter_context(_switched(torch.backends.cudnn, deterministic=True))
            # A debugging aid that slows each step.
            restore.enter_context(_switched(torch.utils.deterministic, fill_uninitialized_memory=False))
            if _WORKSPACE not in os.environ:
                os.environ[_WORKSPACE] = ":4096:8"
                restore.callback(os.environ.pop, _WORKSPACE, None)
            restore.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            torch.use_deterministic_algorithms(True, warn_only=mode == "warn")
        yield


@contextmanager
def _tf32(allowed: bool) -> Iterator[None]:
    """torch has older and newer switches for it, and refuses to read the older ones while the two disagree."""
    newer = fp32_precision_owners()
    with ExitStack() as restore:
        for owner in newer:
            restore.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
        for owner, before in ((torch.backends.cudnn, True), (torch.backends.cuda.matmul, False)):
            with suppress(RuntimeError):  # the caller has set only the newer ones, so these have their defaults
                before = owner.allow_tf32
            restore.callback(setattr, owner, "allow_tf32", before)
            cast(Any, owner).allow_tf32 = allowed
        for owner in newer:
            owner.fp32_precision = "tf32" if allowed else "ieee"
        yield


@contextmanager
def _switched(owner: Any, **switches: bool) -> Iterator[None]:
    with ExitStack() as restore:
        for name, value in switches.items():
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


_TF32, _DETERMINISM, _THREADS = _ProcessWide(_tf32), _ProcessWide(_determinism), _ProcessWide(considerate_threads)
