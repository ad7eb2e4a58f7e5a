"""Using a trained model."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Output
from ssl_toolbox.core.config.files import FROM_PYTHON
from ssl_toolbox.core.config.loading import ConfigSource
from ssl_toolbox.core.errors import CheckpointError, DataError
from ssl_toolbox.core.inputs import map_inputs
from ssl_toolbox.data.in_memory.rows import each_input
from ssl_toolbox.data.preprocessing import COLLATED, Input, Preprocessing
from ssl_toolbox.data.tables.rows import join_labels, label_key
from ssl_toolbox.deploy.calibrating import Calibration, Reply
from ssl_toolbox.deploy.image_files import expanded
from ssl_toolbox.engine.hardware.device import place, select_device
from ssl_toolbox.engine.hardware.kernels import configured_kernels
from ssl_toolbox.experiments.checkpoints import opened
from ssl_toolbox.models import Network
from ssl_toolbox.models.stored import is_multi_label, stored_network

Inputs = Input | Sequence[Input]
_BATCH_SIZE = 64


class Predictor:
    """A checkpoint's network with its class names and preprocessing.

    Its methods take files, folders, lists of paths, PIL images or arrays, in a sequence, data frame or data set, and
    give a row for each image.

    Attributes:
        multi_label: an input may have any number of the classes, and each logit is the log-odds of one.
        config: that of its run.
        calibration: its temperature and unknown score, which `fit` and `distill` give a model.
    """

    def __init__(
        self,
        network: Network,
        classes: list[str],
        preprocessing: Preprocessing,
        device: torch.device,
        multi_label: bool = False,
        config: Mapping[str, Any] | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self.network, self.classes, self.preprocessing, self.device = network, classes, preprocessing, device
        self.multi_label, self.config = multi_label, config or {}
        self.calibration = (calibration or Calibration()).to(device)

    def predict(self, inputs: Inputs) -> list[str]:
        """The class of each input; with `multi_label`, those above 0.5 joined by ";", or "none"."""
        return self.names_of(self.outputs(inputs).logits)

    def names_of(self, logits: Tensor) -> list[str]:
        """What `predict` says for each row of logits."""
        if self.multi_label:
            return [join_labels(itertools.compress(self.classes, row)) for row in (logits > 0).tolist()]
        return [self.classes[index] for index in logits.argmax(1).tolist()]

    def confidence_in(self, logits: Tensor, probabilities: Tensor) -> Tensor:
        """The probability of each of `names_of`."""
        if self.multi_label:
            return torch.maximum(probabilities, 1 - probabilities).prod(1)
        return probabilities.gather(1, logits.argmax(1, keepdim=True))[:, 0]

    def probabilities(self, inputs: Inputs) -> Tensor:
        """Columns are in the order of `classes`."""
        return torch.cat([each.probabilities for each in self._replies(inputs, _BATCH_SIZE)])

    def outputs(self, inputs: Inputs, batch_size: int = _BATCH_SIZE) -> Output:
        """Logits and features, on the CPU."""
        replies = self._replies(inputs, batch_size)
        return Output(torch.cat([each.logits for each in replies]), torch.cat([each.features for each in replies]))

    def unknown_scores(self, inputs: Inputs) -> Tensor:
        """From 0 to 1, and above 0.5 for an input unlike any class."""
        self.require_unknown_score()
        return torch.cat([cast(Tensor, each.unknown_scores) for each in self._replies(inputs, _BATCH_SIZE)])

    def named_today(self, name: str) -> str:
        """Its class that goes by this spelling, or once did. Any other name stays as it is."""
        former = (self.calibration.training_set or {}).get("former_names", {})
        spelt = {label_key(each): today for each, today in (former | {own: own for own in self.classes}).items()}
        return name if name in self.classes else spelt.get(label_key(name), name)

    def require_unknown_score(self) -> None:
        if self.calibration.ood_detector is None:
            raise CheckpointError(
                "this model has no unknown score, which only fit and distill give one. If it came from fit, "
                "run fit again. Any model can abstain by --min-confidence."
            )

    def run(self, batch: Any) -> Reply:
        """Its reply to one batch that is preprocessed already, on the CPU."""
        with torch.no_grad(), self.kernels():
            reply = self.calibration(
                self.network, map_inputs(lambda each: each.to(self.device), batch), self.multi_label
            )
        return Reply._make(None if each is None else each.cpu() for each in reply)

    def _replies(self, inputs: Inputs, batch_size: int) -> list[Reply]:
        with self.kernels():
            replies = [self.run(batch) for batch in self.batches(inputs, batch_size)]
        if not replies:
            raise DataError("there is nothing to predict: the list of inputs is empty.")
        return replies

    def kernels(self) -> AbstractContextManager[None]:
        """The settings under which its run trained and tested it."""
        return configured_kernels(self.config["train"]) if self.config else nullcontext()

    def batches(self, inputs: Inputs, batch_size: int = _BATCH_SIZE) -> Iterator[Tensor]:
        """The inputs as the network takes them, on its device."""
        if self.preprocessing.collated:
            raise DataError(COLLATED)
        remaining = expanded(inputs) if self.preprocessing.mode else each_input(inputs, are_images=False)
        while batch := list(itertools.islice(remaining, batch_size)):
            yield self.preprocessing(batch, self.device)


def load(checkpoint: str | Path, cfg: ConfigSource | None = None, *, device: str = "auto") -> Predictor:
    """Opens a checkpoint or a run folder for prediction. `cfg` is needed only for a run with plugins."""
    with opened(checkpoint, cfg) as (stored, config):
        if cfg is not None and FROM_PYTHON in repr(stored["preprocessing"]):
            stored["preprocessing"]["pipeline"] = config["data"].get("eval_pipeline") or config["data"].get("vpipeline")
        return predictor_of(stored, config, select_device(device))


def predictor_of(stored: dict[str, Any], config: dict[str, Any], device: torch.device) -> Predictor:
    network, preprocessing = place(stored_network(stored, config), device), Preprocessing(**stored["preprocessing"])
    return Predictor(
        network, stored["classes"], preprocessing, device, is_multi_label(stored), config, Calibration.of(stored)
    )


def load_image_model(checkpoint: str | Path, cfg: ConfigSource | None, device: str) -> Predictor:
    """`load`, for the commands that read image files."""
    return require_images(load(checkpoint, cfg, device=device), checkpoint)


def require_images(predictor: Predictor, checkpoint: str | Path) -> Predictor:
    if predictor.preprocessing.mode is None:
        raise DataError(f"{checkpoint} was trained on tensors, not images. Give tensors to ssl_toolbox.load(…).")
    return predictor
