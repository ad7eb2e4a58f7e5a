"""The `data` section: a source, split into what a run trains and is judged on."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.config.arguments import check_arguments, signature_of
from ssl_toolbox.core.config.bounds import NonNegativeInt, Positive, PositiveInt, Spec
from ssl_toolbox.core.config.settings import read_section
from ssl_toolbox.core.errors import ConfigError, DataError, keys_under
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.features.extraction import ImageEncoder, encoded, encoder_pipeline
from ssl_toolbox.data.features.reading import Reading
from ssl_toolbox.data.images.decoding import ImageFiles
from ssl_toolbox.data.images.pixel_range import apply_pixel_range
from ssl_toolbox.data.loading import Loader, build_pipeline
from ssl_toolbox.data.noise import add_noise
from ssl_toolbox.data.preprocessing import describe_preprocessing
from ssl_toolbox.data.protocols import LongTail, with_unknown_classes
from ssl_toolbox.data.renaming import renamed
from ssl_toolbox.data.samples import Collate, Samples, Source, concatenate
from ssl_toolbox.data.sources.pipelines import ImageFormat
from ssl_toolbox.data.splits import balanced_split, covering_split, label_repeats, long_tail_mask, validation_mask
from ssl_toolbox.data.tables.corrections import correct_samples
from ssl_toolbox.data.tables.paths import Files


@dataclass
class DataSettings:
    """The keys that every data set takes; the others go to its source."""

    batch_size: PositiveInt | None = None
    global_batch_size: PositiveInt | None = None
    mu: PositiveInt = 1
    eval_batch_size: PositiveInt = 256
    num_workers: NonNegativeInt = 0
    num_labeled: PositiveInt | Literal["sup"] | None = None
    num_classes: PositiveInt | None = None
    expand_labels: bool = False
    cache_features: bool = False
    feature_precision: Literal["fp32", "auto"] | None = None
    squash_beyond: Annotated[float, Field(ge=1)] | None = None
    pixel_range: tuple[float, float] | Literal["auto"] | None = "auto"
    val_size: Positive | None = None
    corrections: Files | None = None
    rename_classes: dict[str, str] | None = None
    noise: Spec | None = None
    imbalance: Annotated[float, Field(ge=1)] | None = None
    one_vs_rest: bool = False
    long_tail: dict[str, Any] | None = None
    unknown_classes: list[str | NonNegativeInt] | None = None
    labeled_pipelines: list[list[Spec]] | None = None
    unlabeled_pipelines: list[list[Spec]] | None = None
    eval_pipeline: list[Spec] | None = None

    aliases: ClassVar = {
        "lpipelines": "labeled_pipelines",
        "upipelinse": "unlabeled_pipelines",
        "upipelines": "unlabeled_pipelines",
        "vpipeline": "eval_pipeline",
    }
    ignored_keys: ClassVar = ("eval_step",)

    def batch_over(self, world_size: int) -> int:
        """The labelled batch of all ranks together."""
        if self.global_batch_size is None:
            return (self.batch_size or 64) * world_size
        if self.batch_size is not None:
            raise ConfigError("is set, and so is data.global_batch_size. Set one of them to None.", "batch_size")
        if self.global_batch_size % world_size:
            raise ConfigError(
                f"{self.global_batch_size} cannot be shared equally among {world_size} processes. Change either.",
                "global_batch_size",
            )
        return self.global_batch_size


_COMMON_KEYS = {each.name for each in fields(DataSettings)} | {*DataSettings.aliases, *DataSettings.ignored_keys}


@dataclass
class Data:
    """A data set ready to train on.

    Attributes:
        splits: the samples of "labeled" and "unlabeled", and of "val" and "test" where they exist.
        batch_size: the labelled batch of all ranks together.
        label_repeats: how often each labelled sample is listed in one shuffled pass.
        has_unlabeled: whether any training sample lacks a label. The unlabelled pool holds labelled ones too.
        preprocessing: how to make a new input fit the model, as a checkpoint records it.
        annotators: the names that the labelled samples' extra "voters" numbers.
        multi_label: whether the labels are multi-hot rows rather than class numbers.
        targets: the extras that unlabelled batches lack; None if the source has not said.
        unscored: how many images "val" and "test" lack, since they are unreadable.
    """

    splits: dict[str, Samples]
    classes: list[str]
    settings: DataSettings
    batch_size: int
    label_repeats: int
    has_unlabeled: bool
    unseen_test_classes: bool
    labeled_pipelines: list[list[Spec]]
    unlabeled_pipelines: list[list[Spec]]
    eval_pipeline: list[Spec]
    preprocessing: dict[str, Any]
    unreadable: dict[str, str]
    dropped: list[str]
    annotators: list[str]
    multi_label: bool
    targets: Sequence[str] | None
    unscored: dict[str, int] = field(default_factory=dict)
    changed_labels: dict[str, int] = field(default_factory=dict)
    collate: Collate | None = None

    def pipelines_for(self, split: str) -> list[tuple[str, list[Spec]]]:
        """Each view's key and transforms. Labelled samples borrow the strong views that they lack.

        They do not borrow a source's defaults to go with a config's own pipeline, which may normalise otherwise.
        """
        own, strong = (
            [(f"data.{name}_pipelines.{n}", each) for n, each in enumerate(getattr(self, f"{name}_pipelines"))]
            for name in (split, "unlabeled")
        )
        is_alike = self.settings.unlabeled_pipelines or not self.settings.labeled_pipelines
        return own + strong[len(own) :] if is_alike else own

    def loader(
        self, samples: Samples, pipelines: Sequence[tuple[str, Sequence[Spec]]], split: str, device: torch.device
    ) -> Loader:
        withheld = self.targets if split == "unlabeled" else None
        return Loader(samples, pipelines, split, device, self.settings.num_workers, withheld or (), self.collate)

    def eval_loader(self, samples: Samples, split: str, device: torch.device) -> Loader:
        """Loads `samples` without augmentation."""
        if isinstance(samples.items, ImageFiles):  # an evaluator may bring its own
            samples.items.pixel_range = samples.items.pixel_range or self.preprocessing.get("pixel_range")
        return self.loader(samples, [("data.eval_pipeline", self.eval_pipeline)], split, device)

    def describe(self) -> str:
        sizes = ", ".join(f"{len(samples):,} {name}" for name, samples in self.splits.items())
        wrong = self.splits["labeled"].noise_rate
        kind, unit = ("labels, several an image", "label sets") if self.multi_label else ("classes", "labels")
        return f"{len(self.classes)} {kind}; {sizes}" + (f"; {wrong:.1%} of the {unit} are wrong" if wrong else "")

    def fingerprint(self) -> dict[str, str]:
        """Tells one choice of training samples and labels from another, wherever the files lie."""
        return {
            name: f"{len(samples)} samples, digest {_digest(samples.rows, samples.labels)}"
            for name, samples in self.splits.items()
            if name in ("labeled", "unlabeled")
        }


def build_dataset(
    cfg: Mapping[str, Any],
    seed: int = 0,
    *,
    world_size: int = 1,
    eval_step: int = 1,
    encoder: Callable[[], ImageEncoder] | None = None,
    needs_labels: bool = True,
    checkpoint: Mapping[str, Any] | None = None,
    takes: ImageFormat | None = None,
) -> Data:
    """Builds a config's `data` section. The split depends on `seed` alone.

    Args:
        encoder: gives the frozen backbone whose features replace the images, if `cache_features` asks for that.
            It is called more than once.
        needs_labels: False lets the split "labeled" be absent.
        checkpoint: that of the model that the data is for. Its pixel range holds, unless the section gives one.
        takes: what the model takes, which the source's own pipelines then give.
    """
    if not isinstance(cfg, Mapping):
        raise ConfigError(f"got {cfg!r}, but it should be a dict with a 'type'.", "data")
    settings, own_keys = _settings_of(cfg), {key: cfg[key] for key in cfg if key not in _COMMON_KEYS}
    # Computing features finds the unreadable images anyway, and cached ones need no decoding.
    context: dict[str, Any] = {
        "seed": seed,
        "num_classes": settings.num_classes,
        "check_images": not settings.cache_features,
        "corrections": settings.corrections or (),
    }
    context |= {"image_size": takes.size} if takes and takes.size else {}
    with keys_under("data"):
        batch_size = settings.batch_over(world_size)
        source = DATASETS.build(own_keys, siblings=_COMMON_KEYS, **context)
        _check_source(source, settings)
        if needs_labels and not source.train.is_labeled.any():
            raise DataError("the data set has no labelled training sample. Label at least one of each class.")
        # A source that takes the corrections applies them before it numbers its classes.
        if settings.corrections and "corrections" not in signature_of(DATASETS.lookup(cfg["type"])).parameters:
            if source.train.multi_label:
                raise ConfigError(f"{cfg['type']} cannot apply them to multi-label data.", "corrections")
            train, classes = correct_samples(source.train, [str(name) for name in source.classes], settings.corrections)
            source = replace(source, train=train, classes=classes)
        if settings.rename_classes:
            source = renamed(source, settings.rename_classes)
        if settings.unknown_classes:
            with keys_under("unknown_classes"):
                source = with_unknown_classes(source, settings.unknown_classes)
        if settings.squash_beyond and not settings.cache_features:
            raise ConfigError("needs cache_features. Put SquashElongated first in the pipelines.", "squash_beyond")
        if settings.feature_precision and not settings.cache_features:
            raise ConfigError("needs cache_features. The section amp sets that of training.", "feature_precision")
        if settings.squash_beyond and cfg.get("preload"):
            raise ConfigError("needs whole images, but preload keeps central squares. Remove either.", "squash_beyond")
        wanted = settings.pixel_range
        if checkpoint and wanted == "auto":
            wanted = checkpoint.get("preprocessing", {}).get("pixel_range")
        pixel_range = apply_pixel_range(source, wanted, bool(cfg.get("preload"))) if wanted else None
    scaling = {"pixel_range": list(pixel_range)} if pixel_range else {}
    listed = {name: samples.names or () for name in ("val", "test") if (samples := getattr(source, name))}
    described = None
    if settings.cache_features:
        if encoder is None:
            raise ConfigError("needs the model's backbone, so build the data through a run.", "data.cache_features")
        reading = Reading((backbone := encoder()).image_size, settings.squash_beyond, pixel_range)
        source = encoded(source, encoder, reading, settings.feature_precision == "auto")
        described = {"pipeline": encoder_pipeline(backbone, settings.squash_beyond), "mode": "RGB", "size": None}
    elif takes and (images := describe_preprocessing(source.train, []))["mode"]:
        is_sized = "image_size" in signature_of(DATASETS.lookup(cfg["type"])).parameters
        size = [takes.size] * 2 if takes.size and is_sized else images["size"]
        source = replace(source, pipelines=takes.adapted(source.pipelines, size, images["mode"] == "L"))
    data = _split(source, settings, batch_size, eval_step, seed)
    unscored = {name: len(data.unreadable.keys() & names) for name, names in listed.items() if data.unreadable}
    return replace(data, preprocessing=(described or data.preprocessing) | scaling, unscored=unscored)


def listing(section: dict[str, Any], seed: int) -> Data:
    """The data's names and labels, without its features."""
    unchecked = {"check_images": False} if section["type"] in ("ImageFolder", "ImageList") else {}
    uncached = {"cache_features": False, "squash_beyond": None, "feature_precision": None}
    return build_dataset({**section, **unchecked, **uncached}, seed, needs_labels=False)


