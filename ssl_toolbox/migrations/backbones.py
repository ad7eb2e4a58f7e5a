"""Files that knew a backbone by the order or the names of its weights. The digests here must never change.

- Feature caches of a transformers backbone, filed by the order of its weights: `ordered_encoder_fingerprint`.
- Teacher caches that know a transformers teacher by the order of its weights: `ordered_teacher_key`.
- Checkpoints without `versions`, whose weights have the names that one version of transformers used: `pair_names`.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ssl_toolbox.core.transfer import bytes_of
from ssl_toolbox.core.versions import place_of

Shapes = Mapping[str, tuple[int, ...]]
_Place = tuple[int, ...]
_Kind = frozenset[tuple[str, tuple[int, ...]]]


def ordered_encoder_fingerprint(encoder: Any) -> str | None:
    """None for a backbone whose fingerprint has not changed."""
    if encoder.architecture.get("library") != "transformers":
        return None
    described = {key: value for key, value in encoder.architecture.items() if key != "revision"}
    return _with_weights(hashlib.sha256(json.dumps([1, described, *encoder.layers], sort_keys=True).encode()), encoder)


def ordered_teacher_key(teacher: Any) -> str:
    described = json.dumps([teacher.takes.shape, teacher.takes.normalization, teacher.head], sort_keys=True)
    return _with_weights(hashlib.blake2b(described.encode(), digest_size=8), teacher.network)


def pair_names(strays: Shapes, missing: Shapes) -> dict[str, str]:
    """The missing name that each stray one stands for. Both are in the order of their state dicts.

    Names that lack only a prefix get it. Otherwise the first layer of a kind in a block is taken for the first of that
    kind, and so on. Nothing is paired unless the blocks have the same layers on both sides.
    """
    for prefix in dict.fromkeys(name.partition(".")[0] for name in missing):
        if all(f"{prefix}.{name}" in missing for name in strays):
            return {name: f"{prefix}.{name}" for name in strays}
    theirs, ours = _layers(strays), _layers(missing)
    pairs: dict[str, str] = {}
    for place in theirs.keys() & ours.keys():
        if _counts(theirs[place]) != _counts(ours[place]):
            return {}
        for kind, layers in theirs[place].items():
            for stray, own in zip(layers, ours[place][kind], strict=True):
                pairs |= {f"{stray}.{weight}": f"{own}.{weight}" for weight, _ in kind}
    return pairs


def _layers(shapes: Shapes) -> dict[_Place, dict[_Kind, list[str]]]:
    """The layers' names by place and kind. Layers are of a kind if their own weights have equal names and shapes."""
    weights = defaultdict(set)
    for name, shape in shapes.items():
        layer, _, weight = name.rpartition(".")
        weights[layer].add((weight, tuple(shape)))
    layers: dict[_Place, dict[_Kind, list[str]]] = defaultdict(lambda: defaultdict(list))
    for layer, kind in weights.items():
        layers[place_of(layer)][frozenset(kind)].append(layer)
    return layers


def _counts(layers: Mapping[_Kind, list[str]]) -> dict[_Kind, int]:
    return {kind: len(names) for kind, names in layers.items()}


def _with_weights(digest: Any, module: Any) -> str:
    for values in module.state_dict().values():
        if isinstance(values, Tensor):
            digest.update(bytes_of(values))
    return digest.hexdigest()
