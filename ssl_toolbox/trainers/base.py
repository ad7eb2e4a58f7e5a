"""The base class of every algorithm, and the parts that its supervised loss is made of."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ssl_toolbox.core.batch import Batch, Output, Scores
from ssl_toolbox.core.config.bounds import Spec
from ssl_toolbox.core.config.settings import read_section
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import LOSSES, REWEIGHTERS, TERMS
from ssl_toolbox.losses import Criterion
from ssl_toolbox.losses.perturbation import FeaturePerturbation
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step, Sweep


class Part(nn.Module):
    """A piece of a trainer that has state. It is set up with the trainer that holds it."""

    def setup(self, model: Network, run: RunInfo) -> None:
        """Creates whatever depends on the model or on the data's sizes."""


class Reweighter(Part):
    def forward(self, scores: Scores, step: Step) -> Tensor:
        """A weight for each sample, or for each of `scores.label_losses`. Only their proportions matter."""
        raise NotImplementedError


class Term(Part):
    """An extra loss: the total becomes `supervised_share` × the supervised loss + `weight` × this."""

    name = "term"
    weight = 1.0
    supervised_share = 1.0
    needs = Needs()

    def forward(self, scores: Scores, step: Step) -> Tensor:
        raise NotImplementedError

    def reported_network(self) -> Network | None:
        """A network of its own, with the model's architecture, that the run should evaluate under the term's `name`."""
        return None


class Debiaser(Term):
    """A term that corrects the pseudo-labels of the FixMatch family. Unless it has a `forward`, it adds no loss."""

    replaces_logits = False
    """It discards the logits that it is given, and so comes before all that correct them."""
    was_asked = False

    def weak_logits(self, logits: Tensor, data_u: Batch, step: Step) -> Tensor:
        """The logits that the pseudo-labels come from, given the weak view's. They have no gradient."""
        return logits

    def strong_logits(self, logits: Tensor) -> Tensor:
        """The logits that the loss on a strong view sees."""
        return logits

    def forward(self, scores: Scores, step: Step) -> Any:
        return None


