"""The teacher that a trainer is handed: a network that runs on its views, or a cache of that network's outputs."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.errors import CheckpointError, ConfigError, DataError
from ssl_toolbox.data.loading import RESIDENT_BYTES, Loader
from ssl_toolbox.engine.checks.held_out import check_same_validation
from ssl_toolbox.engine.hardware.device import place
from ssl_toolbox.engine.teacher.cache import REWRITE, Cache, read_cache
from ssl_toolbox.engine.teacher.keys import find_rows, is_key_of, teacher_key
from ssl_toolbox.engine.teacher.network import TeacherNetwork, check_classes, has_margin, name_of, read_teacher
from ssl_toolbox.engine.teacher.views import Conversion, InputFormat
from ssl_toolbox.models import Network
from ssl_toolbox.trainers.parts.contract import Teacher, TeacherSource

logger = logging.getLogger(__name__)


class _Teacher:
    """Compares like with like: a margin is applied only if both the student and the teacher have one.

    Alone, a teacher's margin would teach the student to underrate the right class in the very logits it predicts
    with, and a student's would hold labelled samples to other targets than unlabelled ones.
    """

    def __init__(self, margin: bool, student_margin: bool) -> None:
        self._with_margin, self.lacks_margin = margin and student_margin, student_margin and not margin
        if margin != student_margin:
            logger.info("Only the %s has a margin, so KD compares logits without.", "teacher" if margin else "student")

    @torch.no_grad()
    def __call__(self, batch: Batch) -> Tensor:
        return self._logits(batch, batch.labels if self._with_margin else None)

    def _logits(self, batch: Batch, labels: Tensor | None) -> Tensor:
        raise NotImplementedError


class OnlineTeacher(_Teacher):
    def __init__(self, teacher: TeacherNetwork, loaders: Mapping[str, Loader], student_margin: bool) -> None:
        device = loaders["labeled"].device
        self.network = place(teacher.network, device)
        self._conversions = {
            split: Conversion(format_of(loader), teacher.takes, device) for split, loader in loaders.items()
        }
        if any(conversion.needed for conversion in self._conversions.values()):
            logger.info("Views are converted to the teacher's normalisation and shape, %s.", teacher.takes.shape)
        views = self._conversions["labeled"](example_views(loaders["labeled"]))
        super().__init__(has_margin(self.network, views), student_margin)

    def _logits(self, batch: Batch, labels: Tensor | None) -> Tensor:
        return self.network(self._conversions[batch.split](batch.views[0]), labels).logits


class CachedTeacher(_Teacher):
    def __init__(self, cache: Cache, loaders: Mapping[str, Loader], student_margin: bool) -> None:
        super().__init__(cache.margin, student_margin)
        items, self._device = loaders["labeled"].samples.items, loaders["labeled"].device
        if len(items) != cache.num_items:
            raise DataError(f"it was written for {cache.num_items:,} items, and the data set has {len(items):,}")
        home = self._device if cache.outputs.nbytes <= RESIDENT_BYTES else torch.device("cpu")
        self._rows = {split: find_rows(one.samples, items, cache.keys).to(home) for split, one in loaders.items()}
        self._outputs, self._heads = cache.outputs.to(home), cache.heads and cache.heads.to(self._device)

    def _logits(self, batch: Batch, labels: Tensor | None) -> Tensor:
        rows = self._rows[batch.split][batch.indices.to(self._outputs.device)]
        outputs = self._outputs[rows].to(self._device).float()
        return outputs if self._heads is None else self._heads(outputs, labels)


def load_teacher(
    source: TeacherSource | None,
    cache: str | Path | None = None,
    *,
    student: Network,
    classes: Sequence[str],
    loaders: Mapping[str, Loader],
    scored_run: Mapping[str, Any] | None = None,
) -> Teacher:
    """The teacher for the batches of `loaders`, by split. With a cache, `source` only says whose it must be.

    `scored_run` is the student's config, if its figures come from a validation set that `val_size` draws.
    """
    takes, multi_label = format_of(loaders["labeled"]), loaders["labeled"].samples.multi_label
    student_margin = has_margin(student, example_views(loaders["labeled"]))
    if cache is None:
        if source is None:
            raise ConfigError("a teacher is needed. Give a checkpoint, a config or a cache.")
        teacher = read_teacher(source, classes, takes, multi_label)
        if scored_run and teacher.run:
            check_same_validation(teacher.run, scored_run)
        logger.info("The teacher is %s, with fingerprint %s.", name_of(source), teacher_key(teacher))
        return OnlineTeacher(teacher, loaders, student_margin)

    stored = read_cache(Path(cache).expanduser())
    check_classes(stored.classes, classes, f"the teacher cache {cache}")
    if isinstance(source, str | Path) and not Path(source).expanduser().exists():
        logger.warning("There is no teacher %s, so it was not checked that %s is its cache.", source, cache)
    elif source is not None and not is_key_of(read_teacher(source, classes, takes, multi_label), stored.teacher):
        raise CheckpointError(f"{cache} is not the cache of {name_of(source)}. {REWRITE} Or remove the key 'teacher'.")
    logger.info("The teacher is the cache %s, with fingerprint %s.", cache, stored.teacher)
    try:
        return CachedTeacher(stored, loaders, student_margin)
    except DataError as error:
        raise DataError(f"the teacher cache {cache} belongs to other data: {error}. {REWRITE}") from error


def example_views(loader: Loader) -> Tensor:
    return loader.example().views[0]


def format_of(loader: Loader) -> InputFormat:
    """That of the loader's first view."""
    view = example_views(loader)
    shape = () if loader.collate or not isinstance(view, Tensor) else tuple(view.shape[1:])  # lengths vary
    return InputFormat(shape, loader.pipelines[0].normalization)
