"""A student beside its teacher: accuracy, size and latency. Shares are in percent, with 95% intervals."""

import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.probe.intervals import mean_recall, paired_gain
from ssl_toolbox.project.distilling.split import DistillationSplit

logger = logging.getLogger(__name__)

_TIMINGS = 9
_SCORED_ON = {
    "test": "the test set",
    "val": "the validation set",
    "untuned": "the labelled images that were kept from fine-tuning. Wrong labels among them lower the figures",
    "labels": "labelled images kept from the student. Wrong labels among them lower the figures. The teacher learnt "
    "from them, which may make the student's accuracy a little too high",
}


def compared(
    split: DistillationSplit, models: Mapping[str, Predictor], answers: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    """`models` are "teacher" and "student", and `answers` the class that each gives to each test image."""
    predictions = {name: [answers[name][path] for path in split.scored] for name in models}
    if split.scored_on == "labels":
        del predictions["teacher"]  # it would only repeat what it was told
        predictions |= {"teacher": split.cross_validated} if split.cross_validated else {}
    hits = {name: _equal(own, list(split.scored.values())) for name, own in predictions.items() if own}
    latencies, cv_groups = _latencies(models, next(iter(split.taught))), split.scored_groups
    figures: dict[str, Any] = {"scored_on": split.scored_on, "scored": len(split.scored), "unseen": len(split.unseen)}
    for name, model in models.items():
        weights = list(model.network.parameters())
        figures[name] = {
            "accuracy": _share(hits[name], cv_groups) if name in hits else None,
            "parameters": sum(each.numel() for each in weights),
            "megabytes": sum(each.nbytes for each in weights) / 1e6,
            "milliseconds": 1000 * latencies[name],
        }
    figures["student_lead"] = figures["agreement"] = None
    if len(hits) == 2:
        figures["student_lead"] = _percent(paired_gain(hits["student"], hits["teacher"], 0 * cv_groups, cv_groups))
    if split.unseen:
        same = _equal(*([answers[name][path] for path in split.unseen] for name in models))
        figures["agreement"] = _share(same, torch.arange(len(same)))
    return figures | {"device": models["student"].device.type}


def log_comparison(figures: Mapping[str, Any]) -> None:
    if figures["scored"]:
        lacking = f", without {figures['unscored']:,} unreadable" if figures["unscored"] else ""
        logger.info("Scored on %s images%s: %s.", f"{figures['scored']:,}", lacking, _SCORED_ON[figures["scored_on"]])
    else:
        logger.warning("There are too few labels to keep any from the student. Give --test to measure its accuracy.")
    if figures["scored"] and figures["scored_on"] == "labels":
        if figures["teacher"]["accuracy"]:
            logger.info(
                "The teacher's figure is that of its cross-validated predictions. --test is the cleaner comparison."
            )
        else:
            logger.warning("The teacher was trained on those labels, so it has no fair figure. Give --test for one.")
    for name in ("teacher", "student"):
        own = figures[name]
        accuracy = "{value:.1f}% right ({low:.1f} to {high:.1f}), ".format(**own["accuracy"]) if own["accuracy"] else ""
        logger.info(
            "%s: %s%.1f MB of weights, %.1f ms for one image in PyTorch on the %s.",
            *(name.capitalize(), accuracy, own["megabytes"], own["milliseconds"], figures["device"].upper()),
        )
    if lead := figures["student_lead"]:
        logger.info("The student against the teacher: %+.1f points (%+.1f to %+.1f).", *lead.values())
    if agreement := figures["agreement"]:
        logger.info(
            "They agree on %.1f%% (%.1f to %.1f) of %s images that the student never saw.",
            *(*agreement.values(), f"{figures['unseen']:,}"),
        )


def _equal(these: Sequence[str], those: Sequence[str]) -> Tensor:
    return torch.tensor([this == that for this, that in zip(these, those, strict=True)])


def _share(hits: Tensor, cv_groups: Tensor) -> dict[str, float]:
    return _percent(mean_recall(hits, torch.zeros_like(cv_groups), cv_groups))


def _percent(shares: Sequence[float]) -> dict[str, float]:
    return {name: 100 * share for name, share in zip(("value", "low", "high"), shares, strict=True)}


def _latencies(models: Mapping[str, Predictor], image: str) -> dict[str, float]:
    """Median seconds, without decoding. The models take turns, so that a busy machine slows both alike."""
    batches = {name: next(model.batches([image])) for name, model in models.items()}
    durations: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(_TIMINGS):
        for name, model in models.items():
            started = time.perf_counter()
            model.run(batches[name])
            durations[name].append(time.perf_counter() - started)
    return {name: statistics.median(own) for name, own in durations.items()}
