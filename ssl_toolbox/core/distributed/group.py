"""Joining the other ranks, and leaving them without a deadlock."""

import atexit
import re
import secrets
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
import torch.distributed as dist

from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ToolboxError, TrainingError, on_one_line

QUIET_SECONDS = 2.0  # ranks that meet the same error leave together, and then one report is enough
AGREEMENT_SECONDS = 10.0
TEARDOWN_SECONDS = 30

_LEAVING_TAG = 1

# The type does not tell: gloo raises a plain RuntimeError, and NCCL raises DistBackendError for local faults too.
_PEER_LOST = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe"
    r"|Timed out waiting \d+ms for \w+ operation|Application timeout caused pair closure"
    r"|ncclRemoteError|Watchdog caught collective operation timeout|timed out in blocking wait|NCCL timeout"
    r"|NCCL communicator was aborted|possible application crash on rank 0"
)

# Notes on torch's default group, which end with it.
_host_groups: "WeakKeyDictionary[Any, Any]" = WeakKeyDictionary()
_abandoned: "WeakSet[Any]" = WeakSet()
_retired: list[Any] = []


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def world_size() -> int:
    return dist.get_world_size() if _joined() else 1


def group_for(device: torch.device | str) -> "dist.ProcessGroup | None":
    """The group that carries a device's tensors; None is torch's default one. Every rank must call it.

    A caller's own group may be NCCL's alone, which carries nothing from the host. A gloo group then goes beside it.
    """
    if torch.device(device).type != "cpu" or "cpu:" in dist.get_backend_config():
        return None
    if dist.group.WORLD not in _host_groups:
        _host_groups[dist.group.WORLD] = dist.new_group(backend="gloo")
    return _host_groups[dist.group.WORLD]


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Joins the launcher's other processes, if there are any and the caller has not joined them already."""
    joins = launcher.is_one_of_several() and not _joined()
    if joins:
        _join(device)
    try:
        yield
    except BaseException as error:
        lost = _lost_peer(error)
        if joins and lost:
            _abandon()
        elif joins:
            _leave_after(error)
        if lost:
            raise lost from error
        raise
    if joins:
        _leave(dist.default_pg_timeout.total_seconds())


def _join(device: torch.device) -> None:
    if dist.is_initialized() and not _destroyed_in_time():
        raise TrainingError("an earlier run's failure has left the process group stuck. Launch the processes anew.")
    store, own_rank, ranks = next(dist.rendezvous("env://"))
    # Host-side agreement goes through gloo even on GPUs, so that it never waits for the device.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=_unused_part(store, own_rank, ranks), rank=own_rank, world_size=ranks)


def _unused_part(store: Any, own_rank: int, ranks: int) -> "dist.Store":
    """torchrun's store outlives a restart, and gloo would find the dead ranks' addresses in it.

    Nodes count restarts differently, so rank 0 draws a prefix, and hands it to each rank under a new ticket's number.
    """
    if own_rank:
        prefix = store.get(f"ssl_toolbox/ticket {store.add('ssl_toolbox/tickets', 1)}").decode()
        store.add(prefix, 1)
        return dist.PrefixStore(prefix, store)
    prefix, served, deadline = secrets.token_hex(8), 0, time.monotonic() + store.timeout.total_seconds()
    while (arrived := store.add(prefix, 0) + 1) < ranks:
        if time.monotonic() > deadline:
            raise TrainingError(f"only {arrived} of {ranks} processes have started. See the output of the others.")
        if served < store.add("ssl_toolbox/tickets", 0):
            served += 1
            store.set(f"ssl_toolbox/ticket {served}", prefix)
        else:
            time.sleep(0.01)
    return dist.PrefixStore(prefix, store)


def _lost_peer(error: BaseException) -> TrainingError | None:
    if world_size() == 1 or not isinstance(error, RuntimeError):
        return None
    if found := _PEER_LOST.search(str(error)):
        symptom = found[0]
    elif isinstance(error, dist.DistNetworkError | dist.DistStoreError):
        symptom = on_one_line(error)
    else:
        return None
    return TrainingError(
        f"rank {rank()} lost another of the {world_size()} processes ({symptom}), whose own output may say "
        "why. What was saved is untouched: repeat the command (train needs --resume), or launch with --max-restarts."
    )


def _leave_after(error: BaseException) -> None:
    """Reports the error before any long wait. Once the others notice, the launcher may kill this rank unheard."""
    reason = str(error) if isinstance(error, ToolboxError) else f"{type(error).__name__}: {error}"
    report = threading.Timer(QUIET_SECONDS, _print, [f"rank {rank()} is stopping: {reason}"])
    report.start()
    try:
        _leave(AGREEMENT_SECONDS)
    finally:
        report.cancel()


def _print(line: str) -> None:
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def _leave(patience: float) -> None:
    """NCCL's teardown waits for every rank, and so for ever if another is inside a collective."""
    if not (_all_are_leaving(patience) and _destroyed_in_time()):
        _abandon()


def _all_are_leaving(patience: float) -> bool:
    """Rank 0 hears from everyone, and then answers. A barrier could be paired with another rank's collective.

    When the time is up gloo closes its connections, which frees the ranks that are waiting for this one.
    """
    deadline, token = time.monotonic() + patience, torch.zeros(1)
    others = [0] if rank() else range(1, world_size())
    exchanges: Any = (dist.isend, dist.irecv) if rank() else (dist.irecv, dist.isend)
    try:
        for exchange in exchanges:
            for other in others:
                seconds_left = max(deadline - time.monotonic(), 0.1)  # 0 would mean no limit
                exchange(token, other, tag=_LEAVING_TAG).wait(timedelta(seconds=seconds_left))
    except RuntimeError:
        return False
    return True


def destroy_group() -> None:
    """The groups' objects are kept until the next call.

    In older versions of torch their destructor holds the GIL while it waits for gloo's threads, and one of those may
    still need the GIL to free the last collective's tensor.
    """
    _retired[:] = [dist.group.WORLD, *_host_groups.values()]
    dist.destroy_process_group()


def _destroyed_in_time() -> bool:
    """Even ranks that agree may have queued different work on their devices before they failed."""
    teardown = threading.Thread(target=destroy_group, daemon=True)
    teardown.start()
    teardown.join(TEARDOWN_SECONDS)
    if dist.is_initialized():
        return False
    atexit.unregister(_limit_exit)
    return True


def _abandon() -> None:
    """Leaves the group standing but unused, until the process ends or all ranks start another run."""
    _abandoned.add(dist.group.WORLD)
    atexit.register(_limit_exit)


def _limit_exit() -> None:
    """The group's destructor can hang too. It runs when Python no longer does, so only the kernel can end it."""
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(TEARDOWN_SECONDS)


def _joined() -> bool:
    is_usable = dist.is_available() and dist.is_initialized() and dist.group.WORLD not in _abandoned
    return is_usable and not launcher.is_acting_alone()
