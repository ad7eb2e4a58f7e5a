"""Running a backbone over loaded images: on every core, and in bf16 where that is close enough."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.errors import ConfigError

Embed = Callable[[Tensor], Tensor]

_TOLERATED_ERROR = 0.05  # of the distance between the images; docs/performance.md has the accuracy at such errors


def embed_all(
    inputs: list[Tensor], embed: Embed, batch_size: int, lanes: int, advance: Callable[[int], Any] = int
) -> np.ndarray:
    """A row in float16 for each input. `advance` is told the size of each finished batch."""

    def embed_batch(start: int) -> Tensor:
        with torch.inference_mode():
            return embed(torch.stack(inputs[start : start + batch_size])).half().cpu()

    batches = []
    with side_by_side(lanes) as run_all:
        for batch in run_all(embed_batch, range(0, len(inputs), batch_size)):
            if not batch.isfinite().all():
                raise ConfigError("the backbone's features are not finite in float16. Check it, or choose another.")
            batches.append(batch)
            advance(len(batch))
    return torch.cat(batches).numpy()


@contextmanager
def side_by_side(lanes: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that gives each of `lanes` calls a core. Cores that share one small batch mostly wait for each other."""
    if lanes == 1:
        yield map
        return
    threads, pool = torch.get_num_threads(), ThreadPoolExecutor(lanes)
    torch.set_num_threads(1)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def in_bf16(embed: Embed, device: torch.device) -> Embed:
    def reduced(crops: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16):  # here, since each thread has its own
            return embed(crops)

    return reduced


def relative_error(exact: Tensor, reduced: Tensor, widths: Sequence[int]) -> float:
    """That of the worst layer. It counts against what tells the images apart, which is little if they are alike."""
    errors, offsets = ((each.float().split(list(widths), 1)) for each in (reduced - exact, exact - exact.mean(0)))
    return float(
        torch.stack([error.norm() / offset.norm() for error, offset in zip(errors, offsets, strict=True)]).max()
    )


@torch.inference_mode()
def is_close_enough(reduced: Embed, exact: Embed, crops: Tensor, widths: Sequence[int]) -> bool:
    return relative_error(exact(crops), reduced(crops), widths) <= _TOLERATED_ERROR
