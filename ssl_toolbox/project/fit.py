"""The `fit` workflow: survey the data, fit the classifier, save it as an ordinary run, and report."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.leading import led_by_first_rank
from ssl_toolbox.core.errors import UserError
from ssl_toolbox.deploy.trained_model import Inputs, Predictor
from ssl_toolbox.engine.hardware.kernels import configured_device
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.experiments.training import Result
from ssl_toolbox.project import folder
from ssl_toolbox.project.findings import Findings
from ssl_toolbox.project.inputs import data_section, review_files
from ssl_toolbox.project.plan import Plan
from ssl_toolbox.project.rounds import FinishedRound, Fitter

Corrections = str | Path | Sequence[str | Path] | Mapping[Any, Any]


@dataclass(frozen=True)
class FitResult(Result):
    """A finished round. It keeps its own model and report, whatever later rounds write into `out`."""

    findings: Findings
    _finished: FinishedRound | None = field(default=None, repr=False, compare=False)

    def predict(self, inputs: Inputs) -> list[str]:
        """The likeliest class of each file, image or feature vector."""
        return self._predictor().predict(inputs)

    def probabilities(self, inputs: Inputs) -> Tensor:
        """Calibrated, with a column for each of `findings.classes`."""
        return self._predictor().probabilities(inputs)

    def unknown_scores(self, inputs: Inputs) -> Tensor:
        """From 0 to 1, and above 0.5 for an input unlike any class."""
        return self._predictor().unknown_scores(inputs)

    def correct(self, corrections: Corrections) -> "FitResult":
        """Another round in the same folder, with these answers too: paths or row numbers, and a class or "drop"."""
        fitter = self._kept.fitter  # before the lock, which another rank must not take from the first
        with transcript(), folder.held(self.out):
            return _round(fitter, corrections)

    @property
    def _kept(self) -> FinishedRound:
        if self._finished is None:
            raise UserError(
                "only the first rank keeps the model. On the others, use ssl_toolbox.load(result.checkpoint)."
            )
        return self._finished

    def _predictor(self) -> Predictor:
        if self._kept.predictor is None:
            raise UserError("there is no model yet. Give a label in two classes to `correct`, or run `review`.")
        return self._kept.predictor

    def __repr__(self) -> str:
        findings = self.findings
        accuracy = "{:.1f}% ({:.1f} to {:.1f})".format(*findings.estimate.accuracy) if findings.estimate else "unknown"
        counts = f"{len(findings.classes)} classes, {findings.labeled:,} labels, {len(findings.issues):,} suspect"
        return f"<FitResult {self.out}: accuracy {accuracy}, {counts}>"

    def _repr_html_(self) -> str:
        """The report, in a frame that keeps its styles and the notebook's apart."""
        page = html.escape(self._kept.report)
        return f'<iframe sandbox srcdoc="{page}" title="Report" style="width:100%;height:40rem;border:0"></iframe>'


def fit(
    data: Any,
    out: str | Path,
    *,
    test: Any = None,
    unlabeled: Any = None,
    corrections: Corrections = (),
    backbone: str | None = None,
    image_size: int | None = None,
    finetune: int | str = 0,
    seed: int = 0,
    overrides: str = "",
    classes: Sequence[str] = (),
    multi_label: bool = False,
    root: str | Path | None = None,
    ask: Callable[[str], bool] | None = None,
) -> FitResult:
    """Trains on partly and imperfectly labelled images, and writes the review files and a report into `out`.

    Under a launcher every rank must call it. They share the images' features, and the first does the rest.

    Args:
        data: a folder of class folders or of unsorted images, a list file, a pair (images or feature vectors,
            labels), or a Dataset of (image, label). A label of None, "" or -1 means none.
        test: more of the same, which only scores the finished model.
        unlabeled: more images, without labels.
        corrections: review files whose `label` column has been filled in, or a mapping from paths or row
            numbers to classes.
        backbone: a timm or Hugging Face name, or a folder.
        image_size: by default the largest that the data and the hardware afford.
        finetune: how many of the backbone's last blocks to train as well, "all", or "lora" for adapters.
        overrides: changes to the recipe, in the `--other-args` grammar.
        classes: names of classes that have no label yet. They are kept for later rounds.
        multi_label: an image may have several labels, as joined names or columns of 0 and 1.
        root: the folder that the paths in lists start from.
        ask: answers a yes-or-no question, such as whether a new class is a misspelt one. Without it, the report asks.
    """
    out = Path(out).expanduser()

    def first_round() -> FitResult:
        with folder.held(out):
            plan = plan_for(data, out, test, unlabeled, classes, multi_label, root)
            plan = replace(
                plan, backbone=backbone, image_size=image_size, finetune=finetune, seed=seed, overrides=overrides
            )
            return _round(Fitter(out, plan, ask), corrections)

    train = load_config({}, overrides)["train"]
    with transcript(), configured_device(train) as device, collectives.process_group(device):
        return led_by_first_rank(first_round, _without_model)


def plan_for(
    data: Any, out: Path, test: Any, unlabeled: Any, classes: Sequence[str], multi_label: bool, root: str | Path | None
) -> Plan:
    """That of `fit`'s arguments on the data, with what earlier rounds in `out` have settled."""
    section = data_section(data, test, unlabeled, out / "inputs", multi_label, root)
    origin = str(data) if isinstance(data, str | Path) else "data given from Python"
    return Plan(origin, section).continuing(out, classes)


def _without_model(result: FitResult) -> FitResult:
    return FitResult(result.out, result.checkpoint, result.metrics, result.findings)


def _round(fitter: Fitter, corrections: Corrections) -> FitResult:
    with review_files(corrections, fitter.plan.section, fitter.out) as files:
        done = fitter.run_round(files)
    return FitResult(fitter.out, done.checkpoint, done.metrics, done.findings, done)
