"""Functions and small modules over tensors. They know nothing of trainers."""

from ssl_toolbox.losses.binary import BinaryCrossEntropy
from ssl_toolbox.losses.criteria import Criterion, CrossEntropy, Focal, GeneralizedCrossEntropy, SymmetricCrossEntropy

__all__ = [
    "BinaryCrossEntropy",
    "Criterion",
    "CrossEntropy",
    "Focal",
    "GeneralizedCrossEntropy",
    "SymmetricCrossEntropy",
]
