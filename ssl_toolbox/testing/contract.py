"""The contract between a trainer and the loop, checked by short runs on the digits."""

import copy
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ssl_toolbox.core.batch import Output, Scores
from ssl_toolbox.core.checkpoint import read_checkpoint, write_checkpoint
from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.sharding import made_whole
from ssl_toolbox.core.errors import UserError, first_few, suggest
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.engine.checkpointing.record import Record
from ssl_toolbox.engine.checkpointing.snapshot import restore_snapshot, take_snapshot
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.experiments.training import train
from ssl_toolbox.models import Network
from ssl_toolbox.testing.ranks import Ranks
from ssl_toolbox.testing.unsaved import unsaved_state
from ssl_toolbox.trainers import Trainer, build_trainer

Config = dict[str, Any]

SHORT_RUN = "train total_steps 12|train eval_step 1"
_RESUMED_STEPS = 3
_LEAD = 10.0  # added to the largest logit, which makes a confidence of over 0.999
LEARNT = 70.0  # percent; chance is 10, and plain training reaches about 90


def contract_config(trainer: str | Mapping[str, Any], overrides: str = "") -> Config:
    """The run that `check_trainer` uses: a small network with batch norm and dropout on 500 labelled digits."""
    spec = {"type": trainer} if isinstance(trainer, str) else dict(trainer)
    projection = build_trainer(spec, num_classes=10).all_needs().projection
    cfg = {
        "seed": 1,
        "data": {"type": "Digits", "num_labeled": 500, "global_batch_size": 32},
        "model": {"type": "mlp", "hidden": [64], "batch_norm": True, "dropout": 0.1, "proj": projection},
        "ema": {"decay": 0.9, "warmup": True},
        "train": {"trainer": spec, "total_steps": 150, "eval_step": 150, "device": "cpu"},
        "log": {"progress": False, "tensorboard": False},
    }
    return load_config(cfg, overrides)


def check_trainer(trainer: str | Mapping[str, Any], overrides: str = "", checks: Collection[str] | None = None) -> None:
    """Raises `AssertionError` unless a registered trainer keeps the contract.

    Args:
        trainer: its name, or its section of a config. Its class must be importable, since other processes run it.
        overrides: changes to `contract_config`, in the `--other-args` grammar.
        checks: which of `CHECKS` to run; by default all.
    """
    for name in CHECKS if checks is None else checks:
        if name not in CHECKS:
            raise UserError(f"there is no check '{name}'. {suggest(name, CHECKS)}")
        with tempfile.TemporaryDirectory() as scratch:
            CHECKS[name](contract_config(trainer, overrides), Path(scratch))


def _learns(cfg: Config, scratch: Path) -> None:
    accuracy = train(cfg, scratch).metrics["top1"]
    _require(accuracy >= LEARNT, f"it does not learn: {accuracy:.1f}% on the digits, where {LEARNT}% is needed")


def _every_parameter_gets_a_gradient(cfg: Config, _: Path, dtype: str = "fp32") -> None:
    learner = _learner(cfg, SHORT_RUN + ("" if dtype == "fp32" else f"|amp use True|amp dtype {dtype}"))
    idle = {name: weight for name, weight in learner.objective.named_parameters() if weight.requires_grad}

    def note_gradients(*_: Any) -> None:
        for name, weight in list(idle.items()):
            if weight.grad is not None and weight.grad.any() and weight.grad.isfinite().all():
                del idle[name]

    learner.optimizer.register_step_pre_hook(note_gradients)
    with _half_confident():
        _run(learner)
    _require(not idle, f"{', '.join(idle)} never got a gradient in {dtype}. If unused, set requires_grad_(False)")


def _runs_in_reduced_precision(cfg: Config, scratch: Path) -> None:
    for dtype in ("bf16", "fp16"):
        _every_parameter_gets_a_gradient(cfg, scratch, dtype)


