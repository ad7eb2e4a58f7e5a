"""How each labelled sample fared during training, which `audit` reads to find wrong labels."""

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.models.heads.basic import NormSoftmax

EARLY_SHARE = 0.5  # later on, a network has memorised the wrong labels too


class Dynamics:
    """The area under the margin (Pleiss et al., 2020): the given label's logit less the best other, over visits.

    Nothing is recorded with multi-label data, which has no such margin, or under a sampled head.
    """

    def __init__(self, labels: Tensor) -> None:
        self.labels = labels
        self.margins = torch.zeros(len(labels), device=labels.device)
        self.visits, self.rivals = torch.zeros_like(self.margins), labels.new_zeros(len(labels))

    @torch.no_grad()
    def record(self, scores: Scores, progress: float) -> None:
        output, indices = scores.output, scores.batch.indices
        if self.labels.ndim != 1 or output.rivals is not None:
            return
        if progress >= EARLY_SHARE or scores.batch.split != "labeled" or output.logits.ndim != 2:
            return
        head = output.network and output.network.find_head()
        logits = output.network.answer(output.features).logits if isinstance(head, NormSoftmax) else output.logits
        given = self.labels[indices, None]
        best_other, rival = logits.scatter(1, given, -torch.inf).max(1)
        margins = (logits.gather(1, given)[:, 0] - best_other).float()
        self.margins.index_add_(0, indices, margins.nan_to_num(0, 0, 0))
        self.visits.index_add_(0, indices, margins.isfinite().float())
        self.rivals[indices] = rival

    def state_dict(self) -> dict[str, Tensor]:
        """The sums over all ranks, and the rival class from the rank that met each sample most."""
        margins, visits, rivals = (collectives.gather(own[None]) for own in (self.margins, self.visits, self.rivals))
        return {
            "margins": margins.sum(0),
            "visits": visits.sum(0),
            "rivals": rivals.gather(0, visits.argmax(0)[None])[0],
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        if collectives.rank() == 0:
            for name, values in state.items():
                getattr(self, name).copy_(values)
