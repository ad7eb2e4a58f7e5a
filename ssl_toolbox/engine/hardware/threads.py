"""Fitting torch's threads to a container's quota, and to other programs on the same cores.

Between operations the threads spin, which is fastest while each has a core. Otherwise one spins on the core that
another needs, and a step takes many times as long. Their number decides how sums are rounded, so it never follows the
load; only their way of waiting does.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch

from ssl_toolbox.core.cores import usable_cores

_USERS_COUNT = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_USERS_WAITING = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
_LOOK_EVERY = 0.25  # seconds
_CROWDED, _ROOMY = 0.3, 0.15  # cores that the threads lack; between the two, they go on waiting as they did


@contextmanager
def considerate_threads() -> Iterator[None]:
    """What the user has set in the environment stays as it is."""
    with _within_quota(), _waiting_by_load():
        yield


@contextmanager
def _within_quota() -> Iterator[None]:
    """torch starts a thread for each of the host's cores, however few of them a container may use."""
    threads, cores = torch.get_num_threads(), usable_cores()
    if threads <= cores or any(name in os.environ for name in _USERS_COUNT) or not _is_torchs_choice(threads):
        yield
        return
    torch.set_num_threads(cores)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _is_torchs_choice(threads: int) -> bool:
    return threads in (psutil.cpu_count(logical=False), psutil.cpu_count(), len(_allowed_cores()))


@contextmanager
def _waiting_by_load() -> Iterator[None]:
    threads, done = torch.get_num_threads(), threading.Event()
    if threads == 1 or sys.platform != "linux" or any(name in os.environ for name in _USERS_WAITING):
        yield
        return
    watcher = threading.Thread(target=_follow_load, args=(_shortfalls(threads, done),), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _follow_load(shortfalls: Iterator[float]) -> None:
    while any(lacking > _CROWDED for lacking in shortfalls):
        _wait_passively_during(lambda: any(lacking < _ROOMY for lacking in shortfalls))


def _shortfalls(threads: int, done: threading.Event) -> Iterator[float]:
    """Time and again, how many cores the threads lack. Other ranks on cores of their own take nothing from them."""
    then, spare_then = time.monotonic(), _spare_seconds()
    while not done.wait(_LOOK_EVERY):
        now, spare = time.monotonic(), _spare_seconds()
        yield threads - (spare - spare_then) / (now - then)
        then, spare_then = now, spare


def _spare_seconds() -> float:
    """The time so far in which no other process of this machine used our cores."""
    allowed = _allowed_cores()
    cores: list[Any] = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in allowed]
    return sum(core.idle + core.iowait + core.steal for core in cores) + time.process_time()


def _wait_passively_during(action: Callable[[], Any]) -> None:
    """While `action` runs, the waiting threads of the whole process sleep.

    OMP_WAIT_POLICY is read once, as torch is imported. But GNU OpenMP all but stops spinning while it has more
    threads than there are cores (see GOMP_SPINCOUNT in its manual), and an idle team lasts as long as its leader.
    """

    def lead_idle_team() -> None:
        process = ctypes.CDLL(None)
        if hasattr(process, "GOMP_parallel"):  # torch can be built without OpenMP
            process.GOMP_parallel(process.getpid, None, len(_allowed_cores()) + 1, 0)
        action()

    leader = threading.Thread(target=lead_idle_team, daemon=True)
    leader.start()
    leader.join()


def _allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(psutil.cpu_count() or 1))
