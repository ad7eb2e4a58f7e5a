"""What a trainer asks of a run, and what the run tells it: once at the start, and at every step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output, Scores
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models.network import Network

TeacherSource = str | Path | dict[str, Any]
"""A checkpoint, a run folder, or a config with `model` and `pretrained`."""


@dataclass(frozen=True)
class Needs:
    """What a trainer cannot run without. A mismatch with the config is reported at start-up.

    Attributes:
        labeled_views: how many of the labelled pipelines to apply, or their positions: (0, 0) is two weak views.
        unlabeled_views: the same for unlabelled data, which is not loaded if there are none.
        unlabeled_optional: load unlabelled data only if some samples have no label; else `data_u` is empty.
        projection: the model must have a projection head.
        ema: the run must keep an EMA of the model.
        maps: the model should give its last feature map, as `Output.maps["last_map"]`.
        batch_factor: labelled batches are this many times the configured size, to choose from.
        multi_label: it can also learn from multi-label data, given as multi-hot rows. A subclass of a
            trainer does not inherit this, and must declare it again.
        validation: each pass also gets a batch of validation samples, unaugmented, as `step.data_val`.
        all_logits: False if it reads labelled logits only through `supervised_loss` or `score`, so that it works under
            a sampled head. A subclass of a trainer must declare this again too.
    """

    labeled_views: int | Sequence[int] = 1
    unlabeled_views: int | Sequence[int] = 0
    unlabeled_optional: bool = False
    projection: bool = False
    ema: bool = False
    maps: bool = False
    batch_factor: int = 1
    multi_label: bool = False
    validation: bool = False
    all_logits: bool = True


class Teacher(Protocol):
    """A frozen model on the training device. It is not a module, so it is neither optimised nor checkpointed."""

    lacks_margin: bool
    """The student has a margin and the teacher has none, so compare it with the student's label-free logits."""

    def __call__(self, batch: Batch) -> Tensor:
        """Logits for the batch's first view, with a margin on labelled rows if the student has one too."""


def _no_teacher(source: TeacherSource | None, cache: str | Path | None) -> Teacher:
    raise ConfigError("this run cannot load a teacher. Give its RunInfo a load_teacher.")


@dataclass(frozen=True)
class RunInfo:
    """What `Trainer.setup` may know. Batch sizes count all ranks, as gathered values do.

    Attributes:
        num_classes: how many classes the data has.
        labels: the given label of each labelled sample, or its multi-hot row, by its index.
        num_unlabeled: the size of the unlabelled pool; 0 if none is loaded.
        batch_size: labelled samples in a batch.
        unlabeled_batch_size: unlabelled ones.
        total_steps: the updates of the whole run.
        eval_step: those between evaluations.
        feature_dim: the width of `Output.features`.
        projection_dim: that of `Output.projection`, if the model has that head.
        new_network: builds another network like the model, with its own initial weights.
        load_teacher: takes a teacher's source and the path of its cache, either of which may be None.
        pool_positions: the index of each labelled sample in the unlabelled pool; None if the pool leaves them out.
        seed: the run's.
    """

    num_classes: int
    labels: Tensor
    num_unlabeled: int
    batch_size: int
    unlabeled_batch_size: int
    total_steps: int
    eval_step: int
    feature_dim: int
    projection_dim: int | None
    new_network: Callable[[], Network]
    load_teacher: Callable[[TeacherSource | None, str | Path | None], Teacher] = _no_teacher
    pool_positions: Tensor | None = None
    seed: int = 0

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def num_labeled(self) -> int:
        return len(self.labels)

    @property
    def steps_per_epoch(self) -> int:
        """How many batches make one pass over the labelled samples."""
        return max(1, self.num_labeled // self.batch_size)

    def early_steps(self, epochs: int) -> int:
        """A paper's opening phase of so many epochs, in steps. In a short run it takes at most a quarter."""
        return max(1, min(epochs * self.steps_per_epoch, self.total_steps // 4))


class Sweep(Protocol):
    def __call__(self, function: Callable[[Batch], Tensor], split: str = "labeled") -> Tensor:
        """`function` of every unaugmented batch of a split, concatenated in index order, the same on all ranks."""


class Observation(NamedTuple):
    name: str
    split: str
    indices: Tensor
    labels: Tensor
    mask: Tensor


@dataclass
class Step:
    """One call of `compute_loss`.

    Attributes:
        index: the number of optimizer updates so far.
        total: the number of updates in the run.
        generator: on the training device, seeded from the run's seed, this pass and the rank.
        ema: the model's moving average, frozen and in eval mode, if the run keeps one.
        data_u: the unlabelled batch, for terms that learn from it.
        data_val: a batch of validation samples, if `needs` asks for one.
        outputs_u: the model's output for each view of `data_u`, if the trainer has left them for its terms.
    """

    index: int
    total: int
    generator: torch.Generator = field(default_factory=torch.Generator)
    ema: Network | None = None
    data_u: Batch = field(default_factory=Batch.empty)
    data_val: Batch = field(default_factory=Batch.empty)
    outputs_u: list[Output] = field(default_factory=list, init=False)
    logged: dict[str, Any] = field(default_factory=dict, init=False)
    observations: list[Observation] = field(default_factory=list, init=False)
    scores: Scores | None = field(default=None, init=False)

    @property
    def progress(self) -> float:
        return self.index / self.total

    def ramp(self, share: float) -> float:
        """Rises linearly from 0 to 1 over the first `share` of the run, and stays there."""
        return self.progress / share if self.progress < share else 1

    def gather(self, values: Tensor) -> Tensor:
        """The rows of all ranks, without gradient. Every rank must call it, with the same shape.

        Update method state from gathered values, so that it means the same on one process and on many.
        """
        return collectives.gather(values)

    def feedback(self, scores: Scores) -> None:
        """Offers a batch's scores to the sampler. The first offer of a step is the one it gets."""
        self.scores = self.scores or scores

    def log(self, name: str, value: Tensor | float) -> None:
        """Logs a value from code that returns no dict. A name with a slash goes to the loggers only."""
        self.logged[name] = value

    def observe(self, batch: Batch, labels: Tensor, mask: Tensor | None = None, name: str = "pseudo") -> None:
        """Logs how the labels that pass `mask` spread over classes, and how many are right where the truth is known.

        The truth itself never reaches the trainer. In multi-hot rows, `NO_LABEL` marks a label that is left open,
        and `mask` may be for each row or for each label.
        """
        mask = torch.ones_like(labels) if mask is None else mask
        self.observations.append(Observation(name, batch.split, batch.indices, labels.detach(), mask.detach()))
