"""Any architecture of the timm library as a trunk."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core import versions
from ssl_toolbox.core.config.bounds import BelowOne, PositiveInt
from ssl_toolbox.core.errors import ConfigError, nearest, suggest
from ssl_toolbox.core.registry import MODELS
from ssl_toolbox.models.backbones.base import TrunkNetwork
from ssl_toolbox.models.backbones.necks import NeckKind, map_neck
from ssl_toolbox.models.backbones.stages import outputs_of
from ssl_toolbox.models.initial_weights import fetching

_OWN_KEY_FOR = {"num_classes": "num_classes", "in_chans": "in_channel", "pretrained": "pretrained"}


@MODELS.register_module(name="timm")
class Timm(TrunkNetwork):
    """Any timm model, optionally with its pretrained weights.

    Args:
        name: an architecture, optionally with the tag of its weights: "resnet18.a1_in1k".
        options: further arguments of `timm.create_model`, such as `drop_path_rate` or `img_size`.
        neck: embeds the last feature map, in place of the model's own pooling and whatever follows it.
            `embedding_dim` is then 512 by default.
        neck_dropout: before the neck's linear layer.
    """

    def __init__(
        self,
        name: str,
        pretrained: bool = False,
        options: dict[str, Any] | None = None,
        neck: NeckKind | None = None,
        neck_dropout: BelowOne = 0.0,
        in_channel: PositiveInt = 3,
        input_shape: tuple[PositiveInt, ...] | None = None,
        fetch_weights: bool = True,
        **common: Any,
    ) -> None:

        super().__init__(input_shape=input_shape, **common)
        name, options = name.removeprefix("timm/"), dict(options or {})
        _check_name(name, pretrained and not options.keys() & {"pretrained_cfg", "pretrained_cfg_overlay"})
        for option in options.keys() & _OWN_KEY_FOR.keys():
            raise ConfigError(f"use the model's own key '{_OWN_KEY_FOR[option]}' instead.", f"options.{option}")
        if neck_dropout and not neck:
            raise ConfigError("applies only with a neck. Set one, or remove this.", "neck_dropout")
        for option in options.keys() & {"drop_rate", "global_pool"} if neck else ():
            raise ConfigError("belongs to the layers that the neck replaces. Remove it.", f"options.{option}")
        if not fetch_weights:
            pretrained = False
            options.pop("checkpoint_path", None)
        with fetching(name) if pretrained else nullcontext():
            try:
                trunk: Any = versions.timm_model(name, pretrained, num_classes=0, in_chans=in_channel, **options)
            except (TypeError, AssertionError) as error:
                raise ConfigError(f"timm's {name} refuses them: {error}. Correct or remove it.", "options") from error
        if hasattr(trunk, "group_matcher"):
            _number_layers(trunk)
        self._classifier_name = trunk.pretrained_cfg.get("classifier")
        self._reads_map, self._channels_last = bool(neck), getattr(trunk, "output_fmt", None) == "NHWC"
        if neck:
            self._assemble_on_map(trunk, name, neck, neck_dropout)
        else:
            stated_width = getattr(trunk, "head_hidden_size", None) or trunk.num_features
            self.assemble(trunk, stated_width if input_shape is None else _measured_width(trunk, name, input_shape))

    def _assemble_on_map(self, trunk: nn.Module, name: str, kind: NeckKind, dropout: float) -> None:
        if self.input_shape is None:
            raise ConfigError("is needed to size the neck. Give (channels, height, width).", "input_shape")
        self.trunk, self._padding = trunk, [0, 0, 0, 0]
        with outputs_of(trunk, [part for part, _ in trunk.named_modules() if part]) as outputs:
            try:
                shape = _passed_through(trunk, self._last_map, name, self.input_shape).shape[1:]
            except ConfigError:  # HRNet's resolutions line up only at multiples of 32, which a face's 112 is not
                lacking = [-side % 32 for side in self.input_shape[:0:-1]]
                self._padding = [part for total in lacking for part in (total // 2, total - total // 2)]
                shape = _passed_through(trunk, self._last_map, name, self.input_shape).shape[1:]
        used = {part.partition(".")[0] for part in outputs}
        for part, child in list(trunk.named_children()):
            if part not in used and list(child.parameters()):  # layers after the pooling would never get a gradient
                trunk.add_module(part, nn.Identity())
        self.embedding_dim = self.embedding_dim or 512
        self.neck = map_neck(kind, shape, self.embedding_dim, dropout)
        self.complete(self.embedding_dim)

    def _last_map(self, inputs: Tensor) -> Tensor:
        """As (batch, channels, height, width). A transformer's tokens make one column."""
        trunk: Any = self.trunk
        maps = trunk.forward_features(F.pad(inputs, self._padding) if any(self._padding) else inputs)
        if not isinstance(maps, Tensor) or maps.ndim not in (3, 4):
            raise ConfigError("needs one last feature map, which this model lacks. Use embedding_dim alone.", "neck")
        if maps.ndim == 3:
            return maps.mT[..., None]
        return maps.movedim(3, 1) if self._channels_last else maps

    def encode(self, inputs: Tensor) -> Tensor:
        return self.neck(self._last_map(inputs)) if self._reads_map else super().encode(inputs)

    def stages(self) -> dict[str, torch.Size]:
        return {} if self._channels_last else super().stages()

    def pretrained_names(self, stored: Collection[str]) -> dict[str, str]:
        if any(name.startswith("trunk.") for name in stored):
            return super().pretrained_names(stored)
        # SemiCLS's ResNets classify with `classifier` and also store a spare `fc`.
        classifier = "classifier" if "classifier.weight" in stored else self._classifier_name
        head = {f"{classifier}.{part}": f"head.{part}" for part in ("weight", "bias")}
        return {name: head.get(name, f"trunk.{name}") for name in stored}


