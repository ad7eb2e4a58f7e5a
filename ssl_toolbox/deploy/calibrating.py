"""What a checkpoint needs to know when not to answer: true probabilities and an unknown score."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ssl_toolbox.core.checkpoint import CALIBRATION
from ssl_toolbox.models import Network
from ssl_toolbox.models.backbones.probe import Probe
from ssl_toolbox.probe.ood_detector import OODDetector
from ssl_toolbox.probe.operating_point import at_threshold


class Reply(NamedTuple):
    """The `logits` choose the class, and may help a rare one that the `probabilities` do not favour."""

    probabilities: Tensor
    logits: Tensor
    features: Tensor
    unknown_scores: Tensor | None


class Calibration(nn.Module):
    """Runs a network as it is deployed. That of a checkpoint without one changes nothing, and has no OOD score.

    Args:
        strangers: the arguments of its `OODDetector`, under the key that checkpoints have for them.
        offsets: are added to the logits for the probabilities, but not to choose the class.
        negative, threshold, recall: its operating point, at which that class must lead by so much, and what it aims at.
        training_set: what `drift.Tally` compares a batch with, the `short_keys` of the images that it learnt from and
            of the test images that had an answer, and the classes' former names.
    """

    offsets: Tensor | None

    def __init__(
        self,
        temperature: float = 1.0,
        strangers: Mapping[str, Any] | None = None,
        offsets: Tensor | None = None,
        negative: int | None = None,
        threshold: float = 0.0,
        recall: float = 0.0,
        training_set: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.temperature, self.negative, self.threshold, self.recall = temperature, negative, threshold, recall
        self.training_set = training_set
        self.register_buffer("offsets", offsets)
        self.ood_detector = None if strangers is None else OODDetector(**strangers)

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> "Calibration":
        return cls(**checkpoint.get(CALIBRATION, {}))

    def forward(self, network: Network, inputs: Tensor, multi_label: bool) -> Reply:
        logits, features, vectors = _with_vectors(network, inputs)
        logits = logits if self.temperature == 1 else logits / self.temperature
        shifted = logits if self.offsets is None else logits + self.offsets
        scores = None if self.ood_detector is None else self.ood_detector(vectors)
        if self.negative is not None and scores is not None:
            logits = at_threshold(logits, scores, self.negative, self.threshold)
        return Reply(shifted.sigmoid() if multi_label else shifted.softmax(1), logits, features, scores)


@torch.no_grad()
def calibrate(
    network: Network,
    batches: Iterable[Tensor],
    cv_groups: Tensor | None = None,
    temperature: float = 1.0,
    remoteness: Tensor | None = None,
    offsets: Tensor | None = None,
) -> dict[str, Any]:
    """A checkpoint's entry for the calibration of `network`.

    Args:
        network: in eval mode.
        batches: its inputs for a few thousand samples, unaugmented: `Predictor.batches`, or cached features.
        cv_groups: equal for those samples that are near-duplicates or of one group.
        temperature: divides the logits.
        remoteness: each sample's from the labels; by default all belong to the classes.
    """
    device, predictions, rows = next(network.parameters()).device, [], []
    for batch in batches:
        logits, _, vectors = _with_vectors(network, batch.to(device).float())
        predictions.append(logits.argmax(1).cpu())
        rows.append(vectors.cpu())
    vectors = torch.cat(rows)
    widths = (network.widths if isinstance(network, Probe) else None) or [vectors.shape[1]]
    cv_groups = torch.arange(len(vectors)) if cv_groups is None else cv_groups
    detector = OODDetector.fitted(vectors, widths, torch.cat(predictions), cv_groups, remoteness)
    return calibration_entry(temperature, detector, offsets)


def calibration_entry(temperature: float, detector: OODDetector, offsets: Tensor | None) -> dict[str, Any]:
    return {CALIBRATION: {"temperature": float(temperature), "strangers": detector.arguments(), "offsets": offsets}}


def short_keys(keys: Iterable[str]) -> Tensor:
    """The first 60 bits of each content key."""
    return torch.tensor([int(key[:15], 16) for key in keys], dtype=torch.long)


def _with_vectors(network: Network, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Logits, features, and the features as they were before a probe centred them."""
    vectors = network.vectors(inputs) if isinstance(network, Probe) else None
    output = network(inputs if vectors is None else vectors)
    return output.logits, output.features, output.features.flatten(1) if vectors is None else vectors
