"""Teaching a round's saved model when not to answer."""

from pathlib import Path

import torch
from torch import Tensor

from ssl_toolbox.deploy.calibrating import calibrate
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.probe.calibration import temperature_for
from ssl_toolbox.probe.cv_groups import groups_per_class
from ssl_toolbox.probe.multi_label import SetSolution
from ssl_toolbox.probe.ood_detector import classes_in_turn
from ssl_toolbox.probe.solution import Solution
from ssl_toolbox.project.survey import Survey

_SAMPLE = 4096


def calibration_sample(solution: Solution | SetSolution) -> tuple[Tensor, Tensor]:
    """Some rows, and which of them belong to the classes."""
    is_in_distribution = solution.is_labeled | solution.in_distribution
    rows, others = is_in_distribution.nonzero()[:, 0], (~is_in_distribution).nonzero()[:, 0]
    if len(rows) > _SAMPLE:
        classes = solution.predictions[rows] if isinstance(solution, Solution) else torch.zeros_like(rows)
        others = others[:: round(len(rows) / _SAMPLE)]
        rows = rows[classes_in_turn(classes, torch.arange(len(rows)))[:_SAMPLE]]
    rows = torch.cat([rows, others[:_SAMPLE]])
    return rows, is_in_distribution[rows]


def independent_groups(solution: Solution | SetSolution) -> Tensor:
    """Equal for near-duplicates and the samples of a group, which must not make each other look in-distribution.

    Where most classes have but one group, leaving that out would make every sample out-of-distribution.
    """
    kinds, classes = solution.labels[solution.rows].unique(dim=0, return_inverse=True)
    groups = groups_per_class(classes, solution.cv_groups[solution.rows], len(kinds))
    return solution.cv_groups if (groups[classes] > 1).float().mean() > 0.5 else solution.feature_index.duplicate_of


def calibrate_frozen(checkpoint: Path, predictor: Predictor, found: Survey, solution: Solution | SetSolution) -> None:
    """For a model on the survey's features. One that trained on from the solution is made as sure as that."""
    rows, in_distribution = calibration_sample(solution)
    features, temperature = found.features[rows].float(), 1.0
    logits, solved = predictor.run(features).logits, solution.model.logits(features)
    if isinstance(solution, Solution) and not torch.allclose(logits, solved, atol=0.05):
        temperature = temperature_for(logits, solved.softmax(1))
    predictor.calibration = calibrate(
        checkpoint,
        predictor.network,
        features.split(1024),
        independent_groups(solution)[rows],
        temperature,
        in_distribution,
    )
