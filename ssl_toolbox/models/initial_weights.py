"""Starting a model from weights that were trained elsewhere."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ssl_toolbox.core.checkpoint import read_weights_file
from ssl_toolbox.core.distributed.sharding import shards_in
from ssl_toolbox.core.errors import CheckpointError, ToolboxError, first_few, first_line
from ssl_toolbox.models.encoders.adapters import with_adapters_merged
from ssl_toolbox.models.encoders.origins import hub_refusal
from ssl_toolbox.models.encoders.weight_names import with_own_names
from ssl_toolbox.models.heads.basic import NormSoftmax
from ssl_toolbox.models.network import Network

_SECTIONS = {"ema_state_dict": "EMA weights", "state_dict": "weights", "model": "weights"}
_MOCO_ENCODER = "encoder_q."
_NAMES_SHOWN = 4
_LONE_HEAD_KEYS = ("kernel", "kernel.weight", "weight")  # what a cosine head that was saved alone calls its weights


def read_pretrained(path: str | Path) -> tuple[dict[str, Any], str]:
    """A file's contents, and what to call them. TreB1eN's `model_X.pth` brings the `head_X.pth` beside it."""
    stored, file = read_weights_file(path), Path(path).expanduser()
    head_file = file.with_name(f"head_{file.name.removeprefix('model_')}") if file.name.startswith("model_") else None
    if head_file and head_file.is_file() and not stored.keys() & _SECTIONS.keys():
        return stored | read_weights_file(head_file), f"{path} and {head_file.name}"
    return stored, str(path)


def load_pretrained(model: nn.Module, stored: Mapping[str, Any], origin: str, abs_norm_scales: bool = False) -> str:
    """Copies the weights that match by name and shape into `model`, and returns a report of what it did.

    Args:
        stored: the contents of a checkpoint (ours, SemiCLS's or MoCo's), or a plain state dict.
        origin: what to call it in messages, usually its path.
        abs_norm_scales: see `with_absolute_scales`.
    """
    weights, kind = _weights_in(stored)
    if not weights:
        raise CheckpointError(f"{origin} holds no weights. Give a checkpoint or a saved state dict.")
    weights = with_own_names(model, with_adapters_merged(weights))
    weights = with_absolute_scales(weights) if abs_norm_scales else weights
    own = {name: values for name, values in model.state_dict().items() if _is_weight(name, values)}
    names = model.pretrained_names(weights) if isinstance(model, Network) else {name: name for name in weights}
    if isinstance(model, Network) and isinstance(model.find_head(), NormSoftmax):
        names |= {name: f"{model.head_name}.weight" for name in _LONE_HEAD_KEYS if name in weights}
        if "kernel" in weights and weights["kernel"].ndim == 2:
            weights["kernel"] = weights["kernel"].T  # it has a column per class
    offered = {names[name]: values for name, values in weights.items() if names[name] in own}
    shapes = {name: list(values.shape) for name, values in own.items()}
    shapes |= {name: [rows.total, *shapes[name][1:]] for name, rows in shards_in(model).items()}
    matching = {name: values for name, values in offered.items() if list(values.shape) == shapes[name]}
    misshapen = [
        f"{name} ({list(values.shape)} in the file, {shapes[name]} here)"
        for name, values in offered.items()
        if name not in matching
    ]
    if not matching:
        theirs, ours = first_few(misshapen or weights, _NAMES_SHOWN), first_few(own, _NAMES_SHOWN)
        found = f"These differ in shape: {theirs}" if misshapen else f"It has {theirs}"
        raise CheckpointError(
            f"nothing in {origin} fits the model. {found}; the model has {ours}. "
            "Set the config's model to the architecture that the file was trained with."
        )
    model.load_state_dict(matching, strict=False)
    remarks = {
        "Skipped for their shape": misshapen,
        "Not in the file, so left at their initial values": [name for name in own if name not in offered],
        "In the file but unused": [name for name in weights if names[name] not in own],
    }
    sentences = [f"{remark}: {first_few(listed, _NAMES_SHOWN)}." for remark, listed in remarks.items() if listed]
    if any(name in weights and names[name] not in own for name in _LONE_HEAD_KEYS):
        sentences.append("To use the file's head, set model.head to a cosine head such as 'ArcFace'.")
    return " ".join([f"Loaded {len(matching)} of {len(own)} tensors from the {kind} in {origin}.", *sentences])


def with_absolute_scales(state: Mapping[str, Any]) -> dict[str, Any]:
    """In-place activated batch norm (Rota Bulò et al. 2018) scales by |weight|, so its weights may have any sign."""
    scales = {name.removesuffix("running_var") + "weight" for name in state if name.endswith("running_var")}
    return {name: values.abs() if name in scales else values for name, values in state.items()}


def unwrapped(state: Mapping[str, Any], model: nn.Module | None = None) -> Mapping[str, Any]:
    """Without what DataParallel, DDP and torch.compile put before each name, unless `model` has such a part itself."""
    wrappers = "|".join(name for name in ("module", "_orig_mod") if not hasattr(model, name))
    prefix = re.compile(rf"^(({wrappers})\.)+")
    return {prefix.sub("", name): values for name, values in state.items()} if any(map(prefix.match, state)) else state


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Turns a failure to get the published weights called `name` into a message with the offline options."""
    try:
        yield
    except ToolboxError:
        raise
    except Exception as error:  # each hub client and HTTP library has its own family of errors
        if refusal := hub_refusal(error):
            raise CheckpointError(f"cannot get the pretrained weights of {name}: {refusal}") from error
        cause = first_line(error)
        raise CheckpointError(
            f"cannot get the pretrained weights of {name}: {cause}. Without a network, copy the download cache "
            "(~/.cache/huggingface for timm, ~/.cache/torch for torchvision) from a machine that has them, or set "
            "model.pretrained=False and pass a file of weights with --pretrained."
        ) from error


def _weights_in(stored: Any) -> tuple[dict[str, Tensor], str]:
    """The model's tensors in a file, without the prefixes that wrappers add, and what kind they are."""
    if not isinstance(stored, Mapping):
        return {}, "weights"
    section = next((key for key in _SECTIONS if isinstance(stored.get(key), Mapping)), None)
    tensors = (stored[section] if section else stored).items()
    weights = dict(unwrapped({name: values for name, values in tensors if _is_weight(name, values)}))
    encoder = {name.removeprefix(_MOCO_ENCODER): weights[name] for name in weights if name.startswith(_MOCO_ENCODER)}
    if encoder:  # its `fc` is the contrastive projection
        return {name: values for name, values in encoder.items() if not name.startswith("fc")}, "MoCo query encoder"
    return weights, _SECTIONS[section] if section else "weights"


def _is_weight(name: Any, values: Any) -> bool:
    """BatchNorm's step counters are not: they have no shape, so they would match between any two models."""
    return isinstance(name, str) and isinstance(values, Tensor) and not name.endswith("num_batches_tracked")
