"""Verification on pairs and on templates: do two images show the same identity?"""

from ssl_toolbox.evaluation.verification import evaluator, identification, named_set, templates  # noqa: F401
