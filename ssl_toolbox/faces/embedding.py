"""The model behind a face bank: how it embeds, and how it is told from any other."""

import hashlib
import json
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.config.loading import ConfigSource
from ssl_toolbox.core.errors import CheckpointError
from ssl_toolbox.core.transfer import bytes_of
from ssl_toolbox.deploy.trained_model import load_image_model
from ssl_toolbox.faces.bank import FaceBank


class FaceModel:
    def __init__(self, checkpoint: str | Path, cfg: ConfigSource | None, device: str) -> None:
        self.checkpoint, self.predictor = checkpoint, load_image_model(checkpoint, cfg, device)
        self.fingerprint = self._fingerprint()

    def check_made(self, bank: FaceBank, path: Path, remedy: str) -> None:
        if bank.header.model != self.fingerprint:
            raise CheckpointError(
                f"{path} was made by another model than {self.checkpoint}, or before it was trained further, and the "
                f"embeddings of two models cannot be compared. {remedy}"
            )

    def embed(self, inputs: Tensor, flip: bool) -> Tensor:
        """Unit-length embeddings on the CPU. With `flip`, the mirror image's features are added first."""
        views = [inputs, inputs.flip(-1)] if flip else [inputs]
        features = torch.stack([self.predictor.run(view).features.flatten(1) for view in views]).sum(0)
        if not (features.isfinite().all() and features.any(1).all()):
            raise CheckpointError(f"{self.checkpoint} gives embeddings that are zero or not finite. Use another model.")
        return F.normalize(features)

    def _fingerprint(self) -> str:
        """Of the preprocessing and the weights, whatever their names and order. Banks store it, so it cannot change."""
        preprocessing = self.predictor.preprocessing
        described = json.dumps([preprocessing.specs, preprocessing.mode, preprocessing.size], sort_keys=True)
        weights = sorted(
            hashlib.sha256(bytes_of(values)).digest()
            for values in self.predictor.network.state_dict().values()
            if isinstance(values, Tensor)
        )
        return hashlib.sha256(b"".join([described.encode(), *weights])).hexdigest()
