"""Mistakes that a plugin can make without any error, or with one that points elsewhere, each named with its remedy."""

import re
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError, first_few
from ssl_toolbox.trainers import Trainer

WATCHED_UPDATES = 5
_OWN_EXTRAS = {"group", "confirmed", "votes", "voters", "thumbnail"}
_LEAVE_BACKWARD = (
    "Return the loss with its graph, and leave backward to the loop; torch.autograd.grad gives inner gradients."
)

Layout = dict[str, Any]


def layout_of(network: nn.Module) -> Layout:
    """What a network that is rebuilt from the config must share with this one to take its place."""
    kinds = {name: type(module).__name__ for name, module in network.named_modules() if name}
    return kinds | {name: getattr(values, "shape", None) for name, values in network.state_dict().items()}


def check_rebuildable(trainer: Trainer, networks: Mapping[str, nn.Module], configured: Layout) -> None:
    """`networks` are those that the run reports, and `configured` is the model's layout before `setup`."""
    for name, network in networks.items():
        layout = layout_of(network)
        if changed := [key for key in configured | layout if configured.get(key) != layout.get(key)]:
            cause = "setup has changed the model" if name == "model" else f"networks gives '{name}' another shape"
            raise ConfigError(
                f"{type(trainer).__name__}.{cause} ({first_few(changed, 3)}), but test, predict and export rebuild it "
                "from the config. Keep further modules on the trainer, or register the network in MODELS.",
                "train.trainer",
            )


def possible_targets(extras: Collection[str]) -> list[str]:
    return sorted(set(extras) - _OWN_EXTRAS)


class _UnaskedViews(list[Tensor]):
    """The views of an empty `data_u`, over which a loop would silently do nothing."""

    were_read = False

    def __iter__(self) -> Iterator[Tensor]:
        self.were_read = True
        return super().__iter__()


class PassWatch:
    """Watches the calls of `compute_loss`: for silent mistakes in a process's first updates, and for errors always.

    Args:
        is_plain: gradients are neither scaled, accumulated nor averaged, so a trainer's own backward pass is right.
    """

    def __init__(self, trainer: Trainer, weights: Sequence[Tensor], withheld: Collection[str], is_plain: bool) -> None:
        self._trainer, self._weights, self._withheld, self._is_plain = trainer, weights, withheld, is_plain
        self._name, self._needs = f"{type(trainer).__name__}.compute_loss", trainer.all_needs()
        self._updates, self._has_learnt, self._ran_backward = 0, False, False
        self._unasked = _UnaskedViews()

    def no_unlabeled_data(self) -> Batch:
        is_watched = self._updates < WATCHED_UPDATES and not self._needs.unlabeled_views
        return replace(Batch.empty(), views=self._unasked) if is_watched else Batch.empty()

    @contextmanager
    def forward(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for weight in self._weights if self._updates < WATCHED_UPDATES else ():
                if weight.requires_grad:  # a trainer may freeze it for a while
                    hooks.enter_context(weight.register_post_accumulate_grad_hook(self._note_backward))
            try:
                yield
            except (IndexError, KeyError, ValueError) as error:
                if remedy := self._remedy_for(error):
                    place = traceback.extract_tb(error.__traceback__)[-1]
                    problem = f"{self._name} failed at {Path(place.filename).name}, line {place.lineno}: {error!r}."
                    raise ConfigError(f"{problem} {remedy}", "train.trainer") from error
                raise

    @contextmanager
    def backward(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if self._ran_backward or "backward through the graph a second time" in str(error):
                raise ConfigError(
                    f"{self._name} has run a backward pass itself, or keeps a tensor with a graph from an earlier "
                    f"step. {_LEAVE_BACKWARD} Detach what you keep.",
                    "train.trainer",
                ) from error
            raise

    def before_update(self, had_graph: bool, is_last: bool, has_rate: bool) -> None:
        """Every rank must call it. `had_graph` says whether any loss so far had one."""
        self._updates += 1
        if self._updates > WATCHED_UPDATES:
            return
        self._has_learnt |= had_graph and any(weight.grad is not None for weight in self._weights)
        if self._updates == WATCHED_UPDATES or is_last:
            has_learnt, ran_backward = collectives.largest([self._has_learnt, self._ran_backward])
            if problem := self._mistake(bool(has_learnt or not has_rate), bool(ran_backward)):
                raise ConfigError(problem, "train.trainer")
            self._ran_backward = False

    def _mistake(self, has_learnt: bool, ran_backward: bool) -> str | None:
        if ran_backward and not self._is_plain:
            return (
                f"{self._name} calls backward itself. Those gradients miss fp16's scaling, the share of "
                f"train.accumulate and the mean over processes. {_LEAVE_BACKWARD}"
            )
        if not (has_learnt or ran_backward):
            return (
                f"no gradient of the loss of {self._name} has reached a weight in {self._updates} steps, so nothing is "
                "learnt. Compute it from the model's output, without detach(), item(), torch.tensor() or no_grad()."
            )
        if self._unasked.were_read:
            return f"{self._name} reads data_u.views, which is empty. {self._declare_views()}"
        return None

    def _note_backward(self, _weight: Tensor) -> None:
        self._ran_backward = True

    def _remedy_for(self, error: Exception) -> str | None:
        if isinstance(error, KeyError):
            is_target = bool(error.args) and error.args[0] in self._withheld
            remedy = "Source(targets=[...]) names the extras that are targets, and by default all are."
            return f"That is a target, which unlabelled samples lack. {remedy}" if is_target else None
        frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
        line = traceback.extract_tb(error.__traceback__)[-1].line or ".views .views["  # a prompt has no source
        lacks_one = str(error) == "list index out of range" and "views[" in line
        is_short = str(error).startswith("not enough values to unpack") and re.search(r"views(?!\[)", line)
        return self._declare_views() if (lacks_one or is_short) and "views" in frame.f_code.co_names else None

    def _declare_views(self) -> str:
        views = (self._needs.labeled_views, self._needs.unlabeled_views)
        labeled, unlabeled = (each if isinstance(each, int) else len(each) for each in views)
        return (
            f"It gets the {labeled} labelled and {unlabeled} unlabelled view(s) that its needs declare. For more, give "
            f"the class an attribute such as needs = Needs(labeled_views={labeled}, unlabeled_views={unlabeled + 1})."
        )
