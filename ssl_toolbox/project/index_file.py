"""Keeping a classifier's feature index between commands. It depends on no label, and is the slow part of a round."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from ssl_toolbox import probe
from ssl_toolbox.core.errors import RunFolderError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.outputs import made_folder
from ssl_toolbox.probe.classifier import FeatureClassifier
from ssl_toolbox.probe.feature_index import FeatureIndex, Places
from ssl_toolbox.probe.graph_prior import GraphPrior
from ssl_toolbox.probe.pca import PCABasis

# Other code may compute another index.
_CODE = zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(probe.__file__).parent.glob("*.py"))))


@contextmanager
def kept_index(classifier: FeatureClassifier, file: Path, keep: bool) -> Iterator[None]:
    """Offers the classifier the index in `file`, which it takes only for the same features and settings."""
    if classifier.kept_index_ is None:
        # A missing or damaged file fails in a dozen ways, and only costs time.
        with suppress(Exception), torch.serialization.safe_globals([FeatureIndex, Places, GraphPrior, PCABasis]):
            classifier.kept_index_ = torch.load(file, weights_only=True)[_CODE]
    before = classifier.kept_index_
    yield
    if keep and classifier.kept_index_ is not before:
        with (
            suppress(RunFolderError, RuntimeError),
            atomic_write(made_folder(file.parent) / file.name, durable=False) as stream,
        ):
            torch.save({_CODE: classifier.kept_index_}, stream)
