"""Turns config entries into transforms: ours and plugins' first, then mmcv's and torchvision's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ssl_toolbox.core.config.arguments import check_arguments
from ssl_toolbox.core.config.bounds import Spec
from ssl_toolbox.core.errors import ConfigError, suggest
from ssl_toolbox.core.registry import TRANSFORMS
from ssl_toolbox.data.transforms.base import BatchTransform, Item, to_tensor
from ssl_toolbox.data.transforms.from_mmcv import MMCV_NAMES, PREFIX, build_mmcv
from ssl_toolbox.data.transforms.from_torchvision import TorchvisionTransform, torchvision_classes

Transform = BatchTransform | Callable[[Any], Any]


def build_transforms(specs: Sequence[Spec], key: str = "") -> list[Transform]:
    """The transforms of a list in a config. An error's key is `key` and the position in the list."""
    if isinstance(specs, str) or not isinstance(specs, Sequence):
        raise ConfigError(f"got {specs!r}, but it should be a list of transforms.", key)
    transforms = []
    for position, spec in enumerate(specs):
        try:
            transforms.append(_build(spec))
        except ConfigError as error:
            raise error.under(str(position)).under(key) from error.__cause__
        except ValueError as error:
            raise ConfigError(str(error), str(position)).under(key) from error
    return transforms


def is_batched(transform: Transform) -> bool:
    return isinstance(transform, BatchTransform) and transform.batched


def output_size_of(transform: Transform) -> str:
    """As `BatchTransform.output_size`. A plain callable may return any size."""
    return transform.output_size if isinstance(transform, BatchTransform) else "varies"


def apply_to_one(transform: Transform, item: Item) -> Item:
    """Runs any kind of transform on one item."""
    result: Any = transform.apply_to_one(item) if isinstance(transform, BatchTransform) else transform(item)
    if isinstance(result, np.ndarray):  # as OpenCV and NumPy code returns it
        is_image = isinstance(item, Image.Image) and result.dtype == np.uint8
        return Image.fromarray(result) if is_image else torch.from_numpy(result.copy())
    if result is None or (isinstance(item, Image.Image) and not isinstance(result, Image.Image | Tensor | Mapping)):
        raise ValueError(f"it returned a {type(result).__name__}, but it should return one PIL image or tensor.")
    return result


def require_same_type(before: Item, after: Item) -> Item:
    """Guards a step that only some items take: 0-255 bytes and floats could not be told apart once stacked."""
    if type(before) is type(after) and not isinstance(before, Tensor):
        return after
    if to_tensor(before).dtype != to_tensor(after).dtype:
        raise ValueError("it would turn only some inputs into floats. Put ToTensor before it.")
    return after


def _build(spec: Any) -> Transform:
    if not isinstance(spec, str | Mapping):
        if inspect.isclass(spec) or not callable(spec):
            raise ConfigError(f"got {spec!r}, but it should be a transform's name or dict(type=name, ...).")
        return spec
    arguments = {"type": spec} if isinstance(spec, str) else dict(spec)
    name = arguments.pop("type", None)
    if not isinstance(name, str) or TRANSFORMS.get(name) is not None:
        return _build_registered(name, arguments)
    if name in MMCV_NAMES:
        return build_mmcv(name, arguments)
    if name.startswith(PREFIX):
        raise ConfigError(f"'{name}' is not one of mmcv's image transforms. {_mmcv_remedy(name)}", "type")
    if name not in torchvision_classes():
        remedy = suggest(name.rpartition(".")[2], {*TRANSFORMS.entries(), *torchvision_classes(), *MMCV_NAMES})
        raise ConfigError(
            f"no transform is called '{name}'. {remedy} A plugin must be listed in the config's custom_imports.", "type"
        )
    if "transforms" in arguments:  # RandomChoice and RandomOrder
        nested = build_transforms(arguments["transforms"], "transforms")
        arguments["transforms"] = [partial(_apply_branch, transform) for transform in nested]
    return TorchvisionTransform(name, arguments)


def _build_registered(name: Any, arguments: dict[str, Any]) -> Transform:
    component = TRANSFORMS.lookup(name)
    if inspect.isfunction(component) and list(inspect.signature(component).parameters)[:1] == ["image"]:
        options = check_arguments(component, arguments, {"image": None})
        if options.pop("image") is not None:
            raise ConfigError("is supplied by the pipeline. Remove it.", "image")
        return partial(component, **options)
    return TRANSFORMS.build({"type": name, **arguments})


def _mmcv_remedy(name: str) -> str:
    if name.removeprefix(PREFIX) in ("LoadImageFromFile", "ImageToTensor", "ToTensor"):
        return "Remove it: images are loaded and turned into tensors for you."
    return suggest(name, MMCV_NAMES)


def _apply_branch(transform: Transform, item: Item) -> Item:
    return require_same_type(item, apply_to_one(transform, item))
