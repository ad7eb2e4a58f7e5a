"""Label noise: which given labels are wrong.

As in confident learning (Northcutt et al., 2021, arXiv 1911.00068), each label is judged by a model that never saw
it. Instead of counting above thresholds, a model of the noise is fitted to those judgements by EM, which gives
each label a probability of being wrong.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ssl_toolbox.probe.confusions import Confusion, find_confusions
from ssl_toolbox.probe.cv_groups import cluster_weights, groups_per_class
from ssl_toolbox.probe.noise_model import NoiseModel
from ssl_toolbox.probe.ridge import Examples, Shortlist
from ssl_toolbox.probe.votes import Votes, rows_normalized

_FEWEST_GROUPS, _DOUBT_OF_GROUPS = 3, 0.75
_LOWEST_BAR, _UNRESOLVED_SHARE = 0.15, 0.05
_HIDDEN = 2  # wrong labels that look right, which in a small set lower the bar


@dataclass(frozen=True)
class LabelPosterior:
    """What each labelled sample really is.

    Attributes:
        classes: a shortlist for each sample, with the given label first.
        probabilities: of those classes, given both the features and the label.
        informative: whether the features predict the labels better than chance, where there are enough to tell.
        unresolved: so many labels could not be checked that the share of wrong ones is not known.
    """

    classes: Tensor
    probabilities: Tensor
    confusions: list[Confusion] = field(default_factory=list)
    informative: bool = True
    unresolved: bool = False

    @classmethod
    def trusting(cls, labels: Tensor) -> "LabelPosterior":
        return cls(labels[:, None], torch.ones(len(labels), 1))

    @property
    def right(self) -> Tensor:
        """The probability that the given label is right."""
        return self.probabilities[:, 0]

    @property
    def wrong(self) -> Tensor:
        return (1 - self.right).clamp(0, 1)

    @property
    def flagged(self) -> Tensor:
        return worth_a_look(self.wrong)

    @property
    def consensus(self) -> tuple[Tensor, Tensor]:
        """The likeliest class, and its probability."""
        best = self.probabilities.max(1, keepdim=True)
        return self.classes.gather(1, best.indices)[:, 0], best.values[:, 0]

    @property
    def suggested(self) -> Tensor:
        """The likeliest class other than the given one, for the labels that were judged."""
        others = self.probabilities.index_fill(1, torch.tensor(0), -1)
        return self.classes.gather(1, others.argmax(1, keepdim=True))[:, 0]

    @property
    def corrected(self) -> Tensor:
        return self.suggested.where(self.flagged, self.classes[:, 0])

    def chance_of(self, classes: Tensor) -> Tensor:
        """The probability that each sample is of the class that `classes` names for it."""
        return (self.probabilities * (self.classes == classes[:, None])).sum(1)


def worth_a_look(wrong: Tensor) -> Tensor:
    """Marks the labels to flag, given the probability that each is wrong.

    For calibrated probabilities, F1 peaks at a bar of half the best F1 (Lipton et al., 2014). People err most on
    ambiguous images, which the noise model does not know, so the bar falls further the lower that F1 is.
    """
    errors = wrong.sum() + _HIDDEN
    f1 = 2 * wrong.sort(descending=True).values.cumsum(0) / (torch.arange(1, len(wrong) + 1) + errors)
    return wrong > max(float(f1.max()) ** 2 / 2, _LOWEST_BAR)


def infer_posterior(
    examples: Examples, cv_scores: Shortlist, votes: Votes, weights: Tensor, confirmed: Tensor
) -> tuple[LabelPosterior, NoiseModel]:
    """For the examples' labels, which count as evidence by `weights` at most. `confirmed` ones are right."""
    labels, groups, count = examples.labels, examples.cv_groups, examples.num_classes
    # A class with next to no other examples cannot be recognised out of sample, which says nothing of its labels.
    sizes = groups_per_class(labels, groups, count)[labels]
    judged = sizes >= _FEWEST_GROUPS
    testable = len(labels[judged].unique()) > 1
    informative = not testable or beats_chance(labels[judged], (cv_scores.predictions == labels)[judged])
    judged &= testable and informative
    sure, tempered = confirmed | ~judged, (weights * cluster_weights(groups)).sqrt()
    noise = NoiseModel(cv_scores, votes.without(sure), sure, tempered, count, int(confirmed.sum()))
    # The same disagreement throughout a group is likelier the model's one mistake than so many wrong labels.
    cells = cluster_weights(groups * count + labels)
    disagreement = cluster_weights((groups * count + labels) * count + cv_scores.predictions)
    probabilities = noise.probabilities.clone()
    probabilities[:, 1:] *= (disagreement ** (_DOUBT_OF_GROUPS * cells / disagreement))[:, None]
    # In a small class, two labels with the same mistake vouch for each other, so about one error in its size hides.
    hidden = (1 - noise.transitions.diagonal()[labels]) / sizes * ~sure
    probabilities[:, 1:] += (probabilities[:, 0] * hidden / (probabilities.shape[1] - 1))[:, None]
    probabilities = rows_normalized(probabilities)
    confusions = []
    if judged.any() and not votes.is_crowd:  # other votes tell which is right where the features cannot
        blame = probabilities * cells[:, None]
        confusions = find_confusions(cv_scores.at(judged), blame[judged], weights[judged], count)
    alike = [each for each in confusions if each.cause == "alike"]
    for given, other, *_ in alike:  # then looking like the other class is no evidence against a label
        excused = probabilities * ((labels == given)[:, None] & (cv_scores.classes == other))
        probabilities -= excused
        probabilities[:, 0] += excused.sum(1)
    probabilities[_best_of_class(labels, probabilities[:, 0], count)] = torch.eye(probabilities.shape[1])[0]
    mixed = sum(each.confused for each in confusions if each.cause != "noise" or 3 * each.confused > each.total)
    unresolved = mixed > _UNRESOLVED_SHARE * len(labels) or 2 * int((sure & ~confirmed).sum()) > len(labels)
    return LabelPosterior(cv_scores.classes, probabilities, confusions, informative, unresolved), noise


def beats_chance(labels: Tensor, hits: Tensor) -> bool:
    """Whether the mean recall is two standard errors above chance. If not, every rare label would look wrong."""
    sizes = labels.bincount()
    recalls, sizes = (labels.bincount(hits.float()) / sizes)[sizes > 0], sizes[sizes > 0]
    chance = 1 / len(sizes)
    return bool(recalls.mean() > chance + 2 * (chance * (1 - chance) / sizes).sum().sqrt() / len(sizes))


def _best_of_class(labels: Tensor, fit: Tensor, num_classes: int) -> Tensor:
    """Marks the most credible sample of each class, so that cleaning never removes a class."""
    order = fit.argsort(descending=True, stable=True)
    ranks = order.argsort()
    best_ranks = torch.full((num_classes,), len(labels)).scatter_reduce(0, labels, ranks, "amin")
    return ranks == best_ranks[labels]
