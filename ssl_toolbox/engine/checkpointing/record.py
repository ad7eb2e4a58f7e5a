"""The figures of a run so far, which outlast a resume."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Record:
    """A run so far.

    Attributes:
        history: each evaluation's step, seconds trained and figures.
        losses: the step and the mean loss at log lines, thinned out as a run grows long.
    """

    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] | None = None
    seconds: float = 0.0
    losses: list[tuple[int, float]] = field(default_factory=list)

    def add_loss(self, step: int, loss: float) -> None:
        if math.isfinite(loss) and (not self.losses or step - self.losses[-1][0] >= step // 50):
            self.losses.append((step, round(loss, 5)))

    def save(self) -> dict[str, Any]:
        return dict(vars(self))

    def restore(self, checkpoint: dict[str, Any]) -> None:
        vars(self).update({key: checkpoint[key] for key in vars(self)})