def check_section(cfg: Mapping[str, Any]) -> None:
    """Refuses a `data` section with a wrong key or value, without reading any data."""
    settings = _settings_of(cfg)
    with keys_under("data"):
        if settings.long_tail is not None:
            read_section(LongTail, settings.long_tail, "long_tail")
        for key in ("labeled_pipelines", "unlabeled_pipelines"):
            for view, specs in enumerate(getattr(settings, key) or ()):
                build_pipeline(specs, False, f"{key}.{view}")
        own_keys = {key: cfg[key] for key in cfg if key not in {"type", *_COMMON_KEYS}}
        check_arguments(DATASETS.lookup(cfg["type"]), own_keys, {}, _COMMON_KEYS, cfg["type"])


def _settings_of(cfg: Mapping[str, Any]) -> DataSettings:
    return read_section(DataSettings, {key: cfg[key] for key in cfg if key in _COMMON_KEYS}, "data")


@keys_under("data")
def _split(source: Source, settings: DataSettings, batch_size: int, eval_step: int, seed: int) -> Data:
    train, val = source.train, source.val
    if settings.noise is not None:
        train = add_noise(train, settings.noise, source.classes, seed)
    if settings.val_size is not None:
        if val is not None:
            raise ConfigError("the data set has validation samples of its own. Remove this key.", "val_size")
        if source.unseen_test_classes:
            raise ConfigError("verification needs other identities: give the source a 'val' set instead.", "val_size")
        groups = train.extras.get("group")
        validation = validation_mask(train.labels, len(source.classes), settings.val_size, seed, groups)
        train, val = train.subset(~validation), train.subset(validation)
    if settings.imbalance is not None:
        if train.multi_label:
            raise ConfigError("needs one label an image, but this data has several. Remove this key.", "imbalance")
        train = train.subset(long_tail_mask(train.labels, len(source.classes), settings.imbalance, seed))

    is_labeled, pool = train.is_labeled, train
    if settings.long_tail is not None:
        is_labeled, pool = _long_tailed(train, source.classes, settings, seed)
    count = settings.num_labeled if isinstance(settings.num_labeled, int) else int(is_labeled.sum())
    repeats = label_repeats(max(count, 1), batch_size, eval_step, settings.expand_labels)
    if isinstance(settings.num_labeled, int):
        if train.multi_label:
            listed = covering_split(train.labels, source.classes, count, seed)
        else:
            listed = balanced_split(train.labels, source.classes, count, seed, repeats)
        is_labeled = torch.zeros_like(is_labeled).index_fill(0, listed, True)

    if source.unlabeled is not None:
        pool = concatenate(source.unlabeled, train.subset(~is_labeled) if pool is train else pool)
    splits = {"labeled": train.subset(is_labeled), "unlabeled": _hidden(pool, train), "val": val, "test": source.test}
    if settings.one_vs_rest:
        if train.multi_label or source.unseen_test_classes:
            raise ConfigError("needs one label an image, and a test set of the same classes. Remove it.", "one_vs_rest")
        splits = {name: samples and _one_hot(samples, len(source.classes)) for name, samples in splits.items()}
    pipelines = {**source.pipelines, **{key: value for key, value in vars(settings).items() if value is not None}}
    return Data(
        splits={name: samples for name, samples in splits.items() if samples},
        classes=[str(name) for name in source.classes],
        settings=settings,
        batch_size=batch_size,
        label_repeats=repeats,
        has_unlabeled=bool(source.unlabeled) or not is_labeled.all(),
        unseen_test_classes=source.unseen_test_classes,
        labeled_pipelines=pipelines.get("labeled_pipelines", [[]]),
        unlabeled_pipelines=pipelines.get("unlabeled_pipelines", [[]]),
        eval_pipeline=pipelines.get("eval_pipeline", []),
        preprocessing=describe_preprocessing(train, pipelines.get("eval_pipeline", []), bool(source.collate)),
        unreadable=source.unreadable,
        dropped=source.dropped,
        changed_labels=source.changed_labels,
        annotators=list(source.annotators),
        multi_label=train.multi_label or settings.one_vs_rest,
        targets=source.targets,
        collate=source.collate,
    )


