"""Evaluators turn a network's outputs on validation and test samples into figures."""

from ssl_toolbox.evaluation.base import Evaluator
from ssl_toolbox.evaluation.classification import Classification
from ssl_toolbox.evaluation.multi_label import MultiLabel
from ssl_toolbox.evaluation.verification import PairSet, Templates, Verification

__all__ = ["Classification", "Evaluator", "MultiLabel", "PairSet", "Templates", "Verification"]
