"""torchvision's transforms, run on one image at a time. torchvision is imported only when one is needed."""

import inspect
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ssl_toolbox.core.config.arguments import check_arguments
from ssl_toolbox.core.errors import ConfigError, suggest
from ssl_toolbox.data.transforms.arguments import interpolation_name
from ssl_toolbox.data.transforms.base import BatchTransform, Item, image_shape, to_float, to_pil, to_tensor
from ssl_toolbox.data.transforms.pixels import cast_like

_NOT_ONE_IMAGE = ("FiveCrop", "TenCrop", "CutMix", "MixUp")
_NEED_FLOATS = ("RandomErasing", "LinearTransformation")
_NEED_TENSORS = ("ConvertImageDtype", "ToDtype", "ToPILImage")


def torchvision_classes() -> dict[str, type]:
    """The transform classes by name: the classic one where there is one, else v2's."""
    from torchvision import transforms
    from torchvision.transforms import v2

    return {
        name: member
        for name, member in (vars(v2) | vars(transforms)).items()
        if inspect.isclass(member)
        and member.__module__.startswith("torchvision.transforms.")
        and not issubclass(member, Enum)
        and member is not v2.Transform
    }


class TorchvisionTransform:
    """A torchvision transform built from config values, and given the kind of input that it needs."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        if name in _NOT_ONE_IMAGE:
            raise ConfigError(f"{name} does not turn one image into one image, as a pipeline must. Remove it.", "type")
        self.name, self.aliased = name, arguments.get("antialias", True) is False
        component = torchvision_classes()[name]
        try:
            parsed = {key: _parsed(key, value) for key, value in arguments.items()}
            # Some classes annotate `fill` as a list, yet document and take a number.
            unchecked = {"fill": parsed.pop("fill")} if "fill" in parsed else {}
            self.transform: Callable[[Item], Item] = component(**check_arguments(component, parsed, {}), **unchecked)
        except (TypeError, ValueError, AssertionError) as error:
            raise ConfigError(f"{name} refuses its arguments: {error}") from error

    def __call__(self, item: Item) -> Item:
        try:
            return self._on_pil(item) if isinstance(item, Image.Image) else self.transform(item)
        except (TypeError, RuntimeError) as error:
            raise ValueError(str(error)) from error

    def _on_pil(self, image: Image.Image) -> Item:
        if self.name in _NEED_TENSORS:
            return self.transform(to_tensor(image))
        if self.name not in _NEED_FLOATS and not self.aliased:  # PIL cannot resize without antialiasing
            return self.transform(image)
        pixels = to_tensor(image)
        result = to_tensor(self.transform(to_float(pixels)))
        return result if self.name == "LinearTransformation" else to_pil(cast_like(result * 255, pixels))


class TorchvisionTwin(BatchTransform):
    """The batched form of a torchvision transform, which itself serves as the per-image form."""

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self._name, self._arguments = name, arguments
        self._original: TorchvisionTransform | None = None

    def apply_to_one(self, item: Item) -> Item:
        if isinstance(item, Tensor):
            image_shape(item[None])
        if self._original is None:
            self._original = TorchvisionTransform(self._name, self._arguments)
        return self._original(item)


def _parsed(key: str, value: Any) -> Any:
    """The object that torchvision wants, for a value that a config file can hold."""
    from torchvision.transforms import AutoAugmentPolicy, InterpolationMode

    if key == "interpolation":
        return InterpolationMode(interpolation_name(value))
    if key == "policy" and isinstance(value, str):
        return _choice(value.lower(), {policy.value: policy for policy in AutoAugmentPolicy}, key)
    if key == "dtype" and isinstance(value, str):
        dtypes = {name: member for name, member in vars(torch).items() if isinstance(member, torch.dtype)}
        return _choice(value.removeprefix("torch."), dtypes, key)
    if key in ("transformation_matrix", "mean_vector"):
        return torch.as_tensor(value, dtype=torch.float32)
    if key == "fill" and isinstance(value, list):
        return tuple(value)
    return value


def _choice(name: str, choices: Mapping[str, Any], key: str) -> Any:
    if name not in choices:
        raise ConfigError(f"no {key} is called '{name}'. {suggest(name, choices)}", key)
    return choices[name]
