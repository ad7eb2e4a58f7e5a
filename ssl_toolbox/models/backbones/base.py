"""What the built-in models share: a head from the registry, a projection head and an embedding neck."""

from collections import OrderedDict
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import PositiveInt, Spec
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import HEADS
from ssl_toolbox.models.backbones.necks import NeckKind
from ssl_toolbox.models.backbones.stages import Branches, find_stages, outputs_of
from ssl_toolbox.models.network import Network

_BRANCHES = 3


class Backbone(Network):
    """A network whose heads come from its config. A subclass builds its trunk, then calls `add_heads`."""

    aliases: ClassVar[dict[str, str]] = {"num_class": "num_classes"}
    negative_slope = 0.0
    """Of the activation inside the projection head."""

    def __init__(
        self, num_classes: PositiveInt, head: Spec = "Linear", proj: bool = False, low_dim: PositiveInt = 64
    ) -> None:
        super().__init__()
        self.num_classes, self.proj, self.low_dim = num_classes, proj, low_dim
        self._head_spec = (head,)  # in a tuple, so that a head that is already built is not registered twice

    def add_heads(self, width: int, *, head_width: int | None = None, hidden_width: int | None = None) -> None:
        """Adds the head and, with `proj`, the projection head, for features of `width` numbers."""
        head = HEADS.build(*self._head_spec, key="head", in_features=head_width or width, num_classes=self.num_classes)
        if not isinstance(head, nn.Module):
            raise ConfigError(f"must give a torch.nn.Module, not {type(head).__name__}. Use dict(type=NAME).", "head")
        self.add_module(self.head_name, head)
        if self.proj:
            self.fc1 = nn.Linear(width, hidden_width or width)
            self.fc2 = nn.Linear(hidden_width or width, self.low_dim)

    def heads(self) -> list[nn.Module]:
        return [*super().heads(), *([self.fc1, self.fc2] if self.proj else [])]

    def project(self, features: Tensor) -> Tensor | None:
        if not self.proj:
            return None
        return F.normalize(self.fc2(F.leaky_relu_(self.fc1(features), self.negative_slope)))


class StagedNetwork(Backbone):
    """A backbone whose stages can be read. A subclass writes `encode`, builds its layers, then calls `complete`.

    Args:
        deep_supervision: the kind of neck that embeds up to three earlier stages. The features are their fusion.
    """

    trunk_name = ""
    """The submodule that holds the stages; by default the network itself."""

    def __init__(
        self,
        deep_supervision: NeckKind | None = None,
        input_shape: tuple[PositiveInt, ...] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.deep_supervision, self.input_shape = deep_supervision, input_shape
        self._taps: list[str] = []

    def encode(self, inputs: Tensor) -> Tensor:
        """The final embedding."""
        raise NotImplementedError

    def complete(self, width: int) -> None:
        """Adds the heads, and any branches, for an embedding of `width` numbers."""
        self.add_heads(width)
        if self.deep_supervision:
            if not getattr(self.find_head(), "gives_all_logits", True):
                raise ConfigError("needs every class's logit. Remove it, or use a plain head.", "deep_supervision")
            stages = self.stages()
            if len(stages) < 2:
                raise ConfigError(
                    f"needs feature maps at two or more resolutions, and this model has {len(stages)} for inputs of "
                    f"shape {self.input_shape}. Use a convolutional model or larger images, or remove this key.",
                    "deep_supervision",
                )
            self._taps = list(stages)[-_BRANCHES - 1 :]
            shapes = [stages[name] for name in self._taps[:-1]]
            self.branches = Branches(self.deep_supervision, shapes, width, self.get_submodule(self.head_name))

    def heads(self) -> list[nn.Module]:
        return [*super().heads(), *(self.branches.heads if self.deep_supervision else [])]

    def stages(self) -> dict[str, torch.Size]:
        """The shape of each stage's map, by the name in the trunk of the block that gives it."""
        if self.input_shape is None:
            raise ConfigError("is needed to find the model's stages. Give (channels, height, width).", "input_shape")
        sample, training = next(self.parameters()).new_zeros(1, *self.input_shape), self.training
        with torch.no_grad():
            stages = find_stages(self.get_submodule(self.trunk_name), lambda: self.eval().encode(sample))
        self.train(training)
        return stages

    def expose_maps(self) -> None:
        self._taps = self._taps or list(self.stages())[-1:]

    def embed(self, inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]] | Tensor:
        features, maps = self.embed_with_maps(inputs)
        return (features, maps) if maps else features

    def embed_with_maps(self, inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        if not self._taps:
            return self.encode(inputs), {}
        with outputs_of(self.get_submodule(self.trunk_name), self._taps) as outputs:
            features = self.encode(inputs)
        *earlier, last = (outputs[name] for name in self._taps)
        maps = {"last_map": last}
        if self.deep_supervision:
            features, maps["branches"] = self.branches(earlier, features)
        return features, maps


class TrunkNetwork(StagedNetwork):
    """`trunk`, then an optional linear and BatchNorm `neck` to `embedding_dim` features, then the heads."""

    trunk_name = "trunk"

    def __init__(self, embedding_dim: PositiveInt | None = None, **common: Any) -> None:
        super().__init__(**common)
        self.embedding_dim = embedding_dim

    def assemble(self, trunk: nn.Module, width: int) -> None:
        """Completes the network around a trunk that gives `width` numbers per sample."""
        self.trunk = trunk
        neck: OrderedDict[str, nn.Module] = OrderedDict()
        if self.embedding_dim:
            neck.update(linear=nn.Linear(width, self.embedding_dim, bias=False), bn=nn.BatchNorm1d(self.embedding_dim))
        self.neck = nn.Sequential(neck)
        self.complete(self.embedding_dim or width)

    def encode(self, inputs: Tensor) -> Tensor:
        return self.neck(self.trunk(inputs))
