"""The size of a model, and the arithmetic that it spends on one input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ssl_toolbox.compat.configs import read_as_semicls_does
from ssl_toolbox.core.config.loading import ConfigSource, load_config
from ssl_toolbox.core.errors import ConfigError, DataError, UserError
from ssl_toolbox.core.seeds import seeded
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.engine.input_format import format_for
from ssl_toolbox.experiments.checkpoints import opened
from ssl_toolbox.models import Network, build_model, context_for
from ssl_toolbox.models.ensemble import members_of
from ssl_toolbox.models.stored import stored_network


@dataclass(frozen=True)
class Counts:
    """A model's totals, and the share of them that computes the embedding, which is all that verification runs.

    FLOPs are those of one input in convolutions, matrix products and attention, at two per multiply-add.
    """

    input_shape: tuple[int, ...]
    num_classes: int
    parameters: int
    flops: int
    backbone_parameters: int
    backbone_flops: int


def count(
    cfg: ConfigSource | None = None,
    checkpoint: str | Path | None = None,
    *,
    input_shape: Sequence[int] | None = None,
    num_classes: int | None = None,
    overrides: str = "",
) -> Counts:
    """Counts the parameters and FLOPs of a config's model, or of the network that a checkpoint reports.

    Args:
        input_shape: one input's, such as (3, 112, 112). With it and `num_classes`, a config's data is not read.
    """
    if min([*(input_shape or ()), 1 if num_classes is None else num_classes]) < 1:
        raise UserError("--input-shape and --num-classes take positive numbers.")
    if checkpoint is not None:
        if num_classes is not None:
            raise UserError("a checkpoint has its own number of classes. Remove --num-classes.")
        with opened(checkpoint, cfg, overrides) as (stored, config):
            _require_one_shape(stored["preprocessing"])
            return _measure(stored_network(stored, config), input_shape or stored["model_context"]["input_shape"])
    if cfg is None:
        raise UserError("there is nothing to count. Give --cfg or --checkpoint.")
    config = read_as_semicls_does(load_config(cfg, overrides))
    own = config["model"] if isinstance(config["model"], Mapping) else {}
    if num_classes and own.get("num_classes", own.get("num_class", num_classes)) != num_classes:
        raise ConfigError("differs from --num-classes. Remove one of the two.", "model.num_classes")
    shape, classes = input_shape or own.get("input_shape"), num_classes or own.get("num_classes", own.get("num_class"))
    if not (shape and classes):
        found_shape, found_classes = _from_data(config)
        shape, classes = shape or found_shape, classes or found_classes
    if not isinstance(shape, list | tuple):
        raise ConfigError(f"got {shape!r}, but it should be like (3, 112, 112).", "model.input_shape")
    with seeded(0):
        return _measure(build_model(config["model"], fetch_weights=False, **context_for(classes, shape)), shape)


def _from_data(config: Mapping[str, Any]) -> tuple[tuple[int, ...], int]:
    section = {key: value for key, value in config["data"].items() if key != "cache_features"}
    try:
        data = build_dataset(section, config["seed"] or 0, takes=format_for({**config, "data": section}))
    except DataError as error:
        raise DataError(f"{error} To count without the data, give --input-shape and --num-classes.") from error
    _require_one_shape(data.preprocessing)
    example = Preprocessing(**data.preprocessing)([data.splits["labeled"].input(0)], torch.device("cpu"))
    return tuple(example.shape[1:]), len(data.classes)


def _require_one_shape(preprocessing: Mapping[str, Any]) -> None:
    if preprocessing.get("collated"):
        raise ConfigError("count needs inputs of one shape, but this data set collates them. Use torch's profiler.")


def _measure(network: Network, shape: Sequence[int]) -> Counts:
    network.eval().requires_grad_(False)
    inputs, members = torch.zeros(1, *shape), members_of(network)
    try:
        flops, output = _flops(lambda: network(inputs))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise ConfigError(f"cannot take inputs of shape {tuple(shape)}: {error}", "model") from error
    backbone_flops, _ = _flops(lambda: [member.embed(inputs) for member in members])
    parameters = sum(weight.numel() for weight in network.parameters())
    in_heads = sum(weight.numel() for member in members for head in member.heads() for weight in head.parameters())
    return Counts(tuple(shape), output.logits.shape[1], parameters, flops, parameters - in_heads, backbone_flops)


def _flops(function: Callable[[], Any]) -> tuple[int, Any]:
    # torch has no formula for its fused attention on the CPU.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        result = function()
    return counter.get_total_flops(), result
