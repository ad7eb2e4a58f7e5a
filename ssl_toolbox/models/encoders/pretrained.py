"""A probe on a pretrained backbone, which is frozen, adapted, or partly or fully fine-tuned."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ssl_toolbox.core.config.bounds import BelowOne, NonNegativeInt, PositiveInt
from ssl_toolbox.core.config.settings import read_section
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.probe import Probe
from ssl_toolbox.models.encoders.adapters import LoraSettings, add_adapters
from ssl_toolbox.models.encoders.joined import load_backbones, rebuild_backbones
from ssl_toolbox.models.encoders.loading import load_encoder, rebuild_encoder, reload_encoder

DEFAULT_BACKBONE = "facebook/dinov2-small"


@MODELS.register_module(name="pretrained")
class EncodedProbe(Probe):
    """A pretrained backbone from timm, Hugging Face or a folder, under a `probe`.

    It takes images, or the backbone's features where `data.cache_features` has computed them already.

    Args:
        backbone: its name, or a list of frozen ones, each read at four layers, whose features it joins.
        image_size: the side of its square inputs; by default `data.image_size`, or else the backbone's own.
        finetune: how many of the backbone's last blocks to train, "all", or "lora" for low-rank adapters.
        lora: `dict(rank=16, blocks=None)`: their rank, and how many of the last blocks get them; by default all.
        drop_path: the rate of stochastic depth (Huang et al., 2016) while it is fine-tuned; by default its publisher's.
        depths: the blocks whose features it reads, counting from 1; by default only the backbone's output.
        blocks: leave out the blocks after this one, which must be among `depths`.
    """

    def __init__(
        self,
        backbone: str | list[str] = DEFAULT_BACKBONE,
        image_size: PositiveInt | None = None,
        finetune: NonNegativeInt | Literal["all", "lora"] = 0,
        fetch_weights: bool = True,
        architecture: dict[str, Any] | None = None,
        input_shape: Any = None,  # of images, or of their cached features
        depths: Sequence[PositiveInt] | None = None,
        blocks: PositiveInt | None = None,
        whole_backbone: bool = False,  # to fill the cache, which serves every value of `blocks`
        lora: dict[str, Any] | None = None,
        adapters_merged: bool = False,  # into the weights that it is about to load
        encoder: Any = None,  # the backbone, if it is loaded already and reads `depths`
        drop_path: BelowOne | None = None,
        **common: Any,
    ) -> None:
        if drop_path and not finetune:
            raise ConfigError("needs a backbone that is fine-tuned. Set finetune, or remove this key.", "drop_path")
        if lora is not None and finetune != "lora":
            raise ConfigError("needs finetune='lora'. Set that, or remove this key.", "lora")
        lora_settings = read_section(LoraSettings, lora or {}, "lora")
        if several := isinstance(backbone, list):
            if finetune or depths or len(backbone) < 2:
                raise ConfigError("a list takes two or more backbones, and no finetune or depths.", "backbone")
            if architecture and not whole_backbone:
                encoder = rebuild_backbones(architecture)
            encoder = encoder or load_backbones(backbone, image_size, fetch_weights or whole_backbone)
        elif architecture:
            encoder = reload_encoder(backbone, architecture) if whole_backbone else rebuild_encoder(architecture)
        elif encoder is None:
            side = input_shape[1] if len(input_shape or ()) == 3 and input_shape[1] == input_shape[2] else None
            if image_size and side and side != image_size:
                raise ConfigError(f"is {image_size}, but the pipelines give {side} px. Change either.", "image_size")
            encoder = load_encoder(backbone, image_size or side, fetch_weights, drop_path)
        if blocks is not None and blocks not in (depths or ()):
            raise ConfigError(f"is {blocks}, but it should be one of model.depths.", "blocks")
        if depths and not encoder.layers:
            encoder.read_layers(depths)
        all_widths = encoder.widths
        if blocks and not whole_backbone:
            encoder.keep_blocks(blocks)
        super().__init__(
            input_shape=(encoder.num_features,), widths=encoder.widths if depths or several else None, **common
        )
        self._all_widths = all_widths
        if isinstance(finetune, int) and finetune > len(encoder.blocks):
            raise ConfigError(
                f"is {finetune}, but the backbone has {len(encoder.blocks)} blocks. Use 'all'.", "finetune"
            )
        self.encoder = encoder.requires_grad_(False)
        _number_layers(encoder)
        if finetune != "lora":
            for part in [encoder] if finetune == "all" else encoder.blocks[len(encoder.blocks) - finetune :]:
                part.requires_grad_(True)
        elif not adapters_merged:
            add_adapters(encoder, lora_settings)
        self.finetune = finetune

    def vectors(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 4:
            return inputs
        if self.finetune and self.training and inputs.is_cpu and torch.is_autocast_enabled("cpu"):
            with sdpa_kernel(SDPBackend.MATH):  # in bf16 the fused kernel's backward pass takes 40% of a step
                return self.encoder(inputs)
        return self.encoder(inputs)

    def widths_of(self, vectors: Tensor) -> list[int]:
        return self._all_widths if vectors.shape[1] == sum(self._all_widths) else self.widths

    def train(self, mode: bool = True) -> Self:
        """Blocks that train use their dropout. Batch statistics stay as pretrained, unless all the backbone trains."""
        super().train(mode)
        if self.finetune != "all":
            blocks = self.encoder.eval().blocks
            for block in blocks if self.finetune == "lora" else blocks[len(blocks) - self.finetune :]:
                for module in block.train(mode).modules():
                    module.training &= not isinstance(module, nn.modules.batchnorm._BatchNorm)
        return self

    def rebuild_context(self) -> dict[str, Any]:
        return {"architecture": self.encoder.architecture}


def _number_layers(encoder: Any) -> None:
    """For `optimizer.layer_decay`. What lies between blocks or after them goes with the block before it."""
    layers = {
        weight: len(encoder.blocks) - n for n, block in enumerate(encoder.blocks) for weight in block.parameters()
    }
    below_head = len(encoder.blocks) + 1
    for weight in encoder.parameters():
        weight.layers_below_head = below_head = layers.get(weight, below_head)
