"""Functions and small modules over tensors. They know nothing of trainers."""

from ssl_toolbox.losses import binary  # noqa: F401 (it registers itself)
from ssl_toolbox.losses.criteria import Criterion

__all__ = ["Criterion"]
