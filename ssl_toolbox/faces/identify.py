"""Naming the people in images, with a face bank."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from ssl_toolbox.core.config.loading import ConfigSource
from ssl_toolbox.core.errors import CheckpointError, ConfigError, DataError
from ssl_toolbox.deploy.image_files import ImageBatches, Images, checked_target, find_images
from ssl_toolbox.deploy.predict import Predictions, collect
from ssl_toolbox.deploy.trained_model import Inputs
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.faces.bank import Match, check_threshold, read_bank
from ssl_toolbox.faces.embedding import FaceModel

_COLUMNS = ["path", *Match._fields]


class Identifier:
    """A face bank with its model. Called with files, PIL images or arrays, it gives a `Match` for each.

    Args:
        checkpoint: the model that made the bank, if it has moved since.
        threshold: replaces the bank's, for this object only.
        cfg: the run's config, needed only for a run with plugins.
    """

    def __init__(
        self,
        bank: str | Path,
        *,
        checkpoint: str | Path | None = None,
        threshold: float | None = None,
        cfg: ConfigSource | None = None,
        device: str = "auto",
    ) -> None:
        check_threshold(threshold)
        path = Path(bank).expanduser()
        self.bank = read_bank(path)
        if not self.bank.people:
            raise DataError(f"{path} holds nobody. Add people with `ssl-toolbox enroll`.")
        if (threshold := threshold or self.bank.header.threshold) is None:
            raise ConfigError(f"{path} has only one person, and so no calibrated threshold. Give one.", "--threshold")
        self.threshold = threshold
        self.model = FaceModel(checkpoint or _find_checkpoint(path, self.bank.header.checkpoints), cfg, device)
        self.model.check_made(self.bank, path, "Give the model that made it as --checkpoint, or enrol a new bank.")

    def __call__(self, inputs: Inputs) -> list[Match]:
        return [match for batch in self.model.predictor.batches(inputs) for match in self.match(batch)]

    def match(self, inputs: Tensor) -> list[Match]:
        """The same for a batch that is preprocessed already."""
        return self.bank.match(self.model.embed(inputs, self.bank.header.flip), self.threshold)


def identify(bank: str | Path, images: Images, out: str | Path | None = None, **options: Any) -> Predictions:
    """Who each image shows; `name` is None for a stranger. An unreadable image is skipped with a warning.

    Args:
        images: image files, folders, which are searched to any depth, and lists of paths.
        out: a CSV file for the rows.
        options: those of `Identifier`.
    """
    target = None if out is None else checked_target(out, images, _COLUMNS)
    with transcript():
        return collect(MatchStream(bank, images, **options), target)


class MatchStream:
    """A `RowStream` of each image's match."""

    def __init__(self, bank: str | Path, images: Images, **options: Any) -> None:
        paths = find_images(images)
        self.identifier, self.header = Identifier(bank, **options), _COLUMNS
        self.batches = ImageBatches(paths, self.identifier.model.predictor.preprocessing, "Identifying")

    def __iter__(self) -> Iterator[list[Any]]:
        for paths, inputs in self.batches:
            for path, match in zip(paths, self.identifier.match(inputs), strict=True):
                yield [path, *match]


def _find_checkpoint(bank: Path, places: Sequence[str]) -> Path:
    candidates = [(bank.resolve().parent / place).resolve() for place in places]
    for candidate in candidates:
        if candidate.exists():
            return candidate
    tried = " or ".join(dict.fromkeys(map(str, candidates)))
    raise CheckpointError(f"the model that made {bank} is no longer at {tried}. Give its place as --checkpoint.")
