"""`fit`: from a collection of images to a model, the labels to fix and the images to label next."""

import html
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.distributed import collectives, launcher
from ssl_toolbox.core.distributed.leading import led_by_first_rank
from ssl_toolbox.core.errors import DataError, UserError
from ssl_toolbox.data.tables.corrections import Ask
from ssl_toolbox.deploy.trained_model import Inputs, Predictor
from ssl_toolbox.engine.hardware.kernels import configured_device, configured_kernels
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.experiments.training import Result
from ssl_toolbox.project.answer_files import Corrections
from ssl_toolbox.project.collection import Backbone
from ssl_toolbox.project.findings import Findings
from ssl_toolbox.project.project import Project


@dataclass(frozen=True, repr=False)
class FitResult(Result):
    """A finished round. It keeps its own model and report, whatever later rounds write into `out`."""

    findings: Findings
    _predictor: Predictor | None = field(default=None, compare=False)
    _report: str = field(default="", compare=False)
    _ask: Ask | None = field(default=None, compare=False)
    _backbone: Backbone | None = field(default=None, compare=False)

    def predict(self, inputs: Inputs) -> list[str]:
        """The likeliest class of each file, image or feature vector."""
        return self._model().predict(inputs)

    def probabilities(self, inputs: Inputs) -> Tensor:
        """Calibrated, with a column for each of `findings.classes`."""
        return self._model().probabilities(inputs)

    def unknown_scores(self, inputs: Inputs) -> Tensor:
        """From 0 to 1, and above 0.5 for an out-of-distribution input."""
        return self._model().unknown_scores(inputs)

    def correct(self, corrections: Corrections, classes: Sequence[str] = ()) -> "FitResult":
        """Another round in the same folder, with these answers too: paths or row numbers, and a class or "drop"."""
        self._require_first_rank()
        with transcript(), launcher.acting_alone():
            return _round(self.out, self._ask, corrections=corrections, classes=classes, loaded=self._backbone)

    def _model(self) -> Predictor:
        self._require_first_rank()
        if self._predictor is None:
            raise UserError("there is no model yet. Give a label in two classes to `correct`, or run `review`.")
        return self._predictor

    def _require_first_rank(self) -> None:
        if not self._report:
            raise UserError(
                "only the first rank keeps the model. On the others, use ssl_toolbox.load(result.checkpoint)."
            )

    def __repr__(self) -> str:
        findings = self.findings
        accuracy = "{:.1f}% ({:.1f} to {:.1f})".format(*findings.estimate.accuracy) if findings.estimate else "unknown"
        counts = f"{len(findings.classes)} classes, {findings.labeled:,} labels, {len(findings.issues):,} suspect"
        return f"<FitResult {self.out}: accuracy {accuracy}, {counts}>"

    def _repr_html_(self) -> str:
        """The report, in a frame that keeps its styles and the notebook's apart."""
        page = html.escape(self._report)
        return f'<iframe sandbox srcdoc="{page}" title="Report" style="width:100%;height:40rem;border:0"></iframe>'


def fit(
    data: Any = None,
    out: str | Path | None = None,
    *,
    test: Any = None,
    unlabeled: Any = None,
    add: Any = None,
    add_unlabeled: Any = None,
    remove: str | Path | list[str | Path] | None = None,
    corrections: Corrections = (),
    backbone: str | Sequence[str] | None = None,
    image_size: int | None = None,
    finetune: int | str | None = None,
    minutes: float | None = None,
    negative: str | None = None,
    recall: float | None = None,
    seed: int | None = None,
    overrides: str | None = None,
    classes: Sequence[str] = (),
    multi_label: bool | None = None,
    root: str | Path | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    exact_labels: bool | None = None,
    nested: bool | None = None,
    ask: Ask | None = None,
) -> FitResult:
    """Trains on partly and imperfectly labelled images, and writes the review files and a report into `out`.

    The project in `out` keeps its settings, so a later call gives only what changes. Under a launcher every rank
    must call it. They share the features and the fine-tuning, and the first does the rest.

    Args:
        data: a folder of class folders or of unsorted images, a list file, a pair (images or feature vectors,
            labels), or a Dataset of (image, label). A label of None, "" or -1 means none.
        test: more of the same, which only scores the finished model.
        unlabeled: more images, without labels.
        add, add_unlabeled: a further batch like `data` or like `unlabeled`, or a list of batches.
        remove: a batch, the test set, or a folder within the data, to leave out from now on.
        corrections: files with the columns `path` and `label`, or a mapping from paths or row numbers to classes.
        backbone: a timm or Hugging Face name, or a folder; or a list of them, whose features are joined.
        image_size: by default the largest that the data and the hardware afford.
        finetune: "auto" to tune what fits the time; or how many of the backbone's last blocks, "all", or "lora".
        minutes: about how long a round with fine-tuning takes. By default "auto" takes 15, and the others 5 epochs.
        negative, recall: the class that raises no alarm, which "" clears, and the share of all other images that the
            model must not give it. That is 0.95 by default.
        overrides: changes to the recipe, in the `--other-args` grammar. They join earlier ones, which "" clears.
        classes: names of new classes, and of those whose folders or labels could mean something else.
        multi_label: an image may have several labels, as joined names or columns of 0 and 1.
        root: the folder that the paths in lists start from.
        label_column, group_column, split_column, sheet, encoding, exact_labels, nested: as for `ImageList` and
            `ImageFolder`. They hold for every table of the project.
        ask: answers a yes-or-no question about an answer that names no class. Without it, such an answer is refused.
    """
    arguments = dict(locals())
    if out is None:
        raise UserError("fit needs `out`, the folder of the project.")
    arguments["out"] = Path(out).expanduser()
    train = load_config({}, overrides or "")["train"]
    with transcript(), configured_device(train) as device, collectives.process_group(device):
        return led_by_first_rank(
            lambda: _round(**arguments), lambda own: FitResult(own.out, own.checkpoint, own.metrics, own.findings)
        )


def _round(out: Path, ask: Ask | None, **arguments: Any) -> FitResult:
    started = time.monotonic()
    with Project.open(out, ask=ask, **arguments) as project, configured_kernels(project.config["train"]):
        result = project.solve(project.prepare(finetuning=True))
        saved = project.save(result, started)
        with suppress(DataError):  # which the next command reports, before any work
            project.answer_files.take_typed()  # whatever was saved meanwhile
    return FitResult(out, *saved, ask, project.collection.backbone if project.collection.has_images else None)