def _long_tailed(train: Samples, classes: Sequence[str], settings: DataSettings, seed: int) -> tuple[Tensor, Samples]:
    """Which samples keep their label, and the unlabelled pool."""
    long_tail = read_section(LongTail, settings.long_tail, "long_tail")
    with keys_under("long_tail"):
        if train.multi_label:
            raise ConfigError("needs one label an image, but this data has several. Remove this key.")
        if settings.imbalance or isinstance(settings.num_labeled, int):
            raise ConfigError("sets the size of each class itself. Set data.num_labeled and data.imbalance to None.")
        is_labeled, in_pool = long_tail.masks(train.labels, classes, seed)
    return is_labeled, train.subset(in_pool)


def _one_hot(samples: Samples, count: int) -> Samples:
    """The samples as multi-label data. A truth beyond the classes is a row of zeros."""
    labels, truth = (
        (each[:, None] == torch.arange(count)).long().masked_fill_(each[:, None] == NO_LABEL, NO_LABEL)
        for each in (samples.labels, samples.truth)
    )
    return Samples(samples.items, labels, truth=truth, extras=samples.extras, names=samples.names, rows=samples.rows)


def _hidden(pool: Samples, train: Samples) -> Samples:
    """The pool with unknown labels in the form of `train`'s, and without the votes that would give them away."""
    hidden = pool.relabeled(torch.full((len(pool), *train.labels.shape[1:]), NO_LABEL))
    if "votes" in hidden.extras and "voters" in hidden.extras:
        hidden.extras |= {name: torch.full_like(hidden.extras[name], NO_LABEL) for name in ("votes", "voters")}
    return hidden


