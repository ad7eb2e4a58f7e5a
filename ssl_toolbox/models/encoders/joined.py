"""Several frozen backbones as one, whose features stand side by side."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models.encoders.interface import Encoder
from ssl_toolbox.models.encoders.loading import load_encoder, rebuild_encoder


class JoinedEncoder(Encoder):
    """Takes images as the first member does, or `like` does, and resizes and normalises them for the others.

    The members' layers are ordered by how deep each lies in its own backbone, and the first member's output is last.
    """

    def __init__(self, members: Sequence[Encoder], like: Encoder | None = None) -> None:
        nn.Module.__init__(self)
        first, self.members = like or members[0], nn.ModuleList(members)
        self.image_size, self.native_size, self.mean, self.std = (
            first.image_size,
            first.native_size,
            first.mean,
            first.std,
        )
        described = [{**each.architecture, "layers": each.layers, "views": list(each.views)} for each in members]
        self.architecture = {"members": described}
        depths = [
            (layer / len(member.widths), number == 0, width)
            for number, member in enumerate(members)
            for layer, width in enumerate(member.widths, 1)
        ]
        self._order = sorted(range(len(depths)), key=lambda position: depths[position][:2])
        self.widths, self.layers, self.blocks = [depths[position][2] for position in self._order], [], []
        # A matrix resizes alike on every device and in ONNX.
        identity = torch.eye(self.image_size)[None, None]
        self._resizing = {
            size: F.interpolate(identity, (size, self.image_size), mode="bicubic", antialias=True)[0, 0]
            for size in {each.image_size for each in members} - {self.image_size}
        }
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.join([_averaged(member, self._adapted(images, member)) for member in self.backbones()])

    def backbones(self) -> list[Encoder]:
        return [member for member in self.members if isinstance(member, Encoder)]

    def parts(self) -> list[Encoder]:
        plain = (self.image_size, 1)
        return [
            each if (each.image_size, len(each.views)) == plain else JoinedEncoder([each], self)
            for each in self.backbones()
        ]

    def join(self, features: Sequence[Tensor]) -> Tensor:
        pairs = zip(features, self.backbones(), strict=True)
        layers = [layer for values, member in pairs for layer in values.split(member.widths, 1)]
        return torch.cat([layers[position] for position in self._order], 1)

    def fingerprint(self) -> str:
        decisive = [self.image_size, *((member.fingerprint(), *member.views) for member in self.backbones())]
        return hashlib.sha256(repr(decisive).encode()).hexdigest()

    def _adapted(self, images: Tensor, member: Encoder) -> Tensor:
        if (matrix := self._resizing.get(member.image_size)) is not None:
            images = matrix.to(images) @ images @ matrix.to(images).T
        mean, std, own_mean, own_std = images.new_tensor([self.mean, self.std, member.mean, member.std])[
            ..., None, None
        ]
        return images * (std / own_std) + (mean - own_mean) / own_std


def _averaged(member: Encoder, images: Tensor) -> Tensor:
    views = [torch.rot90(images.flip(3) if view >= 4 else images, view % 4, (2, 3)) for view in member.views[1:]]
    return sum(map(member, views), member(images)) / len(member.views)


def load_backbones(names: str | Sequence[str], image_size: int | None = None, fetch_weights: bool = True) -> Encoder:
    """One backbone or several, each read at its usual layers. After the first, a checkpoint gives its own backbone."""
    first, *others = [names] if isinstance(names, str) else names
    members = [load_encoder(first, image_size, fetch_weights)]
    for name in others:
        is_stored = name.endswith(".pth.tar")
        members.append(stored_backbone(name) if is_stored else load_encoder(name, members[0].image_size, fetch_weights))
    for name, member in zip([first, *others], members, strict=True):
        if not name.endswith(".pth.tar"):
            member.read_layers(member.usual_layers())
    return JoinedEncoder(members) if others else members[0]


def stored_backbone(path: str) -> Encoder:
    """With the size and the layers that it was trained at, and the views that `fit` found harmless."""
    from ssl_toolbox.models.stored import stored_network  # which builds models, and so imports this module

    checkpoint = read_checkpoint(path)
    if not isinstance(encoder := getattr(stored_network(checkpoint), "encoder", None), Encoder):
        raise ConfigError(f"{path} holds no model of type 'pretrained'.", "backbone")
    if isinstance(encoder, JoinedEncoder):
        raise ConfigError(f"{path} holds several backbones. Name each of them instead.", "backbone")
    encoder.views = checkpoint.get("views", encoder.views)
    return encoder


def rebuild_backbones(architecture: Mapping[str, Any]) -> JoinedEncoder:
    members = []
    for described in architecture["members"]:
        members.append(
            member := rebuild_encoder({key: described[key] for key in described if key not in ("layers", "views")})
        )
        member.views = described.get("views", member.views)
        if layers := described["layers"]:
            member.read_layers(sorted({*layers, len(member.blocks)}))
            member.keep_blocks(layers[-1])
    return JoinedEncoder(members)
