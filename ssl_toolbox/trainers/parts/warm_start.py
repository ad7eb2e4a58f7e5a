"""Pseudo-labels that start from another model's, so that a new head's first guesses are not what it learns."""

from dataclasses import dataclass, replace
from pathlib import Path

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import Probability
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Part
from ssl_toolbox.trainers.parts.contract import RunInfo, Step, TeacherSource

_FADING = 0.3  # of the run


@dataclass
class WarmStartSettings:
    """`teacher` and `cache` are as for `KD`. The teacher alone speaks `until` that share of the run has passed."""

    teacher: TeacherSource | None = None
    cache: str | Path | None = None
    until: Probability = 0.1
    keep: Probability = 0.4


class WarmStart(Part):
    """Mixes a teacher's logits into those of the weak view, as a product of experts (Hinton, 2002).

    The teacher's share then fades to `keep`. What it keeps holds each class near the teacher's estimate of its size,
    where distribution alignment would have to assume one.
    """

    def __init__(self, settings: WarmStartSettings) -> None:
        super().__init__()
        self.settings = settings

    def setup(self, model: Network, run: RunInfo) -> None:
        self.teacher = run.load_teacher(self.settings.teacher, self.settings.cache)

    def forward(self, weak: Output, data_u: Batch, step: Step) -> Output:
        faded = min(1, max(0, step.progress - self.settings.until) / _FADING)
        logits = self.teacher(data_u).to(weak.logits).lerp(weak.logits.detach(), faded * (1 - self.settings.keep))
        return replace(weak, logits=logits)
