"""mmcv's image transforms, named `mmcv.Name` in a config. mmcv and OpenCV are imported only when one is built."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ssl_toolbox.core.config.arguments import check_arguments
from ssl_toolbox.core.errors import ConfigError, suggest
from ssl_toolbox.data.transforms.base import Item, image_shape, is_8bit_image, to_pil, to_tensor
from ssl_toolbox.data.transforms.values import Normalize, PerChannel, PositivePerChannel

PREFIX = "mmcv."
# The rest of `mmcv.transforms` reads files, rearranges the dict, or returns several images.
_NAMES = (
    *("CenterCrop", "Pad", "RandomChoiceResize", "RandomFlip", "RandomGrayscale", "RandomResize", "Resize"),
    *("Compose", "RandomApply", "RandomChoice"),
)
MMCV_NAMES = tuple(PREFIX + name for name in (*_NAMES, "Normalize"))


class MmcvNormalize(Normalize):
    """mmcv's Normalize, batched: statistics are on the 0-255 scale, and `to_rgb=False` leaves the image BGR."""

    def __init__(self, mean: PerChannel, std: PositivePerChannel, to_rgb: bool = True) -> None:
        super().__init__(tuple(np.ravel(mean) / 255), tuple(np.ravel(std) / 255))
        self.to_rgb = to_rgb

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return super().__call__(images if self.to_rgb else images.flip(1), generator)


class MmcvTransform:
    """Hands an image to an mmcv transform as mmcv's loader would: in a dict, channels last, 8-bit colour as BGR."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        self.name = PREFIX + name
        vetted = _vetted(arguments)
        try:
            from mmcv import transforms
        except (ImportError, OSError) as error:
            raise ConfigError(
                f"{self.name} needs mmcv and OpenCV, which cannot be loaded ({error}). On a server without a display, "
                "run `pip uninstall opencv-python && pip install opencv-python-headless`, "
                "or use the torchvision transform for the same job.",
                "type",
            ) from error
        component = getattr(transforms, name)
        try:
            self.transform = component(**check_arguments(component, vetted, {}))
        except (TypeError, ValueError, AssertionError) as error:
            raise ConfigError(f"{self.name} refuses its arguments: {str(error) or dict(arguments)}") from error

    def __call__(self, item: Item) -> Item:
        pixels = to_tensor(item)
        image_shape(pixels[None])
        is_8bit = is_8bit_image(pixels)
        array = (pixels.flip(0) if is_8bit else pixels).permute(1, 2, 0).squeeze(2).contiguous().numpy()
        try:
            array = self.transform({"img": array, "img_shape": array.shape[:2], "ori_shape": array.shape[:2]})["img"]
        except (TypeError, KeyError, AssertionError) as error:
            raise ValueError(f"mmcv raised {error!r}. Check its arguments.") from error
        pixels = torch.from_numpy(np.atleast_3d(array).transpose(2, 0, 1).copy())
        if not is_8bit:
            return pixels
        # mmcv's RandomGrayscale can return floats on the 0-255 scale.
        pixels = pixels.flip(0).byte()
        return to_pil(pixels) if isinstance(item, Image.Image) else pixels


def build_mmcv(name: str, arguments: Mapping[str, Any]) -> Callable[..., Any]:
    """The transform for one of `MMCV_NAMES`."""
    if name == PREFIX + "Normalize":
        return MmcvNormalize(**check_arguments(MmcvNormalize, arguments, {}))
    return MmcvTransform(name.removeprefix(PREFIX), arguments)


def _vetted(value: Any, key: Any = "") -> Any:
    """A copy of the arguments in which every nested transform is one of ours to allow.

    mmcv builds those with mmengine's registry, which would import and call any dotted name.
    """
    if key in ("type", "resize_type"):
        name = str(value).removeprefix(PREFIX)
        if name == "Normalize":
            raise ConfigError("Normalize cannot be nested. Put 'mmcv.Normalize' in the pipeline itself.", key)
        if name not in _NAMES:
            raise ConfigError(f"'{value}' cannot be nested in an mmcv transform. {suggest(name, _NAMES)}", key)
        return name
    if key == "_scope_":
        raise ConfigError("only mmcv's own transforms can be nested. Remove this key.", key)
    try:
        if isinstance(value, Mapping):
            return {inner_key: _vetted(inner, inner_key) for inner_key, inner in value.items()}
        if isinstance(value, list | tuple):
            items = [_vetted(inner, position) for position, inner in enumerate(value)]
            # mmcv insists on tuples for sizes, which JSON and YAML turn into lists.
            is_size = key not in ("prob", "channel_weights") and all(isinstance(item, int | float) for item in items)
            return tuple(items) if is_size or isinstance(value, tuple) else items
    except ConfigError as error:
        raise error.under(str(key)) from None
    return value
