"""One interface to the pretrained backbones of timm and transformers."""

import hashlib
import inspect
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from ssl_toolbox.core import versions
from ssl_toolbox.core.errors import ConfigError, first_line
from ssl_toolbox.core.transfer import bytes_of
from ssl_toolbox.models.encoders.dropping import DroppedWeight, drop_weights, zeros_for
from ssl_toolbox.models.encoders.fingerprints import deciding_settings, weights_digest
from ssl_toolbox.models.encoders.layers import Pooling, class_and_mean_patch, find_pooling, modules_past, tap, tapping
from ssl_toolbox.models.encoders.weight_names import convert_state_dicts

_CPU_BATCH_PIXELS = 100_000  # larger batches leave the processor's cache and page-fault on every layer
_ACCELERATOR_BATCH_PIXELS = 3_200_000


class Encoder(nn.Module):
    """Maps normalised images to feature vectors. Get one from `load_encoder` or `rebuild_encoder`, in eval mode.

    A transformer with a class token gives that token joined to the mean patch token, as in the linear evaluation
    of DINOv2 (Oquab et al., 2023). Any other model, and one whose classifier reads the mean, gives its own pooled
    features.

    Attributes:
        architecture: plain JSON data from which `rebuild_encoder` makes the same module without its weights.
        image_size: the side of the square images that it takes.
        native_size: the side that its publisher evaluates it at.
        mean, std: its normalisation, per channel, for pixels between 0 and 1.
        num_features: the length of a feature vector.
        widths: that of each layer in it.
        blocks: its repeated blocks, in the order they run. A model with none gives its own modules.
        layers: the blocks after which it reads features, counting from 1; empty for the output alone.
        views: over which a `JoinedEncoder` averages its features. Each is so many quarter turns, plus 4 for a mirror.
    """

    views: Sequence[int] = (0,)

    def __init__(self, model: nn.Module, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.model: Any = model
        self.architecture: dict[str, Any] = json.loads(json.dumps(architecture))
        self.image_size: int = architecture["image_size"]
        self.native_size: int = architecture["native_size"]
        self.mean: tuple[float, ...] = tuple(architecture["mean"])
        self.std: tuple[float, ...] = tuple(architecture["std"])
        self.layers: list[int] = []
        self._pooling: list[Pooling] = []
        self._reads_output = True
        self._dropped: list[DroppedWeight] = []
        width, self.blocks = self.eval()._trial_pass()
        self.widths = [width]

    @property
    def num_features(self) -> int:
        return sum(self.widths)

    def output(self, images: Tensor) -> Tensor:
        """The features at its end."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        if not self._pooling:
            return self.output(images)
        if self._reads_output:
            with tapping() as maps:
                last = self.output(images)
            return torch.cat([*self._pooled(maps), last], 1)
        if versions.is_exporting():
            # The exporter cannot follow an early exit, but it leaves out what the features do not depend on.
            with tapping() as maps, zeros_for(self._dropped):
                self.output(images)
        else:
            with tapping(stop_after=len(self._pooling)) as maps:
                self.output(images)
        return torch.cat(self._pooled(maps[: len(self._pooling)]), 1)

    def backbones(self) -> list["Encoder"]:
        """Itself, unless it joins several."""
        return [self]

    def parts(self) -> list["Encoder"]:
        """The `backbones`, each for this one's crops. The feature cache keeps their features apart."""
        return [self]

    def join(self, features: Sequence[Tensor]) -> Tensor:
        """Its features, from those of its `parts`."""
        return features[0]

    def usual_layers(self) -> list[int]:
        """The ends of its four quarters, as far as their outputs can be pooled."""
        count = len(self.blocks)
        earlier = sorted({math.ceil(count * quarter / 4) for quarter in (1, 2, 3)} - {count})
        poolable = [layer for layer, pooling in zip(earlier, self._pooling_at(earlier), strict=True) if pooling]
        return [*poolable, count]

    def read_layers(self, layers: Sequence[int]) -> None:
        """From now on, gives the features after each of these blocks side by side. The last block means `output`."""
        if self.layers:
            raise ValueError(f"the encoder reads the layers {self.layers} already.")
        count, layers = len(self.blocks), list(layers)
        if layers != sorted(set(layers)) or layers[-1:] != [count] or layers[0] < 1:
            raise ConfigError(f"got {layers}, but they should rise, and end at the last block, {count}.", "depths")
        found = self._pooling_at(layers[:-1])
        if None in found:
            raise ConfigError(f"the output of block {layers[found.index(None)]} cannot be pooled. Remove it.", "depths")
        self.layers, self._pooling = layers, [pooling for pooling in found if pooling]
        self.widths = [pooling.width for pooling in self._pooling] + self.widths
        for layer in layers[:-1]:
            self.blocks[layer - 1].register_forward_hook(tap)

    def keep_blocks(self, count: int) -> None:
        """Stops after block `count`, one of its layers, and lets go of the weights that come later."""
        if count == len(self.blocks):
            return
        kept = self.layers.index(count) + 1
        self.layers, self._pooling, self.widths = self.layers[:kept], self._pooling[:kept], self.widths[:kept]
        self._reads_output = False
        idle = modules_past(self.blocks[count - 1], self.model, self._run_on_blanks)
        norms = {self.model.get_submodule(pooling.norm) for pooling in self._pooling if pooling.norm}
        self._dropped += drop_weights(idle - norms)
        self.blocks = self.blocks[:count]

    def leading_tokens(self, count: int) -> int:
        """How many of a block's `count` tokens stand before the patches; 0 unless its features read a class token."""
        raise NotImplementedError

    def _pooled(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [pool(values, self.model) for pool, values in zip(self._pooling, maps, strict=True)]

    def _pooling_at(self, layers: Sequence[int]) -> list[Pooling | None]:
        return find_pooling(self.model, self.blocks, layers, self._run_on_blanks, self.leading_tokens)

    def _run_on_blanks(self) -> None:
        self.output(next(self.parameters()).new_zeros(2, 3, self.image_size, self.image_size))

    def crop(self, image: Image.Image) -> Tensor:
        """The central square of an RGB image, resized to `image_size`, as uint8."""
        from torchvision.transforms import InterpolationMode, functional

        resized = functional.resize(image, self.image_size, InterpolationMode.BICUBIC)
        return functional.pil_to_tensor(functional.center_crop(resized, self.image_size))

    def embed_crops(self, crops: Tensor) -> Tensor:
        """The features of a stack of `crop`'s results, which it moves to its device and normalises."""
        pixels = crops.to(next(self.parameters()).device) / 255
        return self((pixels - pixels.new_tensor(self.mean).view(3, 1, 1)) / pixels.new_tensor(self.std).view(3, 1, 1))

    def inference_batch_size(self) -> int:
        """How many images to embed at once on its present device."""
        on_cpu = next(self.parameters()).device.type == "cpu"
        return max(1, round((_CPU_BATCH_PIXELS if on_cpu else _ACCELERATOR_BATCH_PIXELS) / self.image_size**2))

    def inference_lanes(self) -> int:
        """How many such batches to embed side by side."""
        return torch.get_num_threads() if next(self.parameters()).device.type == "cpu" else 1

    def fingerprint(self) -> str:
        """A hash of all that decides `embed_crops(crop(image))`: weights, architecture and preprocessing."""
        # Whatever changes a backbone's features must enter its `architecture`, which keeps old checkpoints right too.
        described = {key: value for key, value in self.architecture.items() if key != "revision"}
        digest = hashlib.sha256(json.dumps([1, described, *self.layers], sort_keys=True).encode())
        for tensor in self.state_dict().values():
            digest.update(bytes_of(tensor))
        return digest.hexdigest()

    @torch.no_grad()
    def _trial_pass(self) -> tuple[int, list[nn.Module]]:
        """The width of the features, and the blocks as they run, which is not always as they are stored."""
        layers = (module for module in self.model.modules() if list(module.parameters(recurse=False)))
        ran: dict[nn.Module, None] = {}
        with ExitStack() as hooks:
            for block in list(blocks_within(self.model)) or layers:
                hooks.enter_context(block.register_forward_hook(lambda module, *_: ran.setdefault(module)))
            try:
                return self(torch.zeros(1, 3, self.image_size, self.image_size)).shape[1], list(ran)
            except (RuntimeError, ValueError, AssertionError) as error:
                raise ConfigError(
                    f"the backbone cannot take RGB images of {self.image_size} px ({first_line(error)}). "
                    f"It was made for {self.native_size} px.",
                    "image_size",
                ) from error


class TransformersEncoder(Encoder):
    def __init__(self, model: Any, architecture: Mapping[str, Any]) -> None:
        if has_class_token(model):
            _check_whole_patches(architecture["image_size"], model.config.patch_size)
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}
        super().__init__(model, architecture)
        convert_state_dicts(self)

    def fingerprint(self) -> str:
        """transformers reorders weights and adds settings from version to version, so neither counts."""
        config = self.model.config
        described = {key: value for key, value in self.architecture.items() if key not in ("revision", "native_size")}
        described["config"] = deciding_settings(config) | {"model_type": config.model_type}
        decisive = [described, self.layers, self.widths, weights_digest(self)]
        return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()

    def output(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, return_dict=True, **self._options)
        if self.architecture.get("classifier_input"):
            return output.logits
        hidden = output.last_hidden_state
        if has_class_token(self.model):
            patch_size = self.model.config.patch_size
            patches = (images.shape[2] // patch_size) * (images.shape[3] // patch_size)
            return class_and_mean_patch(hidden, first_patch=-patches)
        if "pooler_output" in output:
            return output.pooler_output.flatten(1)
        return hidden.mean((2, 3) if hidden.ndim == 4 else 1)

    def leading_tokens(self, count: int) -> int:
        return count - (self.image_size // self.model.config.patch_size) ** 2 if has_class_token(self.model) else 0


class TimmEncoder(Encoder):
    def __init__(self, model: Any, architecture: Mapping[str, Any]) -> None:
        if patch_size := getattr(getattr(model, "patch_embed", None), "patch_size", None):
            _check_whole_patches(architecture["image_size"], torch.as_tensor(patch_size).flatten().tolist()[0])
        super().__init__(model, architecture)

    def output(self, images: Tensor) -> Tensor:
        if leading := self.leading_tokens():
            return class_and_mean_patch(self.model.forward_features(images), leading)
        return self.model(images)

    def leading_tokens(self, count: int = 0) -> int:
        return getattr(self.model, "num_prefix_tokens", 0) * (getattr(self.model, "global_pool", None) == "token")


def encoder_of(network: nn.Module) -> Encoder:
    """The frozen backbone whose features `data.cache_features` asks for."""
    for module in network.modules():
        if isinstance(module, Encoder) and not any(weight.requires_grad for weight in module.parameters()):
            return module
    raise ConfigError("needs a model of type 'pretrained' with finetune=0. Change either.", "data.cache_features")


def trunk_of(model: Any) -> Any:
    """A transformers model without its classifier. `base_model` alone may be a part of one that has none."""
    return model.base_model if type(model).__name__.endswith("ForImageClassification") else model


def has_class_token(model: nn.Module) -> bool:
    return hasattr(getattr(trunk_of(model), "embeddings", None), "cls_token")


def _check_whole_patches(image_size: int, patch_size: int) -> None:
    if left_over := image_size % patch_size:
        sizes = " or ".join(str(size) for size in (image_size - left_over, image_size - left_over + patch_size) if size)
        raise ConfigError(
            f"got {image_size}, but this backbone reads patches of {patch_size}. Use {sizes}.", "image_size"
        )


def blocks_within(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost composite members of lists, looking inside those that only group others."""
    lists = (nn.Sequential, nn.ModuleList)
    for child in module.children():
        groups = isinstance(child, lists) or "Stage" in type(child).__name__
        if isinstance(module, lists) and not groups and any(child.children()) and versions.counts_as_block(child):
            yield child
        else:
            yield from blocks_within(child)
