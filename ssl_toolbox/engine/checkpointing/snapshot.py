"""What a checkpoint holds: the entries of each stateful part, and a description of the run."""

from contextlib import nullcontext
from typing import Any, Protocol

from ssl_toolbox.core.checkpoint import library_versions
from ssl_toolbox.core.config.files import plain
from ssl_toolbox.engine.checkpointing.kept_optimizers import KeptOptimizers
from ssl_toolbox.engine.checkpointing.record import Record
from ssl_toolbox.engine.checkpointing.same_run import check_same_run, explaining_misfits
from ssl_toolbox.engine.checkpointing.shards import with_shards_joined
from ssl_toolbox.engine.checkpointing.states import Averages, Entry, OptimizerState, Streams, TrainerState, Weights
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.models.encoders.weight_names import published_names

SHAPED_BY_CONFIG = ("weights", "trainer", "averages", "optimizer", "kept optimizers", "streams")
"""If one of these parts fails to load, the checkpoint is another run's."""


class Stateful(Protocol):
    """A checkpoint is flat, as SemiCLS's are, so a part may own several of its keys. Every rank must call both."""

    def save(self) -> dict[str, Any]:
        """This part's entries."""

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Takes this part's state from a whole checkpoint."""


def stateful_parts(learner: Learner, record: Record) -> dict[str, Stateful]:
    """In the order of restoring: SWA may take the EMA's place, so it follows the averages."""
    experiment = learner.experiment
    return {
        "weights": Weights(experiment),
        "trainer": TrainerState(experiment),
        "averages": Averages(learner),
        "optimizer": OptimizerState(learner),
        "kept optimizers": KeptOptimizers(experiment.trainer),
        "streams": Streams(experiment.streams),
        "precision": learner.precision,
        "dynamics": Entry("dynamics", learner.dynamics),
        "progress": learner,
        **({"swa": learner.swa} if learner.swa else {}),
        "record": record,
    }


def take_snapshot(learner: Learner, record: Record) -> dict[str, Any]:
    """The content of a checkpoint. Every rank must call it."""
    content = _description(learner.experiment, record)
    with published_names():
        for part in stateful_parts(learner, record).values():
            content |= part.save()
    content.setdefault("swa", None)
    return with_shards_joined(content, learner)


def restore_snapshot(learner: Learner, checkpoint: dict[str, Any]) -> Record:
    experiment, record = learner.experiment, Record()
    check_same_run(experiment, checkpoint)
    for name, part in stateful_parts(learner, record).items():
        with explaining_misfits(experiment, checkpoint) if name in SHAPED_BY_CONFIG else nullcontext():
            part.restore(checkpoint)
    comparable = not record.best or experiment.evaluation.main_metric in record.best
    return record if comparable else Record()


def _description(experiment: Experiment, record: Record) -> dict[str, Any]:
    """The entries that no part takes back."""
    main_metric = experiment.evaluation.main_metric
    return {
        # SemiCLS's figures
        "acc": record.history[-1].get(main_metric) if record.history else None,
        "best_acc": record.best and record.best.get(main_metric),
        # to predict
        "config": plain(experiment.cfg),
        "classes": experiment.data.classes,
        **({"multi_label": True} if experiment.data.multi_label else {}),
        "model_context": experiment.model_context | experiment.model.rebuild_context(),
        "preprocessing": experiment.data.preprocessing,
        "reported": experiment.reported,
        "replacements": experiment.replacements,
        "versions": dict(library_versions()),
        # to recognise the run
        "data": experiment.data.fingerprint(),
        "inputs": experiment.spot_check.digests,
        "batch_size": experiment.data.batch_size,
    }
