"""Running a function on several ranks, without the seconds that a launcher spends importing torch."""

import multiprocessing
import os
import pickle
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ssl_toolbox.core.distributed.group import destroy_group


def preloaded_context() -> Any:
    """A multiprocessing context whose processes, on Linux, start with torch and the package imported."""
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    if sys.platform == "linux":
        context.set_forkserver_preload(["ssl_toolbox.api", "torch._dynamo"])
    return context


class Ranks:
    """Starts `function(*arguments)` in `count` processes that form a gloo group. Use it in a `with` block."""

    def __init__(self, count: int, function: Callable[..., Any], *arguments: Any) -> None:
        context = preloaded_context()
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        self.processes = [
            context.Process(target=_run, args=(rank, count, self._folder, function, arguments)) for rank in range(count)
        ]
        for process in self.processes:
            process.start()

    def results(self, timeout: float = 300) -> list[Any]:
        """What each rank returned. Raises `AssertionError` if one fails or if they hang."""
        deadline = time.monotonic() + timeout
        while True:
            statuses = [process.exitcode for process in self.processes]
            if any(statuses):
                failures = [path.read_text("utf-8") for path in sorted(self._folder.glob("*.error"))]
                raise AssertionError(f"the ranks ended with {statuses}\n" + "\n".join(failures))
            if None not in statuses:
                return [pickle.loads((self._folder / str(rank)).read_bytes()) for rank in range(len(statuses))]
            if time.monotonic() > deadline:
                raise AssertionError(f"the ranks hang: no result after {timeout} s")
            time.sleep(0.02)

    def __enter__(self) -> "Ranks":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.join()
        self._scratch.cleanup()


def _run(rank: int, count: int, folder: Path, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        multiprocessing.set_start_method("fork", force=True)  # loader workers start as they do under a launcher
    torch.set_num_threads(1)
    try:
        dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=count)
        (folder / str(rank)).write_bytes(pickle.dumps(function(*arguments)))
        if dist.is_initialized():  # the function may have left the group
            dist.barrier()
            destroy_group()
    except BaseException:
        (folder / f"{rank}.error").write_text(f"rank {rank}: {traceback.format_exc()}", "utf-8", "replace")
        raise SystemExit(1) from None
