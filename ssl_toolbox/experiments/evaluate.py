"""Scoring a checkpoint on its test set."""

import logging
from pathlib import Path
from typing import Any

from ssl_toolbox.core.checkpoint import METRICS
from ssl_toolbox.core.config.loading import ConfigSource
from ssl_toolbox.core.config.settings import Settings
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.core.replacements import require_replacements
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.engine.checkpointing.run_folder import CONFIG, RunFolder
from ssl_toolbox.engine.evaluation import Evaluation
from ssl_toolbox.engine.hardware.device import place
from ssl_toolbox.engine.hardware.kernels import configured_device
from ssl_toolbox.engine.input_format import format_for
from ssl_toolbox.engine.logging.journal import format_figures
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.experiments.checkpoints import opened
from ssl_toolbox.models.encoders.interface import encoder_of
from ssl_toolbox.models.stored import is_multi_label, stored_network

logger = logging.getLogger(__name__)

TEST_METRICS = f"test_{METRICS}"


def evaluate(
    checkpoint: str | Path, cfg: ConfigSource | None = None, out: str | Path | None = None, *, overrides: str = ""
) -> dict[str, Any]:
    """Evaluates a checkpoint on its run's test set, or on its validation set if there is no other.

    With `out`, the figures and plots are written there as well.
    """
    with transcript(), opened(checkpoint, cfg, overrides, needs_data=True) as (stored, config):
        settings = Settings.of(config)
        require_replacements(stored, ["datasets", "evaluators"])
        with configured_device(config["train"]) as device, collectives.process_group(device):
            network = place(stored_network(stored, config), device)
            data = build_dataset(
                config["data"],
                config["seed"],
                encoder=lambda: encoder_of(network),
                checkpoint=stored,
                takes=format_for(config, stored),
            )
            if data.multi_label != is_multi_label(stored):
                several, one = ("data", "model") if data.multi_label else ("model", "data")
                raise DataError(f"the {several} is multi-label, but the {one} is not. Check data.multi_label.")
            evaluation = Evaluation(data, settings.evaluation, device)
            if not evaluation.splits:
                raise DataError("the config's data set has no test or validation samples. Add some with --other-args.")
            split = evaluation.splits[-1]
            if split in data.splits and data.classes != stored["classes"] and not data.unseen_test_classes:
                raise DataError(
                    f"the data has classes {data.classes[:10]}, but the model has {stored['classes'][:10]}."
                )
            folder = None if out is None else made_folder(Path(out).expanduser())
            figures = evaluation.evaluate(network, split, plots_into=folder)
            if settings.evaluation.eval_both and stored["ema_networks"]:
                raw = evaluation.evaluate(place(stored_network(stored, config, averaged=False), device), split)
                figures |= {f"raw_{name}": value for name, value in raw.items()}
            logger.info("On the %s set, at step %d: %s", split, stored["step"], format_figures(figures))
            metrics = {**figures, "step": stored["step"], "seed": config["seed"], "split": split}
            if folder is not None:
                collectives.on_first_rank(lambda: _write(folder, metrics))
    return metrics


def _write(folder: Path, metrics: dict[str, Any]) -> None:
    """A training run's own metrics are never overwritten."""
    RunFolder(folder).write_metrics(metrics, TEST_METRICS if (folder / CONFIG).exists() else METRICS)
