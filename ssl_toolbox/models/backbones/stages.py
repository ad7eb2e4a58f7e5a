"""Finding the stages of a convolutional trunk, reading their maps, and embedding each of them."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ssl_toolbox.models.backbones.necks import NeckKind, map_neck
from ssl_toolbox.models.network import reset_parameters

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


@contextmanager
def outputs_of(root: nn.Module, names: Iterable[str]) -> Iterator[dict[str, Any]]:
    """The latest output of each named submodule that runs inside the block, in the order in which they finished."""
    outputs: dict[str, Any] = {}

    def keep(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        outputs.pop(name, None)
        outputs[name] = output

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(root.get_submodule(name).register_forward_hook(partial(keep, name)))
        yield outputs


def find_stages(trunk: nn.Module, run: Callable[[], Any]) -> dict[str, torch.Size]:
    """The last block at each resolution while `run` passes a sample, with its map's shape, from large to small."""
    with outputs_of(trunk, _blocks(trunk)) as outputs:
        run()
    last_at = {
        output.shape[2:].numel(): (name, output.shape[1:])
        for name, output in outputs.items()
        if isinstance(output, Tensor) and output.ndim == 4
    }
    return dict(last_at[positions] for positions in sorted(last_at, reverse=True) if positions > 1)


def _blocks(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """It looks into containers only: a map inside a residual block is not a stage's result."""
    for name, child in module.named_children():
        yield prefix + name
        if isinstance(child, _CONTAINERS):
            yield from _blocks(child, f"{prefix}{name}.")


class Branches(nn.Module):
    """Embeds earlier stages too, and fuses those embeddings with the final one by learnt weights.

    `heads` has a head for each embedding. Only the term that trains them runs them.
    """

    loss_terms = ("deep_supervision",)

    def __init__(self, kind: NeckKind, shapes: Sequence[Sequence[int]], embedding_dim: int, head: nn.Module) -> None:
        super().__init__()
        dropout, count = 0.4 if kind == "flatten" else 0.0, len(shapes) + 1
        self.necks = nn.ModuleList(map_neck(kind, shape, embedding_dim, dropout) for shape in shapes)
        self.fusion = nn.Parameter(torch.full((count,), 1 / count))
        self.heads = nn.ModuleList(copy.deepcopy(head) for _ in range(count))
        reset_parameters(self.heads)

    def forward(self, maps: Sequence[Tensor], final: Tensor) -> tuple[Tensor, Tensor]:
        """The fused embedding, and all of them as (batch, branches, dim)."""
        embeddings = [neck(values) for neck, values in zip(self.necks, maps, strict=True)]
        stacked = torch.stack([*embeddings, final], dim=1).float()
        return (stacked * self.fusion[:, None]).sum(1), stacked
