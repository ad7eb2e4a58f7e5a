"""Pixels that a pretrained backbone would misread."""

import numpy as np
from torch import nn

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models.encoders.interface import Encoder


def check_normalization(model: nn.Module, given: tuple[list[float], list[float]] | None) -> None:
    """`given` is the mean and standard deviation of a pipeline, or None if it may normalise in some other way."""
    for encoder in (module for module in model.modules() if given and isinstance(module, Encoder)):
        wanted = list(encoder.mean), list(encoder.std)
        if not all(np.allclose(one, other, atol=0.05) for one, other in zip(given or (), wanted, strict=True)):
            raise ConfigError(
                f"the backbone takes pixels that are normalised otherwise. End each pipeline, and data.eval_pipeline, "
                f"with dict(type='Normalize', mean={wanted[0]}, std={wanted[1]}).",
                "data.labeled_pipelines",
            )
