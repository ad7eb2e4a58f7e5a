"""A round's model on its test set, and beside the models of earlier rounds."""

import logging
from pathlib import Path

import torch

from ssl_toolbox.core.checkpoint import LATEST
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import UserError
from ssl_toolbox.data.sources.collection import group_numbers
from ssl_toolbox.deploy.scoring import TestSet
from ssl_toolbox.deploy.trained_model import Predictor, load
from ssl_toolbox.evaluation.scorecard import Comparison, Scorecard
from ssl_toolbox.probe.pca import CHUNK_ROWS
from ssl_toolbox.project.solving import Result
from ssl_toolbox.project.table import Table

logger = logging.getLogger(__name__)


class Trial:
    """Of a model on the last of "val" and "test", which is the `split`."""

    def __init__(self, result: Result, model: Predictor, held_out: Table | None) -> None:
        collection, labels, self._model = result.collection, result.labels, model
        self._labels = labels
        self.split, texts = list(labels.evaluated.items())[-1]
        every, self._features = collection.evaluated[self.split][1], collection.features[list(texts)]
        groups = group_numbers([collection.records[row] for row in texts])
        if held_out:
            groups = torch.from_numpy(held_out.cv_groups[[row - collection.count for row in texts]])
        reasons = {
            "cannot be read": [*collection.unreadable],
            "a training image nearly duplicates": [*collection.leaks],
        }
        left_out = {reason: count for reason, rows in reasons.items() if (count := sum(row in every for row in rows))}
        paths, changed = [collection.paths[row] for row in texts], sum(row in every for row in labels.changed)
        self._images = TestSet(paths, list(texts.values()), groups, changed=changed, left_out=left_out)
        self.scorecard = self._scored(self._images)

    def against(self, home: Path, name: str) -> Comparison | None:
        """The model of the round in `home`, on the images that it has not learnt from. None if it cannot be run."""
        try:
            with launcher.acting_alone():
                other = load(home / LATEST, device=str(self._model.device))
                if table := Table.read(home):  # classes may have been renamed since
                    other.classes = [self._labels.renamed(name, table.numbers) for name in other.classes]
                if other.preprocessing.mode is None:
                    images, theirs = self._images, self._images.scorecard(other, [other.run(self._features.float())])
                else:
                    images, theirs = self._images.new_to(other).scored_by(other)
        except (UserError, RuntimeError) as error:  # the latter for feature vectors of another length
            logger.debug("%s is not scored on the %s set: %s", name, self.split, error)
            return None
        return self._scored(images).against(theirs, name)

    def _scored(self, images: TestSet) -> Scorecard:
        wanted = set(images.paths)
        features = self._features[[path in wanted for path in self._images.paths]]
        return images.scorecard(self._model, [self._model.run(part.float()) for part in features.split(CHUNK_ROWS)])
