"""Calling a trainer's `compute_loss`, and holding it to its side of the contract."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.data.stream import Stream
from ssl_toolbox.models import Network
from ssl_toolbox.trainers import Step, Trainer


class Objective(nn.Module):
    """The one module that DDP wraps, so that any number of passes and networks inside `compute_loss` work."""

    def __init__(self, model: Network, trainer: Trainer) -> None:
        super().__init__()
        self.model, self.trainer, self.had_graph = model, trainer, False

    def forward(self, data_x: Batch, data_u: Batch, step: Step) -> Tensor:
        returned = self.trainer.compute_loss(data_x, data_u, self.model, step)
        loss = returned.get("loss") if isinstance(returned, dict) else None
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            problem = "compute_loss must return a dict with one number, as a tensor, under 'loss'."
            raise ConfigError(f"{type(self.trainer).__name__}.{problem}", "train.trainer")
        step.logged = returned | step.logged
        self.had_graph |= loss.requires_grad
        if not loss.requires_grad:  # the other ranks would wait for this one's gradients for ever
            loss = loss + 0 * next(weight for weight in self.parameters() if weight.requires_grad).sum()
        return loss


@contextmanager
def every_part_used(trainer: Trainer, stream: Stream) -> Iterator[None]:
    """A part that the config names and the trainer never calls would be silently ignored."""
    unused = {key: part for key, part in trainer.configured_parts.items() if isinstance(part, nn.Module)}

    def note_call(part: nn.Module, _inputs: Any) -> None:
        for key in [key for key in unused if unused[key] is part]:
            del unused[key]

    with ExitStack() as hooks:
        for part in unused.values():
            hooks.enter_context(part.register_forward_pre_hook(note_call))
        yield
    if idle := [type(each).__name__ for each in trainer.debiasers if not each.was_asked]:
        problem = f"{type(trainer).__name__} makes its pseudo-labels without {idle[0]}. Remove the term."
        raise ConfigError(problem, "train.trainer.terms")
    keys = list(unused)
    if stream.sampler.lag is not None and not stream.was_fed_back:
        keys.append("sampler")
    if keys:
        problem = f"{type(trainer).__name__} never uses this part. Remove it, or have the trainer call supervised_loss."
        raise ConfigError(problem, f"train.trainer.{keys[0]}")
