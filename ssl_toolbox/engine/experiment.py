"""Builds the parts that a config names, and checks that they fit together before any long work starts."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import nn

from ssl_toolbox.core.batch import Output
from ssl_toolbox.core.config.files import plain
from ssl_toolbox.core.config.settings import Settings
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.sharding import sharding, shards_in
from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.inputs import sample_shape
from ssl_toolbox.core.registry import SAMPLERS
from ssl_toolbox.core.replacements import noting_lookups, replacements_in
from ssl_toolbox.core.seeds import derive_seed, seeded
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.data.loading import Request
from ssl_toolbox.data.stream import Stream
from ssl_toolbox.engine.checkpointing.spot_check import SpotCheck
from ssl_toolbox.engine.checks import label_form, partial_logits
from ssl_toolbox.engine.checks.plugins import check_rebuildable, layout_of, possible_targets
from ssl_toolbox.engine.class_means import init_head_from_means
from ssl_toolbox.engine.evaluation import TWO_SETS, Evaluation, evaluating
from ssl_toolbox.engine.hardware.device import place, with_sync_batch_norm
from ssl_toolbox.engine.hardware.precision import Precision
from ssl_toolbox.engine.input_format import check_normalization, format_for
from ssl_toolbox.engine.teacher.building import load_teacher
from ssl_toolbox.evaluation.sets import OWN
from ssl_toolbox.models import Network, build_model, context_for, load_pretrained
from ssl_toolbox.models.encoders.interface import Encoder, encoder_of
from ssl_toolbox.models.initial_weights import read_pretrained
from ssl_toolbox.models.stored import needed_for, resumed_context
from ssl_toolbox.trainers import RunInfo, Term, build_trainer, set_up

logger = logging.getLogger(__name__)

Resuming = dict[str, Any] | bool


@dataclass
class Machinery:
    """What the contract keeps from trainers, for an adapter whose plugins expect it. The learner adds its share."""

    cfg: dict[str, Any]
    device: torch.device
    optimizer: torch.optim.Optimizer | None = None
    precision: Precision | None = None


class Experiment:
    """The data, the model and the trainer, on the device. `cfg` must have a seed.

    Args:
        resuming: the checkpoint, or True for a foreign one. It supplies the weights, so none are fetched.
    """

    def __init__(self, cfg: dict[str, Any], device: torch.device, resuming: Resuming = False) -> None:
        self.cfg, self.settings, self.seed = cfg, Settings.of(cfg), cfg["seed"]
        self.device, self.resuming = device, bool(resuming)
        self._resumed = resumed_context(resuming, cfg) if isinstance(resuming, dict) else {}
        self.machinery = Machinery(cfg, device)
        train, checkpoint = self.settings.train, resuming if isinstance(resuming, dict) else None
        with seeded(derive_seed(self.seed, "build")), noting_lookups() as asked:
            self.data = build_dataset(
                cfg["data"],
                self.seed,
                world_size=collectives.world_size(),
                eval_step=train.eval_interval,
                encoder=cache(self._whole_encoder),
                checkpoint=checkpoint,
                takes=format_for(cfg, checkpoint),
            )
            self.evaluation = Evaluation(self.data, self.settings.evaluation, device)
            self.trainer = build_trainer(
                train.trainer,
                num_classes=len(self.data.classes),
                multi_label=self.data.multi_label,
                pseudo_with_ema=self.settings.ema.pseudo_with_ema,
                machinery=self.machinery,
            )
            label_form.check_trainer(self.trainer, self.data.multi_label)
            self.needs = self.trainer.all_needs()
            self.streams = self._build_streams()
            example = self.streams["labeled"].loader.load(Request(torch.tensor([0]))).views[0]
            self._withhold_targets()
            self.model_context = context_for(len(self.data.classes), sample_shape(example))
            self._networks_built = itertools.count()
            self.model = self._new_network()
            output = self._probe()
            self._check_needs(output)
            if len(self.model_context["input_shape"]) == 3 and not resuming:
                check_normalization(self.model, self.streams["labeled"].loader.pipelines[0].normalization)
            partial_logits.check_parts(self.model, self.trainer, self.streams["labeled"].sampler)
            configured = layout_of(self.model)
            set_up(self.trainer, self.model, self._run_info(output))
            label_form.check_trainer(self.trainer, self.data.multi_label)  # the model may have brought terms
        self.replacements = replacements_in(plain(cfg) | self.data.preprocessing, asked)
        choosing = () if self.settings.evaluation.report == "last" else ("val", "test")
        self.spot_check = SpotCheck(self.data, [*self.streams, *choosing])
        place(self.trainer, device)
        terms = [term for term in self.trainer.terms if isinstance(term, Term)]
        of_terms = {term.name: network for term in terms if (network := term.reported_network()) is not None}
        self.networks = nn.ModuleDict({"model": self.model, **self.trainer.networks(self.model), **of_terms})
        self.reported = self.settings.evaluation.network or next(iter(of_terms), self.trainer.reported)
        check_rebuildable(self.trainer, needed_for(self.reported, dict(self.networks)), configured)
        if (images := train.init_head_from_means) and not resuming:
            # The model's alone: a peer with the same head would have nothing to teach it.
            init_head_from_means(self.model, self.evaluation, None if images is True else images)

    def close(self) -> None:
        for stream in self.streams.values():
            stream.close()

    def _whole_encoder(self) -> Encoder:
        network = build_model(self.cfg["model"], num_classes=2, whole_backbone=True, **self._resumed)
        return encoder_of(network).to(self.device)

    def _build_streams(self) -> dict[str, Stream]:
        data, needs = self.data, self.needs
        streams = {
            "labeled": self._stream(
                "labeled", needs.labeled_views, data.batch_size * needs.batch_factor, self.trainer.sampler
            )
        }
        if needs.unlabeled_views and (data.has_unlabeled or not needs.unlabeled_optional):
            size = data.batch_size * data.settings.mu
            streams["unlabeled"] = self._stream("unlabeled", needs.unlabeled_views, size, None)
        if needs.validation:
            streams["val"] = self._validation_stream()
        return streams

    def _withhold_targets(self) -> None:
        """Unless the source says which of its extras are ground truth, any may be."""
        if self.data.targets is None and (pool := self.data.splits.get("unlabeled")):
            loaders = {split: stream.loader for split, stream in self.streams.items()}
            with seeded(0):
                names = [name for loader in loaders.values() for name in loader.example().extras]
            self.data.targets = possible_targets([*pool.extras, *names])
            if "unlabeled" in loaders:
                loaders["unlabeled"].withheld = self.data.targets

    def _validation_stream(self) -> Stream:
        name, samples = type(self.trainer).__name__, self.data.splits.get("val")
        if samples is None or self.data.unseen_test_classes:
            raise ConfigError(
                f"{name} needs validation samples of the training classes. Set this key.", "data.val_size"
            )
        if OWN not in self.evaluation.sets.get("val", ()) or "test" not in self.evaluation.splits:
            raise ConfigError(f"{name} learns from validation samples, so it {TWO_SETS}", "train.trainer")
        seed = derive_seed(self.seed, "batches", "val")
        sampler = SAMPLERS.build("shuffle", labels=samples.labels, batch_size=self.data.batch_size, seed=seed)
        return Stream(self.data.eval_loader(samples, "val", self.device), sampler)

    def _stream(self, split: str, views: int | Sequence[int], batch_size: int, sampler: Any) -> Stream:
        key, available = f"data.{split}_pipelines", self.data.pipelines_for(split)
        chosen = range(views) if isinstance(views, int) else views
        if max(chosen) >= len(available):
            problem = f"has {len(available)} pipeline(s), but {type(self.trainer).__name__} needs {max(chosen) + 1}."
            raise ConfigError(f"{problem} Give one list of transforms for each view, the weak one first.", key)
        if max(chosen) + 1 < len(getattr(self.data.settings, f"{split}_pipelines") or ()):
            logger.info("%s uses only the first %d of %s.", type(self.trainer).__name__, max(chosen) + 1, key)
        samples, pipelines = self.data.splits[split], [available[view] for view in chosen]
        built = SAMPLERS.build(
            sampler or "shuffle",
            "train.trainer.sampler",
            labels=samples.labels,
            batch_size=batch_size,
            seed=derive_seed(self.seed, "batches", split),
            repeats=self.data.label_repeats if split == "labeled" else 1,
        )
        loader = self.data.loader(samples, pipelines, split, self.device)
        return Stream(loader, built) if split == "labeled" else Stream(loader, built, self._unlabeled_share)

    def _unlabeled_share(self, draw: int) -> float:
        train = self.settings.train
        return self.trainer.unlabeled_share(min(1.0, draw // train.accumulate / train.total_steps))

    def _new_network(self) -> Network:
        number, pretrained = next(self._networks_built), self.settings.pretrained
        with seeded(derive_seed(self.seed, "weights", number)), sharding():
            context = self.model_context | self._resumed
            network = build_model(self.cfg["model"], fetch_weights=not self.resuming, **context).train()
            if self.needs.maps:
                network.expose_maps()
            if pretrained and not self.resuming:
                logger.info(load_pretrained(network, *read_pretrained(pretrained), self.settings.abs_norm_scales))
                if number:  # a peer that equalled the model would have nothing to teach it
                    network = network.with_new_head()
        if self.settings.train.sync_bn and collectives.world_size() > 1 and self.device.type == "cuda":
            network = with_sync_batch_norm(network)
        elif self.settings.train.sync_bn and not number:
            logger.warning("SyncBatchNorm needs several GPUs, so this run keeps plain batch normalisation.")
        return place(network, self.device)

    def _probe(self) -> Output:
        """Passes an example of each kind of input through the model."""
        loaders = [each.loader for sets in self.evaluation.sets.values() for each in sets.values()]
        loaders += [stream.loader for stream in self.streams.values()]
        for loader in loaders:
            for view in loader.example().views:
                try:
                    with evaluating(self.model):
                        output = self.model(view)
                except (RuntimeError, ValueError, AssertionError) as error:
                    shape = sample_shape(view)
                    raise ConfigError(
                        f"cannot take {loader.split} inputs of shape {shape}: {error}", "model"
                    ) from error
        shards = shards_in(self.model.find_head() or self.model).values()  # a sharded head gives no logits here
        if (classes := output.logits.shape[1] or max(rows.total for rows in shards)) != len(self.data.classes):
            raise ConfigError(
                f"the model has {classes} classes but the data has {len(self.data.classes)}. "
                "Remove this key, and it is taken from the data.",
                "model.num_classes",
            )
        return output

    def _check_needs(self, output: Output) -> None:
        name, ema = type(self.trainer).__name__, self.settings.ema
        if self.needs.projection and output.projection is None:
            raise ConfigError(f"{name} needs a projection head. Set this key to True.", "model.proj")
        if self.needs.ema and not ema.use:
            raise ConfigError(f"{name} needs the EMA. Set this key to True.", "ema.use")
        if ema.pseudo_with_ema and not self.needs.ema:
            raise ConfigError(f"{name} takes no pseudo-labels from the EMA. Remove this key.", "ema.pseudo_with_ema")
        label_form.check_head(self.model, self.data.multi_label)
        if self.settings.train.init_head_from_means and self.data.multi_label:
            raise label_form.refusal("this", "Remove this key.", "train.init_head_from_means")
        if len(self.data.classes) < 2 and not self.data.multi_label:
            raise DataError(f"the data has only the class '{self.data.classes[0]}'. Training needs at least two.")

    def _run_info(self, output: Output) -> RunInfo:
        unlabeled = self.streams.get("unlabeled")
        loaders = {split: stream.loader for split, stream in self.streams.items() if split != "val"}
        scored_run = self.cfg if self.data.settings.val_size and "test" not in self.evaluation.splits else None
        return RunInfo(
            num_classes=len(self.data.classes),
            labels=self.data.splits["labeled"].labels.clone(),
            num_unlabeled=len(unlabeled.loader.samples) if unlabeled else 0,
            batch_size=self.data.batch_size,
            unlabeled_batch_size=unlabeled.sampler.batch_size if unlabeled else 0,
            total_steps=self.settings.train.total_steps,
            eval_step=self.settings.train.eval_interval,
            feature_dim=output.features.shape[1],
            projection_dim=None if output.projection is None else output.projection.shape[1],
            new_network=self._new_network,
            load_teacher=partial(
                load_teacher, student=self.model, classes=self.data.classes, loaders=loaders, scored_run=scored_run
            ),
            pool_positions=self._pool_positions() if unlabeled else None,
            seed=self.seed,
        )

    def _pool_positions(self) -> torch.Tensor | None:
        labeled, pool = self.data.splits["labeled"], self.data.splits["unlabeled"]
        if labeled.items is not pool.items or not torch.isin(labeled.rows, pool.rows).all():
            return None
        rows, order = pool.rows.sort()
        return order[torch.searchsorted(rows, labeled.rows)]
