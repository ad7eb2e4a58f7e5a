"""Labelling image files with a checkpoint."""

import importlib
import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from ssl_toolbox.core.config.loading import ConfigSource
from ssl_toolbox.core.distributed import collectives, launcher
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.data.tables.spreadsheets import write_csv
from ssl_toolbox.deploy.drift import BatchSummary, Tally
from ssl_toolbox.deploy.heat_maps import heat_map
from ssl_toolbox.deploy.image_files import Held, ImageBatches, checked_target, named_images
from ssl_toolbox.deploy.running import outputs_for
from ssl_toolbox.deploy.scoring import pictures_for
from ssl_toolbox.deploy.trained_model import Predictor, load_image_model
from ssl_toolbox.engine.hardware.device import select_device
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.pages import rendering
from ssl_toolbox.probe.ood_detector import UNKNOWN

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Predictions:
    """A row for each image, keyed as the CSV's columns are, and the reason for each file that was skipped."""

    rows: list[dict[str, Any]]
    unreadable: dict[str, str]
    summary: BatchSummary | None = None

    def to_frame(self) -> Any:
        """The rows as a pandas DataFrame."""
        return importlib.import_module("pandas").DataFrame(self.rows)


@dataclass(frozen=True)
class Wanted:
    """`predict`'s arguments of these names."""

    top: int
    abstain: bool
    min_confidence: float
    heat_maps: str | Path | None = None
    report: str | Path | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise ConfigError(f"got {self.min_confidence:g}, but it should be from 0 to 1.", "--min-confidence")

    def check_places(self) -> None:
        if self.report:
            rendering.check_page(Path(self.report).expanduser())
        if self.heat_maps and any(made_folder(Path(self.heat_maps).expanduser()).iterdir()):
            raise ConfigError(f"{self.heat_maps} is not empty. Choose a new folder.", "--heat-maps")


class RowStream(Protocol):
    """The rows under `header`, in the order of the images, with one batch in memory at a time."""

    header: list[str]
    batches: ImageBatches

    def __iter__(self) -> Iterator[list[Any]]: ...


def predict(
    checkpoint: str | Path,
    images: Any,
    out: str | Path | None = None,
    *,
    cfg: ConfigSource | None = None,
    top: int = 1,
    device: str = "auto",
    abstain: bool = False,
    min_confidence: float = 0.0,
    heat_maps: str | Path | None = None,
    report: str | Path | None = None,
    distributed: bool = False,
) -> Predictions:
    """The class of each image. A few unreadable images are skipped and named, and more are refused.

    A multi-label model gives those above 0.5, joined by ";", and its confidence in that whole set.

    Args:
        checkpoint: a checkpoint or a run folder.
        images: image files, folders, which are searched to any depth, and lists of paths; or images in memory,
            whose `path` is their position.
        out: a CSV file for the rows.
        cfg: the run's config, needed only for a run with plugins.
        top: how many classes to give. Those after the first are label_2, confidence_2 and so on.
        abstain: adds the column unknown_score, and leaves the label empty for an image unlike any class.
        min_confidence: leaves it empty below this confidence.
        heat_maps: a new folder for a picture of where the model looks in each image.
        report: an HTML file for the batch's `summary`, with pictures of its unknown images.
        distributed: every rank of a launcher makes this call. If they make it alike, they share the images, and the
            first writes `out`.
    """
    wanted = Wanted(top, abstain, min_confidence, heat_maps, report)
    with prediction_stream(checkpoint, images, out, cfg, wanted, device, distributed) as (stream, target):
        return replace(collect(stream, target), summary=stream.summary)


@contextmanager
def prediction_stream(
    checkpoint: str | Path,
    images: Any,
    out: str | Path | None,
    cfg: ConfigSource | None,
    wanted: Wanted,
    device: str,
    distributed: bool,
) -> Iterator[tuple["PredictionStream", Path | None]]:
    """`predict`'s rows as they come, and the file that this process should write them to."""

    def find_files() -> tuple[Path | None, list[str], Held]:
        wanted.check_places()
        target = None if out is None else checked_target(out, images, ["path", "label", "confidence"])
        return target, *named_images(images)

    chosen, job = select_device(device), repr((checkpoint, images, out, wanted))
    with transcript(), collectives.process_group(chosen) if distributed else launcher.acting_alone():
        is_shared = distributed and len(set(collectives.gather_objects(job))) == 1
        with nullcontext() if is_shared else launcher.acting_alone():
            target, paths, held = collectives.on_first_rank(find_files)
            predictor = load_image_model(checkpoint, cfg, device if is_shared else str(chosen))
            batches = ImageBatches(paths, predictor.preprocessing, "Predicting", held)
            yield PredictionStream(predictor, batches, wanted), None if collectives.rank() else target


