"""What a launcher such as torchrun tells a process. It is known before any group is joined, and needs no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ALONE = ContextVar("alone", default=False)


@contextmanager
def acting_alone(alone: bool = True) -> Iterator[None]:
    """Meanwhile this process takes itself for the only one: it joins no group, and its collectives are its own."""
    token = _ALONE.set(alone)
    try:
        yield
    finally:
        _ALONE.reset(token)


def is_acting_alone() -> bool:
    return _ALONE.get()


def started_several() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_one_of_several() -> bool:
    return started_several() and not is_acting_alone()


def is_first() -> bool:
    """Whether this is the process that prints results. One that was started alone is."""
    return not int(os.environ.get("RANK", 0))


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))
