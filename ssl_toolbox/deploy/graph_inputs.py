"""What an exported file takes as input: the preprocessing that its graph does, and the steps left to its user."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ssl_toolbox.data.pipeline import Pipeline
from ssl_toolbox.data.preprocessing import Input, Preprocessing
from ssl_toolbox.data.transforms.arguments import height_and_width, interpolation_name
from ssl_toolbox.data.transforms.squash import USUAL_LIMIT
from ssl_toolbox.models import Network

logger = logging.getLogger(__name__)

_SCALING = ("ToTensor", "Normalize", "mmcv.Normalize")
_CPU = torch.device("cpu")


class ImageInputs:
    """Splits a checkpoint's preprocessing into the steps left to the user's program and the scaling in the graph."""

    def __init__(self, described: Mapping[str, Any], trained_shape: Sequence[int]) -> None:
        self.mode, size, specs = described["mode"], described["size"], list(_flattened(described["pipeline"]))
        before = list(specs)
        while before and before[-1]["type"] in _SCALING:
            before.pop()
        self._whole = Preprocessing(specs, self.mode, size, described.get("pixel_range"))
        self._before = Preprocessing(before, self.mode, size, described.get("pixel_range"))
        # The size matters only if the pipeline fixes none. A model trained on cached features has none to offer.
        self._height, self._width = trained_shape[1:] if len(trained_shape) == 3 else (256, 256)
        blank, wider = (Image.new(self.mode, (self._width * times, self._height)) for times in (1, 2))

        prepared = self._before([blank], _CPU)
        is_8bit = Pipeline([*before, lambda image: image], stacked=False).prepare(blank).dtype == torch.uint8
        is_image = prepared.ndim == 4 and prepared.shape[1] in (1, 3)
        self.in_graph = Pipeline(specs[len(before) :], stacked=True) if is_8bit and is_image else None
        example = self.examples(1)[0]
        if self._before([wider], _CPU).shape != prepared.shape:
            logger.warning("The pipeline fixes no size, but the file takes only %s.", tuple(example.shape[1:]))

        fitting = (
            [_sized("resize_to_cover", size) | {"interpolation": "bilinear"}, _sized("center_crop", size)]
            if size
            else []
        )
        self.description: dict[str, Any] = _described(example) | {
            "layout": "NHWC" if self.in_graph else "NCHW",
            "color": self.mode,
            "steps": fitting + [_step(spec) for spec in (before if self.in_graph else specs)],
        }
        if described.get("pixel_range"):
            self.description["pixel_range"] = described["pixel_range"]
        if self.in_graph:
            mean, std = self.in_graph.normalization or ([0.0], [1.0])
            self.description["in_graph"] = {"divide_by": 255, "mean": mean, "std": std}

    def examples(self, count: int) -> tuple[Tensor, Tensor]:
        """The same random images as the file takes them, and as the network does."""
        coarse = np.random.default_rng(count).integers(256, size=(count, 6, 6, 3), dtype=np.uint8)
        images = [Image.fromarray(pixels).resize((self._width, self._height)) for pixels in coarse]
        return self.prepare(images), self._whole(images, _CPU)

    def prepare(self, images: Sequence[Input]) -> Tensor:
        """As the file takes them."""
        if not self.in_graph:
            return self._whole(images, _CPU).contiguous()
        return (self._before(images, _CPU) * 255).round().byte().permute(0, 2, 3, 1).contiguous()


class TensorInputs:
    """The input of a model of other data, which the file takes as the network does: after the pipeline."""

    in_graph = None

    def __init__(self, described: Mapping[str, Any], shape: Sequence[int], network: Network) -> None:
        self._shape, self._dtype, self._described = shape, torch.float32, described
        try:
            network(self.examples(1)[0])
        except RuntimeError:  # a checkpoint does not record the type, and embeddings take only integers
            self._dtype = torch.int64
        steps = [{"op": "transform", "config": spec} for spec in _flattened(described["pipeline"])]
        self.description: dict[str, Any] = _described(self.examples(1)[0]) | {"steps": steps}

    def examples(self, count: int) -> tuple[Tensor, Tensor]:
        values = (2 * torch.rand(count, *self._shape, generator=torch.Generator().manual_seed(count))).to(self._dtype)
        return values, values

    def prepare(self, samples: Sequence[Input]) -> Tensor:
        """As the file takes them."""
        return Preprocessing(**self._described)(samples, _CPU).to(self._dtype)


def _flattened(specs: Sequence[Any]) -> Iterator[dict[str, Any]]:
    for spec in ({"type": spec} if isinstance(spec, str) else spec for spec in specs):
        yield from _flattened(spec["transforms"]) if spec["type"] == "Compose" else [spec]


def _described(example: Tensor) -> dict[str, Any]:
    return {"dtype": str(example.dtype).removeprefix("torch."), "shape": [None, *example.shape[1:]]}


def _step(spec: Mapping[str, Any]) -> dict[str, Any]:
    """A transform in terms that need no knowledge of torchvision, where there are such terms."""
    if spec["type"] == "SquashElongated":
        beyond = spec.get("beyond", USUAL_LIMIT)
        return _sized("resize_if_elongated", spec["size"]) | {"beyond": beyond, "interpolation": "bicubic"}
    if spec["type"] == "CenterCrop":
        return _sized("center_crop", spec["size"])
    if spec["type"] == "Resize" and spec.get("max_size") is None and spec.get("antialias") is not False:
        size, interpolation = np.ravel(spec["size"]).tolist(), interpolation_name(spec.get("interpolation", "bilinear"))
        step = {"op": "resize_shorter_side", "size": size[0]} if len(size) == 1 else _sized("resize", size)
        return step | {"interpolation": interpolation}
    return {"op": "transform", "config": spec}


def _sized(operation: str, size: Any) -> dict[str, Any]:
    height, width = height_and_width(size)
    return {"op": operation, "height": height, "width": width}
