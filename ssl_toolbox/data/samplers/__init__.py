"""Samplers choose which samples make up each batch."""

from ssl_toolbox.data.samplers import doppelgangers, identities, importance  # noqa: F401  (they register themselves)
from ssl_toolbox.data.samplers.base import Sampler

__all__ = ["Sampler"]
