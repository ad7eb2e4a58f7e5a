"""Evaluators turn a network's outputs on validation and test samples into figures."""

from ssl_toolbox.evaluation import classification, multi_label, verification  # noqa: F401 (they register themselves)
from ssl_toolbox.evaluation.base import Evaluator

__all__ = ["Evaluator"]
