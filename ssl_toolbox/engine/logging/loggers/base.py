"""The base class of the entries of `LOGGERS`."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor


class Logger:
    """Observes a run from its first rank. It gets copies, and one that raises is dropped with a warning.

    Its constructor may name `folder`, `config`, and `first_step`, which is above 0 when a run resumes.
    """

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Their names begin with "train/", "val/" or "test/"."""

    def histogram(self, step: int, tag: str, values: Tensor) -> None:
        """`values` are finite, and on the CPU."""

    def plot(self, step: int, tag: str, figure: Any) -> None:
        """An evaluator's Matplotlib figure."""

    def close(self, metrics: Mapping[str, Any] | None) -> None:
        """With what `metrics.json` holds, or with None if the run has not reached its end."""
