"""The loggers that report to an experiment tracker. A resumed run goes on under the tracker's same entry."""

import re
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ssl_toolbox.core.extras import import_extra
from ssl_toolbox.core.registry import LOGGERS
from ssl_toolbox.engine.logging.loggers.base import Logger

_MLFLOW_BATCH, _MLFLOW_TEXT = 100, 6000  # the most parameters in one call, and characters in one


@LOGGERS.register_module()
class MLflow(Logger):
    """The config, figures and plots as an MLflow run, which is named after the run's folder.

    Args:
        tracking_uri: by default MLflow's own, which `MLFLOW_TRACKING_URI` sets.
    """

    def __init__(
        self,
        folder: Path,
        first_step: int,
        config: dict[str, Any],
        experiment: str = "ssl_toolbox",
        tracking_uri: str | None = None,
    ) -> None:
        self._mlflow = mlflow = import_extra("mlflow", "mlflow", "MLflow")
        self._client, note = mlflow.MlflowClient(tracking_uri), folder / "mlflow_run.txt"
        if first_step and note.exists():
            self._run = note.read_text("utf-8")
            self._client.update_run(self._run, "RUNNING")
            return
        known = self._client.get_experiment_by_name(experiment)
        number = known.experiment_id if known else self._client.create_experiment(experiment)
        self._run = self._client.create_run(number, run_name=folder.name).info.run_id
        note.write_text(self._run, "utf-8")
        settings = [mlflow.entities.Param(_mlflow_name(key), str(value)[:_MLFLOW_TEXT]) for key, value in _flat(config)]
        for start in range(0, len(settings), _MLFLOW_BATCH):
            self._client.log_batch(self._run, params=settings[start : start + _MLFLOW_BATCH])

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        metric, now = self._mlflow.entities.Metric, time.time_ns() // 10**6
        self._client.log_batch(self._run, [metric(_mlflow_name(name), one, now, step) for name, one in values.items()])

    def plot(self, step: int, tag: str, figure: Any) -> None:
        self._client.log_figure(self._run, figure, f"{tag}/{step}.png")

    def close(self, metrics: Mapping[str, Any] | None) -> None:
        if metrics:
            self.scalars(metrics["step"], _final_figures(metrics))
        self._client.set_terminated(self._run, "FINISHED" if metrics else "KILLED")


@LOGGERS.register_module()
class WandB(Logger):
    """The config, figures, histograms and plots as a Weights & Biases run, which is named after the run's folder.

    Args:
        options: further arguments of `wandb.init`, such as `dict(entity="lab", mode="offline")`.
    """

    def __init__(
        self,
        folder: Path,
        first_step: int,
        config: dict[str, Any],
        project: str = "ssl_toolbox",
        options: dict[str, Any] | None = None,
    ) -> None:
        self._wandb, note = import_extra("wandb", "wandb", "WandB"), folder / "wandb_run.txt"
        if not (first_step and note.exists()):
            note.write_text(secrets.token_hex(8), "utf-8")
        usual = dict(project=project, name=folder.name, dir=folder, config=config, id=note.read_text("utf-8"))
        self._run = self._wandb.init(**usual | dict(resume="allow", reinit="create_new") | (options or {}))
        # Its own counter cannot go back, as a run does that resumes from an earlier checkpoint.
        self._run.define_metric("*", step_metric="step")

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({"step": step, **values})

    def histogram(self, step: int, tag: str, values: Tensor) -> None:
        self._run.log({"step": step, tag: self._wandb.Histogram(values.double().numpy())})

    def plot(self, step: int, tag: str, figure: Any) -> None:
        self._run.log({"step": step, tag: self._wandb.Image(figure)})

    def close(self, metrics: Mapping[str, Any] | None) -> None:
        self._run.summary.update(_final_figures(metrics or {}))
        self._run.finish(0 if metrics else 1)


def _final_figures(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {f"final/{name}": value for name, value in metrics.items() if type(value) is float}


def _flat(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _mlflow_name(name: str) -> str:
    return re.sub(r"[^\w\-. /]", "_", name)