def _resumes_exactly(cfg: Config, scratch: Path) -> None:
    """In a short run with confident predictions, and late in one that has become confident by itself."""
    with _half_confident():
        _resumes_at([2, 9], cfg, SHORT_RUN, scratch)
    total = cfg["train"]["total_steps"]
    _resumes_at([total // 2, max(0, total - _RESUMED_STEPS)], cfg, "", scratch)


def _resumes_at(steps: list[int], cfg: Config, overrides: str, scratch: Path) -> None:
    whole, outcomes = _learner(cfg, overrides), {}
    at_first = unsaved_state(whole.objective)
    ends = {step: min(step + _RESUMED_STEPS, whole.settings.total_steps) for step in steps}
    for stop in sorted({*steps, *ends.values()}):
        _run(whole, stop)
        outcomes[stop] = _outcome(whole)
        write_checkpoint(scratch / f"{stop}.pth.tar", take_snapshot(whole, Record()))

    def resumed(step: int, end: int) -> tuple[dict[str, Any], dict[str, Any]]:
        restore_snapshot(learner := _learner(cfg, overrides), read_checkpoint(scratch / f"{step}.pth.tar"))
        _run(learner, end)
        return _outcome(learner)

    for step, end in ends.items():
        (kept, loose), (kept_now, loose_now) = outcomes[end], resumed(step, end)
        changed = [name for name in loose if first_difference(loose[name], at_first.get(name))]
        lost = [name for name in changed if first_difference(loose[name], loose_now.get(name))]
        difference = first_difference(kept, kept_now)
        if lost and not difference:  # a counter for the log is harmless, and a clock does not repeat itself
            again = resumed(step, end)[1]
            lost = [
                n for n in lost if not (isinstance(loose[n], int) or first_difference(loose_now.get(n), again.get(n)))
            ]
        faults = [f"{difference} differs"] * bool(difference)
        faults += [f"{first_few(lost)} changed without being saved"] * bool(lost)
        _require(not faults, f"resumed at step {step}, {', and '.join(faults)}. Keep all state in buffers")


def _outcome(learner: Learner) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a checkpoint holds, and what else the model and the trainer do."""
    snapshot = take_snapshot(learner, Record())
    kept = {part: snapshot[part] for part in ("networks", "ema_networks", "trainer", "streams")}
    return copy.deepcopy(kept), unsaved_state(learner.objective)


@contextmanager
def _half_confident() -> Iterator[None]:
    """Every other sample passes any threshold, so that a dozen steps run the code for both kinds."""
    answer = Network.answer

    def sharpened(*arguments: Any, **options: Any) -> Output:
        output = answer(*arguments, **options)
        logits = output.logits.detach()
        lead = _LEAD * (logits == logits.amax(1, keepdim=True)) if logits.numel() else logits.clone()
        lead[1::2] = 0
        return replace(output, logits=output.logits + lead)

    with mock.patch.object(Network, "answer", sharpened):
        yield


def _ranks_agree(cfg: Config, _: Path, starve_one: bool = False) -> None:
    # Passing the classes makes the other processes import the modules that register them.
    with Ranks(2, _state_after_run, cfg, starve_one, TRAINERS.lookup(cfg["train"]["trainer"]["type"])) as ranks:
        difference = first_difference(*ranks.results())
    _require(not difference, f"{difference} differs between ranks. Update state from step.gather(...)")


def _survives_an_empty_selection(cfg: Config, scratch: Path) -> None:
    _ranks_agree(cfg, scratch, starve_one=True)


CHECKS: dict[str, Callable[[Config, Path], None]] = {
    "learns": _learns,
    "gradients": _every_parameter_gets_a_gradient,
    "precision": _runs_in_reduced_precision,
    "resume": _resumes_exactly,
    "ranks": _ranks_agree,
    "empty_selection": _survives_an_empty_selection,
}


def first_difference(one: Any, other: Any, name: str = "") -> str | None:
    """The path of the first place where two nests of tensors are not bit-identical."""
    if isinstance(one, Mapping) and isinstance(other, Mapping) and one.keys() == other.keys():
        found = (first_difference(one[key], other[key], f"{name}.{key}".lstrip(".")) for key in one)
        return next(filter(None, found), None)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return first_difference(dict(enumerate(one)), dict(enumerate(other)), name)
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        same = one.shape == other.shape and bool(((one == other) | (one.isnan() & other.isnan())).all())
    else:
        same = not isinstance(one, Mapping | torch.Tensor) and not isinstance(other, torch.Tensor) and one == other
    return None if same else name or "the whole"


def _state_after_run(cfg: Config, starve_one: bool, _trainer: Any) -> dict[str, Any]:
    if starve_one:
        _starve_second_rank()
    learner = _learner(cfg, SHORT_RUN)
    with nullcontext() if starve_one else _half_confident():
        _run(learner)
    with made_whole(learner.objective):
        return {**learner.objective.state_dict(), "sampler": learner.experiment.streams["labeled"].state_dict()}


def _starve_second_rank() -> None:
    """Rank 0 is sure of everything. Rank 1 has flat logits, which pass no threshold, and keeps no labelled sample."""
    answer, reduce, add_terms, starved = Network.answer, Trainer.reduce, Trainer.add_terms, collectives.rank() == 1

    def extreme_answer(*arguments: Any, **options: Any) -> Output:
        output = answer(*arguments, **options)
        return replace(output, logits=output.logits * (0 if starved else 10))

    def emptied(scores: Scores) -> Scores:
        return replace(scores, keep=scores.keep * (not starved))

    mock.patch.object(Network, "answer", extreme_answer).start()
    mock.patch.object(Trainer, "reduce", lambda self, scores, step: reduce(self, emptied(scores), step)).start()
    mock.patch.object(
        Trainer, "add_terms", lambda self, loss, scores, step: add_terms(self, loss, emptied(scores), step)
    ).start()


def _learner(cfg: Config, overrides: str) -> Learner:
    return Learner(Experiment(load_config(cfg, overrides), torch.device("cpu")))


def _run(learner: Learner, until: int | None = None) -> None:
    with closing(learner.experiment):
        while learner.step < (learner.settings.total_steps if until is None else until):
            learner.update()
            figures = learner.monitor.summarize(learner.step).means
            _require(learner.monitor.loss_is_finite, f"the loss is not finite at step {learner.step}: {figures}")
            skipped = "skipped_updates" in figures and not learner.precision.scaler.is_enabled()
            _require(not skipped, f"the gradient is not finite at step {learner.step}")


def _require(condition: Any, failure: str) -> None:
    if not condition:
        raise AssertionError(f"{failure}.")