def _check_source(source: Any, settings: DataSettings) -> None:
    if not isinstance(source, Source):
        raise ConfigError(f"a data set must return a Source, but this one gave a {type(source).__name__}.", "type")
    count = len(source.classes)
    if settings.num_classes not in (None, count):
        raise ConfigError(f"is {settings.num_classes}, but the data has {count} classes. Remove it.", "num_classes")
    in_our_classes: Sequence[Samples | None] = [] if source.unseen_test_classes else [source.val, source.test]
    for samples in filter(None, [source.train, *in_our_classes]):
        if samples.multi_label != source.train.multi_label and samples.is_labeled.any():
            raise DataError("the data set mixes class numbers and rows of labels. Give all its labels in one form.")
        if samples.multi_label:
            if (columns := samples.labels.shape[1]) != count:
                raise DataError(
                    f"the labels have {columns} columns, but the data set has {count} classes. "
                    "Give a column for each class, or one class number for each sample."
                )
        elif len(outside := ((samples.labels < NO_LABEL) | (samples.labels >= count)).nonzero()):
            position = int(outside[0])
            raise DataError(
                f"sample {samples.name(position)} has label {int(samples.labels[position])}, "
                f"but the data set has {count} classes, numbered from 0."
            )


def _digest(*tensors: Tensor) -> str:
    return hashlib.blake2b(torch.cat([each.flatten() for each in tensors]).numpy().tobytes(), digest_size=6).hexdigest()
