"""Reading a backbone's features after its earlier blocks, whatever its architecture."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Several threads run one backbone at once, so its hooks stay, and each thread has its own list for them to fill.
_TAPPED: ContextVar[tuple[list[Tensor], int | None] | None] = ContextVar("tapped", default=None)


class _DeepEnough(Exception):
    pass


@dataclass(frozen=True)
class Pooling:
    """From one block's output to a vector, in the way that the backbone treats its last.

    Attributes:
        leading_tokens: those before the patches. The first is then a class token, and is read beside their mean.
        norm: the name of the backbone's final LayerNorm, if that fits these tokens.
    """

    width: int
    channels_first: bool = False
    leading_tokens: int = 0
    norm: str | None = None

    def __call__(self, values: Tensor, model: nn.Module) -> Tensor:
        if self.channels_first:
            return values.mean((2, 3))
        tokens = values.flatten(1, -2)
        tokens = model.get_submodule(self.norm)(tokens) if self.norm else F.layer_norm(tokens, tokens.shape[-1:])
        return class_and_mean_patch(tokens, self.leading_tokens) if self.leading_tokens else tokens.mean(1)


def class_and_mean_patch(tokens: Tensor, first_patch: int) -> Tensor:
    return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], dim=1)


def tap(_block: nn.Module, _inputs: Any, output: Any) -> None:
    """A forward hook, which does nothing outside `tapping`."""
    if (tapped := _TAPPED.get()) is not None:
        tapped[0].append(_first(output).clone())  # the next layer may work in place
        if len(tapped[0]) == tapped[1]:
            raise _DeepEnough


@contextmanager
def tapping(stop_after: int | None) -> Iterator[list[Tensor]]:
    """Collects the outputs of the tapped blocks, and leaves the `with` block once it has `stop_after` of them."""
    outputs: list[Tensor] = []
    token = _TAPPED.set((outputs, stop_after))
    try:
        with suppress(_DeepEnough):
            yield outputs
    finally:
        _TAPPED.reset(token)


@torch.no_grad()
def find_pooling(
    model: nn.Module,
    blocks: Sequence[nn.Module],
    depths: Sequence[int],
    run: Callable[[], Any],
    leading_tokens: Callable[[int], int],
) -> list[Pooling | None]:
    """How to pool the block at each depth, or None, from a `run` on two square images."""
    norms = {module: name for name, module in model.named_modules() if isinstance(module, nn.LayerNorm)}
    calls: list[tuple[nn.Module, Any]] = []
    with ExitStack() as hooks:
        for module in {*blocks, *norms}:
            hooks.enter_context(
                module.register_forward_hook(lambda one, _, output: calls.append((one, _first(output))))
            )
        run()
    end = max(position for position, (module, _) in enumerate(calls) if module is blocks[-1])
    final = next((module for module, _ in calls[end + 1 :] if type(module).__name__ == "LayerNorm"), None)

    def pooling(block: nn.Module) -> Pooling | None:
        outputs = [output for module, output in calls if module is block]
        if len(outputs) != 1 or not isinstance(outputs[0], Tensor) or outputs[0].ndim not in (3, 4):
            return None
        count, *sizes = outputs[0].shape
        if count != 2:
            return None
        if len(sizes) == 3 and sizes[1] == sizes[2]:
            return Pooling(sizes[0], channels_first=True)
        leading = max(0, leading_tokens(sizes[0])) if len(sizes) == 2 else 0
        fits = isinstance(final, nn.LayerNorm) and tuple(final.normalized_shape) == (sizes[-1],)
        return Pooling(sizes[-1] * (2 if leading else 1), False, leading, norms[final] if fits else None)  # type: ignore[index]

    return [pooling(blocks[depth - 1]) for depth in depths]


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) else output
