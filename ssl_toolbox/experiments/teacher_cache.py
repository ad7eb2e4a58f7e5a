"""Running a teacher over a student's training data once, for `KD`'s `cache` key."""

import logging
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from ssl_toolbox.compat.configs import read_as_semicls_does
from ssl_toolbox.core.config.loading import ConfigSource, load_config
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import CheckpointError, ConfigError, RunFolderError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.inputs import Inputs, filled_labels
from ssl_toolbox.data.content_keys import content_keys
from ssl_toolbox.data.dataset import Data, build_dataset
from ssl_toolbox.data.loading import Loader, Request
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.engine.hardware.device import place
from ssl_toolbox.engine.hardware.kernels import configured_device
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.engine.teacher.building import example_views, format_of
from ssl_toolbox.engine.teacher.cache import Cache, Heads, looks_like_cache
from ssl_toolbox.engine.teacher.keys import teacher_key
from ssl_toolbox.engine.teacher.network import TeacherNetwork, has_margin, read_teacher
from ssl_toolbox.engine.teacher.views import Conversion
from ssl_toolbox.models.ensemble import members_of
from ssl_toolbox.trainers import build_trainer
from ssl_toolbox.trainers.kd import Distillation
from ssl_toolbox.trainers.parts.contract import TeacherSource

logger = logging.getLogger(__name__)

_SPLITTING = {"num_labeled", "val_size", "imbalance", "long_tail", "noise"}


def cache_teacher(cfg: ConfigSource, out: str | Path, *, overrides: str = "") -> Path:
    """Writes the outputs of a student config's teacher for every training image, unaugmented, and returns the path."""
    with transcript():
        if launcher.is_one_of_several():
            raise ConfigError("cache-teacher runs in one process. Start it without a launcher.")
        config, path = read_as_semicls_does(load_config(cfg, overrides)), Path(out).expanduser()
        _prepare(path)
        # Opened first, so that a folder that cannot be written costs no time.
        with configured_device(config["train"]) as device, atomic_write(path) as file:
            whole = config["data"] | dict.fromkeys(_SPLITTING)
            data = build_dataset(whole, config["seed"] or 0)
            cache = _compute(_configured_teacher(config, data), data, device)
            cache.write(file)
        kind = "logits" if cache.heads is None else "embeddings, and the head,"
        count, megabytes = int(cache.keys.count_nonzero()), path.stat().st_size / 1e6
        logger.info("Wrote the teacher's %s for %s samples to %s (%.2f MB).", kind, f"{count:,}", path, megabytes)
    return path


def _prepare(path: Path) -> None:
    try:
        if path.exists() and not (path.is_file() and looks_like_cache(path)):
            raise RunFolderError(f"{path} exists and is not a teacher cache. Give --out the name of a new file.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunFolderError(f"cannot write {path}: {error.strerror}. Choose another --out.") from error


def _configured_teacher(config: dict[str, Any], data: Data) -> TeacherSource:
    trainer = build_trainer(config["train"]["trainer"], num_classes=len(data.classes))
    sources = [part.source for part in trainer.modules() if isinstance(part, Distillation) and part.source]
    if len(sources) != 1:
        raise ConfigError(
            f"names {len(sources)} teachers, and a cache is of one. Give the student's config, with the key 'teacher' "
            "in its KD trainer or in one KD term.",
            "train.trainer",
        )
    return sources[0]


@torch.no_grad()
def _compute(source: TeacherSource, data: Data, device: torch.device) -> Cache:
    def loader(samples: Samples) -> Loader:
        return data.eval_loader(samples, "labeled", device)

    labeled, pool = data.splits["labeled"], data.splits["unlabeled"]
    trained_on = data.loader(labeled, data.pipelines_for("labeled")[:1], "labeled", device)
    teacher = read_teacher(source, data.classes, format_of(trained_on), data.multi_label)
    network, convert = place(teacher.network, device), Conversion(format_of(loader(labeled)), teacher.takes, device)

    num_items = total = len(labeled.items)
    parts = [(pool, pool.rows)]  # without a pool of its own, the source's is all its training samples
    if pool.items is not labeled.items:
        total += len(pool)
        parts = [(labeled, labeled.rows), (pool, torch.arange(num_items, total))]
    elif not torch.isin(labeled.rows, pool.rows).all():
        parts.append((labeled, labeled.rows))

    examples = convert(example_views(loader(labeled)))
    margin = has_margin(network, examples)
    heads = _heads_worth_storing(teacher, examples, margin, total)
    field = "logits" if heads is None else "features"
    outputs = torch.zeros(total, getattr(network(examples), field).shape[1], dtype=torch.float16)
    keys = torch.zeros(total, dtype=torch.long)
    for samples, rows in parts:
        keys[rows] = content_keys(samples)
        requests = [Request(part.clone()) for part in torch.arange(len(samples)).split(data.settings.eval_batch_size)]
        for batch in tqdm(loader(samples).batches(requests), "Teacher", len(requests), leave=False, disable=None):
            values = getattr(network(convert(batch.views[0])), field).half().cpu()
            if not values.isfinite().all():
                raise CheckpointError(f"the teacher's {field} are not finite in float16. Use it without a cache.")
            outputs[rows[batch.indices.cpu()]] = values
    return Cache(outputs, keys, heads, num_items, data.classes, teacher_key(teacher), margin and heads is not None)


def _heads_worth_storing(teacher: TeacherNetwork, examples: Inputs, margin: bool, rows: int) -> Heads | None:
    """The heads, if a margin needs them or if they and the embeddings take less room than the logits."""
    heads = _rebuilt_heads(teacher, examples)
    if heads is None:
        if margin:
            logger.warning("The teacher's head cannot be built without its model, so the cache holds no margin.")
        return None
    width = heads.arguments["count"] * heads.arguments["in_features"]
    saved = 2 * rows * (heads.arguments["num_classes"] - width)
    return heads if margin or saved > sum(values.nbytes for values in heads.state_dict().values()) else None


def _rebuilt_heads(teacher: TeacherNetwork, examples: Inputs) -> Heads | None:
    """A copy of the heads that needs no model, if one can be made that gives the network's own logits."""
    members = members_of(teacher.network)
    labels = filled_labels(examples, 0)
    output = teacher.network(examples, labels)
    try:
        heads = Heads(teacher.head, len(members), output.features.shape[1] // len(members), output.logits.shape[1])
        for head, member in zip(heads.members, members, strict=True):
            head.load_state_dict(member.get_submodule(member.head_name).state_dict())
        same = torch.allclose(heads.to(labels.device)(output.features, labels), output.logits, atol=1e-3)
    except (ConfigError, AttributeError, RuntimeError):  # a plugin's model may classify in a way of its own
        return None
    return heads if same else None
