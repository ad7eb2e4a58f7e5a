"""Logistic regression, which draws better borders than least squares once every class has many labels."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from ssl_toolbox.probe.ridge import Ridge, Shortlist, usual_sharpness

_FOLDS, _STEPS = 5, 25
_LOOSER = 8.0  # than the ridge's prior, as logits are larger than scores
_CURVATURE = 0.2  # of the loss for a typical sample, over all classes


class Logistic:
    """Has the examples, the prior's shape and the attributes of `ridge`. All folds are fitted at once."""

    def __init__(self, ridge: Ridge) -> None:
        self.examples = examples = ridge.examples
        count, labels, usual = examples.num_classes, examples.labels, usual_sharpness(examples.num_classes)
        inputs = F.pad(examples.points, (0, 1), value=1.0)
        groups = examples.cv_groups.unique(return_inverse=True)[1]
        folds = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))[groups] % _FOLDS
        weights = examples.weights * (folds != torch.arange(_FOLDS + 1)[:, None])  # the last leaves nothing out
        penalties = 1 / (_LOOSER * ridge.variances)
        # The search runs in coordinates where the curvature is roughly even, so that a few steps suffice.
        root = torch.linalg.cholesky(_CURVATURE / count * examples.sums[0] + penalties.diag())
        whitening = torch.linalg.solve_triangular(root.float(), torch.eye(len(root)), upper=False)
        targets = F.one_hot(labels, count).T.float()

        def coefficients_at(point: np.ndarray) -> Tensor:
            return torch.from_numpy(point).float().view(-1, len(root)) @ whitening

        def loss_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = coefficients_at(point)
            logs = (coefficients @ inputs.T).view(_FOLDS + 1, count, -1).log_softmax(1)
            loss = (coefficients.square() @ penalties).sum() / 2 - ((logs * targets).sum(1) * weights).sum()
            residuals = logs.exp_().sub_(targets).mul_(weights[:, None]).flatten(0, 1)
            slopes = (residuals @ inputs + coefficients * penalties) @ whitening.T
            return float(loss), slopes.flatten().double().numpy()

        start, options = np.zeros((_FOLDS + 1) * count * len(root)), {"maxfun": _STEPS, "maxcor": 5}
        found = minimize(loss_and_slope, start, method="L-BFGS-B", jac=True, options=options)
        coefficients = coefficients_at(found.x).view(_FOLDS + 1, count, -1) / usual
        self.weight, self.bias = coefficients[-1, :, :-1].T, coefficients[-1, :, -1]
        scores = torch.empty(len(labels), count)
        for fold in range(_FOLDS):
            scores[folds == fold] = inputs[folds == fold] @ coefficients[fold].T
        self.cv_scores = Shortlist.of(scores, labels)
