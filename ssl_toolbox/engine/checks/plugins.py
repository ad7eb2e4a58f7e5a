"""Mistakes that a plugin can make without any error, or with one that points elsewhere, each named with its remedy.

Most draw only a warning, as a plugin may make them on purpose.
"""

import logging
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

logger = logging.getLogger(__name__)

WATCHED_UPDATES = 5
_OWN_EXTRAS = {"group", "confirmed", "votes", "voters"}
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
            logger.warning(
                "%s.%s (%s). test, predict and export rebuild it from the config, so they will fail or compute "
                "something else. Keep further modules on the trainer, or register the network in MODELS.",
                *(type(trainer).__name__, cause, first_few(changed, 3)),
            )


def check_no_targets(trainer: Trainer, extras: Collection[str]) -> None:
    """`extras` are those of unlabelled samples whose labels the split has hidden, if the source names no targets."""
    is_ours = all(type(part).__module__.startswith("ssl_toolbox.") for part in (trainer, *trainer.terms))
    if not is_ours and (doubtful := sorted(set(extras) - _OWN_EXTRAS)):
        logger.warning(
            "The unlabelled samples have lost their labels, but data_u.extras still holds %s. Name those that are "
            "true targets in its Source(targets=[...]), which withholds them; targets=[] says that there is none.",
            first_few(doubtful),
        )


class _UnaskedViews(list[Tensor]):
    """The views of an empty `data_u`, over which a loop would silently do nothing."""

    were_read = False

    def __iter__(self) -> Iterator[Tensor]:
        self.were_read = True
        return super().__iter__()


class PassWatch:
    """Watches the calls of `compute_loss`: for warnings during a process's first updates, and for errors always."""

    def __init__(self, trainer: Trainer, weights: Sequence[Tensor], withheld: Collection[str]) -> None:
        self._trainer, self._weights, self._withheld = trainer, weights, withheld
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
            self._warn(bool(has_learnt or not has_rate), bool(ran_backward))
            self._ran_backward = False

    def _warn(self, has_learnt: bool, ran_backward: bool) -> None:
        if ran_backward:
            logger.warning(
                "%s calls backward itself. Those gradients miss fp16's scaling, the share of train.accumulate and the "
                "mean over processes. %s",
                *(self._name, _LEAVE_BACKWARD),
            )
        elif not has_learnt:
            logger.warning(
                "No gradient of the loss of %s has reached a weight in %d steps, so nothing is learnt. Compute it from "
                "the model's output, without detach(), item(), torch.tensor() or no_grad().",
                *(self._name, self._updates),
            )
        if self._unasked.were_read:
            logger.warning("%s reads data_u.views, which is empty. %s", self._name, self._declare_views())

    def _note_backward(self, _weight: Tensor) -> None:
        self._ran_backward = True

    def _remedy_for(self, error: Exception) -> str | None:
        if isinstance(error, KeyError):
            is_target = bool(error.args) and error.args[0] in self._withheld
            return "That is a target, which unlabelled samples lack." if is_target else None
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