class Trainer(nn.Module):
    """An algorithm. A subclass writes `compute_loss`; the loop owns devices, precision, backward and files.

    Buffers and submodules are moved, optimised where trainable, and checkpointed.

    Args:
        loss_x: the criterion on labelled samples; by default the cross-entropy, binary for multi-label data.
        reweight: weighs the samples of a labelled batch.
        terms: extra losses.
        perturb: `dict(mode="g", weight=1.0)` trains on features moved along the gradient of their loss.
        sampler: draws the labelled batches; by default a shuffle.
    """

    needs = Needs()
    refresh_interval: int | None = None
    """Steps between calls of `refresh`, the first of which comes before step 0."""
    takes_debiasers = False
    """Whether its pseudo-labels pass through its `Debiaser` terms."""
    reported = "model"
    """Which of `networks` is evaluated unless the config says otherwise, or "ensemble"."""

    def __init__(
        self,
        loss_x: Spec | None = None,
        reweight: Spec | None = None,
        terms: Sequence[Spec] = (),
        perturb: dict[str, Any] | None = None,
        sampler: Spec | None = None,
        num_classes: int | None = None,
        multi_label: bool = False,
    ) -> None:
        super().__init__()
        self.num_classes, self.multi_label, self.sampler = num_classes, multi_label, sampler
        self.criterion = self.build_criterion(loss_x or "cross_entropy", "loss_x")
        self.reweight = REWEIGHTERS.build(reweight, "reweight")
        self.terms: Any = nn.ModuleList(TERMS.build(term, f"terms.{n}") for n, term in enumerate(terms))
        self.debiasers = [term for term in self.terms if isinstance(term, Debiaser)]
        if self.debiasers and not self.takes_debiasers:
            problem = f"{type(self.debiasers[0]).__name__} is for the FixMatch family, and {type(self).__name__}"
            raise ConfigError(f"{problem} is not of it. Remove the term, or use FixMatch.", "terms")
        self.perturb = None if perturb is None else read_section(FeaturePerturbation, perturb, "perturb")
        parts = {"loss_x": self.criterion if loss_x else None, "reweight": self.reweight, "perturb": self.perturb}
        self.configured_parts = parts | {f"terms.{n}": term for n, term in enumerate(self.terms)}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "needs" not in vars(cls) and isinstance(cls.needs, Needs):  # its own code may expect the usual forms
            cls.needs = replace(cls.needs, multi_label=False, all_logits=True)

    def build_criterion(self, spec: Spec, key: str) -> Any:
        """The criterion that `key` configures. With multi-label data, plain cross-entropy is the binary one."""
        spec = "binary_cross_entropy" if self.multi_label and spec == "cross_entropy" else spec
        return LOSSES.build(spec, key, num_classes=self.num_classes)

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        """Returns "loss", which the loop differentiates, and anything else to log.

        It may also return "filled": the share of a batch, at most 1, that this pass learnt from. The loop scales
        the loss by it, and repeats the pass on new data until the ranks have filled a whole batch on average.
        """
        raise NotImplementedError(f"{type(self).__name__} must define compute_loss")

    def setup(self, model: Network, run: RunInfo) -> None:
        """Runs once, before the optimizer, DDP and resume: the place to create peers, queues and memories."""

    def refresh(self, model: Network, sweep: Sweep, step: Step) -> None:
        """Runs every `refresh_interval` steps, in eval mode and without gradients."""

    def unlabeled_share(self, progress: float) -> float:
        """How much of the unlabelled batch to load at this point of the run. Workers ask ahead of time."""
        return 1.0

    def networks(self, model: Network) -> dict[str, Network]:
        """The networks to average, evaluate and export. Each has the model's architecture."""
        return {"model": model}

    def supervised_loss(self, output: Output, batch: Batch, step: Step, keep: Tensor | None = None) -> Tensor:
        """The configured criterion, reweighting and terms, over the samples that `keep` selects."""
        scores = self.score(output, batch, keep)
        return self.add_terms(self.reduce(scores, step), scores, step)

    def score(self, output: Output, batch: Batch, keep: Tensor | None = None) -> Scores:
        """The loss of each sample."""
        keep = torch.ones(len(batch), dtype=torch.bool, device=output.logits.device) if keep is None else keep
        logits, targets = output.logits, output.columns_of(batch.labels)
        losses = self.criterion(logits, targets)
        if self.perturb is not None and losses.requires_grad:
            logits = output.network.answer(self.perturb(output.features, losses.mean()), batch.labels).logits
            losses = self.criterion(logits, targets)
        of_labels = getattr(self.criterion, "of_labels", None) if self.reweight is not None else None
        return Scores(output, batch, losses, keep, of_labels and of_labels(logits, targets))

    def reduce(self, scores: Scores, step: Step) -> Tensor:
        """The weighted mean of the kept losses. With nothing kept it is a zero that still has a gradient."""
        step.feedback(scores)
        losses, weights = scores.losses, scores.keep * 1.0
        mass = self.criterion.mass(scores.batch.labels) if isinstance(self.criterion, Criterion) else 1.0
        if self.reweight is not None:
            given = torch.as_tensor(self.reweight(scores, step))
            if given.ndim == 2 and scores.label_losses is not None:  # equal weights give the plain loss
                losses, weights, mass = scores.label_losses, weights[:, None], 1 / given.shape[1]
            weights = weights * given
        total = (weights * mass).sum()
        if self.reweight is not None:  # a weight counts against those of all ranks, as it would in one process
            total = step.gather(total).mean()
        return (weights * losses).sum() / torch.where(total > 0, total, 1)

    def add_terms(self, loss: Tensor, scores: Scores, step: Step) -> Tensor:
        extra: Tensor | float = 0.0
        for term in self.terms:
            if (value := term(scores, step)) is None:
                continue
            step.logged.setdefault(f"loss_{term.name}", value.detach())  # of two networks, the first's
            loss, extra = term.supervised_share * loss, extra + term.weight * value
        return loss + extra

    def adopt_terms(self, model: Network) -> None:
        """Adds the terms that the model's modules name in their `loss_terms`, unless the config has them already."""
        for name in dict.fromkeys(name for part in model.modules() for name in getattr(part, "loss_terms", ())):
            kind: Any = TERMS.lookup(name)
            if not any(isinstance(term, kind) for term in self.terms):
                self.terms.append(TERMS.build(name, "terms"))
                self.configured_parts[f"terms.{name}"] = self.terms[-1]

    def all_needs(self) -> Needs:
        """Its own needs and those of its terms, which share the trainer's first unlabelled view."""
        asking = [part.needs for part in (self, *self.terms) if part.needs.unlabeled_views]
        return replace(
            self.needs,
            unlabeled_views=asking[0].unlabeled_views if asking else 0,
            unlabeled_optional=all(needs.unlabeled_optional for needs in asking),
            projection=any(part.needs.projection for part in (self, *self.terms)),
            ema=any(part.needs.ema for part in (self, *self.terms)),
            maps=any(part.needs.maps for part in (self, *self.terms)),
            validation=any(part.needs.validation for part in (self, *self.terms)),
            multi_label=all(part.needs.multi_label for part in (self, *self.terms)),
        )