def _number_layers(trunk: Any) -> None:
    """For `optimizer.layer_decay`, by timm's own grouping."""
    from timm.models import group_parameters

    layers = group_parameters(trunk, trunk.group_matcher(coarse=False), reverse=True)
    head = max(layers.values(), default=0) + 1
    for name, weight in trunk.named_parameters():
        weight.layers_below_head = head - layers[name]


def _check_name(name: str, needs_weights: bool) -> None:
    """Only timm's own names pass: its "hf-hub:" form would download even when no weights are wanted."""
    import timm

    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        match = nearest(architecture, timm.list_models())
        remedy = f"Did you mean '{match}'?" if match else "timm.list_models() gives the names."
        raise ConfigError(f"timm has no model called '{architecture}'. {remedy}", "name")
    tagged = timm.models.get_arch_pretrained_cfgs(architecture)
    if tag and name not in tagged:
        raise ConfigError(f"timm has no weights called '{name}'. {suggest(name, tagged)}", "name")
    if needs_weights and not getattr(timm.models.get_pretrained_cfg(name), "has_weights", False):
        raise ConfigError(f"timm publishes no weights for '{name}'. Choose another name, or remove this.", "pretrained")


def _measured_width(trunk: nn.Module, name: str, input_shape: tuple[int, ...]) -> int:
    features = _passed_through(trunk, trunk, name, input_shape)
    if not isinstance(features, Tensor) or features.ndim != 2:
        raise ConfigError("must leave one feature vector per image. Remove the one that turns off pooling.", "options")
    return features.shape[1]


def _passed_through(trunk: nn.Module, run: Callable[[Tensor], Any], name: str, input_shape: tuple[int, ...]) -> Any:
    """Runs one sample through the trunk, which also shows at start-up whether it takes this size."""
    trunk.eval()
    try:
        with torch.no_grad():
            return run(torch.zeros(1, *input_shape))
    except (AssertionError, RuntimeError) as error:
        raise ConfigError(
            f"timm's {name} cannot take inputs of shape {tuple(input_shape)}: {str(error).rstrip('.')}. "
            f"Resize the images or, for a transformer, set options=dict(img_size={input_shape[-1]})."
        ) from error
    finally:
        trunk.train()
