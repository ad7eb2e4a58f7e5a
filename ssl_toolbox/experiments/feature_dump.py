"""Writing a checkpoint's features, losses and gradients to HDF5. `docs/formats.md` lists the data sets."""

import logging
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from ssl_toolbox.core.batch import NO_LABEL, Batch
from ssl_toolbox.core.config.loading import ConfigSource
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ConfigError, DataError, RunFolderError, suggest
from ssl_toolbox.core.extras import import_extra
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.data.dataset import Data, build_dataset
from ssl_toolbox.data.loading import requests_for
from ssl_toolbox.data.samples import is_known
from ssl_toolbox.data.tables.spreadsheets import printable
from ssl_toolbox.engine.hardware.device import place
from ssl_toolbox.engine.hardware.kernels import configured_device
from ssl_toolbox.engine.input_format import format_for
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.experiments.checkpoints import opened
from ssl_toolbox.losses.binary import BinaryCrossEntropy
from ssl_toolbox.models import Ensemble, Network
from ssl_toolbox.models.encoders.interface import encoder_of
from ssl_toolbox.models.stored import is_multi_label, stored_network

logger = logging.getLogger(__name__)

_FORMAT = "ssl_toolbox features 1"


def dump(
    checkpoint: str | Path,
    out: str | Path,
    *,
    split: str = "labeled",
    dtype: Literal["float16", "float32"] = "float16",
    cfg: ConfigSource | None = None,
    overrides: str = "",
) -> Path:
    """Writes a row for each sample of a split, one batch at a time, and returns the file's path.

    Args:
        checkpoint: a checkpoint or a run folder.
        split: "labeled", "unlabeled", "val" or "test", as the run's config and seed made them.
        cfg: the run's config, needed only for a run with plugins.
    """
    h5py, path = import_extra("h5py", "hdf5", "dump"), Path(out).expanduser()
    if launcher.is_one_of_several():
        raise ConfigError("dump runs in one process. Start it without a launcher.")
    if dtype not in ("float16", "float32"):
        raise ConfigError(f"got {dtype!r}, but it should be float16 or float32.", "--dtype")
    _check_replaceable(path, h5py)
    with (
        transcript(),
        opened(checkpoint, cfg, overrides, needs_data=True) as (stored, config),
        configured_device(config["train"]) as device,
    ):
        network = place(_one_of(stored_network(stored, config)), device)
        data = build_dataset(
            config["data"],
            config["seed"],
            encoder=lambda: encoder_of(network),
            checkpoint=stored,
            takes=format_for(config, stored),
        )
        if split not in data.splits:
            raise ConfigError(f"the data has no '{split}' samples. {suggest(split, data.splits)}", "--split")
        own_identities = data.unseen_test_classes and split in ("val", "test")
        same_labels = data.classes == stored["classes"] and data.multi_label == is_multi_label(stored)
        scored = same_labels and not own_identities
        if not scored:
            logger.info("These samples' classes are not the model's, so losses and gradients are NaN.")

        made_folder(path.parent)
        with atomic_write(path) as partial, h5py.File(partial.name, "w") as file:
            file.attrs.update(format=_FORMAT, split=split, step=stored["step"])
            file["classes"] = _text([] if own_identities else data.classes, h5py)
            samples, start, data_sets = data.splits[split], 0, {}
            with closing(_batches(data, split, device)) as batches:
                for batch in batches:
                    rows = slice(start, start := start + len(batch))
                    names = [samples.name(position) for position in range(rows.start, rows.stop)]
                    columns = _narrowed(_measure(network, batch, scored), dtype, names)
                    columns |= {"inds": samples.rows[rows].numpy(), "labels": samples.labels[rows].numpy()}
                    for key, values in (columns | {"names": _text(names, h5py)}).items():
                        if key not in data_sets:
                            data_sets[key] = file.create_dataset(key, (len(samples), *values.shape[1:]), values.dtype)
                        data_sets[key][rows] = values
        logger.info("Wrote %s %s samples to %s (%.1f MB).", f"{start:,}", split, path, path.stat().st_size / 1e6)
    return path


def _one_of(network: Network) -> Network:
    if not isinstance(network, Ensemble):
        return network
    logger.info("An ensemble has no one embedding, so this is its first network. evaluation.network picks another.")
    return network.members[0]


def _batches(data: Data, split: str, device: torch.device) -> Generator[Batch, None, None]:
    samples = data.splits[split]
    requests = requests_for(torch.arange(len(samples)), data.settings.eval_batch_size)
    with closing(data.eval_loader(samples, split, device).batches(requests)) as batches:
        yield from tqdm(batches, "Features", len(requests), leave=False, disable=None)


@torch.enable_grad()
def _measure(network: Network, batch: Batch, scored: bool) -> dict[str, Tensor]:
    """The network is frozen, so the graph begins at the features. A sample without a known class gets NaN."""
    labels = batch.labels if scored else torch.full_like(batch.indices, NO_LABEL)
    output = network(batch.views[0], labels)
    if output.logits.ndim != 2:
        raise ConfigError("dump needs one row of logits for each sample, and this model gives more.", "model")
    if labels.ndim == 2:
        losses = BinaryCrossEntropy()(output.logits, labels)
    else:
        losses = F.cross_entropy(output.logits, labels, ignore_index=NO_LABEL, reduction="none")
    gradients = torch.autograd.grad(losses.sum(), output.features)[0].flatten(1)
    known = is_known(labels)
    gradients = gradients.where(known[:, None], torch.nan)
    return {
        "feas": output.features.detach().flatten(1),
        "xent": losses.detach().where(known, torch.nan),
        "gxent": gradients,
        "gxent_norm": gradients.norm(dim=1),
    }


def _narrowed(columns: dict[str, Tensor], dtype: str, names: list[str]) -> dict[str, np.ndarray]:
    narrowed = {key: values.to(getattr(torch, dtype)).cpu() for key, values in columns.items()}
    for key, values in narrowed.items():
        if len(overflows := (values.isinf() & columns[key].isfinite().cpu()).nonzero()):
            raise DataError(
                f"'{key}' of sample {names[overflows[0, 0]]} is too large for {dtype}. Use --dtype float32."
            )
    return {key: values.numpy() for key, values in narrowed.items()}


def _text(lines: Iterable[str], h5py: Any) -> np.ndarray:
    return np.array([printable(line) for line in lines], dtype=h5py.string_dtype())


def _check_replaceable(path: Path, h5py: Any) -> None:
    if not path.exists():
        return
    with suppress(OSError), h5py.File(path, "r") as file:
        if str(file.attrs.get("format")) == _FORMAT:
            return
    raise RunFolderError(f"{path} exists and is not a feature dump. Give --out the name of a new file.")
