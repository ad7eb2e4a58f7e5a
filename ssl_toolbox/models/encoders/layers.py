"""Reading a backbone's features after its earlier blocks, whatever its architecture."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Tapping(NamedTuple):
    outputs: list[Tensor]
    stop_after: int | None


# Several threads run one backbone at once, so its hooks stay, and each thread has its own list for them to fill.
_TAPPING: ContextVar[_Tapping | None] = ContextVar("tapping", default=None)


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
    if (current := _TAPPING.get()) is not None:
        current.outputs.append(_first(output).clone())  # the next layer may work in place
        if len(current.outputs) == current.stop_after:
            raise _DeepEnough


@contextmanager
def tapping(stop_after: int | None = None) -> Iterator[list[Tensor]]:
    """Collects the outputs of the tapped blocks, and leaves the `with` block once it has `stop_after` of them."""
    outputs: list[Tensor] = []
    token = _TAPPING.set(_Tapping(outputs, stop_after))
    try:
        with suppress(_DeepEnough):
            yield outputs
    finally:
        _TAPPING.reset(token)


@torch.no_grad()
def find_pooling(
    model: nn.Module,
    blocks: Sequence[nn.Module],
    layers: Sequence[int],
    run: Callable[[], Any],
    leading_tokens: Callable[[int], int],
) -> list[Pooling | None]:
    """How to pool the output of each of these blocks, or None, from a `run` on two square images."""
    norms: dict[nn.Module, str] = {each: name for name, each in model.named_modules() if isinstance(each, nn.LayerNorm)}
    calls = _calls_of({*blocks, *norms}, run)
    # A subclass may read its input channels first, so only the plain kind will do.
    final = next((module for module in _after(blocks[-1], calls) if type(module).__name__ == "LayerNorm"), None)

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
        norm = norms[final] if final is not None and fits else None
        return Pooling(2 * sizes[-1] if leading else sizes[-1], leading_tokens=leading, norm=norm)

    return [pooling(blocks[layer - 1]) for layer in layers]


@torch.no_grad()
def modules_past(block: nn.Module, model: nn.Module, run: Callable[[], Any]) -> set[nn.Module]:
    """Those that a `run` needs only once `block` has finished: later blocks, what lies between them, and any head."""
    calls = _calls_of(set(model.modules()), run)
    later = _after(block, calls)
    earlier = [module for module, _ in calls[: len(calls) - len(later)]]
    # A module that holds the block ends after it, but began before.
    idle = {part for module in later if block not in module.modules() for part in module.modules()}
    return idle - {part for module in earlier for part in module.modules()}


def _calls_of(modules: set[nn.Module], run: Callable[[], Any]) -> list[tuple[nn.Module, Any]]:
    """Each call of one of the modules, with its output, in the order that they end."""
    calls: list[tuple[nn.Module, Any]] = []

    def record(module: nn.Module, _inputs: Any, output: Any) -> None:
        calls.append((module, _first(output)))

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(record))
        run()
    return calls


def _after(block: nn.Module, calls: Sequence[tuple[nn.Module, Any]]) -> list[nn.Module]:
    end = max(position for position, (module, _) in enumerate(calls) if module is block)
    return [module for module, _ in calls[end + 1 :]]


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) and output else output
