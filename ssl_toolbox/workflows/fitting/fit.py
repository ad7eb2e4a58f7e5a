"""The `fit` workflow: survey the data, choose a recipe, train it on the shared loop, and report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ssl_toolbox.core import launcher
from ssl_toolbox.core.config import load_config
from ssl_toolbox.core.config_files import config_text
from ssl_toolbox.core.errors import UserError
from ssl_toolbox.engine.device import select_device
from ssl_toolbox.engine.reporting.transcript import transcript
from ssl_toolbox.engine.saving.run_folder import RunFolder
from ssl_toolbox.workflows.fitting import folder
from ssl_toolbox.workflows.fitting.analysis import rough_seconds
from ssl_toolbox.workflows.fitting.findings import Findings
from ssl_toolbox.workflows.fitting.inputs import data_section
from ssl_toolbox.workflows.fitting.outcome import figures_of, gather_findings, log_summary
from ssl_toolbox.workflows.fitting.recipe import draft_recipe, finetuning_recipe, frozen_recipe
from ssl_toolbox.workflows.fitting.report import write_report
from ssl_toolbox.workflows.fitting.survey import features_of, survey
from ssl_toolbox.workflows.training import Result, train

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitResult(Result):
    findings: Findings


def fit(
    data: Any,
    out: str | Path,
    *,
    test: Any = None,
    unlabeled: Any = None,
    corrections: str | Path | Sequence[str | Path] = (),
    backbone: str | None = None,
    image_size: int | None = None,
    finetune: int | str = 0,
    seed: int = 0,
    overrides: str = "",
) -> FitResult:
    """Trains on partly and imperfectly labelled images, and writes the review files and a report into `out`.

    Args:
        data: a folder of class folders, a list file, a pair (images or feature vectors, labels), or a Dataset of
            (image, label). A label of None, "" or -1 means that there is none.
        test: more of the same, which only scores the finished model.
        unlabeled: more images, without labels.
        corrections: review files whose `label` column has been filled in.
        backbone: a timm or Hugging Face name, or a folder.
        image_size: by default the largest that the data and the hardware afford.
        finetune: how many of the backbone's last blocks to train as well, or "all".
        overrides: changes to the recipe, in the `--other-args` grammar.
    """
    if launcher.is_one_of_several():
        raise UserError("fit runs in one process. To use more, give the recipe that it writes to a launcher.")
    out = Path(out).expanduser()
    with transcript():
        folder.check_folder(out)
        section = data_section(data, test, unlabeled, out / "inputs")
        given = [corrections] if isinstance(corrections, str | Path) else corrections
        answers = folder.correction_files(given, out, section)
        draft = draft_recipe(section | {"corrections": answers}, seed, bool(finetune), overrides)
        seed = draft["seed"]
        found = survey(draft["data"], backbone, image_size, seed, select_device(draft["train"]["device"]), finetune)

        (count, width), labeled = features_of(found.samples).shape, len(found.data.splits["labeled"])
        seconds = rough_seconds(count, width, len(found.data.classes), labeled)
        logger.info("Cross-validating and training on the features: about %s.", tqdm.format_interval(seconds))
        analysis = found.analyse(seed)

        recipe = frozen_recipe(found.config, analysis.config) | {"seed": seed}
        if finetune and found.encoder is not None:
            recipe = finetuning_recipe(recipe, found.encoder, finetune, len(found.samples))
            logger.info("Fine-tuning comes next. It takes far longer, and its log gives the time left.")
        recipe = load_config(recipe, overrides)
        folder.check_folder(out)  # again, as the features may have taken hours
        with folder.making_room(out, answers) as gathered:
            recipe["data"]["corrections"] = gathered
            RunFolder(out).write_text(folder.RECIPE, folder.RECIPE_HEADER + config_text(recipe))
            result = train(out / folder.RECIPE, out)

        origin = str(data) if isinstance(data, str | Path) else "data given from Python"
        with RunFolder(out) as run_folder:
            findings = gather_findings(origin, found, analysis, recipe, result)
            metrics = result.metrics | figures_of(findings)
            folder.write_tables(out, findings)
            write_report(findings, out / folder.REPORT)
            run_folder.write_metrics(metrics)
        log_summary(findings, out)
        return FitResult(out, result.checkpoint, metrics, findings)
