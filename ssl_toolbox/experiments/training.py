"""A training run, from a config to a folder of results."""

import logging
import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssl_toolbox.compat.configs import is_semicls_config, read_as_semicls_does, require_seed, require_split_file
from ssl_toolbox.compat.resuming import starting_point
from ssl_toolbox.core.checkpoint import BEST, LATEST, read_checkpoint
from ssl_toolbox.core.config.files import FROM_PYTHON, config_text, plain
from ssl_toolbox.core.config.loading import ConfigSource, load_config
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError, DataError, ToolboxError
from ssl_toolbox.core.registry import MODELS, REGISTRIES
from ssl_toolbox.engine.checkpointing.record import Record
from ssl_toolbox.engine.checkpointing.restarts import Attempt
from ssl_toolbox.engine.checkpointing.run_folder import RunFolder, new_run_path
from ssl_toolbox.engine.checkpointing.snapshot import restore_snapshot
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.hardware.device import describe_device
from ssl_toolbox.engine.hardware.kernels import configured_device
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.logging.journal import format_figures
from ssl_toolbox.engine.logging.logger_group import LoggerGroup
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.engine.loop import Loop, OnEvaluation, recent_mean
from ssl_toolbox.models.stored import choose_network, needed_for

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """A finished run: its folder, the checkpoint that its figures describe, and what `metrics.json` holds."""

    out: Path
    checkpoint: Path
    metrics: dict[str, Any]


def train(
    cfg: ConfigSource,
    out: str | Path | None = None,
    *,
    seed: int | None = None,
    resume: bool | str | Path = False,
    pretrained: str | Path | None = None,
    overrides: str = "",
    on_evaluation: OnEvaluation | None = None,
) -> Result:
    """Trains as a config says, alone or as one process of a launcher.

    Args:
        cfg: a file, a shipped config's name, or a dict.
        out: the run folder; by default a new one under result/.
        seed: replaces the config's. A run without a seed draws one and records it.
        resume: True continues the run in `out`, or starts if there is none; a path continues that checkpoint.
        pretrained: a file whose matching weights initialise the model.
        overrides: clauses in the `--other-args` grammar.
        on_evaluation: is called on the first rank with the step and its figures. If it returns True, the run saves and
            ends there.
    """
    with transcript():
        config = read_as_semicls_does(load_config(cfg, overrides))
        config["seed"] = config["seed"] if seed is None else seed
        config["pretrained"] = config["pretrained"] if pretrained is None else str(pretrained)
        name = Path(cfg).stem if isinstance(cfg, str | Path) else "run"
        return run_config(config, out, resume, name, on_evaluation=on_evaluation)


def run_config(
    config: dict[str, Any],
    out: str | Path | None,
    resume: bool | str | Path = False,
    name: str = "run",
    on_evaluation: OnEvaluation | None = None,
) -> Result:
    """`train`, for a config that is loaded."""
    with transcript() as messages, ExitStack() as stack:
        if resume is True and out is None:
            raise ConfigError("needs --out, to know which run to continue, or the path of a checkpoint.", "--resume")
        device = stack.enter_context(configured_device(config["train"]))
        stack.enter_context(collectives.process_group(device))

        attempt = Attempt(config, out)
        if earlier := attempt.earlier_folder():
            logger.info("The launcher has started this run again.")
            saved = collectives.on_first_rank((earlier / LATEST).exists)
            out, resume = earlier, saved or resume or True
        path = Path(out).expanduser() if out else collectives.on_first_rank(lambda: new_run_path(name))
        folder = RunFolder(path, config["ckpt"]["keep"])
        stack.callback(folder.release)
        collectives.on_first_rank(folder.claim)
        checkpoint, foreign = collectives.on_first_rank(lambda: starting_point(folder, resume))
        attempt.note(path)
        if foreign:
            require_seed(config)
        if checkpoint or foreign:
            require_split_file(config)
        if config["seed"] is None:
            drawn = collectives.on_first_rank(lambda: secrets.randbelow(2**31))
            config["seed"] = checkpoint["config"]["seed"] if checkpoint else drawn
        _settle_averaging(config, checkpoint["config"] if checkpoint else None, bool(foreign))

        learner = Learner(Experiment(config, device, checkpoint or bool(foreign)))
        record = restore_snapshot(learner, checkpoint) if checkpoint else Record()
        record = foreign.take_over(learner, folder) if foreign else record
        del checkpoint, foreign
        stack.callback((logger_group := LoggerGroup()).dismiss)
        loop = Loop(learner, folder, record, logger_group, on_evaluation)  # which may still refuse the run
        logger_group.gather(learner.experiment.settings.log, config, path, learner.step)
        messages.copy_to(folder.log)
        collectives.on_first_rank(
            lambda: folder.begin(config_text(config), learner.step == learner.settings.total_steps)
        )
        _announce(learner, path)
        try:
            loop.run()
            metrics = _why_stopped(loop) | _final_metrics(learner, record, path)
            collectives.on_first_rank(lambda: folder.write_metrics(metrics))
        except ToolboxError as error:
            logger.error("%s", error)
            if collectives.rank() and isinstance(error, DataError):  # the one kind that a rank can meet alone
                folder.append_to_log(f"ERROR on rank {collectives.rank()}: {error}")
            raise
        logger_group.dismiss(metrics)
        return Result(path, path / metrics["checkpoint"], metrics)


