"""Augmentations that work on whole batches, on any device, with separate random draws for every image."""

from ssl_toolbox.data.transforms import affine, color, compose, crops, randaugment, squash, values  # noqa: F401
from ssl_toolbox.data.transforms.base import BatchTransform

__all__ = ["BatchTransform"]