def collect(stream: RowStream, target: Path | None) -> Predictions:
    """All of a stream's rows, which also go to the CSV file `target`."""
    rows, to_write = itertools.tee(stream)
    if target:  # opened before the first image, so that a folder that cannot be written costs no time
        write_csv(target, stream.header, to_write)
    result = Predictions([dict(zip(stream.header, row, strict=True)) for row in rows], stream.batches.unreadable)
    if target:
        logger.info("Wrote %s predictions to %s.", f"{len(result.rows):,}", target)
    return result


class PredictionStream:
    """A `RowStream` of each image's best classes. At its end it has a `summary`, which it logs."""

    summary: BatchSummary | None = None

    def __init__(self, predictor: Predictor, batches: ImageBatches, wanted: Wanted) -> None:
        self.predictor, self.batches, self.wanted, top = predictor, batches, wanted, wanted.top
        if wanted.abstain:
            predictor.require_unknown_score()
        if self.predictor.multi_label and top != 1:
            raise ConfigError("this model gives every label above 0.5, however many. Remove this option.", "--top")
        if not 1 <= top <= (classes := len(self.predictor.classes)):
            raise ConfigError(f"got {top}, but it should be from 1 to the number of classes, {classes}.", "--top")
        ranks = ["", *(f"_{rank}" for rank in range(2, top + 1))]
        self.header = ["path", *(column + rank for rank in ranks for column in ("label", "confidence"))]
        self.header += ["unknown_score"] if wanted.abstain else []

    def __iter__(self) -> Iterator[list[Any]]:
        tally, wanted, numbers = Tally(self.predictor, self.batches), self.wanted, itertools.count(1)
        for paths, reply in outputs_for(self.batches, self.predictor):
            tally.add(paths, reply)
            for path in paths if wanted.heat_maps and not collectives.rank() else ():
                name = f"{next(numbers):0{len(str(len(self.batches.paths)))}}-{Path(path).stem[:100]}.jpg"
                with atomic_write(Path(wanted.heat_maps or "").expanduser() / name, durable=False) as file:
                    heat_map(self.predictor, self.batches.load(path)).save(file, "JPEG", quality=90)
            answers = self._answers(reply.logits, reply.probabilities)
            scores = reply.unknown_scores if self.wanted.abstain else None
            for number, (path, (labels, chances)) in enumerate(zip(paths, answers, strict=True)):
                score = [] if scores is None else [float(scores[number])]
                if chances[0] < self.wanted.min_confidence or any(each > UNKNOWN for each in score):
                    labels = [""] * len(labels)
                yield [path, *itertools.chain(*zip(labels, chances, strict=True)), *score]
        self.summary = tally.summary()
        if self.summary.count > 1:
            self.summary.log()
        if wanted.report and not collectives.rank():
            values = dict(command="predict", title="A new batch", **pictures_for(self.predictor, self.batches.held))
            page = rendering.render(Path(rendering.__file__).with_name("batch.html"), batch=self.summary, **values)
            rendering.write_page(Path(wanted.report).expanduser(), page)

    def _answers(self, logits: Tensor, probabilities: Tensor) -> list[tuple[list[str], list[float]]]:
        """Each image's answers, the best first, and the probability of each."""
        if self.predictor.multi_label:
            of_set = self.predictor.confidence_in(logits, probabilities).tolist()
            names = self.predictor.names_of(logits)
            return [([name], [chance]) for name, chance in zip(names, of_set, strict=True)]
        top = logits.topk(self.wanted.top).indices
        labels = [[self.predictor.classes[number] for number in numbers] for numbers in top.tolist()]
        return list(zip(labels, probabilities.gather(1, top).tolist(), strict=True))
