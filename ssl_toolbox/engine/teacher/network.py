"""A teacher's network, from a checkpoint or from a config with pretrained weights."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ssl_toolbox.core.checkpoint import read_weights_file
from ssl_toolbox.core.config.files import find_config, plain, read_config
from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.errors import CheckpointError, ConfigError
from ssl_toolbox.core.inputs import Inputs, filled_labels
from ssl_toolbox.core.seeds import seeded
from ssl_toolbox.data.loading import build_pipeline
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.engine.evaluation import evaluating
from ssl_toolbox.engine.teacher.views import InputFormat
from ssl_toolbox.models import Network, build_model, context_for, load_pretrained
from ssl_toolbox.models.initial_weights import read_pretrained
from ssl_toolbox.models.stored import is_multi_label, stored_network
from ssl_toolbox.trainers.parts.contract import TeacherSource

logger = logging.getLogger(__name__)

_CONFIG_SUFFIXES = (".py", ".yaml", ".yml", ".json")


@dataclass(frozen=True)
class TeacherNetwork:
    """A frozen network in eval mode, what it takes, and the `model` section that describes it."""

    network: Network
    takes: InputFormat
    model: Any
    multi_label: bool | None  # None for a foreign file, which does not tell
    run: Mapping[str, Any] | None = None  # the config that trained it

    @property
    def head(self) -> Any:
        return plain(self.model.get("head", "Linear")) if isinstance(self.model, Mapping) else "Linear"


def read_teacher(
    source: TeacherSource, classes: Sequence[str], student: InputFormat, multi_label: bool = False
) -> TeacherNetwork:
    """The teacher, on the CPU. One from a config takes what the student takes, unless it says otherwise."""
    name = name_of(source)
    try:
        if isinstance(source, dict):
            teacher = _from_config(source, classes, student, name)
        elif Path(source).suffix in _CONFIG_SUFFIXES:
            teacher = _from_config(read_config(find_config(source)), classes, student, name)
        else:
            teacher = read_checkpoint_teacher(source, classes)
        if teacher.multi_label not in (None, multi_label):
            theirs, ours = ("one label", "several") if multi_label else ("several labels", "one")
            raise ConfigError(f"it gives {theirs} an image, but this data has {ours}. Use another teacher.")
        return teacher
    except ConfigError as error:
        raise ConfigError(f"cannot use {name}: {error}") from error


def name_of(source: TeacherSource) -> str:
    return "the teacher's config" if isinstance(source, dict) else f"the teacher {source}"


def check_classes(theirs: Sequence[str], ours: Sequence[str], name: str) -> None:
    if list(theirs) == list(ours):
        return
    extra, missing = sorted(set(theirs) - set(ours))[:5], sorted(set(ours) - set(theirs))[:5]
    difference = f"only it has {extra}, and only the data has {missing}" if extra or missing else "their order differs"
    raise CheckpointError(
        f"{name} has other classes than the data ({len(theirs)} and {len(ours)}): {difference}. "
        "Train a teacher on the same classes."
    )


def has_margin(network: Network, views: Inputs) -> bool:
    """Whether a label changes the logits. Asking the network works for any head, a plugin's too."""
    with evaluating(network):
        labels = filled_labels(views, 0)
        return not torch.allclose(network(views, labels).logits, network(views).logits, atol=1e-4)


def read_checkpoint_teacher(path: str | Path, classes: Sequence[str]) -> TeacherNetwork:
    try:
        stored = read_weights_file(path)
    except CheckpointError as error:
        raise CheckpointError(f"cannot use the teacher: {error}") from error
    if "format_version" not in stored:
        raise ConfigError(f"it was not written by ssl_toolbox. Give dict(model=dict(type=…), pretrained='{path}').")
    check_classes(stored["classes"], classes, name_of(path))
    run = stored["config"]
    return TeacherNetwork(stored_network(stored), _stored_format(stored), run["model"], is_multi_label(stored), run)


def _from_config(given: dict[str, Any], classes: Sequence[str], student: InputFormat, name: str) -> TeacherNetwork:
    if not given.get("model"):
        raise ConfigError("it has no 'model'. Give dict(model=dict(type=…), pretrained=FILE), or a checkpoint's path.")
    if not student.shape:
        raise ConfigError("a config cannot be tried on collated inputs. Train it, and give its run folder.")
    cfg = load_config(given)
    weights, origin = read_pretrained(cfg["pretrained"]) if cfg["pretrained"] else ({}, "")
    if is_ours := "format_version" in weights:
        check_classes(weights["classes"], classes, name)
    takes = _configured_format(cfg, _stored_format(weights) if is_ours else student)
    context = context_for(len(classes), takes.shape)

    def build(seed: int) -> tuple[Network, str]:
        with seeded(seed):
            network = build_model(cfg["model"], fetch_weights=True, **context).eval().requires_grad_(False)
        return network, load_pretrained(network, weights, origin, bool(cfg.get("abs_norm_scales"))) if origin else ""

    # Whatever the weights leave random differs between two builds; spare layers that no logit passes do no harm.
    (network, report), (twin, _) = build(0), build(1)
    probe = torch.randn(2, *takes.shape, generator=torch.Generator().manual_seed(0))
    try:
        logits, twin_logits = network(probe).logits, twin(probe).logits
    except (RuntimeError, ValueError, AssertionError) as error:
        raise ConfigError(f"its model cannot take inputs of shape {takes.shape}: {error}") from error
    if logits.shape[1] != len(classes):
        raise ConfigError(f"it has {logits.shape[1]} classes and the data {len(classes)}. Train one on these classes.")
    if not torch.allclose(logits, twin_logits) or not logits.any():
        raise ConfigError(
            f"its classifier, or a layer before it, would be random. {report or 'It names no file of weights.'} "
            f"Set its 'pretrained' to weights for these {len(classes)} classes, or train it and give its run folder."
        )
    if report:
        logger.info("Teacher: %s", report)
    return TeacherNetwork(network, takes, cfg["model"], is_multi_label(weights) if is_ours else None)


def _stored_format(stored: Mapping[str, Any]) -> InputFormat:
    preprocessing, shape = Preprocessing(**stored["preprocessing"]), stored["model_context"]["input_shape"]
    if stored["config"]["data"].get("cache_features"):  # it learnt from features, but holds their backbone too
        shape = preprocessing([Image.new("RGB", (1, 1))], torch.device("cpu")).shape[1:]
    return InputFormat(() if preprocessing.collated else tuple(shape), preprocessing.pipeline.normalization)


def _configured_format(cfg: Mapping[str, Any], default: InputFormat) -> InputFormat:
    """What the config's own evaluation pipeline and `model.in_channel` make of an image of the default's size."""
    if not default.is_image:
        return default
    channels = cfg["model"].get("in_channel") if isinstance(cfg["model"], Mapping) else None
    specs = cfg["data"].get("eval_pipeline", cfg["data"].get("vpipeline"))
    if specs is None:
        if channels in (None, default.shape[0]):
            return default
        raise ConfigError("differs from the student's, so add the teacher's data.eval_pipeline.", "model.in_channel")
    normalization = build_pipeline(specs, stacked=False, key="data.eval_pipeline").normalization
    channels = channels or (3 if normalization and len(normalization[0]) == 3 else default.shape[0])
    blank = Image.new("L" if channels == 1 else "RGB", (default.shape[2], default.shape[1]))
    return InputFormat(
        tuple(Preprocessing(specs, blank.mode, None)([blank], torch.device("cpu")).shape[1:]), normalization
    )
