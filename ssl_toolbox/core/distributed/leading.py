"""A workflow that rank 0 runs as if it were the only process, calling on the others for the parts worth sharing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch.distributed as dist

from ssl_toolbox.core.distributed import collectives, launcher
from ssl_toolbox.core.errors import ToolboxError, TrainingError

Value = TypeVar("Value")

_PATIENCE = timedelta(days=30)  # rank 0 may fine-tune for hours. If it dies, its connections close at once


@dataclass
class _Followers:
    group: Any
    listening: bool = True

    def tell(self, message: Any) -> None:
        dist.broadcast_object_list([message], src=0, group=self.group)

    def dismiss(self, outcome: "_Outcome") -> None:
        with suppress(RuntimeError):  # one has died meanwhile, which changes nothing of rank 0's outcome
            self.tell(outcome)


_FOLLOWERS: ContextVar[_Followers | None] = ContextVar("followers", default=None)


@dataclass
class _Outcome:
    value: Any = None
    error: ToolboxError | None = None


def led_by_first_rank(workflow: Callable[[], Value], for_others: Callable[[Value], Value]) -> Value:
    """Every rank must call it. The others serve `on_every_rank`, and then return `for_others(result)` or raise."""
    if collectives.world_size() == 1:
        return workflow()
    group = dist.new_group(backend="gloo", timeout=_PATIENCE)
    if collectives.rank():
        return _follow(group)
    followers = _Followers(group)
    try:
        with _commanding(followers):
            result = workflow()
    except Exception as error:
        if followers.listening:
            known = error if isinstance(error, ToolboxError) else TrainingError(f"rank 0 has failed: {error!r}")
            followers.dismiss(_Outcome(error=known))
        raise
    followers.dismiss(_Outcome(for_others(result)))
    return result


def on_every_rank(function: Callable[..., Value], *arguments: Any) -> Value:
    """Calls `function`, which may use collectives. Within a led workflow the others get it pickled, and call it too."""
    if (followers := _FOLLOWERS.get()) is None:
        return function(*arguments)
    followers.tell(partial(function, *arguments))
    followers.listening = False
    with _commanding(None):
        result = function(*arguments)
    followers.listening = True
    return result


def ranks_at_hand() -> int:
    """How many would take part in `on_every_rank`."""
    return collectives.world_size() if (followers := _FOLLOWERS.get()) is None else dist.get_world_size(followers.group)


def _follow(group: Any) -> Any:
    while True:
        received: list[Any] = [None]
        dist.broadcast_object_list(received, src=0, group=group)
        (message,) = received
        if not isinstance(message, _Outcome):
            message()
        elif message.error:
            raise message.error
        else:
            return message.value


@contextmanager
def _commanding(followers: _Followers | None) -> Iterator[None]:
    token = _FOLLOWERS.set(followers)
    try:
        with launcher.acting_alone(followers is not None):
            yield
    finally:
        _FOLLOWERS.reset(token)
