"""Which teacher a cache belongs to, and which of its rows to which sample.

The first rows are the source's training items by their own numbers, which no split changes. A separate unlabelled
pool follows. Each row has a 64-bit key made from its item's content, and 0 marks an item that is not trained on.
"""

import hashlib
import json

import torch
from torch import Tensor

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.transfer import bytes_of
from ssl_toolbox.data.content_keys import content_keys, is_file
from ssl_toolbox.data.samples import Items, Samples
from ssl_toolbox.engine.teacher.network import TeacherNetwork
from ssl_toolbox.migrations.backbones import ordered_teacher_key
from ssl_toolbox.models.encoders.fingerprints import weights_digest
from ssl_toolbox.models.encoders.weight_names import backbones_in

_MOST_TO_DECODE = 1024


def teacher_key(teacher: TeacherNetwork) -> str:
    """Tells one teacher from another, wherever its file lies."""
    described, weights = [teacher.takes.shape, teacher.takes.normalization, teacher.head], teacher.network.state_dict()
    if backbones_in(teacher.network):  # the order of its weights depends on the version of transformers
        described, weights = [*described, weights_digest(teacher.network)], {}
    digest = hashlib.blake2b(json.dumps(described, sort_keys=True).encode(), digest_size=8)
    for values in weights.values():
        if isinstance(values, Tensor):
            digest.update(bytes_of(values))
    return digest.hexdigest()


def is_key_of(teacher: TeacherNetwork, key: str) -> bool:
    return key == teacher_key(teacher) or key == ordered_teacher_key(teacher)


def find_rows(samples: Samples, training_items: Items, keys: Tensor) -> Tensor:
    """The row of each sample. Raises `DataError` for one that the keys do not vouch for."""
    positions = torch.arange(len(samples))
    if samples.items is training_items:
        rows = samples.rows
        if not isinstance(samples.items, Tensor) and not is_file(samples, 0):  # each key would cost a decoding
            positions = positions[:: -(-len(samples) // _MOST_TO_DECODE)]
        wrong = positions[keys[rows[positions]] != content_keys(samples, positions.tolist())]
        wrong = torch.cat([wrong, (keys[rows] == 0).nonzero().flatten()])
    else:  # the split has mixed training items into this pool, so only their content says which they are
        wanted, (ordered, order) = content_keys(samples), keys.sort(stable=True)
        rows = order[torch.searchsorted(ordered, wanted).clamp_max(len(keys) - 1)]
        wrong = positions[keys[rows] != wanted]
    if len(wrong):
        raise DataError(f"sample {samples.name(int(wrong[0]))} is new, changed or in another place")
    return rows