def _settle_averaging(config: dict[str, Any], resumed: dict[str, Any] | None, is_foreign: bool) -> None:
    """Keeps a short run's averages from being mostly their initial values. A run goes on as it began."""
    is_new, model = not (resumed or is_foreign or is_semicls_config(config)), config["model"]
    if config["ema"]["use"] and config["ema"]["warmup"] is None:
        config["ema"] = config["ema"] | {"warmup": resumed["ema"].get("warmup", False) if resumed else is_new}
    if isinstance(model, dict) and model["type"] == "wideresnet" and "wideresnet" not in MODELS.replaced:
        if resumed and "bn_momentum" in resumed["model"]:
            config["model"] = model | {"bn_momentum": model.get("bn_momentum", resumed["model"]["bn_momentum"])}
        elif is_new and config["train"]["total_steps"] < 5000:  # its own momentum would leave 0.999 ** steps
            config["model"] = model | {"bn_momentum": model.get("bn_momentum", 0.1)}


def _announce(learner: Learner, path: Path) -> None:
    experiment, ranks = learner.experiment, collectives.world_size()
    batches = " + ".join(f"{stream.sampler.batch_size} {split}" for split, stream in experiment.streams.items())
    weights = sum(weight.numel() for weight in experiment.model.parameters())
    logger.info("%s, seed %d, into %s", type(experiment.trainer).__name__, experiment.seed, path)
    logger.info("Data: %s. Batch: %s.", experiment.data.describe(), batches)
    hardware = describe_device(experiment.device) + (f", {ranks} processes" if ranks > 1 else "")
    logger.info("Model: %s parameters, in %s on %s.", f"{weights:,}", learner.precision.name, hardware)
    for number, group in enumerate(learner.groups, 1):
        logger.info("Parameter group %d: %s.", number, group)
    for kind, names in experiment.replacements.items():
        for name, module in names.items():
            logger.info("The %s '%s' of %s takes the place of the built-in one.", REGISTRIES[kind].name, name, module)
    if learner.step:
        logger.info("Resuming at step %d.", learner.step)
    for key in ("model", "data"):
        if FROM_PYTHON in repr(plain(experiment.cfg[key])):
            logger.warning("The config's %s holds a Python object, so test and load will need the config too.", key)
    ema, total = experiment.settings.ema, experiment.settings.train.total_steps
    if ema.use and ema.warmup is False and ema.decay**total > 0.05:
        logger.warning(
            "After %d steps the EMA, which is what gets evaluated, is still %.0f%% initial weights. "
            "Set ema.warmup to True, or lower ema.decay.",
            *(total, 100 * ema.decay**total),
        )


def _why_stopped(loop: Loop) -> dict[str, str]:
    if not loop.stopped_by:
        return {}
    logger.info("Stopped by %s at step %d of %d.", loop.stopped_by, loop.learner.step, loop.total)
    return {"stopped_by": loop.stopped_by}


def _final_metrics(learner: Learner, record: Record, path: Path) -> dict[str, Any]:
    """The figures of the last step, or of the checkpoint chosen on validation data: never the best on test data."""
    experiment, evaluation = learner.experiment, learner.experiment.evaluation
    metrics: dict[str, Any] = {"step": learner.step, "seed": experiment.seed, "seconds": round(record.seconds, 2)}
    if record.best is None:
        logger.info("Done. There is no validation or test data, so nothing was evaluated.")
        return metrics | {"checkpoint": LATEST, "losses": record.losses}

    chosen_on, split, main = evaluation.splits[0], evaluation.splits[-1], evaluation.main_metric
    use_best = chosen_on != split and experiment.settings.evaluation.report == "auto"
    network = choose_network(learner.networks(), experiment.reported)
    swa = learner.swa.state_dict() if learner.swa else None
    if use_best:
        best = collectives.on_first_rank(lambda: read_checkpoint(path / BEST))
        states, swa = best["ema_networks"] or best["networks"], best.get("swa")
        for name, member in needed_for(experiment.reported, learner.networks()).items():
            member.load_state_dict(states[name])  # not rebuilt from the config, as the trainer may have changed it
    by_swa = bool(swa and swa["reported"])
    figures = evaluation.evaluate(network, split, plots_into=path)
    reported = f"step {record.best['step']}, chosen on validation data" if use_best else "the last step"
    logger.info("Done. On the %s set, at %s: %s", split, reported, format_figures(figures) + evaluation.caveat(split))
    if chosen_on == "test" and len(record.history) > 1:
        logger.info("%s was chosen on the test set, so its figures are optimistic. Add validation data.", BEST)
    return {
        **figures,
        **metrics,
        "split": split,
        "reported": reported,
        "checkpoint": BEST if use_best else LATEST,
        "ema": learner.ema is not None and not by_swa,
        "swa": by_swa,
        "main_metric": main,
        "higher_is_better": evaluation.higher_is_better,
        **{f"{each}_noise_rate": rate for each in evaluation.splits if (rate := evaluation.noise_rate(each))},
        "mean_of_last_20": recent_mean(record, main),
        "best": {**record.best, "chosen_on": chosen_on},
        "history": record.history,
        "losses": record.losses,
    }
